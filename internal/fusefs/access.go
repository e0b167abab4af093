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

const (
	allRights = nfs.MayRead | nfs.MayLookup | nfs.MayModify | nfs.MayExtend | nfs.MayDelete | nfs.MayExecute
	maxGrants = 8 // for each node
)

// A grant is the server's answer to ACCESS for one credential.
type grant struct {
	credential rpc.Credential
	rights     nfs.Rights
	asked      instant
}

// permit returns nil if the server gives the caller all of the wanted rights on n. A refusal is never taken from
// the cache.
func (fs *fileSystem) permit(ctx context.Context, n *node, want nfs.Rights) error {
	if rights, _ := fs.granted(n, fs.client.Credential(ctx)); rights&want == want {
		return nil
	}
	rights, err := fs.askRights(ctx, n)
	if err != nil {
		return err
	}
	fs.mu.Lock()
	regular := n.attr.Mode.IsRegular()
	fs.mu.Unlock()
	switch lacking := want &^ rights; {
	case lacking == 0:
		return nil
	case lacking&nfs.MayModify != 0 && regular:
		// ACCESS gives no reason. A WRITE of nothing changes nothing (RFC 1813 §3.3.7), and does give one.
		if _, err := fs.handles.Write(ctx, n.handle, nil, 0, false); errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return syscall.EACCES
}

// askRights asks the server what the caller may do to n.
func (fs *fileSystem) askRights(ctx context.Context, n *node) (nfs.Rights, error) {
	credential, asked := fs.client.Credential(ctx), fs.now()
	rights, err := fs.handles.Access(ctx, n.handle, allRights)
	if err != nil {
		return 0, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.grants = slices.DeleteFunc(n.grants, func(g grant) bool { return g.credential == credential })
	n.grants = appendBounded(n.grants, grant{credential, rights, asked}, maxGrants)
	return rights, nil
}

// granted returns the rights that are cached. They last while n is known to be unchanged, but no longer than its
// attributes can: an export's rules and a server's groups change without a trace.
func (fs *fileSystem) granted(n *node, credential rpc.Credential) (_ nfs.Rights, cached bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	_, most := fs.lifetimes(n)
	for _, g := range n.grants {
		if g.credential == credential && g.asked > max(n.changedAt, n.setAt) && fs.now()-g.asked < most && fs.timeLeft(n) > 0 {
			return g.rights, true
		}
	}
	return 0, false
}

// Access comes only on a mount that is not shared. On a shared one the kernel answers access(2) itself.
func (fs *fileSystem) Access(cancel <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, n *node) error {
		execute := nfs.MayExecute
		fs.mu.Lock()
		if n.attr.Mode.IsDir() {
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
