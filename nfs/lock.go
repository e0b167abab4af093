package nfs

import (
	"context"
	"io/fs"
	"math"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
)

// A Lock is an advisory lock on a range of a file's bytes. The zero value is a shared lock on the whole file.
type Lock struct {
	// A Length of zero reaches to the end of the file, however that grows.
	Offset, Length int64
	// An exclusive lock needs a File that is open for writing, and a shared one a File that is open for reading.
	Exclusive bool
}

// A locker is the part of a protocol that locks the file of its open. A nil owner stands for the open's own.
type locker interface {
	lock(ctx context.Context, file Handle, owner *LockOwner, l rangelock.Lock, wait bool) error
	unlock(ctx context.Context, owner *LockOwner, r rangelock.Range) error
	testLock(ctx context.Context, owner *LockOwner, l rangelock.Lock) (_ rangelock.Lock, found bool, _ error)
	holdsLocks(owner *LockOwner) bool
	// checkLocks returns nil unless a lock that was taken through the open has been lost.
	checkLocks(ctx context.Context) error
}

// WithLockOwner returns a view of f that takes and releases the locks of owner, in place of its own.
func (f *File) WithLockOwner(owner *LockOwner) *File {
	view := *f
	view.lockOwner = owner
	return &view
}

// Lock takes l on the server, and waits while another owner's lock is in the way. Each File is an owner, and its locks
// end when it is closed. As with fcntl, l replaces what the owner has in that range; on failure that stays as it was.
// Once Lock has returned, f reads all that any client wrote before it released the range.
//
// Locks need version 4 and a regular file that the server holds open, and else fail with ENOLCK.
func (f *File) Lock(l Lock) error { return f.wrap("lock", f.lock(l, true)) }

// TryLock is like Lock, but fails with EAGAIN if another owner's lock is in the way.
func (f *File) TryLock(l Lock) error { return f.wrap("lock", f.lock(l, false)) }

func (f *File) lock(l Lock, wait bool) error {
	wanted, err := f.beginLocking(l)
	if err != nil {
		return err
	}
	defer f.leave(plainMethod)
	if l.Exclusive && !writable(f.flag) || !l.Exclusive && !readable(f.flag) {
		return syscall.EBADF
	}
	// A shared lock may replace an exclusive one, and so let readers in.
	if err := f.inode.flush(f.ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	closed := f.whenClosed()
	defer context.AfterFunc(closed, cancel)()
	err = f.writer.handles.protocol.lock(ctx, f.inode.handle, f.lockOwner, wanted, wait)
	switch {
	case closed.Err() != nil && (err != nil || f.lockOwner == nil): // The File's own locks are about to end.
		return fs.ErrClosed
	case err == nil:
		f.inode.changed()
	}
	return err
}

// beginLocking starts a method that concerns l. If it succeeds, the caller must leave as a plainMethod.
func (f *File) beginLocking(l Lock) (rangelock.Lock, error) {
	if err := f.usable(); err != nil {
		return rangelock.Lock{}, err
	}
	if l.Offset < 0 || l.Length < 0 || l.Length-1 > math.MaxInt64-l.Offset {
		return rangelock.Lock{}, syscall.EINVAL
	}
	r := rangelock.Range{First: uint64(l.Offset), Last: uint64(l.Offset) + uint64(l.Length) - 1}
	if l.Length == 0 || r.Last == math.MaxInt64 {
		r.Last = rangelock.Whole.Last
	}
	return rangelock.Lock{Range: r, Exclusive: l.Exclusive}, f.enter(plainMethod)
}

// Unlock flushes the file, and then releases whatever the owner has in a range, as [Lock] describes one. It returns
// [ErrLockLost] if the owner's locks had been lost. If the context ends first, the range may stay locked. A failure of the
// flush is left for Sync and Close to report.
func (f *File) Unlock(offset, length int64) error {
	l, err := f.beginLocking(Lock{Offset: offset, Length: length})
	if err != nil {
		return f.wrap("unlock", err)
	}
	defer f.leave(plainMethod)
	return f.wrap("unlock", f.unlock(f.lockOwner, l.Range))
}

func (f *File) unlock(owner *LockOwner, r rangelock.Range) error {
	p := f.writer.handles.protocol
	if p.holdsLocks(owner) {
		if err := f.inode.flush(f.ctx); err != nil {
			return err
		}
	}
	return p.unlock(f.ctx, owner, r)
}

// unlockAtClose ends the locks of f itself. If it fails, they end in the background once the data is stable.
func (f *File) unlockAtClose() error {
	if f.state == nil || !f.writer.handles.protocol.holdsLocks(nil) {
		return nil
	}
	if err := f.ctx.Err(); err != nil { // A write may still be under way.
		return err
	}
	return f.unlock(nil, rangelock.Whole)
}

// TestLock returns a lock of another owner that is in the way of l, if there is one.
func (f *File) TestLock(l Lock) (held Lock, found bool, err error) {
	wanted, err := f.beginLocking(l)
	if err != nil {
		return Lock{}, false, f.wrap("lock", err)
	}
	defer f.leave(plainMethod)
	other, found, err := f.writer.handles.protocol.testLock(f.ctx, f.lockOwner, wanted)
	if !found {
		return Lock{}, false, f.wrap("lock", err)
	}
	held = Lock{Offset: sizeOf(other.First), Exclusive: other.Exclusive}
	if other.Last < math.MaxInt64 {
		held.Length = int64(other.Last-other.First) + 1
	}
	return held, true, nil
}
