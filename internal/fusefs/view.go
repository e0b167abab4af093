package fusefs

import (
	"cmp"
	"context"
	"os"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// On a shared mount the kernel checks each user against the mode and the POSIX ACL. It has to: it opens FIFOs,
// sockets and devices without asking us, and it walks through the names that it has cached for others.
//
// But a server can allow more than those explain, by an NFSv4 ACL, by its own list of groups, or by squashing all users
// to one. The kernel would then refuse what the server allows. It asks for the attributes anew before it refuses
// anyone, and that is when we add an entry for such a user to the ACL that it sees. And since it lets only the owner
// change a mode or a time, a user whom the server takes for the owner is shown as that.

// maxExtraRights bounds the entries that are added to one ACL.
const maxExtraRights = 64

// noteOwner learns from a new file whom the server takes its maker for. The caller holds fs.mu.
func (fs *fileSystem) noteOwner(uid, owner uint32) {
	if delete(fs.actsAs, uid); fs.shared && uid != 0 && uid != owner {
		fs.actsAs[uid] = owner
	}
	if uid == 0 {
		fs.rootIsRoot = owner == 0
	}
}

// hasOwnerViews reports whether the owner of n depends on who asks, so that nothing about it may be cached in the
// kernel. The caller holds fs.mu.
func (fs *fileSystem) hasOwnerViews(n *node) bool {
	for _, owner := range fs.actsAs {
		if owner == n.Attr.UID {
			return true
		}
	}
	return false
}

// showOwnerView shows a user as the owner of n, if the server takes them for that. It leaves out the set-user-ID bit,
// which would stand for the wrong user. The caller holds fs.mu.
func (fs *fileSystem) showOwnerView(n *node, uid uint32, attr *fuse.Attr) {
	if owner, ok := fs.actsAs[uid]; ok && owner == n.Attr.UID {
		attr.Uid, attr.Mode = uid, attr.Mode&^syscall.S_ISUID
	}
}

// bitToReadACL returns a bit to add to the mode of n, if it has extra rights: Linux does not read the ACL of a file
// whose group bits are all zero. The bit is one that gives nothing by itself, should a program copy the mode.
func (n *node) bitToReadACL() uint32 {
	switch {
	case len(n.currentACL().extraRights) == 0 || n.Attr.Mode&syscall.S_IRWXG != 0:
		return 0
	case n.Attr.Mode.IsDir():
		return syscall.S_IWGRP
	}
	return syscall.S_IXGRP
}

// withExtraRights returns the access ACL of n as the kernel is to see it. acl may be nil.
func (n *node) withExtraRights(acl []nfs.ACLEntry) []nfs.ACLEntry {
	if len(n.currentACL().extraRights) == 0 {
		return acl
	}
	mode := uint16(n.Attr.Mode.Perm())
	mask := mode >> 3 & 7
	shown := append([]nfs.ACLEntry{
		{Tag: nfs.ACLOwner, Perm: mode >> 6}, {Tag: nfs.ACLMask, Perm: 7}, {Tag: nfs.ACLOther, Perm: mode & 7},
	}, n.currentACL().extraRights...)
	if acl == nil {
		acl = []nfs.ACLEntry{{Tag: nfs.ACLOwningGroup, Perm: mask}}
	}
	for _, e := range acl {
		if e.Tag&(nfs.ACLUser|nfs.ACLOwningGroup|nfs.ACLGroup) != 0 {
			e.Perm &= mask
			shown = append(shown, e)
		}
	}
	order := func(a, b nfs.ACLEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) }
	slices.SortStableFunc(shown, order)
	return slices.CompactFunc(shown, func(a, b nfs.ACLEntry) bool { return order(a, b) == 0 })
}

// mayRefuse reports whether the mode of n could make the kernel refuse the user something. The caller holds fs.mu.
func (fs *fileSystem) mayRefuse(n *node, uid uint32) bool {
	bits := os.FileMode(syscall.S_IRWXG | syscall.S_IRWXO)
	if uid == n.Attr.UID {
		bits = syscall.S_IRWXU
	}
	return fs.shared && uid != 0 && n.Attr.Mode&bits != bits
}

// findExtraRights finds out whether the server gives caller more on n than the kernel would.
func (fs *fileSystem) findExtraRights(ctx context.Context, n *node, caller fuse.Caller) error {
	if _, beyond, err := fs.rightsBeyondMode(ctx, n, caller); err != nil || !beyond {
		return err
	}
	// It may only be that the cached mode is older than the rights.
	if err := fs.refresh(ctx, n); err != nil {
		return err
	}
	perm, beyond, err := fs.rightsBeyondMode(ctx, n, caller)
	if err == nil && beyond {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		others := slices.DeleteFunc(n.currentACL().extraRights, func(e nfs.ACLEntry) bool { return e.ID == caller.Uid })
		n.currentACL().extraRights = metacache.AppendBounded(others, nfs.ACLEntry{Tag: nfs.ACLUser, Perm: uint16(perm), ID: caller.Uid}, maxExtraRights)
	}
	return err
}

// rightsBeyondMode returns the rwx bits that the server gives caller on n, and whether the kernel would give fewer.
func (fs *fileSystem) rightsBeyondMode(
	ctx context.Context, n *node, caller fuse.Caller,
) (perm uint32, beyond bool, err error) {
	fs.mu.Lock()
	attr, needed := n.Attr, fs.mayRefuse(n, caller.Uid) && caller.Uid != n.Attr.UID
	fs.mu.Unlock()
	if !needed {
		return 0, false, nil
	}
	rights, cached := fs.cachedRights(ctx, n)
	if !cached {
		if rights, _, err = fs.askRights(ctx, n); err != nil {
			return 0, false, err
		}
	}
	perm = permOf(rights, attr.Mode.IsDir())
	if perm&^uint32(attr.Mode&(attr.Mode>>3)&7) == 0 { // The group and all others have that much.
		return perm, false, nil
	}
	fs.mu.Lock()
	known := slices.Contains(n.currentACL().extraRights, nfs.ACLEntry{Tag: nfs.ACLUser, Perm: uint16(perm), ID: caller.Uid})
	fs.mu.Unlock()
	if known {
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
