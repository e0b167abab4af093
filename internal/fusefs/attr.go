package fusefs

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// describe returns the attributes of n, and for how long the kernel may keep them. The caller holds fs.mu.
func (fs *fileSystem) describe(n *node) (fuse.Attr, time.Duration) {
	unflushed, left := n.Unflushed(), n.TimeLeft() // In this order, since the end of a flush expires the attributes.
	if unflushed || n.guarded || fs.isLockedOnServer(n) || fs.hasOwnerViews(n) {
		left = 0
	}
	attr := kernelAttr(&n.Attr, fs.fsid)
	attr.Size = uint64(n.Size())
	attr.Nlink -= min(n.hiddenLinks, attr.Nlink)
	attr.Blksize = fs.blockSize
	attr.Mode |= n.bitToReadACL()
	return attr, left
}

// describeForInode is describe for a reply that only updates the kernel's inode, for a request of the given user.
// The caller holds fs.mu.
func (fs *fileSystem) describeForInode(n *node, uid uint32) (fuse.Attr, time.Duration) {
	attr, left := fs.describe(n)
	fs.showOwnerView(n, uid, &attr)
	n.pages.size = min(n.pages.size, n.Size())
	if fs.withholdsMtime(n) {
		attr.SetTimes(nil, &n.pages.mtime, nil)
		return attr, 0
	}
	n.pages.mtime = n.Attr.Mtime
	return attr, left
}

func (fs *fileSystem) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	// With a file handle the kernel asks for itself, before a read. Without, it asks for stat or to check rights.
	forRead := in.Flags()&fuse.FUSE_GETATTR_FH != 0
	if forRead && fs.serverLocks {
		if status := fs.checkLocks(cancel, in); !status.Ok() {
			return status
		}
	}
	if n, err := fs.node(in.NodeId); err == nil && fs.answersFromCache(n, in.Uid, forRead) {
		fs.replyAttr(n, in.Uid, forRead, out)
		return fuse.OK
	}
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, n *node) error {
		err := fs.updateAttr(ctx, n, in.Uid, forRead)
		if err == nil {
			err = fs.findExtraRights(ctx, n, in.Caller)
		}
		fs.replyAttr(n, in.Uid, forRead, out)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if n.removed && errors.Is(err, syscall.ESTALE) { // such as a directory or a FIFO that is still open
			out.Nlink = 0
			return nil
		}
		return err
	})
}

// answersFromCache reports whether a GETATTR needs neither the server nor its caller's credential.
func (fs *fileSystem) answersFromCache(n *node, uid uint32, forRead bool) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.isCurrent(n, uid, forRead) && len(n.refused) == 0 && (forRead || !fs.mayRefuse(n, uid))
}

// isCurrent reports whether the cached attributes will do. Unless they are for a read, they do not while writes are
// unflushed, since only the server can say what time those have. Nor do they if the kernel may be about to refuse the
// user, since a refusal should not come from the cache; but the kernel asks about a guarded directory at each walk.
// The caller holds fs.mu.
func (fs *fileSystem) isCurrent(n *node, uid uint32, forRead bool) bool {
	return (forRead || !n.Unflushed() && (n.guarded || !fs.mayRefuse(n, uid))) && n.TimeLeft() > 0
}

// updateAttr asks the server for the attributes of n, unless those in the cache will do.
func (fs *fileSystem) updateAttr(ctx context.Context, n *node, uid uint32, forRead bool) error {
	fs.mu.Lock()
	current, changedAt := fs.isCurrent(n, uid, forRead), n.ChangedAt
	var writer *nfs.File
	if n.Unflushed() && len(n.files) > 0 {
		writer = n.files[0].writer
	}
	fs.mu.Unlock()
	if current {
		return nil
	}
	if writer == nil && !forRead && !fs.handles.Delegated(n.Handle) && fs.refreshSiblings(ctx, n) {
		return nil
	}
	if writer != nil {
		_ = writer.WithContext(ctx).Sync() // A failure stays with the file, for a write, fsync or close to report.
	}
	err := fs.refresh(ctx, n)
	fs.mu.Lock()
	changed := n.ChangedAt != changedAt
	fs.mu.Unlock()
	if changed {
		fs.awaitDentries(ctx, n, briefExpiryWait)
	}
	return err
}

