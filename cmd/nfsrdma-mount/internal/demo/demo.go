// Package demo copies files to an embedded server and back, and checks that they are the same.
package demo

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

const (
	loopback = "127.0.0.1"
	export   = loopback + ":" + server.Export
)

// A Demo is a file or tree that is ready for round trips.
type Demo struct {
	original *inventory
	maxBytes int64
	// sample is the temporary directory of generated data, if there is one.
	sample string
}

// A Result describes a round trip that brought back the same bytes.
type Result struct {
	xprt.Stats
	Version   nfs.Version
	Out, Back time.Duration
	// Examples are from the trace: a call with a Read chunk and one with a Write chunk, if there were any.
	Examples []string
}

// New prepares path, or generated data if path is empty, for a server that may hold maxBytes.
// The caller must close the Demo.
func New(ctx context.Context, path string, maxBytes int64) (*Demo, error) {
	d := &Demo{maxBytes: maxBytes}
	var err error
	if path != "" {
		path, err = filepath.EvalSymlinks(path)
	} else if d.sample, err = os.MkdirTemp("", "nfsrdma-demo-"); err == nil {
		path, err = d.sample, generate(d.sample)
	}
	if err == nil {
		d.original, err = newInventory(ctx, path, maxBytes)
	}
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

// Size returns the number of regular files and their bytes.
func (d *Demo) Size() (files int, bytes int64) { return d.original.files, d.original.bytes }

// Close removes the generated data.
func (d *Demo) Close() error { return os.RemoveAll(d.sample) }

// RoundTrip copies with c to a new server and back. It sets the ports in options, and c's Recursive and OnError.
func (d *Demo) RoundTrip(ctx context.Context, c fileops.Copier, options nfsrdma.Options) (result Result, err error) {
	// The memory of the previous round trip's server must be freed first, or two servers' data would be held at once.
	runtime.GC()
	s, err := embedded.Start(embedded.Config{Host: loopback, MaxBytes: d.maxBytes})
	if err != nil {
		return Result{}, err
	}
	defer finish(&err, s.Close)
	options.Host, options.MountHost = "", "" // The demo talks to no other server.
	options.Port, options.MountPort = int(s.RDMA.Port()), int(s.Mount.Port())
	seen := &examples{next: options.Trace}
	options.Trace = seen.trace
	client, err := nfsrdma.Mount(ctx, export, options)
	if err != nil {
		return Result{}, err
	}
	defer finish(&err, client.Close)

	remote := fileops.Path{FS: fileops.Remote(client, loopback), Name: "demo", Label: export + "/demo"}
	if result.Out, err = timeCopy(ctx, c, fileops.Local(d.original.top), remote); err != nil {
		return Result{}, err
	}
	if result.Back, err = d.copyBack(ctx, c, remote); err != nil {
		return Result{}, err
	}
	result.Version, result.Examples = client.Version(), seen.summaries()
	result.Stats, _ = nfsrdma.StatsOf(client.Transport())
	return result, nil
}

// copyBack copies remote to a temporary directory and compares it with the original. The directory is made only now,
// because it might lie inside the original and would have been copied with it.
func (d *Demo) copyBack(ctx context.Context, c fileops.Copier, remote fileops.Path) (took time.Duration, err error) {
	dir, err := os.MkdirTemp("", "nfsrdma-demo-")
	if err != nil {
		return 0, err
	}
	defer finish(&err, func() error { return removeAll(dir) })
	back := filepath.Join(dir, "demo")
	if took, err = timeCopy(ctx, c, remote, fileops.Local(back)); err != nil {
		return 0, err
	}
	copied, err := newInventory(ctx, back, d.maxBytes)
	if err != nil {
		return 0, err
	}
	return took, d.original.compare(ctx, copied)
}

// timeCopy copies src to dst recursively and returns how long that took. It stops at the first error.
func timeCopy(ctx context.Context, c fileops.Copier, src, dst fileops.Path) (time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c.Recursive, c.OnError = true, stop
	target, err := fileops.NewTarget(ctx, dst, []string{src.Label})
	if err != nil {
		return 0, err
	}
	start := time.Now()
	c.Copy(ctx, src, target)
	return time.Since(start), context.Cause(ctx)
}

// removeAll is os.RemoveAll for a tree that may hold read-only directories.
func removeAll(top string) error {
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll reports it if this mattered.
		}
		return nil
	})
	return os.RemoveAll(top)
}

// finish runs release, and keeps its error unless there is an earlier one.
func finish(err *error, release func() error) {
	if releaseErr := release(); *err == nil {
		*err = releaseErr
	}
}

// assumedMemory is the free memory that is assumed if the system does not report it.
const assumedMemory = 4 << 30

// MaxBytes returns how much the embedded server may hold: a third of the free memory, because a file takes more than
// its size while it grows and the garbage collector lags.
func MaxBytes() int64 {
	free := int64(assumedMemory)
	if kib, ok := numberAfter("/proc/meminfo", "MemAvailable:"); ok {
		free = kib << 10
	}
	if container, ok := numberAfter("/sys/fs/cgroup/memory.max", ""); ok {
		free = min(free, container)
	}
	return free / 3
}

// numberAfter returns the number that follows key in a file.
func numberAfter(file, key string) (n int64, ok bool) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, false
	}
	_, rest, _ := strings.Cut(string(text), key)
	_, err = fmt.Sscan(rest, &n)
	return n, err == nil
}
