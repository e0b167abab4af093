package copier

import (
	"context"
	"io"
	"io/fs"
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

func (l local) Stat(_ context.Context, name string) (fs.FileInfo, error) {
	return pick(l, os.Stat, l.root.Stat)(name)
}

func (l local) Lstat(_ context.Context, name string) (fs.FileInfo, error) {
	return pick(l, os.Lstat, l.root.Lstat)(name)
}

func (l local) ReadDir(_ context.Context, name string) ([]fs.DirEntry, error) {
	return pick(l, os.ReadDir, func(name string) ([]fs.DirEntry, error) { return fs.ReadDir(l.root.FS(), name) })(name)
}

func (l local) Readlink(_ context.Context, name string) (string, error) {
	return pick(l, os.Readlink, l.root.Readlink)(name)
}

func (l local) Mkdir(_ context.Context, name string, perm fs.FileMode) error {
	if perm&fs.ModeSticky != 0 { // An os.Root refuses this bit.
		return l.at(name, func(dir int, name string) error {
			return unix.Mkdirat(dir, name, uint32(perm.Perm())|unix.S_ISVTX)
		})
	}
	return pick(l, os.Mkdir, l.root.Mkdir)(name, perm)
}

func (l local) Symlink(_ context.Context, text, name string) error {
	return pick(l, os.Symlink, l.root.Symlink)(text, name)
}

func (l local) Link(_ context.Context, oldName, newName string) error {
	return pick(l, os.Link, l.root.Link)(oldName, newName)
}

func (l local) Rename(_ context.Context, oldName, newName string) error {
	return pick(l, os.Rename, l.root.Rename)(oldName, newName)
}

func (l local) Remove(_ context.Context, name string) error {
	return pick(l, os.Remove, l.root.Remove)(name)
}

func (l local) Chmod(_ context.Context, name string, mode fs.FileMode) error {
	return pick(l, os.Chmod, l.root.Chmod)(name, mode)
}

func (l local) Chown(_ context.Context, name string, uid, gid int) error {
	return pick(l, os.Chown, l.root.Chown)(name, uid, gid)
}

func (l local) Chtimes(_ context.Context, name string, atime, mtime time.Time) error {
	return pick(l, os.Chtimes, l.root.Chtimes)(name, atime, mtime)
}

func (l local) Lchown(_ context.Context, name string, uid, gid int) error {
	return pick(l, os.Lchown, l.root.Lchown)(name, uid, gid)
}

func (l local) Lchtimes(_ context.Context, name string, atime, mtime time.Time) error {
	times := []unix.Timespec{unix.NsecToTimespec(atime.UnixNano()), unix.NsecToTimespec(mtime.UnixNano())}
	return l.at(name, func(dir int, name string) error {
		return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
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

func (l local) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (io.ReadWriteCloser, error) {
	open := func() (*os.File, error) { return pick(l, os.OpenFile, l.root.OpenFile)(name, flag, perm) }
	var f *os.File
	var err error
	if flag&os.O_EXCL != 0 {
		f, err = open() // A new file must exist by the time its maker cleans up.
	} else {
		f, err = openUntilDone(ctx, open)
	}
	if err != nil {
		return nil, err
	}
	return localFile{f, context.AfterFunc(ctx, func() { _ = f.Close() })}, nil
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
	io.ReadWriteCloser
	stop func() bool
}

func (f localFile) Close() error {
	f.stop()
	return f.ReadWriteCloser.Close()
}

//nolint:unconvert // The widths of these fields differ between platforms.
func (local) inode(info fs.FileInfo) inode {
	st, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		panic("copier: a local file has no stat structure")
	}
	return inode{
		id:    identity{device: uint64(st.Dev), file: st.Ino},
		links: uint64(st.Nlink), uid: int(st.Uid), gid: int(st.Gid), atime: accessTime(st),
	}
}

func (l local) confine(dir Path) (Path, func(), error) {
	root, err := pick(l, os.OpenRoot, l.root.OpenRoot)(dir.Name)
	if err != nil {
		return Path{}, nil, err
	}
	return Path{FS: local{root}, Name: ".", Label: dir.Label}, func() { _ = root.Close() }, nil
}
