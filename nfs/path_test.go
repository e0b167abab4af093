package nfs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// plant makes d/e/f, and the given symbolic links.
func (r *rig) plant(links map[string]string) {
	ctx := r.t.Context()
	require.NoError(r.t, r.client.Mkdir(ctx, "d", 0o755))
	require.NoError(r.t, r.client.Mkdir(ctx, "/d/e/", 0o755))
	r.put("d/e/f", []byte("data"))
	for name, target := range links {
		require.NoError(r.t, r.client.Symlink(ctx, target, name))
	}
}

func TestPathsResolveAsInAChroot(t *testing.T) {
	r := smallRig(t)
	r.plant(map[string]string{
		"deep": "d/e", "d/abs": "/d/e/f", "d/up": "../../../..", "loop": "loop", "dangling": "d/new", "slash": "d/e/f/",
	})
	for _, name := range []string{"//d/./e//f", "../../d/e/f", "deep/f", "deep/../e/f", "d/abs", "d/up/d/e/f"} {
		assert.Equal(t, "data", string(r.get(name)), name)
	}
	for name, want := range map[string]error{
		"": syscall.ENOENT, "no/..": syscall.ENOENT, "dangling": fs.ErrNotExist, "loop": syscall.ELOOP,
		"d/e/f/": syscall.ENOTDIR, "d/e/f/..": syscall.ENOTDIR, "slash": syscall.ENOTDIR, "a\x00": syscall.EINVAL,
		strings.Repeat("x", 256): syscall.ENAMETOOLONG, strings.Repeat("./", 2049): syscall.ENAMETOOLONG,
	} {
		_, err := r.client.Stat(t.Context(), name)
		require.ErrorIs(t, err, want, name)
		assert.Equal(t, &fs.PathError{Op: "stat", Path: name, Err: errors.Unwrap(err)}, err)
	}
	for name, want := range map[string]fs.FileMode{"deep": fs.ModeSymlink, "deep/": fs.ModeDir, "/": fs.ModeDir} {
		info, err := r.client.Lstat(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Type(), name)
	}
	r.put("dangling", []byte("through"))
	assert.Equal(t, "through", string(r.get("d/new")))
}

func TestDirBecomesTheRoot(t *testing.T) {
	r := smallRig(t)
	r.plant(nil)
	_, err := NewClient(t.Context(), r, r.client.root, Config{Dir: "d/e/f"})
	require.ErrorIs(t, err, syscall.ENOTDIR)
	c, err := NewClient(t.Context(), r, r.client.root, Config{Dir: "d/e", ReadOnly: true})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Stat(t.Context(), "../../f")
	require.NoError(t, err)
	_, err = c.Create(t.Context(), "f")
	require.ErrorIs(t, err, syscall.EROFS)
	assert.ErrorIs(t, c.Remove(t.Context(), "f"), syscall.EROFS)
}

func TestOperationsFailAsInPackageOS(t *testing.T) {
	r := smallRig(t)
	r.plant(map[string]string{"dangling": "none"})
	ctx, c := t.Context(), r.client
	open := func(name string, flag int) error {
		_, err := c.OpenFile(ctx, name, flag, 0o644)
		return err
	}
	require.NoError(t, c.Chmod(ctx, "d/e/f", 0o444))
	_, readlinkErr := c.Readlink(ctx, "d")
	_, readDirErr := c.ReadDir(ctx, "d/e/f")
	for i, test := range []struct{ got, want error }{
		{open("d", os.O_WRONLY), syscall.EISDIR},
		{open("new/", os.O_CREATE), syscall.EISDIR},
		{open("no/new", os.O_CREATE), fs.ErrNotExist},
		{open("dangling", os.O_CREATE|os.O_EXCL), fs.ErrExist},
		{open("d/e/f", os.O_RDWR), fs.ErrPermission},
		{c.Mkdir(ctx, "d", 0o755), Status(nfs3.ErrExist)},
		{c.Mkdir(ctx, "/", 0o755), fs.ErrExist},
		{c.Remove(ctx, "d"), syscall.ENOTEMPTY},
		{c.Remove(ctx, "d/e/f/"), syscall.ENOTDIR},
		{c.Remove(ctx, "none"), fs.ErrNotExist},
		{c.Remove(ctx, "."), syscall.EINVAL},
		{c.Rename(ctx, "d/e/f", "new/"), syscall.ENOTDIR},
		{c.Link(ctx, "d/e/f", "new/"), fs.ErrNotExist},
		{c.Symlink(ctx, "x", "d/"), fs.ErrExist},
		{c.Chown(ctx, "d", 0, -1), syscall.EPERM},
		{c.Chtimes(ctx, "d", time.Unix(-1, 0), time.Time{}), syscall.EINVAL},
		{readlinkErr, syscall.EINVAL},
		{readDirErr, syscall.ENOTDIR},
	} {
		assert.ErrorIs(t, test.got, test.want, "case %d", i)
	}
}

