package fusefs

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// serve runs op on the request's node, under its caller's credential.
func (fs *fileSystem) serve(
	cancel <-chan struct{}, in *fuse.InHeader, op func(context.Context, *node) error,
) fuse.Status {
	n, err := fs.node(in.NodeId)
	if err != nil {
		return fs.status(err)
	}
	if fs.takeRefusal(n, in.Pid) {
		return fuse.EACCES
	}
	return fs.run(cancel, in, n, func(ctx context.Context) error {
		if fs.config.PerCaller {
			ctx = nfs.WithCredential(ctx, fs.identity(in.Caller).Credential())
		}
		err := op(ctx, n)
		if errors.Is(err, syscall.ESTALE) {
			fs.expectRetry(in.Pid)
		}
		return err
	})
}

// isRefusal reports whether err is the server's answer.
func isRefusal(err error) bool {
	_, refused := errors.AsType[nfs.Status](err)
	return refused
}

// didNotRun reports whether err shows that its call has changed nothing, and never will.
func didNotRun(err error) bool {
	return isRefusal(err) || errors.Is(err, rpc.ErrNotSent) || errors.Is(err, syscall.EROFS)
}

// localErrnos are those that the client or this package gives without asking the server. Any other comes from a
// socket or an adapter, and would mislead a program that is using a file.
var localErrnos = []syscall.Errno{
	syscall.EACCES, syscall.EBADF, syscall.EFBIG, syscall.EINVAL, syscall.ENAMETOOLONG, syscall.ENOENT,
	syscall.ENOLCK, syscall.ENOSPC, syscall.EOVERFLOW, syscall.EROFS, syscall.ESTALE,
}

// status turns err into the kernel's terms.
func (fs *fileSystem) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno == syscall.ESTALE {
		// The kernel now walks the path once more. Any part of it may be at fault, so no cache may answer.
		fs.mu.Lock()
		fs.cache.ExpireAll()
		fs.mu.Unlock()
	}
	_, unwelcome := errors.AsType[*rpc.AuthError](err)
	answer, aboutLock := errors.AsType[lockError](err)
	switch {
	case aboutLock:
		return fuse.Status(answer.Errno)
	case errors.Is(err, nfs.ErrLockLost): // The client has logged the loss.
		return fuse.EIO
	case unwelcome:
		return fuse.EACCES
	case isRefusal(err), slices.Contains(localErrnos, errno):
		return fuse.Status(errno)
	case errors.Is(err, context.Canceled) && fs.ctx.Err() == nil:
		return fuse.EINTR
	}
	fs.config.Logger.Warn("a request failed with EIO", "error", err)
	return fuse.EIO
}
