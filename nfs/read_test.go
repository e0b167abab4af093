package nfs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// readers are the ways to read a whole file of at most the given size.
var readers = map[string]func(f *File, size int) ([]byte, error){
	"small reads": func(f *File, _ int) ([]byte, error) {
		var b bytes.Buffer
		_, err := io.CopyBuffer(struct{ io.Writer }{&b}, struct{ io.Reader }{f}, make([]byte, 1000))
		return b.Bytes(), err
	},
	"ReadAll": func(f *File, _ int) ([]byte, error) { return io.ReadAll(f) },
	"ReadAt": func(f *File, size int) ([]byte, error) {
		p := make([]byte, size+2*block)
		n, err := f.ReadAt(p, 0)
		return p[:n], withoutEOF(err)
	},
	"WriteTo": func(f *File, _ int) ([]byte, error) {
		var b bytes.Buffer
		_, err := f.WriteTo(&b)
		return b.Bytes(), err
	},
}

// readEveryWay checks that each reader gives exactly want, and then ends with wantErr.
func (r *rig) readEveryWay(name string, want []byte, wantErr error) {
	for how, read := range readers {
		f := r.open(name, os.O_RDONLY)
		got, err := read(f, len(want))
		require.ErrorIs(r.t, err, wantErr, how)
		require.Equal(r.t, string(want), string(got), "%s of %d bytes", how, len(want))
		require.NoError(r.t, f.Close())
	}
}

func TestEveryWayOfReadingGivesTheSameBytes(t *testing.T) {
	for name, f := range map[string]fault{
		"correct server": nil,
		"short READs": func(q request) (rpc.Result, error) {
			var args nfs3.RangeArgs
			args.Parse(q.args())
			args.Count = min(args.Count, 1501)
			return q.forwardWith(args.Append, nil)
		},
		"no EOF": func(q request) (rpc.Result, error) { return alter(q, func(r *nfs3.ReadRes) { r.EOF = false }) },
		"neither EOF nor attributes": func(q request) (rpc.Result, error) {
			return alter(q, func(r *nfs3.ReadRes) { r.EOF, r.Attr.Present = false, false })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := smallRig(t)
			r.on(nfs3.ProcRead, f)
			for _, size := range []int{0, 5, block - 1, block, block + 1, 2 * block, 100*block + 3} {
				r.put("f", random(size))
				r.readEveryWay("f", random(size), nil)
			}
		})
	}
}

func TestFileKeepsTheContractsOfPackageIO(t *testing.T) {
	r := smallRig(t)
	r.put("f", random(300))
	f := r.open("f", os.O_RDONLY)
	defer f.Close()
	require.NoError(t, iotest.TestReader(f, random(300)))
	n, err := f.ReadAt(make([]byte, 2*block), math.MaxInt64-1)
	assert.Zero(t, n)
	assert.Equal(t, io.EOF, err)
}

func TestBadReadEndsTheDataAtItsOffset(t *testing.T) {
	r := smallRig(t)
	data := random(20 * block)
	r.put("f", data)
	for _, c := range []struct {
		res    nfs3.ReadRes
		placed int
		want   error
	}{
		{nfs3.ReadRes{Status: nfs3.ErrIO}, 0, syscall.EIO},
		{nfs3.ReadRes{}, 0, rpc.ErrProtocol},
		{nfs3.ReadRes{Count: 5}, 4, rpc.ErrProtocol},
		{nfs3.ReadRes{Count: block + 1}, block + 1, rpc.ErrProtocol},
	} {
		r.on(nfs3.ProcRead, func(q request) (rpc.Result, error) {
			var args nfs3.RangeArgs
			if args.Parse(q.args()); args.Offset == 3*block {
				return q.answer(c.res.Append(nil), c.placed)
			}
			return q.forward()
		})
		r.readEveryWay("f", data[:3*block], c.want)
	}
}

func TestLargeReadGoesStraightIntoTheCallersBufferAllAtOnce(t *testing.T) {
	r := newRig(t, Config{})
	data := random(4 << 20)
	r.put("f", data)
	f, p := r.open("f", os.O_RDONLY), make([]byte, len(data))
	defer f.Close()
	reads, release := r.hold(nfs3.ProcRead)
	var g errgroup.Group
	g.Go(func() error { _, err := f.ReadAt(p, 0); return err })
	for range 4 {
		q := <-reads
		var args nfs3.RangeArgs
		args.Parse(q.args())
		assert.Same(t, &p[args.Offset], &q.Sink[0])
		assert.LessOrEqual(t, len(q.Reply)+36+16*16, 1024, "the reply and 16 segments must fit inline")
	}
	release()
	require.NoError(t, g.Wait())
	assert.True(t, bytes.Equal(data, p))
}

