package nfs

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const mebibyte = 1 << 20

// readCost runs read on a newly opened "f", and returns the READs that it caused and the bytes that they asked for.
func (r *rig) readCost(read func(f *File)) (calls int, fetched int64) {
	var asked atomic.Int64
	r.on(nfs3.ProcRead, func(q request) (rpc.Result, error) { asked.Add(int64(len(q.Sink))); return q.forward() })
	f, before := r.open("f", os.O_RDONLY), r.count(nfs3.ProcRead)
	read(f)
	require.NoError(r.t, f.Close())
	r.client.goroutines.Wait()
	return r.count(nfs3.ProcRead) - before, asked.Load()
}

// readRange checks that Reads of the given size return want from offset.
func readRange(t *testing.T, f *File, want []byte, offset, size int) {
	_, err := f.Seek(int64(offset), io.SeekStart)
	require.NoError(t, err)
	got := bytes.NewBuffer(make([]byte, 0, len(want)))
	_, err = io.CopyBuffer(struct{ io.Writer }{got}, io.LimitReader(f, int64(len(want))), make([]byte, size))
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got.Bytes()))
}

func copyAll(t *testing.T) func(*File) {
	return func(f *File) {
		_, err := io.Copy(io.Discard, f)
		require.NoError(t, err)
	}
}

func TestRangeFetchesAtMostTwiceItsBytesPlus128KiB(t *testing.T) {
	data, rng := random(32*mebibyte), rand.New(rand.NewPCG(1, 3))
	// Every order of magnitude is equally likely.
	draw := func(lowBit, highBit int) int {
		n := 1 << (lowBit + rng.IntN(highBit-lowBit))
		return n + rng.IntN(2)*rng.IntN(n)
	}
	worst := 0.0
	for _, config := range []Config{{}, {ReadSize: 64 << 10}, {ReadAhead: 300_000}, {ReadAhead: 1 << 30}} {
		r := newRig(t, config)
		r.put("f", data)
		for i := range 60 {
			offset, length, size := rng.IntN(2)*rng.IntN(8*mebibyte), draw(0, 23), draw(0, 22)
			size = max(size, length>>10)
			read := func(f *File) { readRange(t, f, data[offset:offset+length], offset, size) }
			if i%2 == 1 {
				length, size = draw(16, 24), draw(17, 20)
				read = func(f *File) {
					f.EnableReadAhead()
					var g errgroup.Group
					g.SetLimit(1 + rng.IntN(32))
					for at := 0; at < length; at += size {
						g.Go(func() error { readsAt(t, f, data, offset+at, min(size, length-at)); return nil })
					}
					require.NoError(t, g.Wait())
				}
			}
			_, fetched := r.readCost(read)
			require.LessOrEqual(t, fetched, int64(2*length+128<<10),
				"case %d: %d bytes at %d, %d at a time", i, length, offset, size)
			worst = max(worst, float64(fetched-128<<10)/float64(length))
		}
	}
	t.Logf("the worst range fetched %.3f times its bytes, plus 128 KiB", worst)
}

func TestSequentialReadsSoonReachFullSize(t *testing.T) {
	r := newRig(t, Config{})
	for _, c := range []struct{ length, size, calls int }{
		{100, 10, 1}, {128 << 10, 512, 1}, {8 * mebibyte, 4096, 13}, {32 * mebibyte, 4096, 37},
	} {
		data := random(c.length)
		r.put("f", data)
		calls, _ := r.readCost(func(f *File) { readRange(t, f, data, 0, c.size) })
		assert.Equal(t, c.calls, calls, "%d bytes", c.length)
	}
	calls, _ := r.readCost(copyAll(t))
	assert.Equal(t, 32, calls)
	calls, _ = r.readCost(func(f *File) {
		f.EnableReadAhead()
		for at := int64(0); at < 32*mebibyte; at += 128 << 10 {
			_, err := f.ReadAt(make([]byte, 128<<10), at)
			require.NoError(t, err)
		}
	})
	assert.Equal(t, 36, calls)
}

func TestIdleFilesCostAReaderNoCalls(t *testing.T) {
	data := random(8 * mebibyte)
	for _, c := range []struct{ files, read int }{{16, 100}, {16, 3 * mebibyte}, {200, 100}} {
		r := newRig(t, Config{})
		r.put("f", data)
		var idle []*File
		for range c.files {
			f := r.open("f", os.O_RDONLY)
			readRange(t, f, data[:c.read], 0, 4096)
			r.client.goroutines.Wait()
			idle = append(idle, f)
		}
		calls, _ := r.readCost(copyAll(t))
		assert.Equal(t, 8, calls, "%+v", c)
		for _, f := range idle {
			readRange(t, f, data[c.read:c.read+300_000], c.read, 4096)
			require.NoError(t, f.Close())
		}
	}
}

