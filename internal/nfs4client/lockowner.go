package nfs4client

import (
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// deniedResult is room for an [nfs4.LockDenied].
const deniedResult = 32 + nfs4.MaxOpaque

var errOtherFile = fmt.Errorf("the owner's locks are on another file: %w", syscall.EINVAL)

// A LockOwner holds locks on one file. The zero value is ready.
type LockOwner struct {
	setUp  sync.Once
	client *Client
	// turn holds an element while a request of the owner is under way.
	turn chan struct{}
	// active is whether there is an anchor.
	active atomic.Bool

	// The client's lock guards the rest.
	name nfs4.LockOwner
	// anchor is the open to which the server ties the locks. It is not closed before they end.
	anchor *Open
	// opens are all through which the locks were taken. A loss fails their I/O.
	opens []*Open
	// held is what the program believes that it has, and state is nil unless the server has a stateid for that.
	held  rangelock.Set
	state *openState
	lost  bool
	// ending means that a goroutine is releasing all, because the open or the client has been closed.
	ending bool
}

// A lockView is what the I/O of an open needs to know of the locks that were taken through it.
type lockView struct {
	lost bool
	// state, unless nil, is that of owner. I/O carries it, so that a server which has revoked the locks refuses.
	state *openState
	owner *LockOwner
}

func (o *Open) ownerOr(w *LockOwner) *LockOwner {
	if w == nil {
		w = &o.own
	}
	w.setUp.Do(func() { w.client, w.turn, w.name.Owner = o.client, make(chan struct{}, 1), o.client.newOwnerName() })
	return w
}

func (c *Client) newOwnerName() []byte { return binary.BigEndian.AppendUint64(nil, c.owners.Add(1)) }

// inTurn runs a request after those before it. The request runs to its end even if the caller leaves, or the client
// would not know what the server has granted. If it then succeeds, undo follows. The caller leaves when ctx ends, and
// when a soft transport gives up.
func (w *LockOwner) inTurn(ctx context.Context, o *Open, request func(timeouts chan<- error) (undo func(), _ error)) error {
	c := o.client
	if w.client != c {
		return errOtherFile
	}
	select {
	case w.turn <- struct{}{}:
	case <-ctx.Done():
		return withOutcome(ctx.Err(), false)
	case <-c.background.Done():
		return errClosed
	}
	outcome, timeouts, left := make(chan error), make(chan error, 1), make(chan struct{})
	defer close(left)
	c.spawn(func() {
		defer func() { <-w.turn }()
		undo, err := request(timeouts)
		w.leaveIfIdle()
		select {
		case outcome <- err:
		case <-left:
			if err == nil && undo != nil {
				undo()
				w.leaveIfIdle()
			}
		}
	})
	select {
	case err := <-outcome:
		return err
	case err := <-timeouts:
		return withOutcome(err, true)
	case <-ctx.Done():
		return withOutcome(ctx.Err(), true)
	case <-c.background.Done():
		return errClosed
	}
}

// mayUse reports whether o is open on the file of the owner's locks, if it has any.
func (w *LockOwner) mayUse(o *Open) bool {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return w.anchor == nil || w.anchor.handle == o.handle
}

// join notes that a lock is to be taken through o, and returns what the owner holds so far.
func (w *LockOwner) join(o *Open) (rangelock.Set, error) {
	if !w.mayUse(o) {
		return nil, errOtherFile
	}
	c := w.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closing.Load():
		return nil, errClosed
	case o.released:
		return nil, fs.ErrClosed
	case w.anchor == nil:
		w.anchor = o
		w.active.Store(true)
	}
	w.opens = slices.DeleteFunc(w.opens, func(other *Open) bool { return other.released && other != w.anchor })
	if !w.lost && !slices.Contains(w.opens, o) {
		w.opens, o.lockOwners = append(w.opens, o), append(o.lockOwners, w)
	}
	return w.held, nil
}

// leaveIfIdle lets go of the opens once nothing is held, and with that forgets a loss.
func (w *LockOwner) leaveIfIdle() {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	if len(w.held) > 0 {
		return
	}
	opens := w.opens
	w.anchor, w.opens, w.state, w.lost = nil, nil, nil, false
	w.active.Store(false)
	for _, o := range opens {
		o.lockOwners = slices.DeleteFunc(o.lockOwners, func(other *LockOwner) bool { return other == w })
		o.updateLockView()
		o.closeIfReleased()
	}
}

// publish follows a change of the owner's locks. It is called under the client's lock, as updateLockView is.
func (w *LockOwner) publish() {
	for _, o := range w.opens {
		o.updateLockView()
	}
}

