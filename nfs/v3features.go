package nfs

import (
	"context"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
)

// Version 3 has no locks, no delegations, and none of the features of version 4.2.

func (v3) lock(context.Context, Handle, *LockOwner, rangelock.Lock, bool) error {
	return syscall.ENOLCK
}

func (v3) unlock(context.Context, *LockOwner, rangelock.Range) error { return syscall.ENOLCK }

func (v3) testLock(context.Context, *LockOwner, rangelock.Lock) (_ rangelock.Lock, found bool, _ error) {
	return rangelock.Lock{}, false, syscall.ENOLCK
}

func (v3) holdsLocks(*LockOwner) bool { return false }

func (v3) checkLocks(context.Context) error { return nil }

func (v3) delegated(context.Context, Handle) (_ Attr, held bool) { return Attr{}, false }

func (v3) mayCopy() bool { return false }

func (v3) copyRange(context.Context, Handle, copyRange, destination) (written, error) {
	return written{}, errNotSupported
}

func (v3) allocate(context.Context, Handle, int64, int64, bool) error { return errNotSupported }

func (v3) seek(context.Context, Handle, int64, bool) (int64, error) { return 0, errNotSupported }

func (v3) getXattr(context.Context, Handle, string) ([]byte, error) { return nil, errNotSupported }

func (v3) setXattr(context.Context, Handle, string, []byte, XattrFlag) error { return errNotSupported }

func (v3) removeXattr(context.Context, Handle, string) error { return errNotSupported }

func (v3) listXattrs(context.Context, Handle, uint64) (xattrPage, error) {
	return xattrPage{}, errNotSupported
}
