package nfs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestSmallFileCostsOneWriteAndNoCommit(t *testing.T) {
	r := newRig(t, Config{})
	data := random(10_000)
	f := r.create("pieces")
	for i := 0; i < len(data); i += 100 {
		write(t, f, data[i:i+100])
	}
	require.NoError(t, f.Close())
	f = r.create("copied")
	_, err := f.ReadFrom(iotest.HalfReader(bytes.NewReader(data)))
	require.NoError(t, err)
	require.NoError(t, f.Close())
	assert.Equal(t, 2, r.count(nfs3.ProcWrite))
	assert.Zero(t, r.count(nfs3.ProcCommit))
	r.survives("pieces", data)
	r.survives("copied", data)
}

func TestWritesGoOnDuringACommitUntilThePoolIsEmpty(t *testing.T) {
	r := smallRig(t)
	data, f := random(3*maxBuffers*block+1), r.create("f")
	commits, release := r.hold(nfs3.ProcCommit)
	var g errgroup.Group
	g.Go(func() error { _, err := f.ReadFrom(bytes.NewReader(data)); return err })
	<-commits
	require.Eventually(t, func() bool { return r.count(nfs3.ProcWrite) >= maxBuffers && r.client.writePool.hasWaiters() },
		time.Minute, time.Millisecond)
	assert.Equal(t, maxBuffers, r.count(nfs3.ProcWrite))
	release()
	require.NoError(t, g.Wait())
	require.NoError(t, f.Close())
	r.survives("f", data)
}

func TestDataLostInARestartIsSentAgain(t *testing.T) {
	r := smallRig(t)
	var once sync.Once
	r.on(nfs3.ProcCommit, func(q request) (rpc.Result, error) {
		once.Do(r.server.Reboot)
		return q.forward()
	})
	data := random(10 * block)
	r.put("f", data)
	assert.Equal(t, 20, r.count(nfs3.ProcWrite))
	r.survives("f", data)
}

func TestVerifierThatNeverMatchesFallsBackToFileSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOver(t, Config{ReadSize: block, WriteSize: block}, inProcess)
		r.on(nfs3.ProcCommit, func(q request) (rpc.Result, error) {
			return q.answer(nfs3.CommitRes{Verifier: 12345}.Append(nil), 0)
		})
		// The fallback ends if the queue runs empty. On the fake clock, a delay lets the writer always keep ahead.
		r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
			time.Sleep(time.Millisecond)
			return q.forward()
		})
		data := random(2 * maxBuffers * block)
		r.put("f", data)
		assert.GreaterOrEqual(t, r.count(nfs3.ProcCommit), mismatchesBeforeFileSync)
		assert.LessOrEqual(t, r.count(nfs3.ProcCommit), mismatchesBeforeFileSync+1)
		r.survives("f", data)
	})
}

func TestServerThatKeepsNothingFailsWithinABound(t *testing.T) {
	r := smallRig(t)
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		return q.answer(nfs3.WriteRes{Count: uint32(len(q.Payload)), Verifier: 12345}.Append(nil), 0)
	})
	f := r.create("f")
	write(t, f, random(2*block))
	require.ErrorIs(t, f.Close(), rpc.ErrProtocol)
	assert.Equal(t, mismatchesBeforeFailure, r.count(nfs3.ProcCommit))
}

func TestShortWritesResumeEvenAcrossARestart(t *testing.T) {
	r := smallRig(t)
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		args := q.writeArgs()
		if args.Count = min(args.Count, 1001); r.count(nfs3.ProcWrite) == 3 {
			r.server.Reboot()
		}
		return q.forwardWith(args.Append, q.Payload[:args.Count])
	})
	data := random(block)
	r.put("f", data)
	assert.Equal(t, 10, r.count(nfs3.ProcWrite))
	r.survives("f", data)
}

func TestImpossibleWriteCountIsAnError(t *testing.T) {
	r := smallRig(t)
	for _, count := range []uint32{0, 6} {
		r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
			return q.answer(nfs3.WriteRes{Count: count}.Append(nil), 0)
		})
		f := r.create("f")
		write(t, f, []byte("hello"))
		require.ErrorIs(t, f.Close(), rpc.ErrProtocol)
	}
	assert.Equal(t, 2, r.count(nfs3.ProcWrite))
}

