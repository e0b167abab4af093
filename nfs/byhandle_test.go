package nfs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func (r *rig) inRoot(base string) Name { return Name{r.client.root, base} }

func (r *rig) node(base string) Node {
	node, err := r.client.Handles().Lookup(r.t.Context(), r.inRoot(base))
	require.NoError(r.t, err)
	return node
}

// openAhead opens "f" as a mount does.
func (r *rig) openAhead(flag int) *File {
	f := r.client.Handles().Open(r.t.Context(), r.node("f"), flag)
	f.EnableReadAhead()
	r.t.Cleanup(func() { f.Close() })
	return f
}

func (r *rig) asUser(uid uint32) context.Context {
	return WithCredential(r.t.Context(), rpc.AuthSys{UID: uid, GID: uid}.Credential())
}

// callerUID returns the user in the call's AUTH_SYS credential.
func (r request) callerUID() uint32 {
	d := xdr.NewDecoder(r.Head[36:])
	d.Opaque(255)
	return d.Uint32()
}

func TestFileSystemIsDescribed(t *testing.T) {
	r := smallRig(t)
	ctx, h := t.Context(), r.client.Handles()
	answer := func(proc nfs3.Proc, results []byte) {
		r.on(proc, func(q request) (rpc.Result, error) { return q.answer(results, 0) })
	}
	answer(nfs3.ProcFsstat, nfs3.FsstatRes{
		TotalBytes: 1, FreeBytes: 2, AvailBytes: 3, TotalFiles: 4, FreeFiles: 5, AvailFiles: 6,
	}.Append(nil))
	answer(nfs3.ProcPathconf, nfs3.PathconfRes{LinkMax: 1, NameMax: 2, NoTrunc: true, CasePreserving: true}.Append(nil))
	answer(nfs3.ProcFsinfo, nfs3.FsinfoRes{
		RtMax: 1, WtPref: 2, TimeDelta: nfs3.Time{Sec: 1, Nsec: 3}, Properties: nfs3.FSFSymlink,
	}.Append(nil))

	stat, err := r.client.StatFS(ctx, ".")
	require.NoError(t, err)
	assert.Equal(t, FSStat{TotalBytes: 1, FreeBytes: 2, AvailBytes: 3, TotalFiles: 4, FreeFiles: 5, AvailFiles: 6}, stat)
	conf, err := h.PathConf(ctx, h.Root())
	require.NoError(t, err)
	assert.Equal(t, PathConf{LinkMax: 1, NameMax: 2, NoTrunc: true, CasePreserving: true}, conf)
	info, err := h.FSInfo(ctx, h.Root())
	require.NoError(t, err)
	assert.Equal(t, FSInfo{ReadMax: 1, WritePref: 2, TimeDelta: 1e9 + 3, Symlinks: true}, info)
}

func TestMknodMakesEachKindOfFile(t *testing.T) {
	r := smallRig(t)
	for _, kind := range []fs.FileMode{0, fs.ModeNamedPipe, fs.ModeSocket, fs.ModeDevice, fs.ModeDevice | fs.ModeCharDevice} {
		require.NoError(t, r.client.Mknod(r.asUser(0), kind.String(), kind|0o640, 8, 1))
		attr := r.node(kind.String()).Attr
		assert.Equal(t, kind|0o640, attr.Mode)
		if kind&fs.ModeDevice != 0 {
			assert.Equal(t, []uint32{8, 1}, []uint32{attr.Major, attr.Minor})
		}
	}
	for _, kind := range []fs.FileMode{fs.ModeDir, fs.ModeSymlink, fs.ModeSocket | fs.ModeDevice} {
		assert.ErrorIs(t, r.client.Mknod(t.Context(), "x", kind, 0, 0), syscall.EINVAL)
	}
}

