package fileops

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Local returns the Path of a file on this machine.
func Local(name string) Path {
	return Path{FS: local{}, Name: name, Label: name, Base: path.Base(name)}
}

// local is this machine's file system, or with a root the part of it that no name or link can leave.
type local struct{ root *os.Root }

// pick chooses between a function of package os and the root's method of the same name.
func pick[F any](l local, free, confined F) F {
	if l.root == nil {
		return free
	}
	return confined
}

func (l local) Stat(_ context.Context, p Path) (fs.FileInfo, error) {
	return pick(l, os.Stat, l.root.Stat)(p.Name)
}

func (l local) Lstat(_ context.Context, p Path) (fs.FileInfo, error) {
	return pick(l, os.Lstat, l.root.Lstat)(p.Name)
}

func (l local) ReadDir(_ context.Context, dir *file) ([]fs.DirEntry, error) {
	confined := func(name string) ([]fs.DirEntry, error) { return fs.ReadDir(l.root.FS(), name) }
	return pick(l, os.ReadDir, confined)(dir.Name)
}

func (l local) firstEntries(_ context.Context, dir *file, n int) ([]fs.DirEntry, error) {
	f, err := pick(l, os.OpenFile, l.root.OpenFile)(dir.Name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ReadDir(n)
}

func (l local) Readlink(_ context.Context, link *file) (string, error) {
	return pick(l, os.Readlink, l.root.Readlink)(link.Name)
}

func (l local) Mkdir(ctx context.Context, p Path, perm fs.FileMode) (_ *file, err error) {
	if perm&fs.ModeSticky == 0 {
		err = pick(l, os.Mkdir, l.root.Mkdir)(p.Name, perm)
	} else { // An os.Root refuses this bit.
		err = l.at(p.Name, func(dir int, name string) error {
			return unix.Mkdirat(dir, name, uint32(perm.Perm())|unix.S_ISVTX)
		})
	}
	if err != nil {
		return nil, err
	}
	return p.stat(ctx, false)
}

func (l local) Symlink(ctx context.Context, text string, p Path) (*file, error) {
	if err := pick(l, os.Symlink, l.root.Symlink)(text, p.Name); err != nil {
		return nil, err
	}
	return p.stat(ctx, false)
}

func (l local) Link(_ context.Context, first, p Path) error {
	return pick(l, os.Link, l.root.Link)(first.Name, p.Name)
}

func (l local) Rename(_ context.Context, from, to Path) error {
	return pick(l, os.Rename, l.root.Rename)(from.Name, to.Name)
}

func (l local) Remove(_ context.Context, p Path) error {
	return pick(l, os.Remove, l.root.Remove)(p.Name)
}

func (l local) change(_ context.Context, f *file, to change) error {
	if to.uid != nil || to.gid != nil {
		if err := pick(l, os.Lchown, l.root.Lchown)(f.Name, chownID(to.uid), chownID(to.gid)); err != nil {
			return err
		}
	}
	if to.mode != nil {
		if err := pick(l, os.Chmod, l.root.Chmod)(f.Name, *to.mode&(fs.ModePerm|specialBits)); err != nil {
			return err
		}
	}
	// Package os passes a time on as 64 bits of nanoseconds, which wrap around before 1677 and after 2262.
	const limit = math.MaxInt64/int64(time.Second) - 1
	to.clampTimes(-limit, limit)
	switch {
	case to.mtime.IsZero():
		return nil
	case !f.isLink():
		return pick(l, os.Chtimes, l.root.Chtimes)(f.Name, to.atime, to.mtime)
	}
	times := []unix.Timespec{unix.NsecToTimespec(to.atime.UnixNano()), unix.NsecToTimespec(to.mtime.UnixNano())}
	return l.at(f.Name, func(dir int, name string) error {
		return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

func chownID(id *uint32) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

// at makes a system call that os.Root lacks. The call must not follow a symbolic link at the name that it is given.
func (l local) at(name string, call func(dir int, name string) error) error {
	if l.root == nil {
		return call(unix.AT_FDCWD, name)
	}
	dir, err := l.root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	return call(int(dir.Fd()), path.Base(name))
}

func (l local) Open(ctx context.Context, f *file) (io.ReadCloser, error) {
	return l.open(ctx, f, os.O_RDONLY)
}

func (l local) OpenForWriting(ctx context.Context, f *file, flag int) (io.WriteCloser, error) {
	return l.open(ctx, f, os.O_WRONLY|flag)
}

// CreateTemp does not give up with ctx, because a new file must exist by the time its maker cleans up.
func (l local) CreateTemp(ctx context.Context, temp Path, perm fs.FileMode) (*file, tempFile, error) {
	f, err := pick(l, os.OpenFile, l.root.OpenFile)(temp.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|unix.O_NONBLOCK, perm)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return temp.with(info), closeWith(ctx, f), nil
}

func (l local) open(ctx context.Context, f *file, flag int) (io.ReadWriteCloser, error) {
	open := pick(l, os.OpenFile, l.root.OpenFile)
	var opened *os.File
	var err error = unix.EWOULDBLOCK
	if f.info.Mode().IsRegular() {
		// O_NONBLOCK saves a goroutine, and four calls of fcntl in package os. It fails only if someone holds a lease.
		opened, err = open(f.Name, flag|unix.O_NONBLOCK, 0)
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		opened, err = openUntilDone(ctx, func() (*os.File, error) { return open(f.Name, flag, 0) })
	}
	if err != nil {
		return nil, err
	}
	return closeWith(ctx, opened), nil
}

// openUntilDone gives up with ctx, because opening a FIFO waits for its other end.
func openUntilDone(ctx context.Context, open func() (*os.File, error)) (*os.File, error) {
	type result struct {
		file *os.File
		err  error
	}
	opened := make(chan result)
	go func() {
		f, err := open()
		select {
		case opened <- result{f, err}:
		case <-ctx.Done():
			_ = f.Close()
		}
	}()
	select {
	case r := <-opened:
		return r.file, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// A localFile is closed when its context ends, which wakes a read or write that waits on a pipe.
type localFile struct {
	plainFile
	stop func() bool
}

// A plainFile is an os.File without ReadFrom and WriteTo, by which transfer knows a file on a server.
type plainFile interface {
	tempFile
	io.ReadSeeker
}

func closeWith(ctx context.Context, f *os.File) localFile {
	return localFile{f, context.AfterFunc(ctx, func() { _ = f.Close() })}
}

func (f localFile) Close() error {
	f.stop()
	return f.plainFile.Close()
}

//nolint:unconvert // The widths of these fields differ between platforms.
func (local) inode(info fs.FileInfo) inode {
	st, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		panic("fileops: a local file has no stat structure")
	}
	return inode{
		id:    identity{device: uint64(st.Dev), file: st.Ino},
		links: uint64(st.Nlink), owner: owner{st.Uid, st.Gid}, used: int64(st.Blocks) * 512,
		atime: accessTime(st), ctime: changeTime(st),
	}
}

func (l local) confine(dir Path) (Path, func(), error) {
	root, err := pick(l, os.OpenRoot, l.root.OpenRoot)(dir.Name)
	if err != nil {
		return Path{}, nil, err
	}
	return Path{FS: local{root}, Name: ".", Label: dir.Label}, func() { _ = root.Close() }, nil
}