func TestReaderGetsItsWholeWindowFromFilesThatStayIdle(t *testing.T) {
	r := smallRig(t)
	r.put("f", random(200*block))
	for range maxBuffers {
		f := r.open("f", os.O_RDONLY)
		defer f.Close()
		_, err := f.Read(make([]byte, 1))
		require.NoError(t, err)
		f.ahead.lastRead = f.ahead.lastRead.Add(-2 * idleAfter)
	}
	r.awaitCopyWith(r.client.readWindow())
}

// awaitCopyWith copies "f", and waits for so many READs to be in flight at once.
func (r *rig) awaitCopyWith(inFlight int) {
	f := r.open("f", os.O_RDONLY)
	defer f.Close()
	reads, release := r.hold(nfs3.ProcRead)
	var g errgroup.Group
	g.Go(func() error { _, err := f.WriteTo(io.Discard); return err })
	for range inFlight {
		<-reads
	}
	release()
	require.NoError(r.t, g.Wait())
}

func TestReadAheadCanBeTurnedOff(t *testing.T) {
	r, data := newRig(t, Config{ReadAhead: -1}), random(4*mebibyte)
	r.put("f", data)
	calls, fetched := r.readCost(func(f *File) {
		readRange(t, f, data[:1000], 0, 100)
		f.EnableReadAhead()
		for i := range 10 {
			readsAt(t, f, data, i*100, 100)
		}
	})
	assert.Equal(t, []int{20, 2000}, []int{calls, int(fetched)})
	calls, _ = r.readCost(copyAll(t))
	assert.Equal(t, 4, calls)
}

func TestSmallBoundsWork(t *testing.T) {
	data := random(3*mebibyte + 1)
	for _, bound := range []int64{4096, 100_000, mebibyte, 2 * mebibyte} {
		r := newRig(t, Config{ReadAhead: bound, WriteBehind: bound})
		for _, p := range []*pool{r.client.readPool, r.client.writePool} {
			assert.LessOrEqual(t, int64(p.capacity()*p.size), bound)
		}
		r.put("f", data)
		from, to := r.open("f", os.O_RDONLY), r.create("copy")
		_, err := to.ReadFrom(from)
		require.NoError(t, err)
		require.NoError(t, from.Close())
		require.NoError(t, to.Close())
		r.readEveryWay("copy", data, nil)
	}
	for _, config := range []Config{{ReadAhead: 4095}, {WriteBehind: 1}, {WriteBehind: -1}, {ReadAhead: 1 << 41}} {
		_, err := NewClient(t.Context(), nil, Handle{}, config)
		assert.ErrorContains(t, err, "from 4096 bytes to 1 TiB")
	}
}

func TestLargeBoundsAreUsed(t *testing.T) {
	const buffers = 600
	r := newRig(t, Config{ReadSize: block, WriteSize: block, ReadAhead: buffers * block, WriteBehind: buffers * block})
	_, release := r.hold(nfs3.ProcCommit)
	f := r.create("f")
	write(t, f, random(buffers*block))
	release()
	require.NoError(t, f.Close())
	r.awaitCopyWith(buffers / 2)

	assert.Equal(t, 8192, newPool(mebibyte, 8<<30, writeBudget, nil).capacity())
}

func TestSmallWritesTakeSmallBuffers(t *testing.T) {
	r := newRig(t, Config{})
	var files []*File
	for i := range maxBuffers {
		files = append(files, r.create(fmt.Sprint(i)))
		write(t, files[i], random(1000))
	}
	assert.EqualValues(t, maxBuffers, r.client.writePool.loans.Load())
	// One extent outgrows its buffer while the pool is empty, and another once there is room.
	data := append(random(1000), random(mebibyte-1000)...)
	write(t, files[0], data[1000:])
	for _, f := range files {
		require.NoError(t, f.Close())
	}
	f, before := r.create("grown"), r.count(nfs3.ProcWrite)
	write(t, f, data[:1000])
	write(t, f, data[1000:])
	require.NoError(t, f.Close())
	assert.Equal(t, before+1, r.count(nfs3.ProcWrite))
	r.survives("0", data)
	r.survives("grown", data)
	assert.LessOrEqual(t, r.client.writePool.allocated, r.client.writePool.units)
}

func TestWriteThatWaitsForABufferLeavesOtherOpenFilesAlone(t *testing.T) {
	r := smallRig(t)
	bystander := r.create("bystander")
	defer bystander.Close()
	bystander.inode.mu.Lock() // A walk over the open files would never get past this one.
	defer bystander.inode.mu.Unlock()
	for i := range 2 * maxBuffers {
		f := r.create(fmt.Sprint(i))
		defer f.Close()
		write(t, f, []byte("x"))
	}
}
