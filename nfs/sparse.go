package nfs

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// More values for the whence of [File.Seek], as in lseek(2). They find the first data, or the first hole, at or after the
// offset. The end of a file counts as a hole, and a search from there on, or for data that is not there, fails with
// ENXIO. Where the version or the server cannot tell, a file has no other hole.
const (
	SeekData = unix.SEEK_DATA
	SeekHole = unix.SEEK_HOLE
)

// find returns the offset of the next hole, or else of the next data, after all writes so far.
func (f *File) find(offset int64, hole bool) (int64, error) {
	switch err := f.usable(); {
	case err != nil:
		return 0, err
	case f.listing != nil:
		return 0, syscall.EINVAL
	case offset < 0:
		return 0, errPastEnd
	}
	if err := f.inode.flush(f.ctx); err != nil {
		return 0, err
	}
	found, err := f.writer.handles.protocol.seek(f.ctx, f.inode.handle, offset, hole)
	// A server may keep the holes from a caller who only writes.
	denied := !readable(f.flag) && (errors.Is(err, syscall.EBADF) || errors.Is(err, syscall.EACCES))
	if !denied && !errors.Is(err, errNotSupported) {
		return found, err
	}
	switch attr, err := f.inode.getattr(f.ctx); {
	case err != nil:
		return 0, err
	case offset >= attr.Size:
		return 0, errPastEnd
	case hole:
		return attr.Size, nil
	}
	return offset, nil
}

// Allocate reserves space for a range of the file, as fallocate(2) does with no flags. It lengthens the file if the range
// ends beyond it. Where the version or the server cannot, the error matches ENOTSUP.
func (f *File) Allocate(offset, length int64) error {
	return f.wrap("fallocate", f.allocate(offset, length, false))
}

// PunchHole makes a range of the file read as zeros, and frees its space. The file keeps its length. Where the version or
// the server cannot, the error matches ENOTSUP.
func (f *File) PunchHole(offset, length int64) error {
	return f.wrap("fallocate", f.allocate(offset, length, true))
}

func (f *File) allocate(offset, length int64, punch bool) error {
	if err := f.beginChange(); err != nil {
		return err
	}
	defer f.leave(writeMethod)
	switch {
	case offset < 0 || length <= 0:
		return syscall.EINVAL
	case offset > f.inode.handles.client.maxFileSize-length:
		return syscall.EFBIG
	}
	return f.changeData(f.ctx, func() error {
		return f.writer.handles.protocol.allocate(f.ctx, f.inode.handle, offset, length, punch)
	})
}
