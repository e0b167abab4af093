package fusefs

import (
	"context"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// This file joins the mount to its metacache.Cache, which fileSystem.mu guards.

type (
	cachedFile = metacache.File[nfs.Handle]
	instant    = metacache.Instant
)

func (fs *fileSystem) newCache() *metacache.Cache[nfs.Handle] {
	c := &fs.config
	return metacache.New(metacache.Config[nfs.Handle]{
		FileMin: c.FileMin, FileMax: c.FileMax, DirMin: c.DirMin, DirMax: c.DirMax,
		KeepMissing: c.LookupCache == LookupAll && c.DirMax > 0,
		Now:         fs.now, UnflushedEnd: fs.handles.UnflushedEnd, Changed: fs.changed,
	})
}

// changed drops what the kernel and the read-ahead hold of a file that another client has changed. If that is not
// certain, only the next open does. The caller holds fs.mu.
func (fs *fileSystem) changed(f *cachedFile, certain bool) {
	n := fs.byFile.Get(f)
	if n == nil { // The kernel has forgotten it during a request.
		return
	}
	if n.pages.staleAt = fs.now(); certain {
		n.pages.mtime, n.pages.size = n.Attr.Mtime, min(n.pages.size, n.Attr.Size)
		fs.handles.DropReadAhead(n.Handle)
		fs.expireDentries(n)
	}
}

func updateOf(u nfs.Update) (update metacache.Update) {
	if u.HasBefore {
		update.Before = (*metacache.Stamp)(&u.Before)
	}
	if u.HasAfter {
		update.After = (*metacache.Attr)(&u.After)
	}
	return update
}

// refresh asks the server for the attributes of n.
func (fs *fileSystem) refresh(ctx context.Context, n *node) error {
	fs.mu.Lock()
	n.NoteFlush()
	fs.mu.Unlock()
	asked := fs.now()
	attr, err := fs.handles.Getattr(ctx, n.Handle)
	if err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.Absorb(metacache.Attr(attr), asked)
	return nil
}

// revalidate refreshes the attributes of n if they have expired.
func (fs *fileSystem) revalidate(ctx context.Context, n *node) error {
	fs.mu.Lock()
	fresh := n.TimeLeft() > 0
	fs.mu.Unlock()
	if fresh {
		return nil
	}
	return fs.refresh(ctx, n)
}

// dirEdited takes in what a reply says about a directory in which this mount has changed a name.
func (fs *fileSystem) dirEdited(u nfs.Update) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if dir := fs.cache.Get(u.File); dir != nil {
		dir.AbsorbEdit(updateOf(u))
	}
}
