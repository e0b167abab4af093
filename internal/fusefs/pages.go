package fusefs

import (
	"context"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// This file keeps the kernel's pages of a file true. The kernel drops them when a reply gives it a new size or
// modification time, and we drop them when an open finds a change.

// A pageCache is what we know of the kernel's pages of a file.
type pageCache struct {
	filled    bool      // The kernel may have some.
	staleAt   instant   // when they were last found to be out of date, or could not be shown not to be
	droppedAt instant   // when the last finished drop began
	size      int64     // The length that the kernel has for the file is at least this.
	mtime     time.Time // the modification time that the kernel has, and compares replies with
	wroteAt   instant   // when this mount last accepted a write

	// change is the last change of attributes that may have overtaken writes from a mapping, and changeID the number
	// of its request.
	change   nfs.Change
	changeID uint64
}

// validatePages makes sure that f, which is new or has just taken a lock, reads no page from before a change.
func (fs *fileSystem) validatePages(ctx context.Context, f *file, locked bool) error {
	n, pages := f.node, &f.node.pages
	// The claim makes those who open at the same time wait until the pages are gone.
	release, err := fs.claim(ctx, n)
	if err != nil {
		return err
	}
	defer release()
	fs.mu.Lock()
	began, size := fs.now(), n.Size()
	mapped := slices.ContainsFunc(n.files, func(other *file) bool { return other != f && other.mappable() })
	grown := (locked || f.readable && !mapped) && size > pages.size
	stale := pages.staleAt > pages.droppedAt || grown
	pages.filled = pages.filled && !stale
	fs.mu.Unlock()
	if !stale {
		return nil
	}
	if grown {
		fs.announceLength(ctx, f, size)
	}
	err = fs.dropPages(ctx, n, 0, 0)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err != nil {
		pages.filled = true
		return err
	}
	if pages.droppedAt = began; grown {
		pages.size = size
	}
	return nil
}

// announceLength makes the kernel take a greater length for a file. The reply to an open cannot carry it. A read
// would ask for it, but splice does not, and the kernel ignores the answer if another open drops the pages meanwhile.
// The one sure way is to give it the last byte, unless it has that already and a mapping may have changed it.
func (fs *fileSystem) announceLength(ctx context.Context, f *file, size int64) {
	n, last := f.node, make([]byte, 1)
	fs.mu.Lock()
	if i := slices.IndexFunc(n.files, func(f *file) bool { return f.readable }); !f.readable && i >= 0 {
		f = n.files[i]
	}
	mappable := slices.ContainsFunc(n.files, (*file).mappable)
	fs.mu.Unlock()
	if f.readable { // If no open is, nobody sees the byte before it is dropped.
		if _, err := f.WithContext(ctx).ReadAt(last, size-1); err != nil { // A read will meet any error again.
			return
		}
	}
	_ = unlessCancelled(ctx, func() {
		if !mappable || !fs.kernel.hasByte(n.id, size-1) {
			fs.kernel.storePages(n.id, size-1, last)
		}
	})
}

// dropPages is the kernel's dropPages, for a caller who may be killed while that waits for a silent server.
func (fs *fileSystem) dropPages(ctx context.Context, n *node, offset, length int64) error {
	return unlessCancelled(ctx, func() { fs.kernel.dropPages(n.id, offset, length) })
}

// unlessCancelled runs task, and waits for it until ctx ends.
func unlessCancelled(ctx context.Context, task func()) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		task()
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withholdsMtime reports whether the modification time of n is to be kept from the kernel's inode. That is when only
// this mount's writes have moved it: the pages hold those already, but the kernel would drop them all. Each stat and
// read then costs a request, so it lasts only while the file is in use. The caller holds fs.mu.
func (fs *fileSystem) withholdsMtime(n *node) bool {
	hasViews := len(n.currentACL().extraRights) > 0 || fs.hasOwnerViews(n) // Those have to reach the inode.
	inUse := n.opens > 0 || fs.now()-n.pages.wroteAt < fs.config.FileMax
	return n.pages.filled && n.pages.wroteAt > 0 && inUse && !hasViews && !n.pages.mtime.Equal(n.Attr.Mtime)
}

// mayBeMapped reports whether the kernel may have dirty pages of n. The caller holds fs.mu.
func (n *node) mayBeMapped() bool {
	return n.pages.filled && slices.ContainsFunc(n.files, (*file).mappable)
}

// flushMappings makes the kernel send what programs have written to n through mappings, before the given change.
func (fs *fileSystem) flushMappings(ctx context.Context, n *node, change nfs.Change, request uint64) error {
	fs.mu.Lock()
	mapped := n.mayBeMapped()
	if mapped {
		n.pages.change, n.pages.changeID = change, 0
	}
	fs.mu.Unlock()
	if !mapped {
		return nil
	}
	err := fs.dropPages(ctx, n, 0, 0)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err == nil {
		n.pages.changeID = request
	}
	return err
}

// wrote notes a write to n that reaches end. cached says that the kernel's pages hold it too.
func (fs *fileSystem) wrote(n *node, end int64, cached bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.pages.size >= n.Size() {
		n.pages.size = max(n.Size(), end)
	}
	n.Wrote(end)
	n.pages.filled, n.pages.wroteAt = n.pages.filled || cached, fs.now()
}

// absorbWrite takes in the reply to a WRITE or a COMMIT. Like the kernel's client we take a reply that may hide
// another client's change for our own, but only until the next open.
func (fs *fileSystem) absorbWrite(n *node, u nfs.Update) {
	n.answered.Store(int64(fs.now()))
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.AbsorbWrite(updateOf(u)) && n.pages.filled {
		n.pages.staleAt = fs.now()
	}
}