func (fs *fileSystem) replyAttr(n *node, uid uint32, forRead bool, out *fuse.AttrOut) {
	fs.mu.Lock()
	attr, left := fs.describeForInode(n, uid)
	bypassInode := !forRead && fs.withholdsMtime(n)
	if bypassInode {
		attr.SetTimes(nil, &n.Attr.Mtime, nil)
	}
	fs.mu.Unlock()
	if bypassInode {
		fs.kernel.dropAttributes(n.id) // The kernel now gives the reply to stat, and leaves its inode as it is.
	}
	out.Attr = attr
	out.SetTimeout(left)
}

func (fs *fileSystem) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, n *node) (err error) {
		began := fs.now()
		switch change := fs.changeOf(in); {
		case change == nfs.Change{}: // The kernel only wants set-user-ID bits cleared, which the server does itself.
			err = fs.updateAttr(ctx, n, in.Uid, true)
		case change.Size != nil:
			err = fs.truncate(ctx, n, fs.file(in.Fh), change)
		default:
			if err = fs.flushMappings(ctx, n, change, in.Unique); err == nil {
				err = fs.setattr(ctx, n, change)
			}
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		// The kernel takes this reply's time without dropping its pages, even if another client has changed the file.
		if n.pages.mtime = n.Attr.Mtime; n.ChangedAt > began && n.pages.filled {
			go fs.kernel.dropPages(n.id, 0, 0)
		}
		attr, left := fs.describeForInode(n, in.Uid)
		out.Attr = attr
		out.SetTimeout(left)
		return err
	})
}

// truncate changes the length of n, through the open f unless that is nil.
func (fs *fileSystem) truncate(ctx context.Context, n *node, f *file, change nfs.Change) error {
	// A server lets the owner truncate whatever the mode, as it cannot know who has the file open.
	if f != nil && f.writable {
		ctx = nfs.WithCredential(ctx, f.credential)
	} else if err := fs.permit(ctx, n, nfs.MayModify); err != nil {
		return err
	}
	return fs.setattrThrough(ctx, n, f, change)
}

func (fs *fileSystem) setattr(ctx context.Context, n *node, change nfs.Change) error {
	return fs.setattrThrough(ctx, n, nil, change)
}

// setattrThrough makes a change under the server's open of f, if f is open for writing. f may be nil.
func (fs *fileSystem) setattrThrough(ctx context.Context, n *node, f *file, change nfs.Change) error {
	handles := fs.handles
	if f != nil && f.writable {
		handles = handles.WithOpen(f.serverOpen)
	}
	var update nfs.Update
	err := handles.Observe(func(u nfs.Update) { update = u }).Setattr(ctx, n.Handle, change)
	if err != nil {
		change.Size = nil
	}
	fs.mu.Lock()
	n.AbsorbSet(fs.updateOfSet(n, update), change.Size)
	fs.mu.Unlock()
	if err != nil || update.HasAfter {
		return err
	}
	return fs.refresh(ctx, n)
}

// updateOfSet is updateOf for SETATTR, whose reply in version 4 does not say what the file was like before. While n is
// open for writing we take it as absorbWrite takes such a reply. Otherwise each O_TRUNC or fchmod would look like another
// client's change, and cost the next open a LOOKUP. The caller holds fs.mu.
func (fs *fileSystem) updateOfSet(n *node, u nfs.Update) metacache.Update {
	update := updateOf(u)
	if fs.version4 && !u.HasBefore && slices.ContainsFunc(n.files, func(f *file) bool { return f.writable }) {
		update.Before = &metacache.Stamp{Size: n.Attr.Size, Mtime: n.Attr.Mtime, Ctime: n.Attr.Ctime, Change: n.Attr.Change}
		if n.pages.filled {
			n.pages.staleAt = fs.now()
		}
	}
	return update
}

func (fs *fileSystem) Readlink(cancel <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = fs.serve(cancel, in, func(ctx context.Context, n *node) error {
		// The kernel keeps the target for as long as it knows the link.
		text, err := fs.handles.Readlink(ctx, n.Handle)
		target = []byte(text)
		return err
	})
	return target, status
}
