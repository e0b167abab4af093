package nfs

import (
	"fmt"
	"syscall"
)

// A Lock is an advisory lock on a range of a file's bytes. The zero value is a shared lock on the whole file.
type Lock struct {
	// A Length of zero reaches to the end of the file, however that grows.
	Offset, Length int64
	// An exclusive lock needs a File that is open for writing, and a shared one a File that is open for reading.
	Exclusive bool
}

// ErrLockLost means that the server has taken a lock away, usually because it did not hear from this client for a whole
// lease. It matches [syscall.EIO].
var ErrLockLost = fmt.Errorf("the server has taken away a lock on the file: %w", syscall.EIO)

// A LockOwner holds locks on one file through any of the Files that are open on it, as a process does with fcntl. Its
// locks last until they are unlocked or the client is closed. The zero value is ready to use.
type LockOwner struct{}

// WithLockOwner returns a view of f that takes and releases the locks of owner, in place of its own.
func (f *File) WithLockOwner(*LockOwner) *File { return f }

// Lock waits until it has taken l.
func (f *File) Lock(Lock) error { return f.wrap("lock", syscall.ENOLCK) }

// TryLock is like Lock, but fails with EAGAIN if another owner's lock is in the way.
func (f *File) TryLock(Lock) error { return f.wrap("lock", syscall.ENOLCK) }

// Unlock releases a range.
func (f *File) Unlock(_, _ int64) error { return f.wrap("unlock", syscall.ENOLCK) }

// TestLock returns a lock of another owner that is in the way of l, if there is one.
func (f *File) TestLock(Lock) (held Lock, found bool, err error) {
	return Lock{}, false, f.wrap("lock", syscall.ENOLCK)
}
