package fusefs

import (
	"context"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// On a shared mount the kernel checks each user against the mode and the POSIX ACL. It has to: it opens FIFOs,
// sockets and devices without asking us, and it walks through the names that it has cached for others.
//
// But a server can allow more than those explain, by an NFSv4 ACL, by its own list of groups, or by squashing all users
// to one. The kernel would then refuse what the server allows. So such a user is given a view of the file in which they
// own it, with the server's rights as the owner's bits. No view is cached, and the kernel asks for the attributes
// anew before it refuses anyone, so nobody else gains or loses by it.

// noteOwner learns from a new file whom the server takes its maker for. The caller holds fs.mu.
func (fs *fileSystem) noteOwner(uid, owner uint32) {
	if delete(fs.actsAs, uid); fs.shared && uid != 0 && uid != owner {
		fs.actsAs[uid] = owner
	}
}

// hasViews reports whether some user may need a view of n. The caller holds fs.mu.
func (fs *fileSystem) hasViews(n *node) bool {
	for _, owner := range fs.actsAs {
		if owner == n.attr.UID {
			return true
		}
	}
	return n.beyondMode
}

// showOwnerView turns attr into the view of a user whom the server takes for the owner of n. The caller holds fs.mu.
func (fs *fileSystem) showOwnerView(n *node, uid uint32, attr *fuse.Attr) {
	if owner, ok := fs.actsAs[uid]; ok && owner == n.attr.UID {
		showAsOwner(attr, uid, attr.Mode>>6&7)
	}
}

// showAsOwner leaves out the set-user-ID bit, which would now stand for the wrong user.
func showAsOwner(attr *fuse.Attr, uid, perm uint32) {
	attr.Uid, attr.Mode = uid, attr.Mode&^(syscall.S_ISUID|syscall.S_IRWXU)|perm<<6
}

// mayRefuse reports whether the mode of n could make the kernel refuse the user something. The caller holds fs.mu.
func (fs *fileSystem) mayRefuse(n *node, uid uint32) bool {
	bits := os.FileMode(syscall.S_IRWXG | syscall.S_IRWXO)
	if uid == n.attr.UID {
		bits = syscall.S_IRWXU
	}
	return fs.shared && uid != 0 && n.attr.Mode&bits != bits
}

// updateView finds out whether the server gives caller more on n than the kernel would.
func (fs *fileSystem) updateView(ctx context.Context, n *node, caller fuse.Caller) error {
	_, beyond, err := fs.rightsBeyondMode(ctx, n, caller)
	fs.mu.Lock()
	known := n.beyondMode
	fs.mu.Unlock()
	if err != nil || !beyond || known {
		return err
	}
	// It may only be that the cached mode is older than the rights.
	if err = fs.refresh(ctx, n); err == nil {
		_, beyond, err = fs.rightsBeyondMode(ctx, n, caller)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.beyondMode = n.beyondMode || beyond
	return err
}

// showRightsView turns attr into the view of caller, if updateView has found that the server allows more than n shows.
func (fs *fileSystem) showRightsView(ctx context.Context, n *node, caller fuse.Caller, attr *fuse.Attr) error {
	fs.mu.Lock()
	needed := n.beyondMode && attr.Uid != caller.Uid
	fs.mu.Unlock()
	if !needed {
		return nil
	}
	perm, beyond, err := fs.rightsBeyondMode(ctx, n, caller)
	if beyond {
		showAsOwner(attr, caller.Uid, perm)
	}
	return err
}

// rightsBeyondMode returns the rwx bits that the server gives caller on n, and whether the kernel would give fewer.
func (fs *fileSystem) rightsBeyondMode(
	ctx context.Context, n *node, caller fuse.Caller,
) (perm uint32, beyond bool, err error) {
	fs.mu.Lock()
	attr, needed := n.attr, fs.mayRefuse(n, caller.Uid) && caller.Uid != n.attr.UID
	fs.mu.Unlock()
	if !needed {
		return 0, false, nil
	}
	rights, cached := fs.granted(n, fs.client.Credential(ctx))
	if !cached {
		if rights, err = fs.askRights(ctx, n); err != nil {
			return 0, false, err
		}
	}
	perm = permOf(rights, attr.Mode.IsDir())
	if perm&^uint32(attr.Mode&(attr.Mode>>3)&7) == 0 { // The group and all others have that much.
		return perm, false, nil
	}
	acls, err := fs.aclsOf(ctx, n)
	groups := append(fs.groups(caller), caller.Gid)
	return perm, err == nil && perm&^permFor(&attr, acls.Access, caller.Uid, groups) != 0, err
}

// permOf turns the answer to ACCESS into rwx bits.
func permOf(rights nfs.Rights, isDir bool) (perm uint32) {
	execute := nfs.MayExecute
	if isDir {
		execute = nfs.MayLookup
	}
	for i, right := range []nfs.Rights{execute, nfs.MayModify | nfs.MayExtend, nfs.MayRead} {
		if rights&right != 0 {
			perm |= 1 << i
		}
	}
	return perm
}
