package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

const (
	mountedFileSize = 512 * mib
	// fuseMagic is FUSE_SUPER_MAGIC, which package unix has only on Linux.
	fuseMagic = 0x65735546
)

// A mounted is the process that serves the testbed's mount point.
type mounted struct {
	pid int
	// unmount returns once the process has ended. It may be called again.
	unmount func()
}

// A mountFunc mounts the file system under test. Its unmount is usable even after an error.
type mountFunc func(context.Context) (mounted, error)

// mountBy runs a program that serves the mount point until it gets SIGTERM, and waits for the mount to appear.
func (t *testbed) mountBy(ctx context.Context, program string, args ...string) (mounted, error) {
	var messages bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &messages
	if err := cmd.Start(); err != nil {
		return mounted{unmount: func() {}}, err
	}
	m := mounted{cmd.Process.Pid, sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have exited.
		_ = cmd.Wait()
	})}
	for deadline := time.Now().Add(10 * time.Second); ctx.Err() == nil && time.Now().Before(deadline); {
		var stat unix.Statfs_t
		if unix.Statfs(t.mountPoint, &stat) == nil && stat.Type == fuseMagic {
			return m, nil
		}
		time.Sleep(2 * time.Millisecond)
	}
	m.unmount()
	return m, fmt.Errorf("%s did not mount: %s", cmd, &messages)
}

func (t *testbed) ourMount(options string) mountFunc {
	return func(ctx context.Context) (mounted, error) {
		return t.mountBy(ctx, t.command, source(), t.mountPoint, "--foreground", "-o", t.options(options))
	}
}

func (t *testbed) loopbackMount(ctx context.Context) (mounted, error) {
	return t.mountBy(ctx, os.Args[0], "loopback", filepath.Join(t.tmpfs, "loopback"), t.mountPoint)
}

// sequential writes a new file in 1 MiB blocks and makes it stable, then reads it through a fresh mount, so that the
// kernel has none of it cached. The file systems' own processes are not in the result's processor time.
func (t *testbed) sequential(name string, mount mountFunc) *series {
	path, block := filepath.Join(t.mountPoint, "sequential"), workload.Data(mib)
	timed := func(ctx context.Context, flags int, use func(*os.File) error) (workload.Result, error) {
		m, err := mount(ctx)
		if err != nil {
			return workload.Result{}, err
		}
		defer m.unmount()
		began := time.Now()
		file, err := os.OpenFile(path, flags, 0o600)
		if err != nil {
			return workload.Result{}, err
		}
		err = errors.Join(use(file), file.Close())
		result := workload.Result{Bytes: mountedFileSize, Seconds: time.Since(began).Seconds()}
		if flags == os.O_RDONLY {
			err = errors.Join(err, os.Remove(path))
		}
		return result, err
	}
	return &series{name: name, run: func(ctx context.Context) (figures, error) {
		write, err := timed(ctx, os.O_WRONLY|os.O_CREATE|os.O_EXCL, func(file *os.File) (err error) {
			for n := 0; n < mountedFileSize && err == nil; n += len(block) {
				_, err = file.Write(block)
			}
			return errors.Join(err, file.Sync())
		})
		if err != nil {
			return nil, err
		}
		read, err := timed(ctx, os.O_RDONLY, func(file *os.File) (err error) {
			for n := 0; n < mountedFileSize && err == nil; n += len(block) {
				_, err = io.ReadFull(file, block)
			}
			return err
		})
		return figures{"write": write, "read": read}, err
	}}
}

// serveLoopback is go-fuse's loopback example, with requests of 1 MiB and without passthrough.
func serveLoopback(ctx context.Context, from, at string) error {
	if err := os.MkdirAll(from, 0o755); err != nil {
		return err
	}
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
	<-ctx.Done()
	return server.Unmount()
}
