package nfsafero_test

import (
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/nfsafero"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func forEachVersion(t *testing.T, test func(*testing.T, *nfs.Client)) {
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version42} {
		t.Run(string(version), func(t *testing.T) {
			test(t, harness.New(t, harness.Config{Options: nfsrdma.Options{Version: version}}).Client())
		})
	}
}

func TestIOFSPassesTheChecksOfPackageFSTest(t *testing.T) {
	forEachVersion(t, func(t *testing.T, client *nfs.Client) {
		fsys := nfsafero.New(t.Context(), client)
		names := []string{"top", "dir/one", "dir/two", "dir/sub/three"}
		for _, name := range names {
			require.NoError(t, afero.WriteReader(fsys, name, strings.NewReader(name)))
		}
		require.NoError(t, fstest.TestFS(afero.NewIOFS(fsys), names...))
	})
}

func TestTemporaryFilesAreListedAcrossTheServersPages(t *testing.T) {
	forEachVersion(t, func(t *testing.T, client *nfs.Client) {
		fsys := nfsafero.New(t.Context(), client)
		dir, err := afero.TempDir(fsys, "/", "dir")
		require.NoError(t, err)
		var want []string
		for i := range 300 { // Their names alone are more than the 64 KiB of a page.
			f, err := afero.TempFile(fsys, dir, strings.Repeat("x", 230)+"*."+strconv.Itoa(i))
			require.NoError(t, err)
			require.NoError(t, f.Close())
			want = append(want, f.Name())
		}
		got, err := afero.Glob(fsys, dir+"/*")
		require.NoError(t, err)
		assert.ElementsMatch(t, want, got)
	})
}

func TestRefusalsArePermissionErrorsToPackageOS(t *testing.T) {
	forEachVersion(t, func(t *testing.T, client *nfs.Client) {
		owner := nfsafero.New(t.Context(), client)
		require.NoError(t, owner.Mkdir("dir", 0o744))
		require.NoError(t, afero.WriteFile(owner, "dir/f", nil, 0o644))
		other := nfsafero.New(nfs.WithCredential(t.Context(), rpc.AuthSys{UID: 4321, GID: 4321}.Credential()), client)
		_, create := other.Create("dir/g")
		_, stat := other.Stat("dir/f")
		_, readDir := afero.ReadDir(other, "dir")
		for name, err := range map[string]error{
			"Create": create, "Stat": stat, "ReadDir": readDir, "Chmod": other.Chmod("dir", 0o777), "Chown": other.Chown("dir", 4321, -1),
			"Rename": other.Rename("dir/f", "g"), "RemoveAll": other.RemoveAll("dir/f"), "Symlink": other.SymlinkIfPossible("f", "dir/l"),
		} {
			assert.True(t, os.IsPermission(err), "%s: %#v", name, err)
		}
	})
}

func TestCopyOnWriteFsFindsFilesInItsBase(t *testing.T) {
	forEachVersion(t, func(t *testing.T, client *nfs.Client) {
		base, layer := afero.NewMemMapFs(), nfsafero.New(t.Context(), client)
		require.NoError(t, afero.WriteFile(base, "/dir/f", []byte("base"), 0o644))
		f, err := afero.NewCopyOnWriteFs(base, layer).OpenFile("/dir/f", os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		_, err = f.WriteString(" and layer")
		require.NoError(t, err)
		require.NoError(t, f.Close())
		data, err := client.ReadFile(t.Context(), "dir/f")
		require.NoError(t, err)
		assert.Equal(t, "base and layer", string(data))
	})
}

func TestTheServerMakesACopyIfItCan(t *testing.T) {
	forEachVersion(t, func(t *testing.T, client *nfs.Client) {
		fsys, text := nfsafero.New(t.Context(), client), strings.Repeat("text ", 500_000)
		require.NoError(t, afero.WriteFile(fsys, "from", []byte(text), 0o644))
		from, err := fsys.Open("from")
		require.NoError(t, err)
		defer from.Close()
		to, err := fsys.Create("to")
		require.NoError(t, err)
		_, err = io.Copy(to, from)
		require.NoError(t, err)
		require.NoError(t, to.Close())
		assert.Equal(t, client.Version() == nfs.Version42, client.Stats().ReadBytes == 0)
		data, err := afero.ReadFile(fsys, "to")
		require.NoError(t, err)
		assert.Equal(t, text, string(data))
	})
}

func TestUmaskCanBeChanged(t *testing.T) {
	fsys := nfsafero.New(t.Context(), harness.New(t, harness.Config{}).Client())
	fsys.Umask = 0o007
	require.NoError(t, afero.WriteReader(fsys, "dir/f", strings.NewReader("")))
	for name, want := range map[string]fs.FileMode{"dir": fs.ModeDir | 0o770, "dir/f": 0o660} {
		info, err := fsys.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode())
	}
}

func TestTheContextGovernsTheFsAndItsFiles(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	fsys := nfsafero.New(ctx, harness.New(t, harness.Config{}).Client())
	dir, err := fsys.Open("/")
	require.NoError(t, err)
	defer dir.Close()
	cancel()
	_, err = dir.Readdirnames(1)
	assert.ErrorIs(t, err, context.Canceled)
	_, err = afero.Exists(fsys, "missing")
	assert.ErrorIs(t, err, context.Canceled)
}

func TestNoOtherPackageImportsAfero(t *testing.T) {
	const module = "github.com/nfsrdma/nfsrdma"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f",
		`{{range .Deps}}{{if eq . "github.com/spf13/afero"}}{{$.ImportPath}}{{end}}{{end}}`, module+"/...").Output()
	require.NoError(t, err)
	assert.Equal(t, []string{module + "/nfsafero"}, strings.Fields(string(out)))
}
