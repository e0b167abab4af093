package nfs

import (
	"cmp"
	"context"
	"io"
	"io/fs"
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
	ctx       context.Context
	lockOwner *LockOwner // nil for the File's own
	*openFile
}

// An openFile is what a File shares with its views.
type openFile struct {
	name   string
	flag   int
	state  openState // nil unless the server holds the file open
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
	return &File{ctx, f.lockOwner, f.openFile}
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

// Seek sets the offset of the next Read or Write. It also takes [SeekData] and [SeekHole].
// A directory can only be rewound.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	if err := f.lockOffset(); err != nil {
		return 0, f.wrap("seek", err)
	}
	defer f.unlockOffset()
	if whence == SeekData || whence == SeekHole {
		found, err := f.find(offset, whence == SeekHole)
		if err == nil {
			f.offset = found
		}
		return found, f.wrap("seek", err)
	}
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

// Close syncs a file that is open for writing, and releases it and its locks. If the context ends first, Close returns its error
// and the client goes on writing; if that fails, [Client.Close] says so.
// It waits for writes that are under way, ends a wait for a lock, and lets other methods run to their own end.
func (f *File) Close() error {
	if err := f.enter(closeMethod); err != nil {
		return f.wrap("close", err)
	}
	defer f.leave(closeMethod)
	if !writable(f.flag) {
		return f.wrap("close", f.unlockAtClose())
	}
	err := f.awaitWrites()
	return f.wrap("close", cmp.Or(f.inode.sync(f.ctx, f.writer), err, f.unlockAtClose()))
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
