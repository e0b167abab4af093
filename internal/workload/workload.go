// Package workload is the work that benchmarks time, on this client and on any other.
package workload

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Kind is a kind of work.
type Kind string

// The kinds. Writes are FILE_SYNC, and an upload ends with its data stable.
const (
	Read       Kind = "read"
	Write      Kind = "write"
	RandomRead Kind = "randread"
	Getattr    Kind = "getattr"
	// Upload and Download are one plain io.Copy of the whole file.
	Upload   Kind = "upload"
	Download Kind = "download"
	// These four are done by name, once to each of many small files.
	CreateFiles Kind = "create"
	StatFiles   Kind = "stat"
	ReadFiles   Kind = "readfile"
	RemoveFiles Kind = "remove"
)

// Kinds lists the kinds for people to read.
const Kinds = "write, read, upload, download, randread, getattr, create, stat, readfile or remove"

// OnSmallFiles reports whether the work is done on [SmallFiles], and not on one [File].
func (k Kind) OnSmallFiles() bool {
	return k == CreateFiles || k == StatFiles || k == ReadFiles || k == RemoveFiles
}

// A Work is what one measurement does.
type Work struct {
	Kind Kind `json:"work"`
	// Block is the bytes in each call or small file, and Depth the number of goroutines that call.
	Block int `json:"block"`
	Depth int `json:"depth"`
}

const mebibyte = 1 << 20

// Standard returns the usual works, in order.
func Standard() []Work {
	return []Work{
		{Write, mebibyte, 8}, {Read, mebibyte, 8}, {Upload, 0, 1}, {Download, 0, 1},
		{RandomRead, 4096, 1}, {Getattr, 0, 1}, {Getattr, 0, 32},
		{CreateFiles, 4096, 16}, {StatFiles, 0, 16}, {ReadFiles, 4096, 16}, {RemoveFiles, 0, 16},
	}
}

// Named returns the standard works of a kind.
func Named(name string) ([]Work, error) {
	works := slices.DeleteFunc(Standard(), func(w Work) bool { return string(w.Kind) != name })
	if len(works) == 0 {
		return nil, fmt.Errorf("unknown work %q; use %s", name, Kinds)
	}
	return works, nil
}

// Check reports whether a file of that size has a block for each goroutine.
func (w Work) Check(size int64) error {
	if !w.Kind.OnSmallFiles() && int64(w.Block) > size/int64(w.Depth) {
		return fmt.Errorf("the blocks in flight, %d × %d bytes, do not fit in a file of %d", w.Depth, w.Block, size)
	}
	return nil
}

// A Result is one measurement. Processor time and allocations are those of the whole process.
type Result struct {
	Work
	Calls       int64   `json:"calls"`
	Bytes       int64   `json:"bytes"`
	Seconds     float64 `json:"seconds"`
	CPUSeconds  float64 `json:"cpu_seconds"`
	Allocations uint64  `json:"allocations"`
}

// Measure times run, which returns how many calls it made and how many bytes it moved.
func (w Work) Measure(run func() (calls, bytes int64, err error)) (r Result, err error) {
	allocations, cpu, start := mallocs(), cpuTime(), time.Now()
	r.Calls, r.Bytes, err = run()
	r.Work, r.Seconds, r.CPUSeconds = w, time.Since(start).Seconds(), (cpuTime() - cpu).Seconds()
	r.Allocations = mallocs() - allocations
	return r, err
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It cannot fail for the process itself.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Loop measures Depth goroutines that call op for the duration d, after a fifth of d to warm up. The offsets cycle
// through a file of size bytes, which must hold at least Depth blocks.
func (w Work) Loop(ctx context.Context, size int64, d time.Duration, op func(worker int, offset int64) error) (Result, error) {
	loop := func(d time.Duration) (calls, bytes int64, err error) {
		var stop atomic.Bool
		var total atomic.Int64
		timer := time.AfterFunc(d, func() { stop.Store(true) })
		defer timer.Stop()
		workers, ctx := errgroup.WithContext(ctx)
		defer context.AfterFunc(ctx, func() { stop.Store(true) })()
		for worker := range w.Depth {
			workers.Go(func() (err error) {
				n := int64(0)
				for ; err == nil && (n == 0 || !stop.Load()); n++ {
					err = op(worker, w.offset(worker, n, size))
				}
				total.Add(n)
				return err
			})
		}
		err = workers.Wait()
		return total.Load(), total.Load() * int64(w.Block), err
	}
	if _, _, err := loop(d / 5); err != nil {
		return Result{}, err
	}
	return w.Measure(func() (int64, int64, error) { return loop(d) })
}

// offset gives each worker blocks of its own, so that no two WRITEs in flight overlap.
func (w Work) offset(worker int, n, size int64) int64 {
	if w.Block == 0 {
		return 0
	}
	block, depth := int64(w.Block), int64(w.Depth)
	rounds := size / block / depth
	if w.Kind == RandomRead {
		n = rand.Int64N(rounds)
	}
	return (n%rounds*depth + int64(worker)) * block
}

// Data returns n bytes that do not compress.
func Data(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return data
}

// Source returns a reader of size bytes that has nothing but Read, so io.Copy gets no help from it.
func Source(size int64) io.Reader { return io.LimitReader(&cycle{data: Data(mebibyte)}, size) }

type cycle struct {
	data []byte
	at   int
}

func (c *cycle) Read(p []byte) (int, error) {
	n := copy(p, c.data[c.at:])
	c.at = (c.at + n) % len(c.data)
	return n, nil
}

// A Drain is a writer that drops its bytes, and has nothing but Write.
type Drain struct{}

func (Drain) Write(p []byte) (int, error) { return len(p), nil }