func TestDelayedErrorSticksToItsFileButNotToLaterOnes(t *testing.T) {
	for _, proc := range []nfs3.Proc{nfs3.ProcWrite, nfs3.ProcCommit} {
		r := smallRig(t)
		r.on(proc, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNoSpc) })
		f := r.create("f")
		_, err := f.Write(random(2 * maxBuffers * block))
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.ErrorIs(t, f.Sync(), syscall.ENOSPC)
		r.on(proc, nil)
		r.put("f", []byte("later"))
		_, err = f.Write([]byte("x"))
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.ErrorIs(t, f.Close(), syscall.ENOSPC)
		r.survives("f", []byte("later"))
	}
}

// watchOverlaps shuffles the WRITEs in flight, and fails the test if two of them overlap.
func (r *rig) watchOverlaps() {
	var mu sync.Mutex
	flying := map[*nfs3.WriteArgs]bool{}
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		a := q.writeArgs()
		mu.Lock()
		for b := range flying {
			assert.False(r.t, a.Offset < b.Offset+uint64(b.Count) && b.Offset < a.Offset+uint64(a.Count), "WRITEs overlap")
		}
		flying[&a] = true
		mu.Unlock()
		defer func() { mu.Lock(); delete(flying, &a); mu.Unlock() }()
		time.Sleep(rand.N(100 * time.Microsecond))
		return q.forward()
	})
}

func TestOverlappingWritesAndTruncationsKeepTheirOrderThroughRestarts(t *testing.T) {
	r := smallRig(t)
	r.watchOverlaps()
	rng, model, written := rand.New(rand.NewPCG(1, 2)), []byte{}, 0
	files := []*File{r.create("f"), r.open("f", os.O_RDWR)}
	r.on(nfs3.ProcCommit, func(q request) (rpc.Result, error) {
		if n := r.count(nfs3.ProcCommit); n%3 == 0 && n < 16 {
			r.server.Reboot()
		}
		return q.forward()
	})
	for i := range 600 {
		if i%150 == 75 {
			r.put("f", nil)
			model = model[:0]
		}
		data, offset := random(1+rng.IntN(block)), rng.IntN(20*block)
		_, err := files[i%2].WriteAt(data, int64(offset))
		require.NoError(t, err)
		model = append(model, make([]byte, max(0, offset+len(data)-len(model)))...)
		copy(model[offset:], data)
		if written++; i%50 == 49 {
			require.NoError(t, files[0].Sync())
			require.Equal(t, model, r.get("f"), "after write %d", i)
		}
	}
	require.NoError(t, files[0].Close())
	require.NoError(t, files[1].Close())
	assert.Greater(t, r.count(nfs3.ProcWrite), written, "nothing was sent again")
	r.survives("f", model)
}

// The model server runs WRITEs and COMMITs in any order, and restarts at any time.
func TestQueueLeavesTheLastWrittenBytesOnStableStorage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			q                 writeQueue
			want, cache, disk [8]byte
			current           verifier
			commitReply       *verifier
			flying            []*extent
		)
		step := func(action int) {
			switch {
			case action == 0:
				if e := q.nextWrite(); e != nil {
					e.state, flying = sending, append(flying, e)
				}
			case action == 1 && len(flying) > 0:
				i := rapid.IntRange(0, len(flying)-1).Draw(t, "which")
				e, state := flying[i], unstable
				flying = append(flying[:i], flying[i+1:]...)
				if copy(cache[e.offset:], e.data); rapid.Bool().Draw(t, "file sync") {
					copy(disk[e.offset:], e.data)
					state = stable
				}
				e.finishWrite(state, current, false)
			case action == 2 && commitReply == nil && q.startCommit(2):
				disk, commitReply = cache, new(current)
			case action == 3 && commitReply != nil:
				q.finishCommit(*commitReply)
				commitReply = nil
			case action == 4:
				cache, current.value = disk, current.value+1
			case action > 4:
				offset := rapid.IntRange(0, 5).Draw(t, "offset")
				data := bytes.Repeat([]byte{byte(q.lastSeq + 1)}, 3)
				q.push(&extent{offset: int64(offset), data: data, writer: &writer{writeFailure: new(writeFailure)}})
				copy(want[offset:], data)
			}
			q.retire(func([]byte) {})
		}
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, 5), 60, 120).Draw(t, "actions") {
			step(action)
		}
		q.makeDue()
		for i := 0; !q.empty(); i++ {
			require.Less(t, i, 10_000, "the queue is stuck")
			step(i % 4)
		}
		require.Equal(t, want, disk)
	})
}

