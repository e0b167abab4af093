package fusefs

import (
	"context"
	"math"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
)

// This file serves the kernel's requests about locks. The kernel sends no unlock for an owner that ends. A process's
// locks end at a FLUSH, which names it. Those of an open end at its RELEASE.

// unlockRetry is the pause before the locks of an ended open are released again, if the server could not be reached.
const unlockRetry = time.Second

// A lockError is an errno that is the answer to a request about a lock, and so goes to the program as it is.
type lockError struct{ syscall.Errno }

var (
	errLocked   = lockError{syscall.EAGAIN}
	errDeadlock = lockError{syscall.EDEADLK}
)

func (fs *fileSystem) newLockRequest(f *file, in *fuse.LkIn) *lockRequest {
	flock := in.LkFlags&fuse.FUSE_LK_FLOCK != 0
	r := &lockRequest{file: f, owner: lockOwner{in.Owner, flock && !fs.serverLocks}, pid: in.Lk.Pid, flock: flock}
	r.First, r.Last, r.Exclusive = in.Lk.Start, in.Lk.End, in.Lk.Typ == syscall.F_WRLCK
	if r.Last == math.MaxInt64 { // That is how the kernel says "to the end".
		r.Last = rangelock.Whole.Last
	}
	return r
}

func (fs *fileSystem) GetLk(cancel <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		r := fs.newLockRequest(f, in)
		fs.mu.Lock()
		err := fs.awaitReleases(ctx, r)
		held, h := r.conflict()
		found := h != nil
		if found {
			out.Lk.Pid = h.pid
		}
		fs.mu.Unlock()
		if err == nil && !found && fs.serverLocks {
			held, found, err = fs.testOnServer(ctx, r)
		}
		out.Lk.Start, out.Lk.End = held.First, min(held.Last, math.MaxInt64)
		switch {
		case !found:
			out.Lk.Typ = syscall.F_UNLCK
		case held.Exclusive:
			out.Lk.Typ = syscall.F_WRLCK
		default:
			out.Lk.Typ = syscall.F_RDLCK
		}
		return err
	})
}

func (fs *fileSystem) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return fs.setLock(cancel, in, nil)
}

func (fs *fileSystem) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return fs.setLock(cancel, in, cancel)
}

func (fs *fileSystem) setLock(cancel <-chan struct{}, in *fuse.LkIn, interrupt <-chan struct{}) fuse.Status {
	return fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		r := fs.newLockRequest(f, in)
		r.interrupt = interrupt
		if err := fs.writeBack(ctx, r); err != nil {
			return err
		}
		if in.Lk.Typ == syscall.F_UNLCK {
			return fs.unlock(ctx, f, r.owner, func(*holder) []rangelock.Range { return []rangelock.Range{r.Range} })
		}
		if fs.serverLocks {
			return fs.lockOnServer(ctx, r)
		}
		return fs.lockLocally(ctx, r)
	})
}

func (fs *fileSystem) lockLocally(ctx context.Context, r *lockRequest) error {
	if !fs.hasLocked.Swap(true) {
		fs.config.Logger.Warn("a program has taken a lock, which other machines do not see with NFS version 3; " +
			"mount with vers=4 for locks on the server, or with nolock if local ones will do")
	}
	t := &r.file.node.locks
	fs.mu.Lock()
	defer fs.mu.Unlock()
	h := t.use(r.owner)
	defer t.done(h)
	if r.flock && len(h.locks) > 0 && h.locks[0] != r.Lock { // To convert its lock, flock first gives it up.
		t.remove(h, rangelock.Whole)
	}
	err := fs.awaitTurn(ctx, h, r)
	if err == nil {
		t.add(h, r)
	}
	return err
}

// awaitTurn returns nil once nothing on this mount is in the way of r. The caller holds fs.mu, which is released
// meanwhile.
func (fs *fileSystem) awaitTurn(ctx context.Context, h *holder, r *lockRequest) error {
	t := &r.file.node.locks
	defer delete(fs.lockWaiters, r)
	for {
		_, other := r.conflict()
		if other == nil && !h.unlocking && !t.isAskedFor(r) {
			return nil
		}
		if other != nil && (r.interrupt == nil || fs.deadlocks(r)) {
			delete(fs.lockWaiters, r)
			if err := fs.awaitReleases(ctx, r); err != nil {
				return err
			}
			switch _, other = r.conflict(); {
			case other != nil && r.interrupt == nil:
				return errLocked
			case fs.deadlocks(r):
				return errDeadlock
			}
			continue
		}
		if r.interrupt != nil {
			fs.lockWaiters[r] = struct{}{}
		}
		if err := fs.awaitLocks(ctx, t, r.interrupt); err != nil {
			return err
		}
	}
}

// unlock releases the ranges that pick returns, which runs under fs.mu once the owner's locks are at rest. If ctx ends,
// the work goes on, since the locks of a killed program have to end too.
func (fs *fileSystem) unlock(ctx context.Context, f *file, owner lockOwner, pick func(*holder) []rangelock.Range) error {
	t := &f.node.locks
	fs.mu.Lock()
	h := t.find(owner)
	if h == nil || !fs.serverLocks {
		defer fs.mu.Unlock()
		if h != nil {
			defer t.done(t.use(owner))
			for _, r := range pick(h) {
				t.remove(h, r)
			}
		}
		return nil
	}
	t.use(owner)
	fs.mu.Unlock()
	var err error
	if cancelled := unlessCancelled(ctx, func() {
		err = fs.unlockOnServer(f, h, pick)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		t.done(h)
	}); cancelled != nil {
		return cancelled
	}
	return err
}

// endProcessLocks releases the locks that a process has on a file, since it has closed a descriptor of f.
func (fs *fileSystem) endProcessLocks(ctx context.Context, f *file, id uint64) {
	// What a failure leaves held ends with the open that it was taken through.
	_ = fs.unlock(ctx, f, lockOwner{id: id}, func(*holder) []rangelock.Range { return []rangelock.Range{rangelock.Whole} })
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.closing.closedAt = fs.now()
}

// endOpenLocks releases the locks that were taken through f, which has ended. It leaves an owner's other locks, which
// a process may have taken since, or a new open that has the old one's id.
func (fs *fileSystem) endOpenLocks(ctx context.Context, f *file) {
	var owners []lockOwner
	fs.mu.Lock()
	f.closing.released = true
	for _, h := range f.node.locks.holders {
		if h.through[f] != nil {
			owners = append(owners, h.owner)
		}
	}
	fs.mu.Unlock()
	takenThrough := func(h *holder) (ranges []rangelock.Range) {
		for _, l := range h.through[f] {
			ranges = append(ranges, l.Range)
		}
		return ranges
	}
	for _, owner := range owners {
		for fs.unlock(ctx, f, owner, takenThrough) != nil {
			select {
			case <-time.After(unlockRetry):
			case <-ctx.Done():
				return
			}
		}
	}
}
