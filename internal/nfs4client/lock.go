package nfs4client

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// This file is the callers' side of locks. In each method a nil owner stands for the open's own, whose locks end when
// the open is released.

// ErrLockLost fails all I/O under a lock that the server has taken away, until its owner has unlocked everything.
var ErrLockLost = fmt.Errorf("the server has taken away a lock on the file: %w", syscall.EIO)

// Lock takes l. If another owner's lock is in the way it waits, or else returns [nfs4.ErrDenied]. If it fails, the
// owner's locks stay as they were.
func (o *Open) Lock(ctx context.Context, owner *LockOwner, l rangelock.Lock, wait bool) error {
	c, w := o.client, o.ownerOr(owner)
	freed := make(chan struct{}, 1)
	c.mu.Lock()
	c.lockWaiters[freed] = o.handle
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.lockWaiters, freed)
	}()
	delay := lockDelay{counter: c.config.Counter}
	defer delay.set(false)
	for pause := (backoff{}); ; {
		err := w.inTurn(ctx, o, func(timeouts chan<- error) (undo func(), _ error) {
			before, err := w.join(o)
			if err == nil {
				err = c.untilAnswered(timeouts, func(s *session) error { return w.lockIn(s, l, wait) })
			}
			return func() { w.restore(before, l.Range) }, err
		})
		if !mayPass(err) && (!wait || !errors.Is(err, nfs4.ErrDenied)) {
			return err
		}
		delay.set(mayPass(err))
		// A server need not say when a lock is free, so the request is repeated anyway.
		select {
		case <-time.After(pause.next()):
		case <-freed:
		case <-ctx.Done():
			return withOutcome(ctx.Err(), false)
		case <-c.background.Done():
			return errClosed
		}
	}
}

func mayPass(err error) bool { return errors.Is(err, nfs4.ErrDelay) || errors.Is(err, nfs4.ErrGrace) }

func (c *Client) wakeLockWaiters(file string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for freed, waitsFor := range c.lockWaiters {
		if waitsFor == file && len(freed) == 0 {
			freed <- struct{}{}
		}
	}
}

// Unlock releases r. It returns ErrLockLost if the owner's locks had been lost before.
func (o *Open) Unlock(ctx context.Context, owner *LockOwner, r rangelock.Range) error {
	w := o.ownerOr(owner)
	if !w.active.Load() {
		return nil
	}
	// A loss that has not been noticed yet would otherwise pass in silence.
	if err := o.client.confirmLease(ctx); err != nil {
		return err
	}
	return w.inTurn(ctx, o, func(timeouts chan<- error) (undo func(), _ error) {
		if !w.mayUse(o) {
			return nil, errOtherFile
		}
		return nil, w.unlock(timeouts, r)
	})
}

// HoldsLocks reports whether the owner has any lock, lost or not.
func (o *Open) HoldsLocks(owner *LockOwner) bool { return o.ownerOr(owner).active.Load() }

// TestLock returns a lock of another owner that is in the way of l, if there is one.
func (o *Open) TestLock(ctx context.Context, owner *LockOwner, l rangelock.Lock) (_ rangelock.Lock, found bool, _ error) {
	c, w := o.client, o.ownerOr(owner)
	if w.client != c {
		return rangelock.Lock{}, false, errOtherFile
	}
	c.mu.Lock()
	file, args := o.handle, nfs4.LockTestArgs{Type: lockType(l, false), Range: nfs4.RangeOf(l.First, l.Last), Owner: w.name}
	c.mu.Unlock()
	x := c.Begin(o.credential)
	defer x.End()
	x.PutFH(file)
	x.Op(nfs4.OpLockT, args.Code)
	x.Room(deniedResult)
	err := x.run(ctx, nil, nfs4.OpLockT, nil)
	if !errors.Is(err, nfs4.ErrDenied) {
		return rangelock.Lock{}, false, err
	}
	var denied nfs4.LockDenied
	x.results.Uint64() // The operation and its status.
	if denied.Code(&x.coder); x.results.Err() != nil {
		return rangelock.Lock{}, false, protocolError(nfs4.OpLockT, x.results.Err().Error())
	}
	last, valid := denied.Range.Last()
	if !valid { // Ganesha gives such a length for a lock that reaches to the end.
		last = rangelock.Whole.Last
	}
	return rangelock.Lock{Range: rangelock.Range{First: denied.Range.Offset, Last: last}, Exclusive: denied.Type.Exclusive()}, true, nil
}

// CheckLocks returns nil if no lock was taken through o, or if those still hold. It makes a call only when the server has
// been silent for so long that they may not.
func (o *Open) CheckLocks(ctx context.Context) error {
	if locks := o.locks.Load(); locks != nil && !locks.lost {
		if err := o.client.confirmLease(ctx); err != nil {
			return err
		}
	}
	if locks := o.locks.Load(); locks != nil && locks.lost {
		return ErrLockLost
	}
	return nil
}
