package main

// This file tests rm, mkdir, mv, df, exports and ls -R where they have no namesake to be compared with.

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const top = export + "/top"

// inBothVersions runs test with dir/file, file and some links both in the working directory and in top.
func inBothVersions(t *testing.T, test func(t *testing.T, r rig)) {
	t.Helper()
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t)
			r.ports += ",vers=" + version
			require.NoError(t, os.Mkdir("dir", 0o777))
			for name, text := range map[string]string{"link": "dir", "toexport": "/export", "toroot": "/", "dangling": "gone"} {
				require.NoError(t, os.Symlink(text, name))
			}
			r.upload("file", "dir/file")
			test(t, r)
		})
	}
}

func (r rig) everything() string { return r.must("ls", "-R", "--json", export) }

func TestRefusalsChangeNothing(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r rig) {
		before := r.everything()
		for operand, message := range map[string]string{
			export: "root of an export", export + "/": "root of an export", export + "//.": "root of an export",
			top + "/..": "root of an export", "nfs://127.0.0.1/export/": "root of an export",
			"127.0.0.1:export": "root of an export", top + "/../../export": "root of an export",
			top + "/toexport/.": "'.' or '..'", top + "/dir/..": "'.' or '..'", top + "/./": "'.' or '..'",
			top + "/link/": "symbolic link", top + "/toexport/": "symbolic link",
			"127.0.0.1:/": "export", "nfs://127.0.0.1/export/top/dir/?": "%3F",
			top + "/toexport/../dir": "'..' comes after", top + "/file/../dir": "'..' comes after", top + "/gone/../dir": "no such file",
			top + "/dir/*": "not expanded", top + "/*/file": "not expanded",
		} {
			r.run("rm", "-rf", operand).assertFails(t, message)
			r.run("mv", operand, top+"/new").assertFails(t, message)
		}
		r.run("rm", "-rf", top+"/toroot/export").assertFails(t, "root of an export")
		r.run("rm", "-rf", top, "-o", "ro").assertFails(t, "read-only")
		r.run("rm", "-rf", "dir").assertFails(t, "local path")
		r.run("mkdir", "new").assertFails(t, "SERVER:/PATH")
		r.run("mkdir", "-p", top+"/dangling/sub").assertFails(t, "file exists")
		r.run("mv", top+"/dir/file", top+"/toexport/../file").assertFails(t, "'..' comes after")
		r.run("mv", top, top+"/dir").assertFails(t, "into itself")
		for _, operands := range [][2]string{{"file", "new"}, {"file", top}, {top + "/file", "dir"}, {top + "/file", "new"}} {
			r.run("mv", operands[0], operands[1]).assertFails(t, "'cp -a'")
		}
		assert.Equal(t, before, r.everything())
		assert.FileExists(t, "file")
		assert.FileExists(t, "dir/file")
		assert.NoFileExists(t, "new")
	})
}

func TestRmRemovesLinksAndNotWhatTheyLeadTo(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r rig) {
		r.must("mkdir", "-p", export+"/kept/sub/")
		r.must("rm", "-r", top+"/link")
		assert.Equal(t, "dir/file", r.must("cat", top+"/dir/file"))
		r.must("rm", "-R", "nfs://127.0.0.1/export/top/")
		assert.Equal(t, export+":\nkept\n\n"+export+"/kept:\nsub\n\n"+export+"/kept/sub:\n", r.must("ls", "-R", export))
		r.must("rm", "-f")
		r.run("rm").assertFails(t, "missing operand")
	})
}

func TestRmAndMvTakeDotsAfterADirectoryAndStarsInAName(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r rig) {
		r.must("mv", top+"/dir/../file", top+"/toexport/top/dir/../dir/*")
		assert.Equal(t, "*\nfile\n", r.must("ls", top+"/dir"))
		r.must("rm", top+"/dir/*")
		assert.Equal(t, "file\n", r.must("ls", top+"/dir"))
	})
}

func TestMvLosesNothing(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r rig) {
		require.NoError(t, os.Symlink("/export/top/file", "tofile"))
		r.must("cp", "-a", "tofile", top)
		r.run("mv", top+"/tofile", top+"/file").assertFails(t, "same file")
		r.run("mv", top+"/file", top+"/dir/file", top+"/toexport").assertFails(t, "just been moved")
		assert.Equal(t, "filedir/file", r.must("cat", export+"/file", top+"/dir/file"))

		other, err := embedded.Start(embedded.Config{Host: "127.0.0.1"})
		require.NoError(t, err)
		defer func() { assert.NoError(t, other.Close()) }()
		elsewhere := fmt.Sprintf("nfs://127.0.0.1:%d/export?mountport=%d", other.RDMA.Port(), other.Mount.Port())
		r.run("mv", export+"/file", elsewhere).assertFails(t, "'cp -a'")
		assert.Equal(t, "file", r.must("cat", export+"/file"))
	})
}