func TestDirPageResumesAfterAnyEntry(t *testing.T) {
	r := smallRig(t)
	ctx, h := t.Context(), r.client.Handles()
	for i := range 10 {
		r.put(fmt.Sprint(i), nil)
	}
	for _, plus := range []bool{true, false} {
		page, err := h.ReadDir(ctx, h.Root(), Cursor{})
		require.NoError(t, err)
		require.True(t, page.EOF)
		last := page.Entries[len(page.Entries)-1]
		assert.Equal(t, plus, last.HasAttr)
		assert.Equal(t, plus, last.Handle == r.node(last.Name).Handle)
		for i, e := range page.Entries[:len(page.Entries)-1] {
			rest, err := h.ReadDir(ctx, h.Root(), e.Next)
			require.NoError(t, err)
			assert.Equal(t, page.Entries[i+1].Name, rest.Entries[0].Name)
			assert.False(t, isDots(e.Name) && e.Handle != Handle{}, "%s has a handle", e.Name)
		}
		r.on(nfs3.ProcReaddirplus, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNotSupp) })
	}
}

func TestObserverLearnsOfEveryChangeWithoutGetattr(t *testing.T) {
	r := smallRig(t)
	var mu sync.Mutex
	updates := map[Handle]Update{}
	ctx, h := t.Context(), r.client.Handles().Observe(func(u Update) {
		mu.Lock()
		defer mu.Unlock()
		updates[u.File] = u
	})
	check := func(err error, changed ...Handle) {
		t.Helper()
		require.NoError(t, err)
		require.Len(t, updates, len(changed))
		for _, file := range changed {
			want, err := h.Getattr(ctx, file)
			require.NoError(t, err)
			assert.Equal(t, want, updates[file].After)
		}
		clear(updates)
	}
	dir, err := h.Mkdir(ctx, r.inRoot("d"), 0o755)
	check(err, h.Root())
	file, err := h.Create(ctx, Name{dir.Handle, "f"}, 0o644)
	check(err, dir.Handle)
	f := h.Open(ctx, file, os.O_WRONLY)
	write(t, f, random(3*block))
	check(f.Close(), file.Handle)
	err = h.Setattr(ctx, file.Handle, Change{Size: new(int64(1)), MtimeNow: true})
	assert.EqualValues(t, 3*block, updates[file.Handle].Before.Size)
	check(err, file.Handle)
	check(h.Link(ctx, file.Handle, r.inRoot("g")), file.Handle, h.Root())
	check(h.Rename(ctx, Name{dir.Handle, "f"}, r.inRoot("f")), dir.Handle, h.Root())
	check(h.Rmdir(ctx, r.inRoot("d")), h.Root())
}

func TestDataTravelsUnderTheCredentialOfItsFile(t *testing.T) {
	r := smallRig(t)
	require.NoError(t, r.client.WriteFile(r.asUser(7), "f", nil, 0o666))
	node, h := r.node("f"), r.client.Handles()
	assert.EqualValues(t, 7, node.Attr.UID)
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		assert.Equal(t, bytes.Repeat([]byte{byte(q.callerUID())}, len(q.Payload)), q.Payload)
		return q.forward()
	})
	notTheClients := func(q request) (rpc.Result, error) {
		assert.Contains(t, []uint32{1, 2}, q.callerUID())
		return q.forward()
	}
	r.on(nfs3.ProcCommit, notTheClients)
	r.on(nfs3.ProcRead, notTheClients)
	files := []*File{h.Open(r.asUser(1), node, os.O_RDWR), h.Open(r.asUser(2), node, os.O_RDWR)}
	var want []byte
	for i := range 6 {
		data := bytes.Repeat([]byte{byte(i%2 + 1)}, 1000)
		_, err := files[i%2].WithContext(r.asUser(9)).WriteAt(data, int64(len(want)))
		require.NoError(t, err)
		want = append(want, data...)
	}
	for _, f := range files {
		got, err := io.ReadAll(f.WithContext(t.Context()))
		require.NoError(t, err)
		assert.Equal(t, want, got)
		require.NoError(t, f.Close())
	}
	assert.Equal(t, []int{6, 1}, []int{r.count(nfs3.ProcWrite), r.count(nfs3.ProcCommit)})
}

func TestEachOperationHasItsOwnContext(t *testing.T) {
	r := smallRig(t)
	r.put("f", nil)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	f := r.client.Handles().Open(ended, r.node("f"), os.O_WRONLY)
	live := f.WithContext(t.Context())
	_, release := r.hold(nfs3.ProcWrite)
	write(t, live, []byte("kept"))
	require.ErrorIs(t, f.Flush(), context.Canceled)
	release()
	require.NoError(t, live.Flush())
	r.survives("f", []byte("kept"))

	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNoSpc) })
	write(t, live, []byte("lost"))
	require.ErrorIs(t, live.Flush(), syscall.ENOSPC)
	require.ErrorIs(t, live.Close(), syscall.ENOSPC)
	assert.ErrorIs(t, f.Close(), fs.ErrClosed)
}

