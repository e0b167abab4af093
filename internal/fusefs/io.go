package fusefs

import (
	"context"
	"io"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// stableFlags make each write stable before it returns. O_SYNC includes O_DSYNC.
const stableFlags = syscall.O_DSYNC | openDirect

func (fs *fileSystem) serveFile(
	cancel <-chan struct{}, in *fuse.InHeader, fh uint64, op func(context.Context, *file) error,
) fuse.Status {
	f := fs.file(fh)
	if f == nil {
		return fuse.EBADF
	}
	return fs.run(cancel, in, f.node, func(ctx context.Context) error { return op(ctx, f) })
}

func (fs *fileSystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	var n int
	status := fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) (err error) {
		fs.mu.Lock()
		f.node.pages.filled = true
		fs.mu.Unlock()
		// The kernel takes a short read for the end of the file, so a failure must return no data.
		n, err = f.WithContext(ctx).ReadAt(buf[:in.Size], int64(in.Offset))
		if err == io.EOF { //nolint:errorlint // An error that only wraps io.EOF is a failure.
			return nil
		}
		return err
	})
	if !status.Ok() {
		return nil, status
	}
	return fuse.ReadResultData(buf[:n]), fuse.OK
}

func (fs *fileSystem) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		ctx = nfs.WithCredential(ctx, f.credential)
		if in.WriteFlags&fuse.WRITE_CACHE != 0 {
			return fs.writeMapped(ctx, f, in, data)
		}
		return fs.write(ctx, f, in, data)
	})
}

// write serves a program's own write.
func (fs *fileSystem) write(ctx context.Context, f *file, in *fuse.WriteIn, data []byte) (err error) {
	n, offset := f.node, int64(in.Offset)
	if err := fs.guardWrite(ctx, f, in.Pid); err != nil {
		return err
	}
	if f.uncached && in.Flags&syscall.O_APPEND != 0 {
		if offset, err = fs.endOf(ctx, n); err != nil {
			return err
		}
	}
	discovered, err := fs.store(ctx, f, data, offset, !f.uncached, fs.config.Sync || in.Flags&stableFlags != 0)
	fs.mu.Lock()
	if discovered {
		err = f.takeFailure()
	}
	filled := n.pages.filled
	fs.mu.Unlock()
	if f.uncached && filled {
		// The kernel dropped these pages before the write, but a reader may have fetched them since.
		_ = fs.dropPages(ctx, n, offset, int64(len(data)))
	}
	return err
}

// writeMapped serves the kernel's write-back of pages that a program has changed through a mapping.
func (fs *fileSystem) writeMapped(ctx context.Context, f *file, in *fuse.WriteIn, data []byte) error {
	n, offset := f.node, int64(in.Offset)
	n.mappedWrites.RLock()
	defer n.mappedWrites.RUnlock()
	if err := fs.guardWrite(ctx, f, 0); err != nil {
		return err
	}
	discovered, err := fs.store(ctx, f, data, offset, true, fs.config.Sync)
	if discovered { // The failure may be that of earlier data, and the next fsync or close reports it.
		_, err = fs.store(ctx, f, data, offset, true, fs.config.Sync)
	}
	fs.mu.Lock()
	change, overtaken := n.pages.change, in.Unique < n.pages.changeID
	fs.mu.Unlock()
	if err == nil && overtaken {
		// The kernel sent these pages before that change, so they must not undo it. Whoever made it may have more rights.
		_ = fs.setattr(ctx, n, change)
	}
	return err
}

// store hands data to the client. Its results are those of withWriter.
func (fs *fileSystem) store(
	ctx context.Context, f *file, data []byte, offset int64, cached, stable bool,
) (discovered bool, _ error) {
	return fs.withWriter(ctx, f, func(writer *nfs.File) error {
		taken, err := writer.WriteAt(data, offset)
		if taken > 0 {
			fs.wrote(f.node, offset+int64(taken), cached)
		}
		if err == nil && stable {
			return writer.Sync()
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		f.wroteAt = fs.now()
		return err
	})
}

// endOf returns where an append to n goes. The kernel lets in one at a time. While writes are unflushed, the end is
// where they left it.
func (fs *fileSystem) endOf(ctx context.Context, n *node) (_ int64, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if !n.Unflushed() {
		fs.mu.Unlock()
		err = fs.revalidate(ctx, n)
		fs.mu.Lock()
	}
	return n.Size(), err
}

// Flush is the close half of close-to-open, and the last chance to report a failed write.
func (fs *fileSystem) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		defer fs.endProcessLocks(ctx, f, in.LockOwner)
		return fs.flush(ctx, f)
	})
}

func (fs *fileSystem) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.serveFile(cancel, &in.InHeader, in.Fh, fs.fsync)
}
