package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// takeName runs op, which takes a name from whatever has it. If that is a file that is open here, op gets its node.
func (fs *fileSystem) takeName(ctx context.Context, dir *node, base string, op func(open *node) error) error {
	n, err := fs.nodeNamed(ctx, dir, base)
	if err != nil {
		return err
	}
	if n == nil {
		return op(nil)
	}
	release, err := fs.claim(ctx, n)
	if err != nil {
		return err
	}
	defer release()
	var open *node
	fs.mu.Lock()
	if n.opens > 0 {
		open = n
	}
	fs.mu.Unlock()
	// Listed first, since a close can remove one while the server is refusing because of it.
	inside := fs.hiddenNames(func(name nfs.Name, _ *node) bool { return name.Dir == n.Handle })
	if err = op(open); errors.Is(err, syscall.ENOTEMPTY) && len(inside) > 0 {
		fs.moveHiddenNames(ctx, inside, dir)
		err = op(open)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.Expire()
	if err == nil {
		n.removed = n.Attr.Mode.IsDir() || n.Attr.Nlink <= 1
	}
	return err
}

func (fs *fileSystem) Unlink(cancel <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	return fs.serveRemove(cancel, in, base, nfs.Handles.Remove)
}

func (fs *fileSystem) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	return fs.serveRemove(cancel, in, base, nfs.Handles.Rmdir)
}

func (fs *fileSystem) serveRemove(
	cancel <-chan struct{}, in *fuse.InHeader, base string, remove func(nfs.Handles, context.Context, nfs.Name) error,
) fuse.Status {
	return fs.serve(cancel, in, func(ctx context.Context, dir *node) error {
		err := fs.takeName(ctx, dir, base, func(open *node) error {
			return fs.edit(func(h nfs.Handles) error {
				if open == nil {
					return remove(h, ctx, dir.child(base))
				}
				_, err := fs.hide(ctx, open, dir, func(to nfs.Name) error { return h.Rename(ctx, dir.child(base), to) })
				return err
			}, dir)
		})
		if err == nil {
			fs.mu.Lock()
			defer fs.mu.Unlock()
			record(dir, base, nil, fs.now())
		}
		return err
	})
}

func (fs *fileSystem) Rename(cancel <-chan struct{}, in *fuse.RenameIn, oldBase, newBase string) fuse.Status {
	if in.Flags != 0 {
		return fuse.EINVAL // NFS can neither exchange nor refuse to replace.
	}
	newDir, err := fs.node(in.Newdir)
	if err != nil {
		return fs.status(err)
	}
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, oldDir *node) error {
		if err := fs.takeName(ctx, newDir, newBase, func(open *node) error {
			return fs.edit(func(h nfs.Handles) error {
				if open == nil {
					return h.Rename(ctx, oldDir.child(oldBase), newDir.child(newBase))
				}
				return fs.renameOverOpen(ctx, h, oldDir.child(oldBase), newDir, newBase, open)
			}, oldDir, newDir)
		}); err != nil {
			return err
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		fs.moveDentry(newDir, newBase)
		moved := fs.lastChild(oldDir, oldBase)
		record(oldDir, oldBase, nil, fs.now())
		if newDir.ForgetChild(newBase); moved != nil {
			moved.Expire()
			record(newDir, newBase, moved, fs.now())
		}
		return nil
	})
}

// renameOverOpen keeps the file that is replaced by a link, so that its name is never missing. Only where the
// server refuses that is the file moved aside first.
func (fs *fileSystem) renameOverOpen(
	ctx context.Context, h nfs.Handles, from nfs.Name, dir *node, base string, open *node,
) error {
	to := dir.child(base)
	hidden, err := fs.hide(ctx, open, dir, func(name nfs.Name) error { return h.Link(ctx, open.Handle, name) })
	switch {
	case isRefusal(err):
		return fs.moveAsideAndRename(ctx, h, from, dir, base, open)
	case err != nil:
		return err
	}
	// ENOENT can be the answer to a resend of a rename that ran, so the link then stays until the last close.
	err = h.Rename(ctx, from, to)
	if isRefusal(err) && !errors.Is(err, syscall.ENOENT) && h.Remove(ctx, hidden) == nil {
		fs.unhide(hidden)
	}
	return err
}

func (fs *fileSystem) moveAsideAndRename(
	ctx context.Context, h nfs.Handles, from nfs.Name, dir *node, base string, open *node,
) error {
	to := dir.child(base)
	hidden, err := fs.hide(ctx, open, dir, func(name nfs.Name) error { return h.Rename(ctx, to, name) })
	switch {
	case errors.Is(err, syscall.ENOENT): // Another client has removed it.
		return h.Rename(ctx, from, to)
	case didNotRun(err):
		return err
	case err == nil:
		if err = h.Rename(ctx, from, to); err == nil {
			return nil
		}
		if didNotRun(err) && fs.moveBack(ctx, h, hidden, to) {
			fs.unhide(hidden)
			return err
		}
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.hidden[hidden] = hiddenName{open, fs.client.Credential(ctx), to}
	return err
}

// moveBack gives a file its name back, and reports whether it could. It never replaces another file: a server that
// has restarted can refuse the resend of a rename that ran.
func (fs *fileSystem) moveBack(ctx context.Context, h nfs.Handles, hidden, to nfs.Name) bool {
	_, err := h.Lookup(ctx, to)
	return errors.Is(err, syscall.ENOENT) && h.Rename(ctx, hidden, to) == nil
}
