package fusefs

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// This file keeps the kernel's caches true to the locks on the server.

// writeBack hands the client what has been written to n through mappings. The client makes that stable, with all else
// that it has of n, before it changes a lock. At a close the kernel sends those pages by itself.
func (fs *fileSystem) writeBack(ctx context.Context, n *node) error {
	fs.mu.Lock()
	mapped := fs.serverLocks && n.mayBeMapped()
	fs.mu.Unlock()
	if !mapped {
		return nil
	}
	return unlessCancelled(ctx, func() {
		fs.kernel.dropPages(n.id, 0, 0)
		// An older kernel does not wait for the pages that it had begun to write already, as it does at munmap.
		n.mappedWrites.Lock()
		defer n.mappedWrites.Unlock()
	})
}

// dropCaches makes what is read under a new lock come from the server. Unchanged attributes would not be enough: a server
// moves them at the start of a write, so pages that were read during the last holder's write could pass for current.
func (fs *fileSystem) dropCaches(ctx context.Context, f *file) {
	n := f.node
	err := fs.refresh(ctx, n)
	fs.mu.Lock()
	if n.pages.staleAt = fs.now(); err != nil { // The lock is held, so the error is left to the next request.
		n.Expire()
	}
	fs.mu.Unlock()
	if f.mappable() { // It is not safe to announce a length then.
		_ = fs.dropPages(ctx, n, 0, 0)
	} else {
		_ = fs.validatePages(ctx, f)
	}
}

// isLockedOnServer reports whether the kernel may not keep the attributes of n. It then asks for them before each read,
// even of cached pages, which is the only chance to tell of a lost lock. The caller holds fs.mu.
func (fs *fileSystem) isLockedOnServer(n *node) bool {
	return fs.serverLocks && len(n.locks.holders) > 0
}

// checkLocks fails the request that comes before a read, if a lock that was taken through its open has been lost.
func (fs *fileSystem) checkLocks(cancel <-chan struct{}, in *fuse.GetAttrIn) fuse.Status {
	fs.mu.Lock()
	f := fs.files[in.Fh()]
	locked := f != nil && fs.isLockedOnServer(f.node)
	fs.mu.Unlock()
	if !locked {
		return fuse.OK
	}
	return fs.run(cancel, &in.InHeader, f.node, f.checkLocks)
}

// checkLocks returns an error if a lock that was taken through f has been lost.
func (f *file) checkLocks(ctx context.Context) (err error) {
	if f.readable {
		_, err = f.WithContext(ctx).Read(nil)
	} else {
		_, err = f.serverOpen.WithContext(ctx).Write(nil)
	}
	if errors.Is(err, nfs.ErrLockLost) {
		return err
	}
	return nil
}

// checkAllLocks returns an error if any lock on n has been lost. The kernel writes mapped pages through an open of its
// own choice, which need not be the one that they were locked by.
func (fs *fileSystem) checkAllLocks(ctx context.Context, n *node) error {
	var opens []*file
	fs.mu.Lock()
	for _, h := range n.locks.holders {
		if fs.serverLocks {
			opens = slices.AppendSeq(opens, maps.Keys(h.through))
		}
	}
	fs.mu.Unlock()
	for _, f := range opens {
		if err := f.checkLocks(ctx); err != nil {
			return err
		}
	}
	return nil
}