func TestIdleFilesGiveUpTheirBuffers(t *testing.T) {
	r := smallRig(t)
	var files []*File
	for i := range 2 * maxBuffers {
		files = append(files, r.create(fmt.Sprint(i)))
		write(t, files[i], []byte{byte(i)})
	}
	for i, f := range files {
		require.NoError(t, f.Close())
		require.Equal(t, []byte{byte(i)}, r.get(f.Name()))
	}
}

func TestStalledSourcesCannotTakeTheWholePool(t *testing.T) {
	r := smallRig(t)
	var g errgroup.Group
	var pipes []*io.PipeWriter
	for i := range maxBuffers + 1 {
		source, pipe := io.Pipe()
		f := r.create(fmt.Sprint(i))
		g.Go(func() error {
			defer f.Close()
			_, err := f.ReadFrom(source)
			return err
		})
		write(t, pipe, []byte("x"))
		pipes = append(pipes, pipe)
	}
	for _, pipe := range pipes {
		pipe.Close()
	}
	require.NoError(t, g.Wait())
	assert.Equal(t, []byte("x"), r.get(fmt.Sprint(maxBuffers)))
}

func TestReadFromReportsASourceThatIsCutShort(t *testing.T) {
	r := smallRig(t)
	f := r.create("f")
	n, err := f.ReadFrom(io.MultiReader(bytes.NewReader(random(block+5)), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.EqualValues(t, block+5, n)
	require.NoError(t, f.Close())
}

func TestAppendsOfSeveralFilesAllLand(t *testing.T) {
	r := smallRig(t)
	r.put("log", []byte("0"))
	var g errgroup.Group
	for range 4 {
		f := r.open("log", os.O_WRONLY|os.O_APPEND)
		g.Go(func() error {
			for range 500 {
				if _, err := f.Write([]byte("record\n")); err != nil {
					return err
				}
			}
			return f.Close()
		})
	}
	require.NoError(t, g.Wait())
	r.survives("log", append([]byte("0"), bytes.Repeat([]byte("record\n"), 2000)...))
}

func TestAppendLandsBehindAWriteThatRacedTheAppendBefore(t *testing.T) {
	r := smallRig(t)
	plain, appender := r.create("f"), r.open("f", os.O_WRONLY|os.O_APPEND)
	var g errgroup.Group
	r.on(nfs3.ProcGetattr, func(q request) (rpc.Result, error) {
		r.on(nfs3.ProcGetattr, nil)
		written := make(chan struct{})
		g.Go(func() error {
			defer close(written)
			_, err := plain.WriteAt([]byte("kept"), 1)
			return err
		})
		select {
		case <-written:
		case <-time.After(50 * time.Millisecond): // It may wait for the append.
		}
		return q.forward()
	})
	write(t, appender, []byte("<"))
	require.NoError(t, g.Wait())
	write(t, appender, []byte(">"))
	require.NoError(t, plain.Close())
	require.NoError(t, appender.Close())
	r.survives("f", []byte("<kept>"))
}

func TestWriteWithOSyncIsStableAtOnce(t *testing.T) {
	r := smallRig(t)
	f := r.open("f", os.O_WRONLY|os.O_CREATE|os.O_SYNC)
	defer f.Close()
	write(t, f, []byte("x"))
	assert.Equal(t, 1, r.count(nfs3.ProcWrite))
	_, err := f.WriteAt([]byte("xx"), math.MaxInt64-1)
	assert.ErrorIs(t, err, syscall.EFBIG)
}

func TestCancelLeavesWritesRunning(t *testing.T) {
	r := smallRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	f, err := r.client.Create(ctx, "f")
	require.NoError(t, err)
	writes, release := r.hold(nfs3.ProcWrite)
	write(t, f, random(block))
	held := <-writes
	cancel()
	require.ErrorIs(t, f.Close(), context.Canceled)
	require.NoError(t, held.ctx.Err())
	release()
	assert.Equal(t, random(block), r.get("f"))
}

func TestClientCloseFlushesOpenFiles(t *testing.T) {
	var closes atomic.Int32
	r := newRig(t, Config{OnClose: func() error { closes.Add(1); return nil }})
	f := r.create("f")
	write(t, f, []byte("x"))
	require.NoError(t, r.client.Close())
	require.NoError(t, r.client.Close())
	assert.EqualValues(t, 1, closes.Load())
	assert.EqualValues(t, 1, r.server.Stats().NFS["WRITE"])
	_, err := f.Write([]byte("x"))
	require.ErrorIs(t, err, fs.ErrClosed)
	require.ErrorIs(t, r.client.Ping(t.Context()), fs.ErrClosed)
	assert.NoError(t, f.Close())
}

func TestClientCloseReportsWhatItCouldNotFlushAndWakesWriters(t *testing.T) {
	r := newRig(t, Config{WriteSize: block, CloseTimeout: 10 * time.Millisecond})
	writes, _ := r.hold(nfs3.ProcWrite)
	var wg sync.WaitGroup
	for i := range 32 {
		f := r.create(fmt.Sprint(i))
		wg.Go(func() {
			_, err := f.Write(random(2 * maxBuffers * block))
			assert.Error(t, err)
			f.Close()
		})
	}
	<-writes
	err := r.client.Close()
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "not stored")
	wg.Wait()
}

func TestRestartUnderManyWritersLosesNothing(t *testing.T) {
	r := smallRig(t)
	var writes atomic.Int32
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		if writes.Add(1) == 200 {
			r.server.Reboot()
		}
		return q.forward()
	})
	var wg sync.WaitGroup
	for i := range 32 {
		f := r.create(fmt.Sprint(i))
		wg.Go(func() {
			_, err := f.Write(random(12*block + i))
			assert.NoError(t, err)
			assert.NoError(t, f.Close())
		})
	}
	wg.Wait()
	require.Greater(t, writes.Load(), int32(200))
	r.server.Reboot()
	for i := range 32 {
		require.Equal(t, random(12*block+i), r.get(fmt.Sprint(i)))
	}
}

