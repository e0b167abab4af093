package nfs

import (
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestOneWriteOfOver4GiBIsWrittenWhole(t *testing.T) {
	const size, mib = 4<<30 + 5, 1 << 20
	// Pages that are only read take no memory.
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(data)) }()
	marks := []int64{0, 1<<31 - 1, 1 << 31, 1<<32 - 1, 1 << 32, size - 1}
	for i, offset := range marks {
		data[offset] = byte(i + 1)
	}

	// Only the WRITEs with a mark reach the server, where the others are holes.
	r := newRig(t, Config{WriteSize: mib})
	var sent [size/mib + 1]atomic.Int64
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		args := q.writeArgs()
		sent[args.Offset/mib].Add(int64(len(q.Payload)))
		if slices.ContainsFunc(marks, func(mark int64) bool { return uint64(mark)/mib == args.Offset/mib }) {
			return q.forward()
		}
		return q.answer(nfs3.WriteRes{Count: args.Count, Committed: nfs3.FileSync}.Append(nil), 0)
	})
	f := r.create("f")
	n, err := f.Write(data)
	require.NoError(t, err)
	require.Equal(t, size, n)
	for i, offset := range marks {
		var got [1]byte
		_, err := f.ReadAt(got[:], offset)
		require.NoError(t, withoutEOF(err))
		assert.EqualValues(t, i+1, got[0], "at %d", offset)
	}
	for _, whence := range []int{io.SeekCurrent, io.SeekEnd} {
		offset, err := f.Seek(0, whence)
		require.NoError(t, err)
		assert.EqualValues(t, size, offset)
	}
	require.NoError(t, f.Close())
	for i := range sent {
		require.EqualValues(t, min(mib, size-i*mib), sent[i].Load(), "MiB %d", i)
	}
}

// readOneByOne lists the root through a File, and calls between after each name.
func (r *rig) readOneByOne(between func()) (listed []string) {
	dir := r.open(".", 0)
	defer dir.Close()
	for {
		entries, err := dir.ReadDir(1)
		if err != nil {
			require.Equal(r.t, io.EOF, err)
			return listed
		}
		listed = append(listed, names(entries)...)
		between()
	}
}

func TestCookiesAreOpaqueAndGoBackWithTheirVerifier(t *testing.T) {
	const verifier = 1<<63 + 7
	cookies := []uint64{0, 1 << 63, math.MaxUint64, 1, 1<<63 + 1, math.MaxInt64, math.MaxUint64 - 1}
	want := []string{"a", "b", "c", "d", "e", "f"}
	for _, proc := range []nfs3.Proc{nfs3.ProcReaddirplus, nfs3.ProcReaddir} {
		r := smallRig(t)
		for _, name := range want {
			r.put(name, nil)
		}
		r.on(nfs3.ProcReaddirplus, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNotSupp) })
		r.on(proc, func(q request) (rpc.Result, error) {
			var args nfs3.ReaddirArgs // Those of READDIRPLUS start alike.
			args.Parse(q.args())
			i := slices.Index(cookies, args.Cookie)
			if i < 0 || i > 0 && args.Verifier != verifier {
				return q.refuse(nfs3.ErrBadCookie)
			}
			entry := nfs3.Entry{Name: want[i], Cookie: cookies[i+1]}
			add := entry.Append
			if proc == nfs3.ProcReaddirplus {
				add = nfs3.EntryPlus{Entry: entry}.Append
			}
			return q.answer(nfs3.AppendDirEnd(add(nfs3.ReaddirRes{Verifier: verifier}.Append(nil)), i == len(want)-1), 0)
		})
		assert.Equal(t, want, r.readOneByOne(func() {}), proc)
		assert.Equal(t, len(want), r.count(proc), proc)
	}
}

func TestDirectoryThatKeepsChangingIsListedOnceThrough(t *testing.T) {
	r := smallRig(t)
	var lasting []string
	for i := range 150 {
		lasting = append(lasting, fmt.Sprintf("%040d", i))
		r.put(lasting[i], nil)
	}
	changes := 0
	r.put("moving 0", nil)
	listed := r.readOneByOne(func() {
		require.Less(t, changes, 2*len(lasting), "the listing does not end")
		require.NoError(t, r.client.Rename(t.Context(), fmt.Sprint("moving ", changes), fmt.Sprint("moving ", changes+1)))
		changes++
	})
	assert.Greater(t, r.count(nfs3.ProcReaddirplus), 2, "the changes must fall between pages")
	assert.ElementsMatch(t, lasting, slices.DeleteFunc(listed, func(name string) bool { return name[0] == 'm' }))
}