func (o *Open) updateLockView() {
	var view *lockView
	for _, w := range o.lockOwners {
		if len(w.held) == 0 {
			continue
		}
		if view == nil {
			view = new(lockView)
		}
		if view.lost = view.lost || w.lost; w.anchor.access&o.access == o.access {
			view.state, view.owner = w.state, w
		}
	}
	o.locks.Store(view)
}

// lose notes that the locks no longer hold, unless their stateid has changed since it was the given one.
func (w *LockOwner) lose(state *openState) {
	c := w.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.state != state || state == nil {
		return
	}
	c.config.Logger.Warn("the server has taken a lock away; I/O under it fails until it is unlocked or its file is closed",
		"handle", fmt.Sprintf("%x", w.anchor.handle))
	// Under a new name, no later lock can meet the release of what is left of these.
	w.lost, w.state, w.name.Owner = true, nil, c.newOwnerName()
	w.publish()
	anchor := w.anchor
	c.spawnLocked(func() {
		_ = c.untilAnswered(nil, func(s *session) error { return anchor.sendUnlock(s, state, rangelock.Whole, true) })
	})
}

func lockType(l rangelock.Lock, wait bool) nfs4.LockType {
	t := nfs4.ReadLock
	if l.Exclusive {
		t = nfs4.WriteLock
	}
	if wait {
		t += nfs4.ReadLockWait - nfs4.ReadLock
	}
	return t
}

// lockIn makes one LOCK, and leaves it to the caller to wait out GRACE and DELAY.
func (w *LockOwner) lockIn(s *session, l rangelock.Lock, wait bool) error {
	c := w.client
	c.mu.Lock()
	anchor, state, lost := w.anchor, w.state, w.lost
	args := nfs4.LockArgs{Type: lockType(l, wait), Owner: w.name}
	var need nfs4.Share // The anchor's access bounds the I/O that can carry the locks' stateid.
	for _, o := range w.opens {
		need |= o.access
	}
	c.mu.Unlock()
	if lost {
		return ErrLockLost
	}
	open, err := anchor.readyToLock(s, need)
	if err != nil {
		return err
	}
	granted, err := anchor.sendLock(s, open, state, l.Range, args)
	switch {
	case disowned(err) && state != nil:
		w.lose(state)
		return ErrLockLost
	case disowned(err):
		anchor.void(open, err)
		return nfs4.ErrDelay
	case err != nil:
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.session.Load() != s: // A recovery that has begun does not know of this lock.
		return errSessionLost
	case w.lost:
		return ErrLockLost
	}
	w.state, w.held = granted, w.held.With(l)
	w.publish()
	return nil
}

// readyToLock returns a stateid of o that the server knows, and that has the given access.
func (o *Open) readyToLock(s *session, need nfs4.Share) (*openState, error) {
	c := o.client
	c.mu.Lock()
	state, access := o.state.Load(), o.access
	c.mu.Unlock()
	if state.epoch >= s.epoch && state.isOpen() && access&need == need {
		return state, nil
	}
	err := o.reopen(c.background, s, nfs4.OpenArgs{Claim: nfs4.ClaimFH, Access: need})
	return o.state.Load(), err
}

// sendLock returns the stateid of the owner's locks, which is state unless that is nil.
func (o *Open) sendLock(s *session, open, state *openState, r rangelock.Range, args nfs4.LockArgs) (*openState, error) {
	args.Range, args.NewOwner, args.Stateid = nfs4.RangeOf(r.First, r.Last), state == nil, open.id
	if state != nil {
		args.Stateid = state.id
	}
	x := o.begin()
	defer x.End()
	x.reportsDelay = !args.Reclaim
	x.Op(nfs4.OpLock, args.Code)
	x.Room(deniedResult)
	var id nfs4.Stateid
	if err := x.run(o.client.background, s, nfs4.OpLock, id.Code); err != nil || state != nil {
		return state, err
	}
	return &openState{id: latest(id), epoch: s.epoch}, nil
}

// unlock forgets r first, so that a recovery cannot reclaim what another client may have been given.
func (w *LockOwner) unlock(timeouts chan<- error, r rangelock.Range) error {
	c := w.client
	c.mu.Lock()
	anchor, before := w.anchor, w.held
	w.held = w.held.Without(r)
	last := len(w.held) == 0
	w.publish()
	c.mu.Unlock()
	if anchor == nil {
		return nil
	}
	defer c.wakeLockWaiters(anchor.file())
	return c.untilAnswered(timeouts, func(s *session) error {
		c.mu.Lock()
		state, lost := w.state, w.lost
		c.mu.Unlock()
		if lost {
			return ErrLockLost
		}
		err := anchor.sendUnlock(s, state, r, last)
		switch {
		case disowned(err):
			w.lose(state)
			return ErrLockLost
		case refused(err) && !last:
			c.mu.Lock()
			defer c.mu.Unlock()
			w.held = before
		}
		return err
	})
}

