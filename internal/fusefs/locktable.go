package fusefs

import (
	"context"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// The kernel keeps no record of a lock that it passes to us, so this file keeps one: who on this mount holds what, and
// who waits. With version 3 that is all there is to a lock. All of it is guarded by fileSystem.mu.

// releaseDelay is how long the kernel's report of a last close is given to arrive. It is sent in the background, so
// a request that a program makes after the close can overtake it.
const releaseDelay = 100 * time.Millisecond

// A lockOwner is a process, or for flock and F_OFD_SETLK an open. The kernel soon reuses the id of one that has ended.
type lockOwner struct {
	id uint64
	// apart marks a flock lock that fcntl locks do not conflict with, as on a local disk. A server has only one kind.
	apart bool
}

// A holder is one owner's locks on one file.
type holder struct {
	owner lockOwner
	pid   uint32
	locks rangelock.Set
	// through has the parts of locks that were taken through each open. They end with it at the latest.
	through   map[*file]rangelock.Set
	requests  int // how many are using the holder
	unlocking bool
	onServer  nfs.LockOwner
	guarded   []*file // further opens whose writes fail if the locks are lost: see guardWrite
}

// A lockRequest is a request to take or to test a lock.
type lockRequest struct {
	rangelock.Lock
	file  *file
	owner lockOwner
	pid   uint32
	flock bool
	// interrupt, which a signal closes, is nil for a request that is not to wait.
	interrupt <-chan struct{}
}

// A lockTable is the locks on one file.
type lockTable struct {
	holders  []*holder
	attempts []*attempt
	changed  chan struct{} // closed at the next change; nil if nobody waits for one
}

func (t *lockTable) find(owner lockOwner) *holder {
	if i := slices.IndexFunc(t.holders, func(h *holder) bool { return h.owner == owner }); i >= 0 {
		return t.holders[i]
	}
	return nil
}

// use returns the holder for owner, which lasts at least until done.
func (t *lockTable) use(owner lockOwner) *holder {
	h := t.find(owner)
	if h == nil {
		h = &holder{owner: owner, through: map[*file]rangelock.Set{}}
		t.holders = append(t.holders, h)
	}
	h.requests++
	return h
}

func (t *lockTable) done(h *holder) {
	if h.requests--; h.requests == 0 && len(h.locks) == 0 {
		t.holders = slices.DeleteFunc(t.holders, func(other *holder) bool { return other == h })
	}
}

func (t *lockTable) add(h *holder, r *lockRequest) {
	t.remove(h, r.Range)
	h.locks, h.through[r.file], h.pid = h.locks.With(r.Lock), h.through[r.file].With(r.Lock), r.pid
}

func (t *lockTable) remove(h *holder, r rangelock.Range) {
	if h.locks = h.locks.Without(r); len(h.locks) == 0 {
		h.guarded = nil
	}
	for f, locks := range h.through {
		if h.through[f] = locks.Without(r); len(h.through[f]) == 0 {
			delete(h.through, f)
		}
	}
	t.wake()
}

func (t *lockTable) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// conflict returns a lock of this mount that is in the way of r, and its holder, or nil.
func (r *lockRequest) conflict() (rangelock.Lock, *holder) {
	for _, h := range r.file.node.locks.holders {
		if held, found := h.locks.Conflict(r.Lock); found && r.competesWith(h) {
			return held, h
		}
	}
	return rangelock.Lock{}, nil
}

func (r *lockRequest) competesWith(h *holder) bool {
	return h.owner != r.owner && h.owner.apart == r.owner.apart
}

// awaitLocks waits for a change to t. The caller holds fs.mu, which is released meanwhile.
func (fs *fileSystem) awaitLocks(ctx context.Context, t *lockTable, interrupt <-chan struct{}) error {
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	changed := t.changed
	fs.mu.Unlock()
	defer fs.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-interrupt:
		return context.Canceled
	case <-ctx.Done():
		return ctx.Err()
	}
}

// deadlocks reports whether r would wait for an owner who waits, perhaps through others, for the owner of r.
func (fs *fileSystem) deadlocks(r *lockRequest) bool {
	visited := map[lockOwner]bool{}
	for next := []*lockRequest{r}; len(next) > 0; next = next[1:] {
		switch _, h := next[0].conflict(); {
		case h == nil || visited[h.owner] || next[0].flock: // Linux looks for no deadlock among flock locks.
		case h.owner == r.owner:
			return true
		default:
			visited[h.owner] = true
			for waiter := range fs.lockWaiters {
				if waiter.owner == h.owner {
					next = append(next, waiter)
				}
			}
		}
	}
	return false
}

// A closeState is what is known of whether an open has been closed. It is guarded by fileSystem.mu.
type closeState struct {
	unreported bool    // The kernel does not tell when a descriptor of it is closed.
	closedAt   instant // when one was last closed, which may have been the only one
	openAt     instant // when the open is last known to have existed
	released   bool    // The kernel has reported its end.
}

// awaitReleases waits until no lock is in the way of r only because the end of its open has yet to be served.
// The caller holds fs.mu, which is released meanwhile.
func (fs *fileSystem) awaitReleases(ctx context.Context, r *lockRequest) error {
	began, t := fs.now(), &r.file.node.locks
	brief, cancel := context.WithTimeout(ctx, releaseDelay)
	defer cancel()
	for ctx.Err() == nil {
		opens := r.opensInTheWay()
		switch {
		case len(opens) == 0 || slices.ContainsFunc(opens, func(f *file) bool { return f.wasOpenAt(began) }):
			return nil
		case !slices.ContainsFunc(opens, func(f *file) bool { return !f.closing.released }):
			_ = fs.awaitLocks(ctx, t, nil)
		case brief.Err() == nil:
			_ = fs.awaitLocks(brief, t, nil)
		default:
			for _, f := range opens {
				f.closing.openAt = max(f.closing.openAt, began)
			}
		}
	}
	return ctx.Err()
}

// wasOpenAt reports whether it is known that the last close of f had not returned at the given time.
func (f *file) wasOpenAt(when instant) bool {
	c := &f.closing
	return !c.released && (c.openAt >= when || !c.unreported && c.closedAt <= c.openAt)
}

// opensInTheWay returns the opens through which the locks that conflict with r were taken.
func (r *lockRequest) opensInTheWay() (opens []*file) {
	for _, h := range r.file.node.locks.holders {
		for f, locks := range h.through {
			if _, found := locks.Conflict(r.Lock); found && r.competesWith(h) {
				opens = append(opens, f)
			}
		}
	}
	return opens
}
