package nfs

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestPathsWorkUpToEachLimitAndFailPastIt(t *testing.T) {
	r := smallRig(t)
	ctx, c := t.Context(), r.client
	r.put("0", nil)
	for i := range maxLinks + 1 {
		require.NoError(t, c.Symlink(ctx, strconv.Itoa(i), strconv.Itoa(i+1)))
	}
	stat := func(name string) error { _, err := c.Stat(ctx, name); return err }
	for _, limit := range []struct {
		most int
		try  func(n int) error
		want error
	}{
		{4096, func(n int) error { return stat(strings.Repeat("/", n-1) + "0") }, syscall.ENAMETOOLONG},
		{255, func(n int) error { return c.Mkdir(ctx, strings.Repeat("x", n), 0o755) }, syscall.ENAMETOOLONG},
		{40, func(n int) error { return stat(strconv.Itoa(n)) }, syscall.ELOOP},
	} {
		require.NoError(t, limit.try(limit.most))
		require.ErrorIs(t, limit.try(limit.most+1), limit.want)
	}
}

func TestReplyLargerThanItsRoomFailsTheCall(t *testing.T) {
	r := smallRig(t)
	for i := range 60 {
		r.put(fmt.Sprintf("%0100d", i), nil)
	}
	r.on(nfs3.ProcReaddirplus, func(q request) (rpc.Result, error) {
		var args nfs3.ReaddirplusArgs
		args.Parse(q.args())
		args.DirCount, args.MaxCount = 1<<20, 1<<20
		return q.forwardWith(args.Append, nil)
	})
	_, err := r.client.ReadDir(t.Context(), ".")
	require.ErrorIs(t, err, rpc.ErrProtocol)
	assert.Equal(t, 1, r.count(nfs3.ProcReaddirplus))
}

func TestCopyPastTheLastPrivateBufferFails(t *testing.T) {
	r := smallRig(t)
	c, data := r.client, random(3*block)
	f := r.create("copy")
	defer f.Close()
	// Other copies hold every shared buffer that a copy may have, and all private ones but one.
	c.sources.Store(maxBuffers)
	for buf := c.readPool.tryGet(block); buf != nil; buf = c.readPool.tryGet(block) {
		defer c.readPool.put(buf)
	}
	c.spares.inUse.Store(maxSpares - 1)

	_, err := f.ReadFrom(bytes.NewReader(data))
	require.NoError(t, err)
	r.readEveryWay("copy", data, nil)
	_, err = c.spares.get()
	require.NoError(t, err, "the copies gave theirs back")

	_, err = f.ReadFrom(bytes.NewReader(data))
	require.ErrorIs(t, err, syscall.ENOBUFS)
	_, err = f.WriteTo(io.Discard)
	require.ErrorIs(t, err, syscall.ENOBUFS)
}

func TestPoolsHoldTheStatedBytes(t *testing.T) {
	c := newRig(t, Config{}).client
	assert.Equal(t, 16<<20, c.readPool.capacity()*c.readPool.size)
	assert.Equal(t, 24<<20, c.writePool.capacity()*c.writePool.size)
}

func TestRemoveAllGivesUpOnATreeWithNoBottom(t *testing.T) {
	r := smallRig(t)
	r.script(func(uint64) ([]nfs3.Entry, bool) { return []nfs3.Entry{{Name: "d", Cookie: 1}}, true })
	r.on(nfs3.ProcRemove, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrIsDir) })
	r.on(nfs3.ProcLookup, func(q request) (rpc.Result, error) {
		dir := nfs3.PostOpAttr{Present: true, Attr: nfs3.Attr{Type: nfs3.TypeDir}}
		return q.answer(nfs3.LookupRes{File: r.client.root.v3(), Attr: dir}.Append(nil), 0)
	})
	require.ErrorIs(t, r.client.RemoveAll(t.Context(), "d"), syscall.ENAMETOOLONG)
	assert.Equal(t, maxDepth, r.count(nfs3.ProcReaddirplus))
}

func TestRemoveAllGivesUpOnANameThatKeepsComingBack(t *testing.T) {
	r := smallRig(t)
	require.NoError(t, r.client.MkdirAll(t.Context(), "d/hidden", 0o755))
	r.script(func(uint64) ([]nfs3.Entry, bool) { return []nfs3.Entry{{Name: "ghost", Cookie: 1}}, true })
	require.ErrorIs(t, r.client.RemoveAll(t.Context(), "d"), syscall.ENOTEMPTY)
	assert.Equal(t, maxPasses, r.count(nfs3.ProcReaddirplus))
}

func TestReadFileDoesNotAllocateOnTheServersWord(t *testing.T) {
	r := newRig(t, Config{})
	r.put("f", []byte("small"))
	r.on(nfs3.ProcLookup, func(q request) (rpc.Result, error) {
		return alter(q, func(res *nfs3.LookupRes) { res.Attr.Size = 1 << 62 })
	})
	data, err := r.client.ReadFile(t.Context(), "f")
	require.NoError(t, err)
	assert.Equal(t, "small", string(data))
	assert.Less(t, cap(data), 2*maxTrustedSize)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties every sync.Pool.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestLongListingHoldsNoMoreMemoryThanAShortOne(t *testing.T) {
	r := smallRig(t)
	held := func(total int) (bytes int64) {
		r.script(func(cookie uint64) (entries []nfs3.Entry, eof bool) {
			for i := range uint64(25) {
				entries = append(entries, nfs3.Entry{Name: strconv.FormatUint(cookie+i, 10), Cookie: cookie + i + 1})
			}
			return entries, int(cookie)+len(entries) == total
		})
		before, n := liveHeap(), 0
		for _, err := range r.client.Entries(t.Context(), ".") {
			if err != nil { // The checks of require would take most of the time.
				t.Fatal(err)
			}
			if n++; n == total {
				bytes = liveHeap() - before
			}
		}
		require.Equal(t, total, n)
		return bytes
	}
	// The margin for the runtime's own noise is under half a byte for each further entry.
	short := held(20_000)
	assert.Less(t, held(200_000), short+64<<10)
}

func TestReadDirStopsAtItsLimitButEntriesDoesNot(t *testing.T) {
	r := smallRig(t)
	require.Equal(t, 4_194_304, r.client.maxEntries)
	r.client.maxEntries = 2
	r.put("a", nil)
	r.put("b", nil)
	entries, err := r.client.ReadDir(t.Context(), ".")
	require.NoError(t, err)
	assert.Len(t, entries, 2)

	r.put("c", nil)
	_, err = r.client.ReadDir(t.Context(), ".")
	require.ErrorIs(t, err, syscall.EOVERFLOW)
	entries = nil
	for entry, err := range r.client.Entries(t.Context(), ".") {
		require.NoError(t, err)
		entries = append(entries, entry)
	}
	assert.Len(t, entries, 3)
}