// sendUnlock does nothing unless state, which may be nil, holds in s. With last it frees the stateid too.
func (o *Open) sendUnlock(s *session, state *openState, r rangelock.Range, last bool) error {
	if state == nil || state.epoch != s.epoch {
		return nil
	}
	x := o.begin()
	defer x.End()
	x.Op(nfs4.OpLockU, (&nfs4.UnlockArgs{Type: nfs4.WriteLock, Stateid: state.id, Range: nfs4.RangeOf(r.First, r.Last)}).Code)
	if last {
		x.Op(nfs4.OpFreeStateid, state.id.Code)
	}
	err := x.run(o.client.background, s, nfs4.OpLockU, new(nfs4.Stateid).Code)
	if last && revoked(err) {
		o.client.freeStateid(state.id)
	}
	return err
}

// restore puts r back as it was before a LOCK whose caller had left.
func (w *LockOwner) restore(before rangelock.Set, r rangelock.Range) {
	c, added := w.client, rangelock.Set{{Range: r}}
	for _, l := range before.Within(r) {
		added = added.Without(l.Range)
		var err error
		for pause := (backoff{}); ; {
			err = c.untilAnswered(nil, func(s *session) error { return w.lockIn(s, l, false) })
			if !mayPass(err) || pause.wait(c.background) != nil {
				break
			}
		}
		if err != nil && l.Exclusive { // Another owner has come in while it was shared.
			w.lose(w.currentState())
		}
	}
	for _, l := range added {
		_ = w.unlock(nil, l.Range) // A loss shows in the owner's next I/O.
	}
}

func (w *LockOwner) currentState() *openState {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return w.state
}

// end releases all of the owner's locks in the background. It is called under the client's lock.
func (w *LockOwner) end() {
	if c := w.client; w.anchor != nil && !w.ending {
		w.ending = true
		c.spawnLocked(func() {
			select {
			case w.turn <- struct{}{}:
				defer func() { <-w.turn }()
			case <-c.background.Done():
				return
			}
			_ = w.unlock(nil, rangelock.Whole) // The CLOSE that follows drops what is left.
			w.leaveIfIdle()
		})
	}
}

// reclaimIn takes the locks again after a restart, or notes their loss. The anchor's reclaim has been tried.
func (w *LockOwner) reclaimIn(s *session) error {
	c := w.client
	c.mu.Lock()
	anchor, old, held := w.anchor, w.state, w.held
	args := nfs4.LockArgs{Reclaim: true, Owner: w.name}
	c.mu.Unlock()
	if old == nil || old.epoch == s.epoch {
		return nil
	}
	open := anchor.state.Load()
	var state *openState
	var err error
	if open.epoch != s.epoch { // This also tells an unlock that is under way, whose range is no longer in held.
		err = nfs4.ErrNoGrace
	}
	for i := 0; i < len(held) && err == nil; i++ {
		args.Type = lockType(held[i], false)
		state, err = anchor.sendLock(s, open, state, held[i].Range, args)
	}
	if mustRepeat(err) {
		return err
	}
	c.mu.Lock()
	if w.state == old && (state != nil || err == nil) {
		w.state = state
		w.publish()
	}
	state = w.state
	c.mu.Unlock()
	if err != nil {
		w.lose(state)
	}
	return nil
}

// anchored returns the owners that have o as their anchor. It is called under the client's lock.
func (o *Open) anchored() (owners []*LockOwner) {
	for _, w := range o.lockOwners {
		if w.anchor == o {
			owners = append(owners, w)
		}
	}
	return owners
}

// testLocks asks the server which locks it has revoked.
func (c *Client) testLocks() {
	var owners []*LockOwner
	c.mu.Lock()
	for o := range c.opens {
		owners = append(owners, o.anchored()...)
	}
	c.mu.Unlock()
	for _, w := range owners {
		s, state := c.session.Load(), w.currentState()
		if s == nil || state == nil {
			continue
		}
		x := c.beginOwn(c.config.Credential)
		x.Op(nfs4.OpTestStateid, (&nfs4.TestStateidArgs{Stateid: state.id}).Code)
		var res nfs4.TestStateidRes
		err := x.run(c.background, s, nfs4.OpTestStateid, res.Code)
		if x.End(); err == nil && disowned(res.Status) && state.epoch == s.epoch {
			w.lose(state)
		}
	}
}
