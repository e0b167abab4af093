package fusefs

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// An aclCache is what is known of a file's ACLs.
type aclCache struct {
	asOf instant   // the file's RightsChangedAt
	acls *nfs.ACLs // nil if not cached
	// extraRights holds the users to whom the server gives more than the mode and the ACL do.
	extraRights []nfs.ACLEntry
	// searchBits, unless nil, is what the NFSv4 ACL of a directory leaves of the x bits: see [nfs.Handles.SearchBits].
	searchBits *os.FileMode
}

// currentACL returns the aclCache of n, emptied if the rights may have changed. The caller holds fs.mu.
func (n *node) currentACL() *aclCache {
	if n.acl.asOf != n.RightsChangedAt {
		n.acl = aclCache{asOf: n.RightsChangedAt}
	}
	return &n.acl
}

// aclsOf returns the POSIX ACLs of n. They are cached for as long as n is known to be unchanged.
func (fs *fileSystem) aclsOf(ctx context.Context, n *node) (nfs.ACLs, error) {
	if !fs.hasACLs {
		return nfs.ACLs{}, nil
	}
	if err := fs.revalidate(ctx, n); err != nil {
		return nfs.ACLs{}, err
	}
	fs.mu.Lock()
	cached := n.currentACL().acls
	fs.mu.Unlock()
	if cached != nil {
		return *cached, nil
	}
	asked := fs.now()
	acls, err := fs.handles.ACLs(ctx, n.Handle)
	if err != nil && !errors.Is(err, syscall.ENOTSUP) { // A file system below the export may have none.
		return nfs.ACLs{}, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if asked > n.RightsChangedAt {
		n.currentACL().acls = &acls
	}
	return acls, nil
}

// readSearchBits reads the NFSv4 ACL of dir, if guardsNames needs that. The names stay guarded after a failure.
func (fs *fileSystem) readSearchBits(ctx context.Context, dir *node) {
	if !fs.version4 || !fs.shared || fs.config.NoACL {
		return
	}
	fs.mu.Lock()
	known := dir.currentACL().searchBits != nil
	fs.mu.Unlock()
	if known {
		return
	}
	asked := fs.now()
	bits, err := fs.handles.SearchBits(ctx, dir.Handle)
	if errors.Is(err, syscall.ENOTSUP) {
		bits, err = searchBits, nil
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	// One user's refusal says nothing about the ACL, but a reply that cannot be used would come again.
	if asked > dir.RightsChangedAt && !isRefusal(err) && ctx.Err() == nil {
		dir.currentACL().searchBits = &bits
	}
}

// mayHideACL reports whether an ACL that the kernel does not see may keep a user from searching dir.
// The caller holds fs.mu.
func (fs *fileSystem) mayHideACL(dir *node) bool {
	if fs.config.NoACL || !fs.version4 {
		return fs.config.NoACL
	}
	allowed := dir.currentACL().searchBits
	return allowed == nil || dir.Attr.Mode&searchBits&^*allowed != 0
}

// setACL replaces the access ACL of n, or with isDefault its default ACL. A nil acl removes it.
func (fs *fileSystem) setACL(ctx context.Context, n *node, isDefault bool, acl []nfs.ACLEntry) error {
	// The protocol sets both at once, so the other one and the mode must be current.
	if err := fs.refresh(ctx, n); err != nil {
		return err
	}
	acls, err := fs.aclsOf(ctx, n)
	if err != nil {
		return err
	}
	if isDefault {
		acls.Default = acl
	} else {
		acls.Access = acl
	}
	fs.mu.Lock()
	file := nfs.Node{Handle: n.Handle, Attr: nfs.Attr(n.Attr)}
	fs.mu.Unlock()
	err = fs.handles.SetACLs(ctx, file, acls)
	fs.mu.Lock()
	n.AbsorbSet(metacache.Update{}, nil)
	fs.mu.Unlock()
	fs.kernel.dropAttributes(n.id) // The mode follows the ACL.
	return err
}

// creationMask returns the umask for a new file in dir, and whether the new file inherits an ACL. A default ACL takes the
// place of the umask, and the server passes that ACL on to the new file itself.
func (fs *fileSystem) creationMask(
	ctx context.Context, dir *node, mode, umask uint32,
) (_ uint32, inherits bool, _ error) {
	if mode&syscall.S_IFMT == syscall.S_IFLNK {
		return 0, false, nil
	}
	acls, err := fs.aclsOf(ctx, dir)
	if acls.Default != nil {
		umask = 0o777 &^ modeOf(acls.Default)
	}
	return umask, acls.Default != nil, err
}

// modeOf returns the permission bits that stand for an ACL. Its mask, if it has one, follows the owning group's entry.
func modeOf(acl []nfs.ACLEntry) uint32 {
	var owner, group, other uint16
	for _, e := range acl {
		switch e.Tag {
		case nfs.ACLOwner:
			owner = e.Perm
		case nfs.ACLOwningGroup, nfs.ACLMask:
			group = e.Perm
		case nfs.ACLOther:
			other = e.Perm
		}
	}
	return uint32(owner<<6 | group<<3 | other)
}

// permFor returns the rwx bits that the kernel gives a user other than the owner (acl(5)). acl may be nil.
func permFor(attr *metacache.Attr, acl []nfs.ACLEntry, uid uint32, groups []uint32) uint32 {
	mask, other := uint32(attr.Mode>>3&7), uint32(attr.Mode&7)
	if acl == nil || mask == 0 { // Linux does not read an ACL whose mask is empty.
		acl = []nfs.ACLEntry{{Tag: nfs.ACLOwningGroup, Perm: uint16(mask)}}
	}
	var asMember uint32
	var member bool
	for _, e := range acl {
		switch {
		case e.Tag == nfs.ACLUser && e.ID == uid:
			return uint32(e.Perm) & mask
		case e.Tag == nfs.ACLOwningGroup && slices.Contains(groups, attr.GID),
			e.Tag == nfs.ACLGroup && slices.Contains(groups, e.ID):
			asMember, member = asMember|uint32(e.Perm), true
		}
	}
	if member {
		return asMember & mask
	}
	return other
}
