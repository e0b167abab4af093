package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

const allRights = nfs.MayRead | nfs.MayLookup | nfs.MayModify | nfs.MayExtend | nfs.MayDelete | nfs.MayExecute

// permit returns nil if the server gives the caller all of the wanted rights on n. A refusal is never taken from
// the cache.
func (fs *fileSystem) permit(ctx context.Context, n *node, want nfs.Rights) error {
	if rights, cached := fs.cachedRights(ctx, n); cached && rights&want == want {
		return nil
	}
	rights, _, err := fs.askRights(ctx, n)
	if err != nil {
		return err
	}
	return fs.checkRights(ctx, n, rights, want)
}

// checkRights returns the error for wanted rights that the server has not given, if any.
func (fs *fileSystem) checkRights(ctx context.Context, n *node, rights, want nfs.Rights) error {
	fs.mu.Lock()
	regular := n.Attr.Mode.IsRegular()
	fs.mu.Unlock()
	switch lacking := want &^ rights; {
	case lacking == 0:
		return nil
	case lacking&nfs.MayModify != 0 && regular:
		// ACCESS gives no reason. A WRITE of nothing changes nothing (RFC 1813 §3.3.7), and does give one.
		if _, err := fs.handles.Write(ctx, n.Handle, nil, 0, false); errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return syscall.EACCES
}

// askRights asks the server what the caller may do to n, and reports whether the answer has renewed the attributes too.
func (fs *fileSystem) askRights(ctx context.Context, n *node) (_ nfs.Rights, refreshed bool, _ error) {
	return fs.askRightsBy(ctx, n, func(h nfs.Handles) (nfs.Rights, error) { return h.Access(ctx, n.Handle, allRights) })
}

// askRightsBy is askRights by any call that returns all of the caller's rights.
func (fs *fileSystem) askRightsBy(
	ctx context.Context, n *node, call func(nfs.Handles) (nfs.Rights, error),
) (_ nfs.Rights, refreshed bool, _ error) {
	fs.mu.Lock()
	n.NoteFlush()
	fs.mu.Unlock()
	var rights nfs.Rights
	when, refreshed, err := fs.ask(n, func(h nfs.Handles) (err error) {
		rights, err = call(h)
		return err
	})
	if err != nil {
		return 0, false, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.SetRights(fs.client.Credential(ctx), uint32(rights), when.validAt)
	return rights, refreshed, nil
}

func (fs *fileSystem) cachedRights(ctx context.Context, n *node) (_ nfs.Rights, cached bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	rights, cached := n.Rights(fs.client.Credential(ctx))
	return nfs.Rights(rights), cached
}

// Access comes only on a mount that is not shared. On a shared one the kernel answers access(2) itself.
func (fs *fileSystem) Access(cancel <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, n *node) error {
		execute := nfs.MayExecute
		fs.mu.Lock()
		if n.Attr.Mode.IsDir() {
			execute = nfs.MayLookup
		}
		fs.mu.Unlock()
		var want nfs.Rights
		if in.Mask&fuse.R_OK != 0 {
			want |= nfs.MayRead
		}
		if in.Mask&fuse.W_OK != 0 {
			want |= nfs.MayModify
		}
		if in.Mask&fuse.X_OK != 0 {
			want |= execute
		}
		if err := fs.revalidate(ctx, n); err != nil {
			return err
		}
		return fs.permit(ctx, n, want)
	})
}
