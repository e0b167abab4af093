package fusefs

import (
	"context"
	"errors"
	"math"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// This file serves the requests about a range of a file, which need version 4.2. After ENOSYS the kernel stops sending
// one, and answers as for a file system without it: it copies by reading and writing, finds no holes, and refuses fallocate.

// The modes of fallocate(2) on Linux that the protocol has.
const (
	allocateMode  = 0
	punchHoleMode = 0x1 | 0x2 // FALLOC_FL_KEEP_SIZE and FALLOC_FL_PUNCH_HOLE
)

// CopyFileRange leaves the copy to the kernel if it fails with ENOTSUP or EXDEV.
func (fs *fileSystem) CopyFileRange(cancel <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	if fs.client.Version() != nfs.Version42 {
		return 0, fuse.ENOSYS
	}
	src := fs.file(in.FhIn)
	if src == nil {
		return 0, fuse.EBADF
	}
	var copied int64
	status := fs.serveFile(cancel, &in.InHeader, in.FhOut, func(ctx context.Context, f *file) error {
		length := int64(min(in.Len, math.MaxInt32))
		err := fs.changeRange(ctx, f, func(writer *nfs.File) (end int64, err error) {
			if copied, err = writer.CopyRange(src.WithContext(ctx), int64(in.OffIn), int64(in.OffOut), length); copied > 0 {
				end = int64(in.OffOut) + copied
			}
			return end, err
		})
		if copied > 0 { // The program's next call meets the error again.
			return nil
		}
		return err
	})
	return uint32(copied), status
}

func (fs *fileSystem) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	switch {
	case fs.client.Version() != nfs.Version42:
		return fuse.ENOSYS
	case in.Mode != allocateMode && in.Mode != punchHoleMode:
		return fuse.ENOTSUP
	}
	offset, length := int64(in.Offset), int64(in.Length)
	return fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		return fs.changeRange(ctx, f, func(writer *nfs.File) (int64, error) {
			if in.Mode == punchHoleMode {
				return 0, writer.PunchHole(offset, length)
			}
			if err := writer.Allocate(offset, length); err != nil {
				return 0, err
			}
			return offset + length, nil
		})
	})
}

// changeRange has the server change the data of f. change returns an offset that the file is now known to reach, or 0.
// The kernel has sent what mappings wrote to the range, and drops its pages there once the request has succeeded.
func (fs *fileSystem) changeRange(ctx context.Context, f *file, change func(*nfs.File) (end int64, _ error)) error {
	// The failure of earlier data is met here, since that of change is about this request alone.
	discovered, err := fs.sync(ctx, f)
	fs.mu.Lock()
	if discovered {
		err = f.takeFailure()
	}
	n, writer := f.node, f.writer
	fs.mu.Unlock()
	if err != nil {
		return err
	}
	end, err := change(writer.WithContext(ctx))
	if end == 0 && (errors.Is(err, syscall.ENOTSUP) || errors.Is(err, syscall.EXDEV)) {
		return err
	}
	fs.wrote(n, end, false)
	if err != nil { // Any part of the range may have changed.
		fs.mu.Lock()
		defer fs.mu.Unlock()
		n.pages.staleAt = fs.now()
		go fs.kernel.dropPages(n.id, 0, 0)
	}
	return err
}

// Lseek comes only for SEEK_DATA and SEEK_HOLE.
func (fs *fileSystem) Lseek(cancel <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	if fs.client.Version() != nfs.Version42 {
		return fuse.ENOSYS
	}
	return fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		n := f.node
		fs.mu.Lock()
		mapped := n.pages.filled && slices.ContainsFunc(n.files, (*file).mappable)
		fs.mu.Unlock()
		if mapped { // What a mapping has written would look like a hole until the kernel has sent it.
			if err := fs.dropPages(ctx, n, 0, 0); err != nil {
				return err
			}
		}
		offset, err := f.WithContext(ctx).Seek(int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return err
	})
}
