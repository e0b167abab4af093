package nfs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"sync/atomic"
	"syscall"
)

// A File is an open file or directory. Its methods follow those of [os.File] and may be called concurrently.
// They give up when the context with which it was opened ends; [File.WithContext] gives them another.
// Each keeps to its own context, whatever another is waiting for.
//
// Once written data has failed to reach the server, every later Write, Sync and Close returns that error, and any
// part of what was written since the last Sync may be missing. That holds for all Files then open on the file with
// the same credential, and for no others.
type File struct {
	ctx context.Context
	*openFile
}

// An openFile is what a File shares with its views.
type openFile struct {
	name   string
	flag   int
	inode  *inode
	reader reader
	writer *writer
	ahead  readAhead
	use    usage

	// undelivered counts bytes that the offset has passed, but that the destination of WriteTo did not take.
	// The next method to lock the offset moves it back over them.
	undelivered atomic.Int64

	// offsetLock holds an element while a method uses the fields below.
	offsetLock chan struct{}
	offset     int64
	readEnd    int64 // where the last Read ended
	stop       readStop
	listing    *listing // nil unless this is a directory; the pointer itself never changes
}

// Name returns the name with which f was opened.
func (f *File) Name() string { return f.name }

// Handle returns the handle of the file.
func (f *File) Handle() Handle { return f.inode.handle }

// WithContext returns a view of f whose methods give up when ctx ends, whatever has become of the context of f.
// It is the same open file, with the same offset and credential: to close one closes both.
func (f *File) WithContext(ctx context.Context) *File {
	if credential := f.writer.credential; f.inode.handles.client.Credential(ctx) != credential {
		ctx = WithCredential(ctx, credential)
	}
	return &File{ctx, f.openFile}
}

// wrap names f in err, unless that is nil or io.EOF.
func (f *File) wrap(op string, err error) error {
	if err == io.EOF { //nolint:errorlint // A transport's error that wraps io.EOF is not the end of the file.
		return err
	}
	return pathError(op, f.name, err)
}

// Stat describes the file, as it is after all writes so far.
func (f *File) Stat() (fs.FileInfo, error) {
	if err := f.usable(); err != nil {
		return nil, f.wrap("stat", err)
	}
	attr, err := f.inode.getattr(f.ctx)
	if err != nil {
		return nil, f.wrap("stat", err)
	}
	return &fileInfo{path.Base(f.name), Node{f.inode.handle, attr}}, nil
}

// Seek sets the offset of the next Read or Write. A directory can only be rewound.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	if err := f.lockOffset(); err != nil {
		return 0, f.wrap("seek", err)
	}
	defer f.unlockOffset()
	base, err := f.origin(whence)
	if err != nil {
		return 0, f.wrap("seek", err)
	}
	if offset += base; offset < 0 || f.listing != nil && offset != 0 { // An overflow is negative too.
		return 0, f.wrap("seek", syscall.EINVAL)
	}
	if f.listing != nil && whence == io.SeekStart {
		*f.listing = listing{handles: f.listing.handles, dir: f.listing.dir}
	}
	f.offset = offset
	return offset, nil
}

func (f *File) origin(whence int) (int64, error) {
	if err := f.usable(); err != nil {
		return 0, err
	}
	switch whence {
	case io.SeekStart:
		return 0, nil
	case io.SeekCurrent:
		return f.offset, nil
	case io.SeekEnd:
		attr, err := f.inode.getattr(f.ctx)
		return attr.Size, err
	}
	return 0, syscall.EINVAL
}

// ReadDir returns the next n entries of a directory in the server's order, and io.EOF after the last.
// If n is not positive it returns all that remain, and no io.EOF.
func (f *File) ReadDir(n int) ([]fs.DirEntry, error) {
	if err := f.lockOffset(); err != nil {
		return nil, f.wrap("readdir", err)
	}
	defer f.unlockOffset()
	if err := f.usable(); err != nil {
		return nil, f.wrap("readdir", err)
	}
	if f.listing == nil {
		return nil, f.wrap("readdir", syscall.ENOTDIR)
	}
	entries, err := f.listing.read(f.ctx, n)
	if n > 0 && len(entries) == 0 && err == nil {
		err = io.EOF
	}
	return entries, f.wrap("readdir", err)
}

// Sync returns nil once all that has been written is on the server's stable storage.
func (f *File) Sync() error { return f.wrap("sync", f.sync()) }

func (f *File) sync() error {
	if err := f.enter(plainMethod); err != nil {
		return err
	}
	defer f.leave(plainMethod)
	return f.inode.sync(f.ctx, f.writer)
}

// Flush does for the data what Close would, but leaves f open: it syncs only a file that is open for writing.
func (f *File) Flush() error {
	if !writable(f.flag) {
		return nil
	}
	return f.Sync()
}

// Close syncs a file that is open for writing, and releases it. If the context ends first, Close returns its error
// and the client goes on writing; if that fails, [Client.Close] says so.
// It waits for writes that are under way, but not for other methods, which run to their own end.
func (f *File) Close() error {
	if err := f.enter(closeMethod); err != nil {
		return f.wrap("close", err)
	}
	defer f.leave(closeMethod)
	if !writable(f.flag) {
		return nil
	}
	err := f.awaitWrites()
	return f.wrap("close", cmp.Or(f.inode.sync(f.ctx, f.writer), err))
}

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
	return nil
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
// An error from w is returned as it is.
func (f *File) WriteTo(w io.Writer) (total int64, err error) {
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

// mayWrite says why f cannot be written.
func (f *File) mayWrite() error {
	if err := f.usable(); err != nil || writable(f.flag) {
		return err
	}
	return syscall.EBADF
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
// An error from r is returned as it is.
func (f *File) ReadFrom(r io.Reader) (total int64, err error) {
	// Sources can stall, even on each other, so together they may hold only half of the pool.
	c := f.inode.handles.client
	if int(c.sources.Add(1)) > c.writePool.capacity()/2 {
		c.sources.Add(-1)
		spare, err := c.spares.get()
		if err != nil {
			return 0, f.wrap("write", err)
		}
		defer c.spares.put(spare)
		return io.CopyBuffer(struct{ io.Writer }{f}, struct{ io.Reader }{r}, spare)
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

// Truncate changes the length of the file, after all writes so far. It leaves the file's offset alone.
func (f *File) Truncate(size int64) error {
	if !writable(f.flag) {
		return f.change("truncate", Change{}, syscall.EINVAL)
	}
	return f.change("truncate", Change{Size: &size}, nil)
}

// Chmod changes the permissions of the file, with its set-user-ID, set-group-ID and sticky bits.
func (f *File) Chmod(mode fs.FileMode) error { return f.change("chmod", Change{Mode: &mode}, nil) }

// Chown changes the owner and the group of the file. An ID of -1 stays as it is.
func (f *File) Chown(uid, gid int) error {
	change, invalid := ownerChange(uid, gid)
	return f.change("chown", change, invalid)
}

// change makes a change, unless it is invalid. A closed file is reported ahead of an invalid change.
func (f *File) change(op string, change Change, invalid error) error {
	if err := cmp.Or(f.usable(), invalid); err != nil {
		return f.wrap(op, err)
	}
	return f.wrap(op, f.writer.handles.Setattr(f.ctx, f.inode.handle, change))
}
