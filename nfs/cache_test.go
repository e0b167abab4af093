package nfs

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// cachedRig returns a rig whose client has a cache that outlasts the test, and another client of its server.
func cachedRig(t *testing.T) (r *rig, other *Client) {
	return rigWithCache(t, CacheConfig{FileMin: time.Hour, FileMax: time.Hour, DirMin: time.Hour, DirMax: time.Hour})
}

func rigWithCache(t *testing.T, config CacheConfig) (r *rig, other *Client) {
	r = newRig(t, Config{Cache: &config})
	other, err := NewClient(t.Context(), r.Transport, r.client.root, Config{Credential: r.client.config.Credential})
	require.NoError(t, err)
	t.Cleanup(func() { other.Close() })
	return r, other
}

func (r *rig) callsOf(do func()) (calls int64) {
	total := func() (n int64) {
		for i := range r.calls {
			n += r.calls[i].Load()
		}
		return n
	}
	before := total()
	do()
	return total() - before
}

// The tree has five files to a directory, which is a little fewer than Go's src/cmd has.
func TestCachedWalkCostsOneCallForEachFileAndDirectory(t *testing.T) {
	const top, dirs, files = "a/b/c/d/e", 100, 500
	r, other := cachedRig(t)
	for i := range files {
		dir := fmt.Sprintf("%s/%d/%d", top, i%dirs/10, i%10)
		require.NoError(t, other.MkdirAll(t.Context(), dir, 0o755))
		require.NoError(t, other.WriteFile(t.Context(), fmt.Sprint(dir, "/f", i), random(i), 0o644))
	}
	fsys := r.client.FS()
	calls := r.callsOf(func() {
		require.NoError(t, fs.WalkDir(fsys, top, func(name string, e fs.DirEntry, err error) error {
			if err == nil && !e.IsDir() {
				_, err = fs.ReadFile(fsys, name)
			}
			return err
		}))
	})
	assert.EqualValues(t, files+dirs+11+5, calls, "a READ a file, a listing a directory, and five LOOKUPs")
	assert.LessOrEqual(t, float64(calls)/files, 1.3)
}

func TestCachedOpenSeesWhatAnotherClientDid(t *testing.T) {
	ctx := t.Context()
	for name, before := range map[string]func(*Client) error{
		"overwritten":       func(*Client) error { return nil },
		"removed":           func(c *Client) error { return c.Remove(ctx, "d/f") },
		"renamed away":      func(c *Client) error { return c.Rename(ctx, "d/f", "d/old") },
		"directory removed": func(c *Client) error { return c.RemoveAll(ctx, "d") },
		"removed but linked": func(c *Client) error {
			require.NoError(t, c.Link(ctx, "d/f", "kept"))
			return c.Remove(ctx, "d/f")
		},
	} {
		for _, whole := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " ", whole), func(t *testing.T) {
				r, other := cachedRig(t)
				read := func(name string) string {
					if !whole {
						return string(r.get(name))
					}
					data, err := r.client.ReadFile(ctx, name)
					require.NoError(t, err)
					return string(data)
				}
				require.NoError(t, other.Mkdir(ctx, "d", 0o755))
				require.NoError(t, other.WriteFile(ctx, "d/f", []byte("old"), 0o644))
				require.Equal(t, "oldold", read("d/f")+read("d/f"))
				_, err := r.client.Stat(ctx, "d/g")
				require.ErrorIs(t, err, fs.ErrNotExist)

				require.NoError(t, before(other))
				require.NoError(t, other.MkdirAll(ctx, "d", 0o755))
				require.NoError(t, other.WriteFile(ctx, "d/f", []byte("new"), 0o644))
				require.NoError(t, other.WriteFile(ctx, "d/g", []byte("made"), 0o644))
				assert.Equal(t, "newmade", read("d/f")+read("d/g"))
			})
		}
	}
}

