package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"syscall"
)

// copyBatch is the most that is copied between two COMMITs, and so the most that a restart makes the server copy again.
const copyBatch = 64 << 20

// These match ENOTSUP, since reading and writing can still make the copy.
var (
	errCopiesLost  = fmt.Errorf("the server keeps losing copied data: %w", errNotSupported)
	errCopyStalled = fmt.Errorf("the server copies nothing: %w", errNotSupported)
)

// CopyRange has the server copy length bytes of src, from srcOffset on, to offset in f, as copy_file_range(2) does. It
// comes after all writes so far to either file, and leaves their offsets alone. The n bytes that it reports are on stable
// storage. They are fewer than length only at the end of src, or with an error, after which more may have been changed.
//
// No data passes through the client. If the version or the server cannot copy, the error matches ENOTSUP. If the files
// differ in client or credential, or the server cannot copy between them, it matches EXDEV. [io.Copy] between two Files
// tries this method, and in those cases reads and writes.
func (f *File) CopyRange(src *File, srcOffset, offset, length int64) (n int64, err error) {
	if src == nil {
		return 0, f.wrap("copy_file_range", os.ErrInvalid)
	}
	n, err = f.copyFrom(src, copyRange{src.inode.handle, src.state, srcOffset, offset, length})
	return n, f.wrap("copy_file_range", err)
}

func (f *File) copyFrom(src *File, r copyRange) (n int64, err error) {
	if err := f.beginChange(); err != nil {
		return 0, err
	}
	defer f.leave(writeMethod)
	if err := src.enter(plainMethod); err != nil {
		return 0, err
	}
	defer src.leave(plainMethod)
	if err := f.mayCopy(src, r); err != nil || r.length == 0 {
		return 0, err
	}
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	defer context.AfterFunc(src.ctx, cancel)()
	err = f.changeData(ctx, func() (err error) {
		if r, err = f.fitCopy(ctx, src, r); err == nil {
			n, err = f.copyStably(ctx, src, r)
		}
		return err
	})
	if errors.Is(err, context.Canceled) && f.ctx.Err() == nil {
		err = cmp.Or(src.ctx.Err(), err)
	}
	return n, err
}

// mayCopy says why the server cannot be asked to copy r from src to f.
func (f *File) mayCopy(src *File, r copyRange) error {
	switch err := src.mayRead(); {
	case err != nil:
		return err
	case f.flag&os.O_APPEND != 0:
		return syscall.EBADF
	case min(r.sourceOffset, r.offset, r.length) < 0:
		return syscall.EINVAL
	case f.inode.handles.client.clientState != src.inode.handles.client.clientState, f.writer.credential != src.writer.credential:
		return errCrossDevice
	case !f.writer.handles.protocol.mayCopy():
		return errNotSupported
	}
	return nil
}

// fitCopy flushes src and cuts r at its end, since a server may refuse a range beyond that (RFC 7862 §15.2.3).
func (f *File) fitCopy(ctx context.Context, src *File, r copyRange) (copyRange, error) {
	attr, err := src.inode.getattr(ctx)
	r.length = max(min(r.length, attr.Size-r.sourceOffset), 0)
	switch {
	case err != nil:
		return r, err
	case r.length > 0 && r.offset > f.inode.handles.client.maxFileSize-r.length:
		return r, syscall.EFBIG
	case f.inode == src.inode && max(r.offset, r.sourceOffset)-min(r.offset, r.sourceOffset) < r.length:
		return r, syscall.EINVAL
	}
	return r, nil
}

// copyStably copies r in batches, and returns how much of it is stable. A batch that the server may have lost is copied
// again, in a smaller size that has a better chance.
func (f *File) copyStably(ctx context.Context, src *File, r copyRange) (done int64, err error) {
	for losses := 0; done < r.length && err == nil; {
		if err := cmp.Or(f.usable(), src.usable()); err != nil {
			return done, err
		}
		batch := r.after(done)
		batch.length = min(batch.length, copyBatch>>(2*losses))
		var n int64
		switch n, err = f.copyAndCommit(ctx, batch); {
		case !errors.Is(err, errCopiesLost):
			done, losses = done+n, 0
		case losses+1 < mismatchesBeforeFailure:
			losses, err = losses+1, nil
		}
	}
	if errors.Is(err, errCopyStalled) { // That is no fault if the source has shrunk meanwhile.
		if attr, statErr := src.inode.getattr(ctx); statErr != nil || attr.Size <= r.sourceOffset+done {
			err = statErr
		}
	}
	return done, err
}

// copyAndCommit copies r, in as many calls as the server needs, and returns how much of it is stable. It commits at the
// server address that made the copies, and returns errCopiesLost unless all verifiers agree.
func (f *File) copyAndCommit(ctx context.Context, r copyRange) (n int64, err error) {
	p, file := f.writer.handles.protocol, f.inode.handle
	to, unstable, latest := destinationOf(file, false), false, verifier{}
	for n < r.length && err == nil {
		var res written
		switch res, err = p.copyRange(ctx, file, r.after(n), to); {
		case err != nil:
		case res.n == 0:
			err = errCopyStalled
		case unstable && res.verifier != latest:
			return 0, errCopiesLost
		default:
			n, unstable, latest, to.server = n+int64(res.n), unstable || !res.stable, res.verifier, res.verifier.server
		}
	}
	switch {
	case !unstable:
		return n, err
	case err != nil && !refused(err):
		return 0, err
	}
	switch committed, commitErr := p.commit(ctx, file, destination{server: latest.server}); {
	case commitErr != nil:
		return 0, cmp.Or(err, commitErr)
	case committed != latest:
		return 0, errCopiesLost
	}
	return n, err
}

// copyNext is CopyRange from the offset of src to that of f, both of which it moves. If it is not done, the caller goes
// on from there by reading and writing.
func (f *File) copyNext(src *File, limit int64) (n int64, done bool, err error) {
	if f.inode.handle == src.inode.handle || f.mayCopy(src, copyRange{}) != nil {
		return 0, false, nil
	}
	// The order of the handles keeps two copies in opposite directions from each holding one of the locks.
	first, second := f, src
	if first.inode.handle.id > second.inode.handle.id {
		first, second = second, first
	}
	if err := first.lockOffset(); err != nil {
		return 0, true, first.wrap("copy_file_range", err)
	}
	defer first.unlockOffset()
	if err := second.lockOffset(); err != nil {
		return 0, true, second.wrap("copy_file_range", err)
	}
	defer second.unlockOffset()
	n, err = f.CopyRange(src, src.offset, f.offset, limit)
	f.offset, src.offset = f.offset+n, src.offset+n
	if errors.Is(err, errNotSupported) || errors.Is(err, errCrossDevice) || errors.Is(err, syscall.EINVAL) {
		return n, false, nil
	}
	// A file whose size is given as zero may still have something to read.
	return n, n > 0 || err != nil, err
}

// copyFromReader is copyNext for any reader. It knows a File, and one that [io.CopyN] has limited.
func (f *File) copyFromReader(r io.Reader) (n int64, done bool, err error) {
	switch r := r.(type) {
	case *File:
		return f.copyNext(r, math.MaxInt64)
	case *io.LimitedReader:
		if src, isFile := r.R.(*File); isFile && r.N > 0 {
			n, done, err = f.copyNext(src, r.N)
			r.N -= n
		}
	}
	return n, done, err
}

// copyToWriter is copyNext for any writer.
func (f *File) copyToWriter(w io.Writer) (n int64, done bool, err error) {
	if dst, isFile := w.(*File); isFile {
		return dst.copyNext(f, math.MaxInt64)
	}
	return 0, false, nil
}
