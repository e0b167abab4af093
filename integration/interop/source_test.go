//go:build interop

package interop

import (
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

// assertReaches checks that the library and the command both find a file named "file" in source that holds want.
func assertReaches(t *testing.T, source, want, options string) {
	t.Helper()
	got, err := fixture.Mount(t, source, fixture.Options(t, options)).ReadFile(t.Context(), "file")
	require.NoError(t, err, source)
	assert.Equal(t, want, string(got), source)
	assert.Equal(t, want, fixture.Output(t, fixture.Command(t), "cat", source+"/file", "-o", options), source)
	assert.Equal(t, "file\n", fixture.Output(t, fixture.Command(t), "ls", source, "-o", options), source)
}

func TestSourceBelowAClosedDirectory(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Secure)
	linux.Run("cd " + dir + ` && mkdir -p closed/too/home && printf hello >closed/too/home/file &&
		printf secret >closed/file && chown 1000:1000 closed closed/too && chmod 750 closed closed/too`)
	assertReaches(t, linux.Source(dir+"/closed/too/home"), "hello", "vers=3")
	assert.Contains(t, fixture.Refusal(t, "cat", linux.Source(dir+"/closed/file")), "permission denied")
}

func TestSourceThroughASymbolicLink(t *testing.T) {
	linux := lab.Open(t)
	mem, disk := linux.TempDir(lab.Mem), linux.TempDir(lab.Disk)
	linux.Run("cd " + mem + " && mkdir dir && printf mem >dir/file && printf disk >" + disk + "/file")
	for name, link := range map[string]struct{ text, want string }{
		"same":  {mem + "/dir", "mem"},
		"other": {disk, "disk"},
		"up":    {"../../disk/" + path.Base(disk), "disk"},
	} {
		linux.Run("ln -s " + link.text + " " + mem + "/" + name)
		assertReaches(t, linux.Source(mem+"/"+name), link.want, "vers=3")
		assertReaches(t, linux.Source(mem+"/"+name), link.want, "vers=4")
	}

	// Taken from the export's root, this link would lead to a directory that exists.
	linux.Run("ln -s /" + path.Base(mem) + "/dir " + mem + "/outside")
	_, err := nfsrdma.Mount(t.Context(), linux.Source(mem+"/outside"), nfsrdma.Options{})
	assert.ErrorContains(t, err, "no export holds")
}