func TestNoCredentialGainsByAnothersCache(t *testing.T) {
	r, _ := cachedRig(t)
	c, ctx := r.client, t.Context()
	stranger := WithCredential(ctx, rpc.AuthSys{UID: 7, GID: 7}.Credential())
	require.NoError(t, c.Mkdir(ctx, "private", 0o700))
	for name, mode := range map[string]fs.FileMode{"private/f": 0o644, "secret": 0o600, "program": 0o711} {
		require.NoError(t, c.WriteFile(ctx, name, []byte("x"), mode))
		for range 3 {
			_, err := c.ReadFile(ctx, name)
			require.NoError(t, err)
			_, err = c.ReadFile(stranger, name)
			require.ErrorIs(t, err, fs.ErrPermission, name)
			_, err = c.Open(stranger, name)
			require.ErrorIs(t, err, fs.ErrPermission, name)
		}
	}
	_, err := c.Stat(stranger, "private/f")
	require.ErrorIs(t, err, fs.ErrPermission)
}

func TestHandlesAskTheServerAndKeepTheCacheRight(t *testing.T) {
	r, _ := cachedRig(t)
	c, ctx := r.client, t.Context()
	node, err := c.Handles().Create(ctx, r.inRoot("f"), 0o644)
	require.NoError(t, err)
	size := func() int64 {
		info, err := c.Stat(ctx, "f")
		require.NoError(t, err)
		return info.Size()
	}
	require.Zero(t, size()+size())
	assert.Zero(t, r.callsOf(func() { size() }))
	assert.EqualValues(t, 1, r.callsOf(func() { _, _ = c.Handles().Lookup(ctx, r.inRoot("f")) }))
	_, err = c.Handles().Write(ctx, node.Handle, []byte("abc"), 0, true)
	require.NoError(t, err)
	assert.EqualValues(t, 3, size())
	require.NoError(t, c.Handles().Remove(ctx, r.inRoot("f")))
	_, err = c.Stat(ctx, "f")
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestRootsAndEntriesNeedNoWalk(t *testing.T) {
	r, ctx := smallRig(t), t.Context()
	require.NoError(t, r.client.MkdirAll(ctx, "a/b", 0o755))
	r.put("a/b/f", []byte("data"))
	sub, err := fs.Sub(r.client.FSContext(ctx), "a")
	require.NoError(t, err)
	require.NoError(t, fstest.TestFS(sub, "b/f"))
	_, err = r.client.OpenRoot(ctx, "a/b/f")
	require.ErrorIs(t, err, syscall.ENOTDIR)
	root, err := r.client.OpenRoot(ctx, "a/b")
	require.NoError(t, err)
	require.NoError(t, root.Close())
	require.NoError(t, r.client.Rename(ctx, "a", "moved"))
	entries, err := root.ReadDir(ctx, "..")
	require.NoError(t, err)

	lookups := r.count(nfs3.ProcLookup)
	f, err := root.OpenEntry(ctx, entries[0])
	require.NoError(t, err)
	defer f.Close()
	data, err := io.ReadAll(f)
	require.NoError(t, err)
	assert.Equal(t, "data", string(data))
	assert.Equal(t, lookups, r.count(nfs3.ProcLookup))
	_, err = smallRig(t).client.OpenEntry(ctx, entries[0])
	require.ErrorIs(t, err, fs.ErrInvalid)

	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = fs.ReadFile(root.FSContext(ended), "f")
	require.ErrorIs(t, err, context.Canceled)
}

func TestRemoveAllKeepsItsBoundOfCallsInFlight(t *testing.T) {
	r := newRig(t, Config{})
	require.NoError(t, r.client.Mkdir(t.Context(), "d", 0o755))
	for i := range 2 * maxRemovals {
		r.put(fmt.Sprint("d/", i), nil)
	}
	listed, list := r.hold(nfs3.ProcReaddirplus)
	done := make(chan error)
	go func() { done <- r.client.RemoveAll(t.Context(), "d") }()
	<-listed
	arrived, release := r.hold(nfs3.ProcRemove)
	list()
	for range maxRemovals {
		<-arrived
	}
	assert.Empty(t, arrived)
	release()
	require.NoError(t, <-done)
}

func TestCachedListingFollowsItsName(t *testing.T) {
	r, other := cachedRig(t)
	ctx := t.Context()
	for _, name := range []string{"first", "second"} {
		require.NoError(t, other.Mkdir(ctx, "d", 0o755))
		require.NoError(t, other.WriteFile(ctx, "d/"+name, nil, 0o644))
		entries, err := r.client.ReadDir(ctx, "d")
		require.NoError(t, err)
		require.Len(t, entries, 1)
		assert.Equal(t, name, entries[0].Name())
		require.NoError(t, other.Rename(ctx, "d", name))
	}
	entries, err := r.client.ReadDir(ctx, "d")
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Empty(t, entries)
}

func TestCachedOpenEntryAsksTheServer(t *testing.T) {
	r, other := cachedRig(t)
	ctx := t.Context()
	require.NoError(t, other.WriteFile(ctx, "f", []byte("data"), 0o644))
	entries, err := r.client.ReadDir(ctx, ".")
	require.NoError(t, err)
	open := func() error {
		f, err := r.client.OpenEntry(ctx, entries[0])
		if err != nil {
			return err
		}
		return f.Close()
	}
	require.NoError(t, open())
	require.NoError(t, other.Chmod(ctx, "f", 0))
	require.ErrorIs(t, open(), fs.ErrPermission)
	require.NoError(t, other.Chmod(ctx, "f", 0o644))
	require.NoError(t, open())
	require.NoError(t, other.Remove(ctx, "f"))
	require.ErrorIs(t, open(), syscall.ESTALE)
}

func TestOvertakenLookupIsNotCached(t *testing.T) {
	r, other := cachedRig(t)
	ctx := t.Context()
	require.NoError(t, other.WriteFile(ctx, "f", []byte("old"), 0o644))
	old, err := other.Handles().Lookup(ctx, r.inRoot("f"))
	require.NoError(t, err)
	_, err = r.client.Stat(ctx, "missing")
	require.ErrorIs(t, err, fs.ErrNotExist)
	r.on(nfs3.ProcLookup, func(q request) (rpc.Result, error) {
		r.on(nfs3.ProcLookup, nil)
		result, err := q.forward()
		assert.NoError(t, other.Rename(ctx, "f", "moved"))
		assert.NoError(t, other.WriteFile(ctx, "f", []byte("new"), 0o644))
		_, readErr := r.client.Handles().Read(ctx, old.Handle, make([]byte, 9), 0)
		assert.NoError(t, readErr)
		return result, err
	})
	_, err = r.client.Stat(ctx, "f")
	require.NoError(t, err)
	data, err := r.client.ReadFile(ctx, "f")
	require.NoError(t, err)
	assert.Equal(t, "new", string(data))
}

func TestReadFileFindsAReplacedFileUnderEachCacheOption(t *testing.T) {
	const hour = time.Hour
	for name, config := range map[string]CacheConfig{
		"noac":                 {},
		"nocto":                {FileMin: hour, FileMax: hour, DirMin: hour, DirMax: hour, NoCloseToOpen: true},
		"lookupcache=positive": {FileMin: hour, FileMax: hour, DirMin: hour, DirMax: hour, NoMissingNames: true},
		"lookupcache=none":     {FileMin: hour, FileMax: hour, DirMin: hour, DirMax: hour, NoNames: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, other := rigWithCache(t, config)
			ctx := t.Context()
			for _, want := range [][]byte{random(1 << 20), []byte("small"), []byte("other")} {
				require.NoError(t, other.WriteFile(ctx, "next", want, 0o644))
				require.NoError(t, other.Rename(ctx, "next", "f"))
				for range 2 {
					data, err := r.client.ReadFile(ctx, "f")
					require.NoError(t, err)
					assert.Equal(t, want, data)
				}
			}
		})
	}
}
