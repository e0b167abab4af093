package nfs

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// at walks to name and runs do there.
func (c *Client) at(ctx context.Context, op, name string, step lastStep, do func(place) error) error {
	return c.atTrusting(ctx, op, name, step, trustDirs, do)
}

func (c *Client) atTrusting(ctx context.Context, op, name string, step lastStep, t trust, do func(place) error) error {
	return pathError(op, name, c.retryStale(func() error {
		at, err := c.walkTrusting(ctx, name, step, t)
		if err != nil {
			return err
		}
		return do(at)
	}))
}

// Stat describes a file, following symbolic links.
func (c *Client) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	return c.stat(ctx, "stat", name, followLast)
}

// Lstat describes a file. If that is a symbolic link, it describes the link.
func (c *Client) Lstat(ctx context.Context, name string) (fs.FileInfo, error) {
	return c.stat(ctx, "lstat", name, lookUpLast)
}

func (c *Client) stat(ctx context.Context, op, name string, step lastStep) (info fs.FileInfo, err error) {
	mark := c.inodes.mark()
	err = c.atTrusting(ctx, op, name, step, trustAttrs, func(at place) (err error) {
		if c.writtenSince(mark, at.Handle) {
			ino := c.inodes.acquire(c.Handles(), at.Handle, "")
			defer c.inodes.refer(ino, -1)
			if at.Attr, err = ino.getattr(ctx); err != nil {
				return err
			}
		}
		info = &fileInfo{path.Base(name), at.Node}
		return nil
	})
	return info, err
}

// Readlink returns the target of a symbolic link.
func (c *Client) Readlink(ctx context.Context, name string) (target string, err error) {
	err = c.atTrusting(ctx, "readlink", name, lookUpLast, trustAttrs, func(at place) (err error) {
		if at.Attr.Mode&fs.ModeSymlink == 0 {
			return syscall.EINVAL
		}
		target, err = c.trusting(trustAttrs).Readlink(ctx, at.Handle)
		return err
	})
	return target, err
}

// Mkdir makes a directory.
func (c *Client) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return c.at(ctx, "mkdir", name, skipLast, func(at place) error {
		if at.name.Base == "" {
			return syscall.EEXIST
		}
		_, err := c.Handles().Mkdir(ctx, at.name, perm)
		return err
	})
}

// Remove removes a file or an empty directory.
func (c *Client) Remove(ctx context.Context, name string) error {
	return c.at(ctx, "remove", name, skipLast, func(at place) error {
		switch {
		case path.Base(name) == "..":
			return syscall.ENOTEMPTY
		case path.Base(name) == "/":
			return syscall.EBUSY
		case at.slash:
			return c.Handles().Rmdir(ctx, at.name)
		}
		// Servers differ in how they refuse to REMOVE a directory.
		err := c.Handles().Remove(ctx, at.name)
		if !refused(err) || errors.Is(err, syscall.ENOENT) {
			return err
		}
		if dirErr := c.Handles().Rmdir(ctx, at.name); !errors.Is(dirErr, syscall.ENOTDIR) {
			return dirErr
		}
		return err
	})
}

// Chmod changes the permissions of a file, with its set-user-ID, set-group-ID and sticky bits.
func (c *Client) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return c.change(ctx, "chmod", name, followLast, Change{Mode: &mode})
}

// Chown changes the owner and the group of a file. An ID of -1 stays as it is.
func (c *Client) Chown(ctx context.Context, name string, uid, gid int) error {
	return c.chown(ctx, "chown", name, followLast, uid, gid)
}

// Lchown is like Chown, but changes a symbolic link itself.
func (c *Client) Lchown(ctx context.Context, name string, uid, gid int) error {
	return c.chown(ctx, "lchown", name, lookUpLast, uid, gid)
}

func (c *Client) chown(ctx context.Context, op, name string, step lastStep, uid, gid int) error {
	change, err := ownerChange(uid, gid)
	if err != nil {
		return pathError(op, name, err)
	}
	return c.change(ctx, op, name, step, change)
}

func ownerChange(uid, gid int) (Change, error) {
	if min(uid, gid) < -1 || int64(max(uid, gid)) > math.MaxUint32 {
		return Change{}, syscall.EINVAL
	}
	return Change{UID: optionalID(uid), GID: optionalID(gid)}, nil
}

func optionalID(id int) *uint32 {
	if id == -1 {
		return nil
	}
	return new(uint32(id))
}

// Chtimes changes the access and modification times of a file. A zero time stays as it is.
func (c *Client) Chtimes(ctx context.Context, name string, atime, mtime time.Time) error {
	return c.change(ctx, "chtimes", name, followLast, Change{Atime: atime, Mtime: mtime})
}

func (c *Client) change(ctx context.Context, op, name string, step lastStep, change Change) error {
	return c.at(ctx, op, name, step, func(at place) error { return c.Handles().Setattr(ctx, at.Handle, change) })
}

