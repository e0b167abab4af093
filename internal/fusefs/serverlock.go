package fusefs

import (
	"context"
	"errors"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// This file takes locks on the server, once the mount's own table has no conflict.
// No unlock of an owner overlaps its other calls, so the table and the server agree on what it holds.

// minAttempt is how long a waiting lock has before it can be interrupted. Otherwise a program that gets signals more
// often than the server answers would never get even a free lock.
const minAttempt = 50 * time.Millisecond

// An attempt is a request for a lock that is with the server.
type attempt struct {
	*lockRequest
	// restart makes a request that waits there come back to the table.
	restart context.CancelFunc
}

// isAskedFor reports whether r may as well wait here, because another request waits at the server for the same lock.
func (t *lockTable) isAskedFor(r *lockRequest) bool {
	return r.interrupt != nil && slices.ContainsFunc(t.attempts, func(a *attempt) bool { return a.Lock == r.Lock })
}

func (h *holder) view(ctx context.Context, f *file) *nfs.File {
	return f.serverOpen.WithLockOwner(&h.onServer).WithContext(nfs.WithCredential(ctx, f.credential))
}

func clientLock(l rangelock.Lock) nfs.Lock {
	lock := nfs.Lock{Offset: int64(l.First), Exclusive: l.Exclusive}
	if l.Last < math.MaxInt64 {
		lock.Length = int64(l.Last - l.First + 1)
	}
	return lock
}

func (fs *fileSystem) testOnServer(ctx context.Context, r *lockRequest) (_ rangelock.Lock, found bool, _ error) {
	t := &r.file.node.locks
	fs.mu.Lock()
	h := t.use(r.owner)
	fs.mu.Unlock()
	lock, found, err := h.view(ctx, r.file).TestLock(clientLock(r.Lock))
	fs.mu.Lock()
	t.done(h)
	fs.mu.Unlock()
	held := rangelock.Lock{Range: rangelock.Range{First: uint64(lock.Offset), Last: rangelock.Whole.Last}, Exclusive: lock.Exclusive}
	if lock.Length > 0 {
		held.Last = held.First + uint64(lock.Length) - 1
	}
	return held, found, err
}

func (fs *fileSystem) lockOnServer(ctx context.Context, r *lockRequest) error {
	f, t := r.file, &r.file.node.locks
	if r.Exclusive && !f.writable || !r.Exclusive && !f.readable { // The kernel has checked this, except for flock.
		return syscall.EBADF
	}
	fs.mu.Lock()
	h := t.use(r.owner)
	var err error
	for again := true; again; {
		if again, err = false, fs.awaitTurn(ctx, h, r); err == nil {
			again, err = fs.attemptLock(ctx, h, r)
		}
	}
	t.done(h)
	fs.mu.Unlock()
	switch {
	case err == nil:
		fs.dropCaches(ctx, f)
	case errors.Is(err, syscall.EAGAIN) && !errors.Is(err, rpc.ErrNotSent) && !errors.Is(err, rpc.ErrMayHaveRun):
		return errLocked
	}
	return err
}

// attemptLock asks the server for r, and reports whether to start again. The caller holds fs.mu, which is released
// meanwhile.
func (fs *fileSystem) attemptLock(ctx context.Context, h *holder, r *lockRequest) (again bool, err error) {
	t := &r.file.node.locks
	restarted, restart := context.WithCancel(ctx)
	defer restart()
	if err = fs.askServer(ctx, h, &attempt{r, restart}, restarted.Done()); err == nil {
		t.add(h, r)
		for _, a := range t.attempts {
			if _, other := a.conflict(); other != nil { // Here it is woken sooner, and a deadlock is seen.
				a.restart()
			}
		}
	}
	return errors.Is(err, context.Canceled) && restarted.Err() != nil && ctx.Err() == nil, err
}

// askServer makes the attempt a. One that waits ends at a signal, or once restarted is closed. The caller holds fs.mu,
// which is released meanwhile.
func (fs *fileSystem) askServer(ctx context.Context, h *holder, a *attempt, restarted <-chan struct{}) error {
	t := &a.file.node.locks
	t.attempts = append(t.attempts, a)
	fs.mu.Unlock()
	defer func() {
		fs.mu.Lock()
		t.attempts = slices.DeleteFunc(t.attempts, func(other *attempt) bool { return other == a })
		t.wake()
	}()
	if a.interrupt == nil {
		return h.view(ctx, a.file).TryLock(clientLock(a.Lock))
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	defer time.AfterFunc(minAttempt, func() {
		defer stop()
		select {
		case <-a.interrupt:
		case <-restarted:
		}
	}).Stop()
	return h.view(waiting, a.file).Lock(clientLock(a.Lock))
}

// unlockOnServer is unlock for locks on the server. It fails only if they may still be held.
func (fs *fileSystem) unlockOnServer(f *file, h *holder, pick func(*holder) []rangelock.Range) error {
	t := &f.node.locks
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for h.unlocking {
		if err := fs.awaitLocks(fs.ctx, t, nil); err != nil {
			return err
		}
	}
	h.unlocking = true
	defer func() { h.unlocking = false; t.wake() }()
	for {
		i := slices.IndexFunc(t.attempts, func(a *attempt) bool { return a.owner == h.owner })
		if i < 0 {
			break
		}
		t.attempts[i].restart()
		if err := fs.awaitLocks(fs.ctx, t, nil); err != nil {
			return err
		}
	}
	for _, r := range pick(h) {
		if len(h.locks.Within(r)) == 0 {
			continue
		}
		fs.mu.Unlock()
		lock := clientLock(rangelock.Lock{Range: r})
		err := h.view(fs.ctx, f).Unlock(lock.Offset, lock.Length)
		fs.mu.Lock()
		// As with the kernel's client, it is no error to unlock what the server has taken away.
		if err != nil && !errors.Is(err, nfs.ErrLockLost) && !isRefusal(err) {
			return err
		}
		t.remove(h, r)
	}
	return nil
}