func TestUnwantedReadAheadIsBoundedAndRunsToItsEnd(t *testing.T) {
	r := smallRig(t)
	r.put("f", random(200*block))
	ctx, cancel := context.WithCancel(t.Context())
	f, err := r.client.Open(ctx, "f")
	require.NoError(t, err)
	reads, release := r.hold(nfs3.ProcRead)
	defer release()
	var g errgroup.Group
	g.Go(func() error { _, err := f.WriteTo(io.Discard); return err })
	var held request
	for range r.client.readWindow() {
		held = <-reads
	}
	cancel()
	require.ErrorIs(t, g.Wait(), context.Canceled)
	require.NoError(t, f.Close())
	require.NoError(t, held.ctx.Err())
	assert.EqualValues(t, r.client.readWindow(), r.client.readPool.loans.Load(), "exposed buffers stay on loan")
}

func TestReadsGoOnWhenIdleFilesHoldEveryBuffer(t *testing.T) {
	r := smallRig(t)
	data := random(40 * block)
	r.put("f", data)
	for range maxBuffers {
		f := r.open("f", os.O_RDONLY)
		t.Cleanup(func() { f.Close() })
		_, err := f.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	require.EqualValues(t, maxBuffers, r.client.readPool.loans.Load())
	r.readEveryWay("f", data, nil)
}

func TestReadsAndStatSeeWritesOfOtherFilesAtOnce(t *testing.T) {
	r := smallRig(t)
	r.put("f", []byte("abcdef"))
	reader, writer, p := r.open("f", os.O_RDONLY), r.open("f", os.O_WRONLY), make([]byte, 3)
	defer reader.Close()
	defer writer.Close()
	for _, text := range []string{"abc", "def", "ghi"} {
		write(t, writer, bytes.ToUpper([]byte(text)))
		_, err := io.ReadFull(reader, p)
		require.NoError(t, err)
		assert.Equal(t, bytes.ToUpper([]byte(text)), p)
	}
	write(t, writer, []byte("!"))
	info, err := r.client.Stat(t.Context(), "f")
	require.NoError(t, err)
	assert.EqualValues(t, 10, info.Size())
}

type fullWriter struct{ room int }

func (w *fullWriter) Write(p []byte) (int, error) {
	n := min(len(p), w.room)
	if w.room -= n; n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestWriteToStopsWhereTheWriterDid(t *testing.T) {
	r := smallRig(t)
	data := random(10 * block)
	r.put("f", data)
	f := r.open("f", os.O_RDONLY)
	defer f.Close()
	n, err := f.WriteTo(&fullWriter{block + 7})
	require.ErrorIs(t, err, syscall.ENOSPC)
	rest, err := io.ReadAll(f)
	require.NoError(t, err)
	assert.Equal(t, data[n:], rest)
}

func TestConcurrentCopiesWithinOneClientFinish(t *testing.T) {
	r := smallRig(t)
	data := random(60*block + 1)
	r.put("f", data)
	var g errgroup.Group
	for i := range 8 {
		from, to := r.open("f", os.O_RDONLY), r.create(fmt.Sprint(i))
		g.Go(func() error {
			defer from.Close()
			if _, err := io.Copy(to, from); err != nil {
				return err
			}
			return to.Close()
		})
	}
	require.NoError(t, g.Wait())
	for i := range 8 {
		require.Equal(t, data, r.get(fmt.Sprint(i)))
	}
}

func TestReadsThatJumpFetchOnlyWhatTheyAskFor(t *testing.T) {
	r := newRig(t, Config{})
	r.put("f", random(64*block))
	f, fetched := r.open("f", os.O_RDONLY), 0
	defer f.Close()
	r.on(nfs3.ProcRead, func(q request) (rpc.Result, error) { fetched += len(q.Sink); return q.forward() })
	for i := int64(63); i >= 0; i-- {
		_, err := f.Seek(i*block, io.SeekStart)
		require.NoError(t, err)
		_, err = f.Read(make([]byte, block))
		require.NoError(t, err)
	}
	assert.Equal(t, 64*block, fetched)
}

func TestReadAfterTheEndAsksTheServerAgain(t *testing.T) {
	r := smallRig(t)
	r.put("f", random(200))
	f := r.open("f", os.O_RDONLY)
	defer f.Close()
	_, err := f.Read(make([]byte, 10))
	require.NoError(t, err)
	_, err = f.Seek(100, io.SeekStart)
	require.NoError(t, err)
	for _, want := range []int64{100, 4} {
		n, err := io.Copy(io.Discard, f)
		require.NoError(t, err)
		assert.Equal(t, want, n)
		_, err = r.client.Handles().Write(t.Context(), f.Handle(), []byte("more"), 200, true)
		require.NoError(t, err)
	}
}

func TestObserverSeesEveryReadOfAFile(t *testing.T) {
	r := smallRig(t)
	r.put("f", random(3*block+1))
	node := r.node("f")
	var seen atomic.Int64
	h := r.client.Handles().ObserveAttrs(func(file Node, _ time.Time) {
		assert.Equal(t, node.Handle, file.Handle)
		seen.Add(1)
	})
	for how, read := range readers {
		f := h.Open(t.Context(), node, os.O_RDONLY)
		_, err := read(f, 3*block+1)
		require.NoError(t, err, how)
		require.NoError(t, f.Close())
	}
	require.NoError(t, r.client.Close())
	assert.EqualValues(t, r.count(nfs3.ProcRead), seen.Load())
}
