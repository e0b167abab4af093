package nfs4client

import (
	"context"
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// This file picks the stateid that goes with a READ or a WRITE, and deals with one that the server disowns.

// stateForIO returns the stateid of a lock that was taken through o, and its owner, or else that of o itself.
func (o *Open) stateForIO(ctx context.Context, s *session) (*openState, *LockOwner, error) {
	switch locks := o.locks.Load(); {
	case locks == nil:
	case locks.lost:
		return nil, nil, ErrLockLost
	case locks.state != nil:
		return locks.state, locks.owner, nil
	}
	state, err := o.stateIn(ctx, s)
	return state, nil, err
}

// stateIn returns the stateid of o in s. If the server has lost the open, it opens the file afresh. If that is refused it
// gives the anonymous stateid, with which the server judges each READ and WRITE by itself.
func (o *Open) stateIn(ctx context.Context, s *session) (*openState, error) {
	if state := o.state.Load(); state.epoch >= s.epoch {
		return state, nil
	}
	o.client.mu.Lock()
	lost, released := o.state.Load(), o.released
	o.client.mu.Unlock()
	if lost.epoch >= s.epoch {
		return lost, nil
	}
	if !released {
		if err := o.reopen(ctx, nil, nfs4.OpenArgs{Claim: nfs4.ClaimFH}); err != nil && !refused(err) {
			return nil, err
		}
	}
	o.state.CompareAndSwap(lost, &openState{epoch: s.epoch})
	return o.state.Load(), nil
}

// sentOldStateid reports whether x has failed only because the client gave up its stateid while it was on its way, by an
// unlock or the return of a delegation.
func (x *Compound) sentOldStateid() bool {
	for _, use := range x.stateids {
		if use.op != x.failedAt() || !disowned(x.reply.Status) {
			continue
		}
		if locks := use.open.locks.Load(); use.owner != nil && (locks == nil || locks.state != use.sent) ||
			use.sent.delegated && use.open.state.Load() != use.sent {
			return true
		}
	}
	return false
}

// voidStateids reports whether x has failed because the server disowns a stateid, whose state it then marks as lost.
func (x *Compound) voidStateids() (voided bool) {
	for _, use := range x.stateids {
		switch {
		case use.op != x.failedAt() || !disowned(x.reply.Status):
			continue
		case use.owner != nil:
			use.owner.lose(use.sent)
		default:
			use.open.void(use.sent, x.reply.Status)
		}
		voided = true
	}
	return voided
}

// void makes the next use of o open the file afresh, if its state is still the one that the server has disowned.
func (o *Open) void(state *openState, refusal error) {
	switch c := o.client; {
	case !o.state.CompareAndSwap(state, new(openState)):
	case state.delegated:
		c.ReturnDelegation(o.file())
	case revoked(refusal):
		c.spawn(func() { c.freeStateid(state.id) })
	}
}

// disowned reports whether err says that the server does not honour a stateid.
func disowned(err error) bool {
	return revoked(err) || errors.Is(err, nfs4.ErrBadStateid) || errors.Is(err, nfs4.ErrStaleStateid)
}

// revoked reports whether it also keeps a record of that, until FREE_STATEID.
func revoked(err error) bool {
	return errors.Is(err, nfs4.ErrExpired) || errors.Is(err, nfs4.ErrAdminRevoked) || errors.Is(err, nfs4.ErrDelegRevoked)
}
