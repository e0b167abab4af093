package fusefs

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// edit makes calls that change names in the directories. After a failure it is unknown what they hold: the call
// may have run unanswered, or been refused because the cache was wrong.
func (fs *fileSystem) edit(calls func(nfs.Handles) error, dirs ...*node) error {
	err := calls(fs.handles.Observe(fs.dirEdited))
	if err != nil {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		for _, dir := range dirs {
			dir.InvalidateNames()
		}
	}
	return err
}

// A maker makes a file with the given name and mode.
type maker func(nfs.Handles, context.Context, nfs.Name, os.FileMode) (nfs.Node, error)

// add makes a file. The kernel leaves it to us to apply the umask to mode.
func (fs *fileSystem) add(ctx context.Context, e entry, mode, umask uint32, m maker) (*node, error) {
	umask, inherits, err := fs.creationMask(ctx, e.dir, mode, umask)
	if err != nil {
		return nil, err
	}
	var made nfs.Node
	if err := fs.edit(func(h nfs.Handles) (err error) {
		made, err = m(h.WithUmask(os.FileMode(umask)), ctx, e.dir.child(e.base), fileMode(mode))
		return err
	}, e.dir); err != nil {
		return nil, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.noteOwner(e.uid, made.Attr.UID)
	now := fs.now()
	n := fs.enter(e, made, timing{now, now})
	if !inherits {
		n.currentACL().acls = new(nfs.ACLs)
	}
	return n, nil
}

func (fs *fileSystem) serveAdd(
	cancel <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut, mode, umask uint32, m maker,
) fuse.Status {
	return fs.serve(cancel, in, func(ctx context.Context, dir *node) error {
		_, err := fs.add(ctx, entry{dir, base, in.Uid, out}, mode, umask, m)
		return err
	})
}

func (fs *fileSystem) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, base string, out *fuse.EntryOut) fuse.Status {
	return fs.serveAdd(cancel, &in.InHeader, base, out, in.Mode, in.Umask, nfs.Handles.Mkdir)
}

func (fs *fileSystem) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, base string, out *fuse.EntryOut) fuse.Status {
	major, minor := unpackDevice(in.Rdev)
	return fs.serveAdd(cancel, &in.InHeader, base, out, in.Mode, in.Umask,
		func(h nfs.Handles, ctx context.Context, name nfs.Name, mode os.FileMode) (nfs.Node, error) {
			return h.Mknod(ctx, name, mode, major, minor)
		})
}

func (fs *fileSystem) Symlink(
	cancel <-chan struct{}, in *fuse.InHeader, target, base string, out *fuse.EntryOut,
) fuse.Status {
	return fs.serveAdd(cancel, in, base, out, syscall.S_IFLNK, 0,
		func(h nfs.Handles, ctx context.Context, name nfs.Name, _ os.FileMode) (nfs.Node, error) {
			return h.Symlink(ctx, target, name)
		})
}

func (fs *fileSystem) Link(cancel <-chan struct{}, in *fuse.LinkIn, base string, out *fuse.EntryOut) fuse.Status {
	n, err := fs.node(in.Oldnodeid)
	if err != nil {
		return fs.status(err)
	}
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, dir *node) error {
		if err := fs.edit(func(h nfs.Handles) error { return h.Link(ctx, n.Handle, dir.child(base)) }, dir); err != nil {
			return err
		}
		// The edit has expired n, so the kernel asks for the true attributes before it shows any.
		fs.mu.Lock()
		defer fs.mu.Unlock()
		n.Attr.Nlink++
		n.lookups++
		record(dir, base, n, fs.now())
		fs.replyEntry(entry{dir, base, in.Uid, out}, n)
		return nil
	})
}

func (fs *fileSystem) Create(cancel <-chan struct{}, in *fuse.CreateIn, base string, out *fuse.CreateOut) fuse.Status {
	exclusive := in.Flags&syscall.O_EXCL != 0
	var opened *nfs.File
	create := func(h nfs.Handles, ctx context.Context, name nfs.Name, mode os.FileMode) (made nfs.Node, err error) {
		opened, made, err = h.CreateFile(ctx, name, int(in.Flags&(syscall.O_ACCMODE|syscall.O_EXCL)), mode)
		return made, err
	}
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, dir *node) error {
		e := entry{dir, base, in.Uid, &out.EntryOut}
		n, err := fs.add(ctx, e, in.Mode, in.Umask, create)
		switch {
		case err == nil:
			fs.register(ctx, n, opened, in.Flags, &out.OpenOut) // Whoever makes a file may use it, whatever its mode.
		case !exclusive && errors.Is(err, syscall.EEXIST):
			return fs.openExisting(ctx, e, in.Pid, in.Flags, out)
		}
		return err
	})
}

// openExisting finishes a create that found another client's file under the name.
func (fs *fileSystem) openExisting(ctx context.Context, e entry, pid, flags uint32, out *fuse.CreateOut) error {
	n, err := fs.lookup(ctx, e)
	if errors.Is(err, syscall.ENOENT) {
		return syscall.ESTALE // The kernel starts again.
	} else if err != nil {
		return err
	}
	if err = syscall.ESTALE; out.IsRegular() { // Only the kernel can follow a link or open a device.
		err = fs.open(ctx, n, pid, flags, &out.OpenOut)
	}
	if err == nil && flags&syscall.O_TRUNC != 0 {
		if err = fs.setattrThrough(ctx, n, fs.file(out.Fh), nfs.Change{Size: new(int64)}); err != nil {
			fs.release(ctx, out.Fh)
		}
	}
	if err != nil {
		fs.Forget(n.id, 1)
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.replyEntry(e, n)
	return nil
}
