//go:build interop

package interop

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

func TestCommandManagesFilesOnLinux(t *testing.T) {
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) {
			linux := lab.Open(t)
			dir, onDisk := linux.TempDir(lab.Mem), linux.TempDir(lab.Disk)
			at := func(name string) string { return linux.Source(dir + name) }
			run := func(args ...string) string {
				return fixture.Output(t, fixture.Command(t), append(args, "-o", "vers="+version)...)
			}
			refusal := func(args ...string) string { return fixture.Refusal(t, append(args, "-o", "vers="+version)...) }
			guestSees := func() []string { return strings.Fields(linux.Run("cd " + dir + " && find . | sort")) }

			run("mkdir", "-p", at("/tree/a/b"), at("/kept"))
			linux.Run("cd " + dir + " && echo data >kept/file && touch one two && ln -s " + dir + "/kept tree/link")
			run("mv", at("/one"), at("/two"), at("/tree/a"))
			run("mv", at("/tree/a/two"), at("/tree/a/b/three"))
			want := []string{".", "./kept", "./kept/file", "./tree", "./tree/a", "./tree/a/b", "./tree/a/b/three", "./tree/a/one", "./tree/link"}
			require.Equal(t, want, guestSees())
			assert.Equal(t, at("/tree:\na\nlink\n\n")+at("/tree/a:\nb\none\n\n")+at("/tree/a/b:\nthree\n"), run("ls", "-R", at("/tree")))
			assert.Equal(t, at("/tree\n"), run("ls", "-d", at("/tree")))

			for _, root := range []string{lab.Mem, lab.Mem + "/", lab.Mem + "/.", dir + "/.."} {
				assert.Contains(t, refusal("rm", "-rf", linux.Source(root)), "root of an export")
			}
			refusal("rm", "-rf", linux.Source("/export"))
			assert.Contains(t, refusal("rm", "-rf", at("/tree/link/")), "symbolic link")
			assert.Contains(t, refusal("mv", at("/kept/file"), linux.Source(onDisk)), "cp -a")
			require.Equal(t, want, guestSees())

			linux.Run("cd " + dir + "/tree/a && seq 2000 | xargs touch")
			run("rm", "-r", at("/tree"))
			assert.Equal(t, want[:3], guestSees())

			// Unlike the disk, a tmpfs frees space at once, so the two readings agree.
			guestDf := strings.Fields(linux.Run("df -Pk " + lab.Mem + " | tail -n 1"))
			ourDf := strings.Fields(strings.Split(run("df", at("")), "\n")[1])
			require.Len(t, ourDf, 5)
			assert.Equal(t, guestDf[1:4], ourDf[1:4], "size, used and available")

			var exports []struct{ Path string }
			require.NoError(t, json.Unmarshal([]byte(run("exports", "--json", linux.Host)), &exports))
			var paths []string
			for _, export := range exports {
				paths = append(paths, export.Path)
			}
			assert.ElementsMatch(t, []string{lab.Mem, lab.Disk, lab.Secure}, paths)
		})
	}
}
