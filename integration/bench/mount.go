package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

const mountedFileSize = 512 * mib

// A mountFunc mounts the file system under test on dir.
type mountFunc func(dir string) (unmount func() error, err error)

// sequential writes a new file in 1 MiB blocks and makes it stable, then reads it through a fresh mount, so that the
// kernel has none of it cached. The file systems' own processes are not in the result's processor time.
func (t *testbed) sequential(kind workload.Kind, mount mountFunc) (result workload.Result, err error) {
	dir, err := os.MkdirTemp(t.dir, "mount")
	if err != nil {
		return result, err
	}
	name, block := filepath.Join(dir, "sequential"), workload.Data(mib)
	timed := func(step workload.Kind, flags int, use func(*os.File) error) error {
		unmount, err := mount(dir)
		if err != nil {
			return err
		}
		measured, err := workload.Work{Kind: step}.Measure(func() (calls, bytes int64, err error) {
			file, err := os.OpenFile(name, flags, 0o600)
			if err != nil {
				return 0, 0, err
			}
			return 0, mountedFileSize, errors.Join(use(file), file.Close())
		})
		if step == kind {
			result = workload.Result{Bytes: measured.Bytes, Seconds: measured.Seconds}
			err = errors.Join(err, os.Remove(name))
		}
		return errors.Join(err, unmount())
	}
	err = timed(workload.Write, os.O_WRONLY|os.O_CREATE|os.O_EXCL, func(file *os.File) (err error) {
		for n := 0; n < mountedFileSize && err == nil; n += len(block) {
			_, err = file.Write(block)
		}
		return errors.Join(err, file.Sync())
	})
	if err != nil || kind == workload.Write {
		return result, err
	}
	err = timed(workload.Read, os.O_RDONLY, func(file *os.File) (err error) {
		for n := 0; n < mountedFileSize && err == nil; n += len(block) {
			_, err = io.ReadFull(file, block)
		}
		return err
	})
	return result, err
}

func (t *testbed) throughMount(kind workload.Kind) contender {
	return contender{name: "nfsrdma", run: func(ctx context.Context) (workload.Result, error) {
		return t.sequential(kind, func(dir string) (func() error, error) {
			_, err := output(ctx, t.command, source, dir, "-o", t.options(""))
			return func() error {
				_, err := output(context.WithoutCancel(ctx), "fusermount3", "-u", dir)
				return err
			}, err
		})
	}}
}

func (t *testbed) throughLoopback(kind workload.Kind) contender {
	return contender{name: "go-fuse's loopback", run: func(context.Context) (workload.Result, error) {
		tmpfs, err := os.MkdirTemp("/dev/shm", "nfsrdma-bench")
		if err != nil {
			return workload.Result{}, err
		}
		defer os.RemoveAll(tmpfs)
		return t.sequential(kind, func(dir string) (func() error, error) {
			_, stop, err := background(1, os.Args[0], "loopback", tmpfs, dir)
			return func() error { stop(); return nil }, err
		})
	}}
}

// serveLoopback is go-fuse's loopback example, with requests of 1 MiB and without passthrough.
func serveLoopback(ctx context.Context, from, at string) error {
	root, err := fs.NewLoopbackRoot(from)
	if err != nil {
		return err
	}
	server, err := fs.Mount(at, root, &fs.Options{
		AttrTimeout: new(time.Second), EntryTimeout: new(time.Second), NullPermissions: true,
		MountOptions: fuse.MountOptions{MaxWrite: mib, DisabledCapabilities: fuse.CAP_PASSTHROUGH},
	})
	if err != nil {
		return err
	}
	fmt.Println("mounted")
	<-ctx.Done()
	return server.Unmount()
}