func TestNamesAndAttributesChange(t *testing.T) {
	r := smallRig(t)
	long := strings.Repeat("x", nfs3.MaxPath-1)
	r.plant(map[string]string{"long": long})
	ctx, c, when := t.Context(), r.client, time.Unix(1<<31, 5)
	target, err := c.Readlink(ctx, "long")
	require.NoError(t, err)
	assert.Equal(t, long, target)

	f := r.open("new", os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	write(t, f, []byte("pending"))
	require.NoError(t, c.Chtimes(ctx, "new", time.Time{}, when))
	require.NoError(t, f.Close())
	require.NoError(t, c.Rename(ctx, "new", "d/e/f"))
	require.NoError(t, c.Link(ctx, "d/e/f", "g"))
	require.NoError(t, c.Chmod(ctx, "g", 0o750|fs.ModeSetuid))
	info, err := c.Stat(ctx, "d/e/f")
	require.NoError(t, err)
	assert.Equal(t, 0o750|fs.ModeSetuid, info.Mode())
	assert.Equal(t, when, info.ModTime())
	assert.EqualValues(t, 2, info.Sys().(*Attr).Nlink)

	for _, name := range []string{"d/e/f", "d/e", "d/", "long"} {
		require.NoError(t, c.Remove(ctx, name))
	}
	assert.Equal(t, "pending", string(r.get("g")))
}

func TestCreateCopesWithAServerThatOffersTheLeast(t *testing.T) {
	r := smallRig(t)
	r.on(nfs3.ProcCreate, func(q request) (rpc.Result, error) {
		var args nfs3.CreateArgs
		if args.Parse(q.args()); args.Mode == nfs3.Exclusive {
			return q.refuse(nfs3.ErrNotSupp)
		}
		return alter(q, func(res *nfs3.CreateRes) { *res = nfs3.CreateRes{} })
	})
	r.on(nfs3.ProcLookup, func(q request) (rpc.Result, error) {
		return alter(q, func(res *nfs3.LookupRes) { res.Attr.Present = false })
	})
	require.NoError(t, r.open("f", os.O_CREATE|os.O_EXCL).Close())
	assert.Equal(t, []int{2, 1, 1}, []int{r.count(nfs3.ProcCreate), r.count(nfs3.ProcLookup), r.count(nfs3.ProcGetattr)})
}

func TestJukeboxIsRetriedUntilTheContextEnds(t *testing.T) {
	r := smallRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.on(nfs3.ProcMkdir, func(q request) (rpc.Result, error) {
		switch r.count(nfs3.ProcMkdir) {
		case 2:
			return q.forward()
		case 3:
			cancel()
		}
		return q.refuse(nfs3.ErrJukebox)
	})
	require.NoError(t, r.client.Mkdir(ctx, "a", 0o755))
	assert.ErrorIs(t, r.client.Mkdir(ctx, "b", 0o755), context.Canceled)
	stats := r.client.Stats().Procedures[nfs3.ProcMkdir]
	assert.Equal(t, []uint64{2, 1, 2}, []uint64{stats.Calls, stats.Errors, stats.Jukeboxes})
}

func TestFSPassesFstest(t *testing.T) {
	r := smallRig(t)
	r.plant(map[string]string{"link": "d/e/f"})
	r.put("empty", nil)
	assert.NoError(t, fstest.TestFS(r.client.FS(), "d/e/f", "empty", "link"))
}
