package fusefs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// This file keeps the kernel's caches true to the locks on the server.

// dispatchDelay is the time that a WRITE which the kernel sent before an unlock is given to reach its handler. Each
// request has a goroutine, and nothing shows that an earlier one has yet to run.
const dispatchDelay = time.Millisecond

// writeBack hands the client what has been written through mappings, if r gives up a lock or makes it shared. The client
// makes that stable before it changes a lock. At a close the kernel sends those pages by itself.
//
// No other request may drop the pages: that makes the kernel ignore the reply that tells a holder of a shorter length.
func (fs *fileSystem) writeBack(ctx context.Context, r *lockRequest) error {
	n := r.file.node
	fs.mu.Lock()
	h := n.locks.find(r.owner)
	mapped := fs.serverLocks && n.mayBeMapped() && !r.Exclusive && h != nil && len(h.locks.Within(r.Range)) > 0
	fs.mu.Unlock()
	if !mapped {
		return nil
	}
	return unlessCancelled(ctx, func() {
		fs.kernel.dropPages(n.id, 0, 0)
		if !fs.kernel.awaitsWriteBack() {
			time.Sleep(dispatchDelay)
		}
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
	_ = fs.validatePages(ctx, f, true)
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
func (f *file) checkLocks(ctx context.Context) error {
	if _, err := f.WithContext(ctx).Read(nil); errors.Is(err, nfs.ErrLockLost) {
		return err
	}
	return nil
}

// guardWrite makes a write through f fail if its process loses an exclusive lock before the data has arrived. The
// client does that only for the opens that a lock was taken through, so f takes one of those locks again.
//
// For mapped pages pid is 0, and all locks count, since the kernel writes those through an open of its own choice.
func (fs *fileSystem) guardWrite(ctx context.Context, f *file, pid uint32) error {
	if !fs.serverLocks {
		return nil
	}
	fs.mu.Lock()
	holders := slices.DeleteFunc(slices.Clone(f.node.locks.holders), func(h *holder) bool {
		return len(h.locks) == 0 || h.through[f] != nil || slices.Contains(h.guarded, f)
	})
	fs.mu.Unlock()
	if len(holders) == 0 {
		return nil
	}
	process := numbersOf(fs.procs.status(pid), "Tgid")
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, h := range holders {
		if process == nil || process[0] == h.pid {
			if err := fs.lockAgain(ctx, h, f); err != nil {
				return err
			}
		}
	}
	return nil
}

// lockAgain takes an exclusive lock of h through f too. To take a shared one could undo an upgrade that is under way.
// The caller holds fs.mu, which is released meanwhile.
func (fs *fileSystem) lockAgain(ctx context.Context, h *holder, f *file) error {
	t := &f.node.locks
	for h.unlocking {
		if err := fs.awaitLocks(ctx, t, nil); err != nil {
			return err
		}
	}
	i := slices.IndexFunc(h.locks, func(l rangelock.Lock) bool { return l.Exclusive })
	if i < 0 {
		return nil
	}
	err := fs.askServer(ctx, h, &attempt{&lockRequest{Lock: h.locks[i], file: f, owner: h.owner}, func() {}}, nil)
	if err == nil {
		h.guarded = append(h.guarded, f)
	} else if errors.Is(err, nfs.ErrLockLost) {
		return err
	}
	return ctx.Err()
}
