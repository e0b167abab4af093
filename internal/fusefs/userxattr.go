package fusefs

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// The extended attributes of the namespace "user." are not cached, so the server checks each caller's rights.

func (fs *fileSystem) isUserXattr(name string) bool {
	return fs.client.Version() == nfs.Version42 && strings.HasPrefix(name, "user.")
}

// readXattrs runs call, unless the file system that holds n has said that it has no extended attributes. Programs such
// as ls ask about every file.
func (fs *fileSystem) readXattrs(n *node, call func() error) error {
	fs.mu.Lock()
	fsid := n.Attr.FSID
	fs.mu.Unlock()
	if refusal, known := fs.noXattrs.Load(fsid); known {
		return refusal.(error) //nolint:forcetypeassert // The map holds nothing else.
	}
	err := call()
	if isRefusal(err) && errors.Is(err, syscall.ENOTSUP) {
		fs.noXattrs.Store(fsid, err)
	}
	return err
}

// listUserXattrs gives no names for a file that can have none or that the caller may not read, as Linux's client does.
func (fs *fileSystem) listUserXattrs(ctx context.Context, n *node) (names []string, _ error) {
	fs.mu.Lock()
	mayHave := n.Attr.Mode.IsRegular() || n.Attr.Mode.IsDir()
	fs.mu.Unlock()
	if !mayHave || fs.client.Version() != nfs.Version42 {
		return nil, nil
	}
	err := fs.readXattrs(n, func() (err error) {
		names, err = fs.handles.Listxattr(ctx, n.Handle)
		return err
	})
	if isRefusal(err) && (errors.Is(err, syscall.ENOTSUP) || errors.Is(err, syscall.EACCES)) {
		return nil, nil
	}
	return names, err
}

// changeXattr serves a request that sets or removes an extended attribute, and so changes the file's ctime.
func (fs *fileSystem) changeXattr(
	cancel <-chan struct{}, in *fuse.InHeader, change func(context.Context, nfs.Handles, nfs.Handle) error,
) fuse.Status {
	return fs.serve(cancel, in, func(ctx context.Context, n *node) error {
		var update nfs.Update
		err := change(ctx, fs.handles.Observe(func(u nfs.Update) { update = u }), n.Handle)
		if !didNotRun(err) {
			fs.mu.Lock()
			defer fs.mu.Unlock()
			n.AbsorbSet(updateOf(update), nil)
		}
		return err
	})
}