func TestSizeIncludesUnflushedWritesWithoutFlushing(t *testing.T) {
	r := smallRig(t)
	r.put("f", random(10))
	f, h := r.openAhead(os.O_WRONLY), r.client.Handles()
	for _, step := range []struct{ offset, size int64 }{{0, 10}, {100, 101}, {50, 101}} {
		_, err := f.WriteAt([]byte{1}, step.offset)
		require.NoError(t, err)
		attr, err := h.Stat(t.Context(), f.Handle())
		require.NoError(t, err)
		assert.Equal(t, step.size, attr.Size)
	}
	assert.Zero(t, r.count(nfs3.ProcCommit))
	require.NoError(t, f.Truncate(3))
	assert.Zero(t, h.UnflushedEnd(f.Handle()))
}

func readsAt(t *testing.T, f *File, data []byte, offset, size int) {
	p := make([]byte, size)
	n, err := f.ReadAt(p, int64(offset))
	want := data[min(offset, len(data)):min(offset+size, len(data))]
	assert.True(t, bytes.Equal(want, p[:n]), "%d bytes at %d", size, offset)
	assert.Equal(t, n < size, err != nil)
	assert.NoError(t, withoutEOF(err))
}

func TestReadAtReadsAheadThoughCallsOvertakeEachOther(t *testing.T) {
	const piece, blocks = block / 4, 100
	r := smallRig(t)
	data := random(blocks * block)
	r.put("f", data)
	f := r.openAhead(os.O_RDONLY)
	for i := range len(data) / piece {
		readsAt(t, f, data, (i^3)*piece, piece)
	}
	assert.LessOrEqual(t, r.count(nfs3.ProcRead), blocks+4)
	assert.Empty(t, f.ahead.fetches, "what has been read is let go of")
}

func TestScatteredReadAtFetchesNothingMore(t *testing.T) {
	r := smallRig(t)
	data := random(100 * block)
	r.put("f", data)
	f := r.openAhead(os.O_RDONLY)
	for i := range 50 {
		readsAt(t, f, data, i*37%100*block, 100)
	}
	assert.Equal(t, 50, r.count(nfs3.ProcRead))
}

func TestConcurrentReadAtGivesTheRightBytes(t *testing.T) {
	r := smallRig(t)
	data := random(60*block + 5)
	r.put("f", data)
	f, rng := r.openAhead(os.O_RDONLY), rand.New(rand.NewPCG(1, 2))
	var g errgroup.Group
	g.SetLimit(8)
	for range 10 {
		for at := 0; at < len(data)+block; {
			offset, size := max(at-rng.IntN(2)*100, 0), 1+rng.IntN(3*block)
			g.Go(func() error {
				if readsAt(t, f, data, offset, size); size%16 == 0 {
					r.client.Handles().DropReadAhead(f.Handle())
				}
				return nil
			})
			at += size
		}
	}
	require.NoError(t, g.Wait())
}

func TestReadAheadOfReadAtYieldsToChanges(t *testing.T) {
	r := smallRig(t)
	data := random(10 * block)
	r.put("f", data)
	f, h := r.openAhead(os.O_RDWR), r.client.Handles()
	for i, change := range []func(p []byte, offset int64) error{
		func(p []byte, offset int64) error { _, err := f.WriteAt(p, offset); return err },
		func(p []byte, offset int64) error {
			defer h.DropReadAhead(f.Handle())
			_, err := h.Write(t.Context(), f.Handle(), p, offset, true)
			return err
		},
	} {
		at := i * 400
		for ; at < i*400+300; at += 100 {
			readsAt(t, f, data, at, 100)
		}
		require.NotEmpty(t, f.ahead.fetches)
		data[at]++
		require.NoError(t, change(data[at:at+1], int64(at)))
		readsAt(t, f, data, at, 100)
	}
}
