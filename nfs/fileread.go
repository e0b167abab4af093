package nfs

import (
	"errors"
	"io"
	"syscall"
)

// mayRead says why f cannot be read.
func (f *File) mayRead() error {
	switch err := f.usable(); {
	case err != nil:
		return err
	case !readable(f.flag):
		return syscall.EBADF
	case f.listing != nil:
		return syscall.EISDIR
	}
	return f.reader.handles.protocol.checkLocks(f.ctx)
}

// Read reads from the file's offset. It may use all of p as scratch space.
func (f *File) Read(p []byte) (int, error) {
	if err := f.lockOffset(); err != nil {
		return 0, f.wrap("read", err)
	}
	defer f.unlockOffset()
	if err := f.mayRead(); err != nil || len(p) == 0 {
		return 0, f.wrap("read", err)
	}
	n, err := f.read(p)
	f.offset += int64(n)
	if f.readEnd = f.offset; n > 0 {
		err = withoutEOF(err)
	}
	return n, f.wrap("read", err)
}

// A readStop is the reason why a fetch ended short. It is kept for the next Read, which then needs no call.
type readStop struct {
	offset  int64
	version uint64 // of the inode
	err     error
}

func (f *File) read(p []byte) (int, error) {
	stop, version := f.stop, f.inode.version.Load()
	if f.stop = (readStop{}); stop.err != nil && stop.offset == f.offset && stop.version == version {
		return 0, stop.err
	}
	kind := sequentialRead
	if f.offset != f.readEnd {
		kind = afterSeek
	} else if len(p) >= f.inode.handles.client.readPool.size {
		kind = largeRead
	}
	from, data, err := f.ahead.take(f.ctx, f.offset, int64(len(p)), 0, kind)
	switch {
	case err != nil:
		return 0, err
	case from == nil:
		return f.readAt(p, f.offset)
	}
	defer from.release()
	if len(data) == 0 {
		return 0, from.err
	}
	if from.n < len(from.buf) {
		f.stop = readStop{from.offset + int64(from.n), version, from.err}
	}
	return copy(p, data), nil
}

// ReadAt fills p from the given offset, or says why not. It may use all of p as scratch space.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, f.wrap("read", syscall.EINVAL)
	}
	if len(p) == 0 {
		return 0, nil
	}
	if err := f.enter(plainMethod); err != nil {
		return 0, f.wrap("read", err)
	}
	defer f.leave(plainMethod)
	if err := f.mayRead(); err != nil {
		return 0, f.wrap("read", err)
	}
	n, err := f.readFetched(p, offset)
	if err == nil && n < len(p) {
		var rest int
		rest, err = f.readAt(p[n:], offset+int64(n))
		n += rest
	}
	return n, f.wrap("read", err)
}

// EnableReadAhead makes ReadAt read ahead, as Read does, while its calls go through the file roughly in order, even
// concurrently. It may then miss what another client wrote since: see [Handles.DropReadAhead].
func (f *File) EnableReadAhead() { f.ahead.forReadAt.Store(true) }

// readFetched copies the start of p from the read-ahead, as far as that has it. A failure or the end of the file is
// left for the caller's own READ to find.
func (f *File) readFetched(p []byte, offset int64) (n int, _ error) {
	for more := f.ahead.forReadAt.Load(); more && n < len(p); {
		from, data, err := f.ahead.take(f.ctx, offset+int64(n), int64(len(p)), int64(n), atOffset)
		if from == nil {
			return n, err
		}
		n, more = n+copy(p[n:], data), from.err == nil
		from.release()
	}
	return n, nil
}

// readAt flushes first: data that is only unstable could vanish in a restart and come back later.
func (f *File) readAt(p []byte, offset int64) (int, error) {
	if err := f.inode.flush(f.ctx); err != nil {
		return 0, err
	}
	return f.reader.readAt(f.ctx, p, offset)
}

// WriteTo writes the file from its offset on to w, straight from the buffers that the READs arrive in.
// An error from w is returned as it is. If w is another File, it first tries [File.CopyRange].
func (f *File) WriteTo(w io.Writer) (total int64, err error) {
	total, done, err := f.copyToWriter(w)
	if done {
		return total, err
	}
	var spare []byte
	defer func() { f.inode.handles.client.spares.put(spare) }()
	for err == nil {
		var data []byte
		var taken *fetch
		switch taken, data, err = f.takeAhead(); {
		case taken != nil:
			err = f.wrap("read", taken.err)
		case err == nil:
			data, err = f.readSpare(&spare)
		}
		n, writeErr := f.deliver(w, data)
		if total += int64(n); taken != nil {
			taken.release()
		}
		if writeErr != nil {
			return total, writeErr
		}
	}
	return total, withoutEOF(err)
}

// takeAhead moves the file's offset past the next fetch, and returns that and its unread bytes.
// It returns nil if the pool has no buffer to spare.
func (f *File) takeAhead() (_ *fetch, data []byte, _ error) {
	if err := f.lockOffset(); err != nil {
		return nil, nil, f.wrap("read", err)
	}
	defer f.unlockOffset()
	if err := f.mayRead(); err != nil {
		return nil, nil, f.wrap("read", err)
	}
	from, data, err := f.ahead.take(f.ctx, f.offset, int64(f.inode.handles.client.readPool.size), 0, wholeFile)
	f.offset += int64(len(data))
	return from, data, f.wrap("read", err)
}

// readSpare reads into a private buffer, which it gets first if *spare is nil.
func (f *File) readSpare(spare *[]byte) (_ []byte, err error) {
	if *spare == nil {
		if *spare, err = f.inode.handles.client.spares.get(); err != nil {
			return nil, f.wrap("read", err)
		}
	}
	n, err := f.Read(*spare)
	return (*spare)[:n], err
}

// deliver writes data, which the file's offset has passed, and moves the offset back over what w did not take.
// It holds no lock while w blocks.
func (f *File) deliver(w io.Writer, data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	n, err := w.Write(data)
	if n < len(data) {
		if f.undelivered.Add(int64(len(data) - n)); err == nil {
			err = io.ErrShortWrite
		}
	}
	return n, err
}

func withoutEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // An error that only wraps io.EOF is a failure.
		return nil
	}
	return err
}

var errWriteAtInAppendMode = errors.New("WriteAt on a file opened with O_APPEND")