// Truncate changes the length of a file.
func (c *Client) Truncate(ctx context.Context, name string, size int64) error {
	if size < 0 {
		return pathError("truncate", name, syscall.EINVAL)
	}
	return c.at(ctx, "truncate", name, followLast, func(at place) error {
		if mode := at.Attr.Mode; !mode.IsRegular() && !mode.IsDir() {
			return syscall.EINVAL
		}
		// Servers let the owner truncate whatever the mode, for the sake of files that are open already.
		if err := c.mayOpen(ctx, at.Node, os.O_WRONLY); err != nil {
			return err
		}
		return c.Handles().Setattr(ctx, at.Handle, Change{Size: &size})
	})
}

// StatFS returns the usage of the file system that holds a file.
func (c *Client) StatFS(ctx context.Context, name string) (stat FSStat, err error) {
	err = c.at(ctx, "statfs", name, followLast, func(at place) (err error) {
		stat, err = c.Handles().StatFS(ctx, at.Handle)
		return err
	})
	return stat, err
}

// linkError names the operation and the two files that err, which may be nil, is about.
func linkError(op, oldname, newname string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: oldname, New: newname, Err: err}
}

// Symlink makes newname a symbolic link to target. Its error is an [*os.LinkError].
func (c *Client) Symlink(ctx context.Context, target, newname string) error {
	err := checkPath(target)
	if err == nil {
		err = c.retryStale(func() error {
			return c.addName(ctx, newname, func(name Name) error {
				_, err := c.Handles().Symlink(ctx, target, name)
				return err
			})
		})
	}
	return linkError("symlink", target, newname, err)
}

// Link makes newname a hard link to oldname. It does not follow oldname if that is a symbolic link.
// Its error is an [*os.LinkError].
func (c *Client) Link(ctx context.Context, oldname, newname string) error {
	return linkError("link", oldname, newname, c.retryStale(func() error { return c.link(ctx, oldname, newname) }))
}

func (c *Client) link(ctx context.Context, oldname, newname string) error {
	old, err := c.walk(ctx, oldname, lookUpLast)
	if err == nil {
		err = c.addName(ctx, newname, func(name Name) error {
			if !old.Attr.Mode.IsDir() {
				return c.Handles().Link(ctx, old.Handle, name)
			}
			// Servers differ in how they refuse a directory.
			if err := c.checkUnused(ctx, name); err != nil {
				return err
			}
			return syscall.EPERM
		})
	}
	return err
}

// Mknod makes a device, a named pipe, a socket or a regular file, as the type bits of mode say.
// Only a device has use for major and minor.
func (c *Client) Mknod(ctx context.Context, name string, mode fs.FileMode, major, minor uint32) error {
	return pathError("mknod", name, c.retryStale(func() error {
		return c.addName(ctx, name, func(name Name) error {
			_, err := c.Handles().Mknod(ctx, name, mode, major, minor)
			return err
		})
	}))
}

// addName runs add on a new name that is not for a directory.
func (c *Client) addName(ctx context.Context, name string, add func(Name) error) error {
	switch at, err := c.walk(ctx, name, skipLast); {
	case err != nil:
		return err
	case at.name.Base == "":
		return syscall.EEXIST
	case !at.slash:
		return add(at.name)
	default:
		if err := c.checkUnused(ctx, at.name); err != nil {
			return err
		}
		return syscall.ENOENT
	}
}

// checkUnused returns nil if no file has the given name.
func (c *Client) checkUnused(ctx context.Context, name Name) error {
	if _, err := c.Handles().Lookup(ctx, name); err != nil {
		return unlessGone(err)
	}
	return syscall.EEXIST
}

// Rename moves oldname to newname in one step. Like [os.Rename] it replaces a file, but never a directory, which
// [Handles.Rename] does. Its error is an [*os.LinkError].
func (c *Client) Rename(ctx context.Context, oldname, newname string) error {
	return linkError("rename", oldname, newname, c.retryStale(func() error {
		if err := c.refuseToReplaceDir(ctx, oldname, newname); err != nil {
			return err
		}
		return c.rename(ctx, oldname, newname)
	}))
}

func (c *Client) refuseToReplaceDir(ctx context.Context, oldname, newname string) error {
	to, err := c.walk(ctx, newname, lookUpLast)
	if errors.Is(err, rpc.ErrNotSent) || errors.Is(err, rpc.ErrMayHaveRun) { // The rename itself meets any other.
		return err
	}
	if c.cache != nil && errors.Is(err, syscall.ESTALE) { // The rename would walk afresh, and skip this check.
		return err
	}
	if !to.Attr.Mode.IsDir() {
		return nil
	}
	// Two spellings of one directory are let through, for a server that ignores case.
	from, err := c.walk(ctx, oldname, lookUpLast)
	if err == nil && (oldname == newname || from.Handle != to.Handle) {
		return syscall.EEXIST
	}
	return err
}

func (c *Client) rename(ctx context.Context, oldname, newname string) error {
	from, err := c.walk(ctx, oldname, skipLast)
	if err != nil {
		return err
	}
	to, err := c.walk(ctx, newname, skipLast)
	switch {
	case err != nil:
		return err
	case from.name.Base == "" || to.name.Base == "":
		return syscall.EBUSY
	case from.slash || to.slash:
		node, err := c.Handles().Lookup(ctx, from.name)
		if err != nil {
			return err
		}
		if !node.Attr.Mode.IsDir() {
			return syscall.ENOTDIR
		}
	}
	return c.Handles().Rename(ctx, from.name, to.name)
}
