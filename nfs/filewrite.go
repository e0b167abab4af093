package nfs

import (
	"cmp"
	"context"
	"io"
	"os"
	"syscall"
)

// mayWrite says why f cannot be written.
func (f *File) mayWrite() error {
	switch err := f.usable(); {
	case err != nil:
		return err
	case !writable(f.flag):
		return syscall.EBADF
	}
	return f.writer.handles.protocol.checkLocks(f.ctx)
}

// Write writes p at the file's offset. It returns once p is copied, or with O_SYNC once it is stable.
func (f *File) Write(p []byte) (int, error) {
	if len(p) == 0 { // Even with O_APPEND, that leaves the offset alone.
		return 0, f.wrap("write", f.mayWrite())
	}
	return f.writeNext(func(offset int64) (int, error) {
		n, err := f.inode.write(f.ctx, f.writer, p, offset)
		return n, f.finishWrite(err)
	})
}

// WriteString is like Write, but writes the bytes of s.
func (f *File) WriteString(s string) (int, error) { return f.Write([]byte(s)) }

// writeNext calls write with the file's offset, or with O_APPEND its end, and moves past what was written.
func (f *File) writeNext(write func(offset int64) (int, error)) (n int, err error) {
	if err := f.lockOffset(); err != nil {
		return 0, f.wrap("write", err)
	}
	defer f.unlockOffset()
	if err := f.enter(writeMethod); err != nil {
		return 0, f.wrap("write", err)
	}
	defer f.leave(writeMethod)
	if err := f.mayWrite(); err != nil {
		return 0, f.wrap("write", err)
	}
	appending, weight := f.flag&os.O_APPEND != 0, int64(shareOfEnd)
	if appending {
		weight = allOfEnd
	}
	if err := f.inode.endLock.Acquire(f.ctx, weight); err != nil {
		return 0, f.wrap("write", err)
	}
	defer f.inode.endLock.Release(weight)
	if appending {
		end, err := f.inode.appendOffset(f.ctx)
		if err != nil {
			return 0, f.wrap("write", err)
		}
		f.offset = end
		defer func() { f.inode.appended(f.offset) }()
	}
	n, err = write(f.offset)
	f.offset += int64(n)
	return n, f.wrap("write", err)
}

// WriteAt is like Write, but writes at the given offset and leaves that of the file alone.
func (f *File) WriteAt(p []byte, offset int64) (int, error) {
	switch err := f.mayWrite(); {
	case f.flag&os.O_APPEND != 0:
		return 0, f.wrap("write", errWriteAtInAppendMode)
	case offset < 0:
		return 0, f.wrap("write", syscall.EINVAL)
	case len(p) == 0:
		return 0, nil
	case err != nil:
		return 0, f.wrap("write", err)
	}
	if err := f.enter(writeMethod); err != nil {
		return 0, f.wrap("write", err)
	}
	defer f.leave(writeMethod)
	if err := f.inode.endLock.Acquire(f.ctx, shareOfEnd); err != nil {
		return 0, f.wrap("write", err)
	}
	defer f.inode.endLock.Release(shareOfEnd)
	n, err := f.inode.write(f.ctx, f.writer, p, offset)
	return n, f.wrap("write", f.finishWrite(err))
}

// finishWrite makes a write that succeeded stable, if the file's flags ask for that.
func (f *File) finishWrite(err error) error {
	if err != nil || !f.synchronous() {
		return err
	}
	return f.inode.sync(f.ctx, f.writer)
}

func (f *File) synchronous() bool { return f.flag&(os.O_SYNC|syscall.O_DSYNC) != 0 }

// ReadFrom writes all of r at the file's offset. It reads straight into the buffers that the WRITEs go out from.
// Whatever a Read of r has returned counts as written, even while the next Read blocks. No context can end that Read.
// An error from r is returned as it is. If r is another File, it first tries [File.CopyRange].
func (f *File) ReadFrom(r io.Reader) (total int64, err error) {
	total, done, err := f.copyFromReader(r)
	if done {
		return total, err
	}
	// Sources can stall, even on each other, so together they may hold only half of the pool.
	c := f.inode.handles.client
	if int(c.sources.Add(1)) > c.writePool.capacity()/2 {
		c.sources.Add(-1)
		spare, err := c.spares.get()
		if err != nil {
			return total, f.wrap("write", err)
		}
		defer c.spares.put(spare)
		n, err := io.CopyBuffer(struct{ io.Writer }{f}, struct{ io.Reader }{r}, spare)
		return total + n, err
	}
	defer c.sources.Add(-1)
	for err == nil {
		var n int
		n, err = f.readBufferFrom(r)
		total += int64(n)
	}
	return total, withoutEOF(err)
}

// readBufferFrom writes one buffer of r, and queues the bytes of each Read at once. It holds no lock while r blocks.
//
// The first bytes become an extent, which grows in place as r fills the rest of its buffer. If the extent is sent
// before it is full, the remaining bytes are copied to another, as those of any Write are.
func (f *File) readBufferFrom(r io.Reader) (filled int, err error) {
	if err := f.mayWrite(); err != nil {
		return 0, f.wrap("write", err)
	}
	buf, err := f.inode.buffer(f.ctx, f.inode.handles.client.writePool.size)
	if err != nil {
		return 0, f.wrap("write", err)
	}
	e := &extent{data: buf, writer: f.writer, lent: true}
	defer f.inode.endLoan(e)

	var readErr error
	for filled < len(buf) && readErr == nil && f.ctx.Err() == nil {
		var n int
		if n, readErr = r.Read(buf[filled:]); n == 0 {
			continue
		}
		n, err = f.writeNext(func(offset int64) (int, error) {
			if filled > 0 {
				return f.inode.write(f.ctx, f.writer, buf[filled:filled+n], offset)
			}
			e.data, e.offset = buf[:n], offset
			return f.inode.enqueue(e)
		})
		if filled += n; err != nil {
			return filled, err
		}
	}
	if filled > 0 && f.synchronous() {
		err = f.wrap("write", f.sync())
	}
	return filled, cmp.Or(err, readErr)
}

// beginChange starts a method that has the server change the data of f. If it returns nil, the caller must leave as a
// writeMethod.
func (f *File) beginChange() error {
	if err := f.enter(writeMethod); err != nil {
		return err
	}
	err := f.mayWrite()
	if err == nil && f.inode.handles.client.config.ReadOnly {
		err = syscall.EROFS
	}
	if err != nil {
		f.leave(writeMethod)
	}
	return err
}

// changeData runs change once all writes so far are stable, since one that was sent again later would undo it.
func (f *File) changeData(ctx context.Context, change func() error) error {
	if err := f.inode.endLock.Acquire(ctx, shareOfEnd); err != nil {
		return err
	}
	defer f.inode.endLock.Release(shareOfEnd)
	if err := f.inode.sync(ctx, f.writer); err != nil {
		return err
	}
	defer f.inode.changed()
	return change()
}
