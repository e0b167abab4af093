package nfs

import (
	"context"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/rangelock"
)

// ErrLockLost means that the server has taken a lock away, usually because it did not hear from this client for a whole
// lease. Each File through which the owner locked then fails to read, write or lock, until the owner has unlocked
// everything. Data that had not reached the server never does, and like any failed write that fails its File for good.
// The error matches [syscall.EIO].
var ErrLockLost = nfs4client.ErrLockLost

// A LockOwner holds locks on one file through any of the Files of one Client that are open on it, as a process does with
// fcntl. Its locks last until they are unlocked or the client is closed. The zero value is ready to use.
type LockOwner struct{ state nfs4client.LockOwner }

func (o *LockOwner) v4() *nfs4client.LockOwner {
	if o == nil {
		return nil
	}
	return &o.state
}

func (v v4) lock(ctx context.Context, _ Handle, owner *LockOwner, l rangelock.Lock, wait bool) error {
	if v.open == nil {
		return syscall.ENOLCK
	}
	return errorOf(v.open.Lock(ctx, owner.v4(), l, wait))
}

func (v v4) unlock(ctx context.Context, owner *LockOwner, r rangelock.Range) error {
	if v.open == nil {
		return syscall.ENOLCK
	}
	return errorOf(v.open.Unlock(ctx, owner.v4(), r))
}

func (v v4) testLock(ctx context.Context, owner *LockOwner, l rangelock.Lock) (_ rangelock.Lock, found bool, _ error) {
	if v.open == nil {
		return rangelock.Lock{}, false, syscall.ENOLCK
	}
	other, found, err := v.open.TestLock(ctx, owner.v4(), l)
	return other, found, errorOf(err)
}

func (v v4) holdsLocks(owner *LockOwner) bool { return v.open != nil && v.open.HoldsLocks(owner.v4()) }

func (v v4) checkLocks(ctx context.Context) error {
	if v.open == nil {
		return nil
	}
	return v.open.CheckLocks(ctx)
}