func TestClientCloseReportsALossAfterItsFileHasGone(t *testing.T) {
	r := smallRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	f, err := r.client.Create(ctx, "f")
	require.NoError(t, err)
	gone := make(chan struct{})
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		<-gone
		return q.refuse(nfs3.ErrNoSpc)
	})
	write(t, f, random(block))
	cancel()
	assert.ErrorIs(t, f.Close(), context.Canceled)
	close(gone)
	require.NoError(t, f.inode.flush(t.Context()))
	require.Empty(t, r.client.inodes.all())
	assert.ErrorIs(t, r.client.Close(), syscall.ENOSPC)
}

func TestFallbackToFileSyncEnds(t *testing.T) {
	for name, c := range map[string]struct {
		blocks  []int // Each is written and then synced.
		commits int   // A client that stayed with FILE_SYNC would make no more than these.
	}{
		"once all is stable":       {[]int{4, 4}, mismatchesBeforeFileSync},
		"while the writer goes on": {[]int{1000}, mismatchesBeforeFileSync + 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := smallRig(t)
			r.on(nfs3.ProcCommit, func(q request) (rpc.Result, error) {
				if r.count(nfs3.ProcCommit) <= mismatchesBeforeFileSync {
					r.server.Reboot()
				}
				return q.forward()
			})
			f := r.create("f")
			var all []byte
			for _, blocks := range c.blocks {
				data := random(blocks * block)
				write(t, f, data)
				require.NoError(t, f.Sync())
				all = append(all, data...)
			}
			require.NoError(t, f.Close())
			assert.Greater(t, r.count(nfs3.ProcCommit), c.commits)
			r.survives("f", all)
		})
	}
}

// A bufferSpy is a source of short reads that notes where it was asked to put them.
type bufferSpy struct {
	io.Reader
	starts sync.Map
}

func (s *bufferSpy) Read(p []byte) (int, error) {
	s.starts.Store(&p[0], true)
	return s.Reader.Read(p[:min(len(p), 1000)])
}

func TestShortReadsFillWholeWritesWithoutACopy(t *testing.T) {
	r := smallRig(t)
	data, f := random(10*block), r.create("f")
	source := &bufferSpy{Reader: bytes.NewReader(data)}
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) {
		_, direct := source.starts.Load(&q.Payload[0])
		assert.True(t, direct, "the WRITE goes out from the buffer that the source filled")
		return q.forward()
	})
	_, err := f.ReadFrom(source)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	assert.Equal(t, 10, r.count(nfs3.ProcWrite))
	r.survives("f", data)
}

// The fault that this guards against shows only under the race detector.
func TestSyncBesideTheLastCloseAfterAFailedWrite(t *testing.T) {
	r := smallRig(t)
	r.on(nfs3.ProcWrite, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNoSpc) })
	for range 200 {
		f := r.create("f")
		write(t, f, []byte("x"))
		var syncs sync.WaitGroup
		for range 4 {
			syncs.Go(func() { assert.Error(t, f.Sync()) })
		}
		runtime.Gosched()
		require.ErrorIs(t, f.Close(), syscall.ENOSPC)
		syncs.Wait()
	}
	assert.NoError(t, r.client.Close(), "every failure has been reported")
}
