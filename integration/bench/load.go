package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// underLoad is a contender that runs load in a new directory on a fresh mount, whose process is pid.
func (t *testbed) underLoad(name string, load func(dir string, pid int) (workload.Result, error)) contender {
	return contender{name: name, run: func(ctx context.Context) (workload.Result, error) {
		m, err := t.ourMount("")(ctx)
		if err != nil {
			return workload.Result{}, err
		}
		defer m.unmount()
		dir, err := os.MkdirTemp(t.mountPoint, "load")
		if err != nil {
			return workload.Result{}, err
		}
		result, err := load(dir, m.pid)
		return result, errors.Join(err, os.RemoveAll(dir))
	}}
}

// smallWrites measures the mount's processor time for writes of 100 bytes, which go round 200 files. The other open
// files have each been written to once.
func (t *testbed) smallWrites(open int) contender {
	const busy, writes = 200, 10000
	return t.underLoad(fmt.Sprintf("%d files open", open), func(dir string, pid int) (_ workload.Result, err error) {
		var files []*os.File
		defer func() {
			for _, file := range files {
				err = errors.Join(err, file.Close())
			}
		}()
		data := workload.Data(100)
		for i := range open {
			file, err := os.Create(filepath.Join(dir, strconv.Itoa(i)))
			if err == nil {
				files = append(files, file)
				_, err = file.Write(data)
			}
			if err != nil {
				return workload.Result{}, err
			}
		}
		before, err := processorTime(pid)
		for i := 0; i < writes && err == nil; i++ {
			_, err = files[i%busy].Write(data)
		}
		if err != nil {
			return workload.Result{}, err
		}
		after, err := processorTime(pid)
		return workload.Result{Calls: writes, CPUSeconds: (after - before).Seconds()}, err
	})
}

// processorTime reads the clock that clock_getcpuclockid(3) names, which is finer than the ticks in /proc.
func processorTime(pid int) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &now)
	return time.Duration(now.Nano()), err
}

// busyWriters reports, as its Bytes, the mount's peak resident memory while 128 threads each write 16 MiB to a file.
func (t *testbed) busyWriters() contender {
	return t.underLoad("nfsrdma", func(dir string, pid int) (workload.Result, error) {
		var writers errgroup.Group
		// Files are created one at a time, so without this wait the first writers would end before the last began.
		var opening sync.WaitGroup
		const count = 128
		opening.Add(count)
		block := workload.Data(mib)
		for i := range count {
			writers.Go(func() error {
				file, err := os.Create(filepath.Join(dir, strconv.Itoa(i)))
				opening.Done()
				if err != nil {
					return err
				}
				opening.Wait()
				for n := 0; n < 16 && err == nil; n++ {
					_, err = file.Write(block)
				}
				return errors.Join(err, file.Close())
			})
		}
		if err := writers.Wait(); err != nil {
			return workload.Result{}, err
		}
		peak, alive := highWaterMark(pid)
		if !alive {
			return workload.Result{}, errors.New("the mount's process has ended")
		}
		return workload.Result{Bytes: peak}, nil
	})
}

// memoryTarget is a contender that stands for a fixed amount of memory.
func memoryTarget(bytes int64) contender {
	return contender{name: "the target", run: func(context.Context) (workload.Result, error) {
		return workload.Result{Bytes: bytes}, nil
	}}
}