func TestRecursiveListingAsJSONAndWithOddNames(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r rig) {
		r.must("mkdir", "-p", top+"/dir/a\x1b/b")
		assert.Contains(t, r.must("ls", "-R", top), "\n"+top+`/dir/a\x1b/b:`)
		var entries []entry
		require.NoError(t, json.Unmarshal([]byte(r.must("ls", "-R", "--json", top+"/dir/")), &entries))
		var got []string
		for _, e := range entries {
			got = append(got, e.Directory+" "+e.Name)
		}
		assert.Equal(t, []string{top + "/dir/ a\x1b", top + "/dir/ file", top + "/dir/a\x1b b"}, got)
	})
}

func TestDfShowsWhatTheServerHolds(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r rig) {
		o := r.run("df", "--json", top+"/toexport", top+"/missing")
		o.assertFails(t, "missing")
		var got []usage
		require.NoError(t, json.Unmarshal([]byte(o.stdout), &got))
		require.Len(t, got, 1)
		assert.EqualValues(t, 32<<20, got[0].TotalBytes)
		assert.Positive(t, got[0].UsedBytes)
		assert.Equal(t, got[0].TotalBytes, got[0].UsedBytes+got[0].AvailableBytes)
		assert.Regexp(t, `^Filesystem +Size +Used +Avail +Use%\n`+export+` +32M +\S+K +32M +1%\n$`, r.must("df", "-h", export))
	})
	assert.Equal(t, "-", usage{}.percent())
	assert.Equal(t, "50%", usage{TotalBytes: 100, UsedBytes: 45, AvailableBytes: 45}.percent())
}

func TestSearchForExportsEndsWhereTheyBegin(t *testing.T) {
	h, ctx := harness.New(t, harness.Config{Options: nfsrdma.Options{Version: nfs.Version42}}), t.Context()
	client := h.Client()
	for dir, perm := range map[string]fs.FileMode{"srv/open": 0o777, "srv/files/sub": 0o755, "srv/shut": 0o700, "data/a/b": 0o755} {
		require.NoError(t, client.MkdirAll(ctx, dir, 0o755))
		require.NoError(t, client.Chmod(ctx, dir, perm))
	}
	require.NoError(t, client.WriteFile(ctx, "srv/files/file", nil, 0o644))
	require.NoError(t, client.Chmod(ctx, ".", 0o755))
	s := exportSearch{client: client}
	found, _ := s.below(nfs.WithCredential(ctx, rpc.AuthSys{UID: 4321, GID: 4321}.Credential()), "/", 0)
	require.NoError(t, s.err)
	assert.Equal(t, []exportReport{{Path: "/data"}, {Path: "/srv/files"}, {Path: "/srv/open"}, {Path: "/srv/shut"}}, found)
}

func TestExportsAreListedOrInferred(t *testing.T) {
	const inferred = "Export list for 127.0.0.1:\n/export (inferred from the root of version 4)\n"
	r := newRig(t)
	r.must("mkdir", top)
	assert.Equal(t, "Export list for 127.0.0.1:\n/export *\n", r.must("exports", "127.0.0.1"))
	assert.JSONEq(t, `[{"path": "/export", "clients": ["*"]}]`, r.must("exports", "--json", "nfs://127.0.0.1"))
	assert.JSONEq(t, `[{"path": "/export"}]`, r.must("exports", "--json", "127.0.0.1:", "-o", "vers=4"))
	r.run("exports", export).assertFails(t, "has a path")

	s := server.New(server.Config{Versions: server.Version42, NoMount: true})
	address, err := s.ListenTCP("127.0.0.1:0")
	require.NoError(t, err)
	r.ports = fmt.Sprintf("-oproto=tcp,port=%d,mountport=%[1]d", netip.MustParseAddrPort(address).Port())
	assert.Equal(t, inferred, r.must("exports", "127.0.0.1"))
	r.run("exports", "127.0.0.1", "-o", "vers=3").assertFails(t, "MOUNT")
	require.NoError(t, s.Close())
	r.run("exports", "127.0.0.1").assertFails(t, "version 4 failed too")
}
