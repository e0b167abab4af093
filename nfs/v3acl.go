package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// minimalACL is the number of entries in an ACL that says no more than a mode does.
const minimalACL = 3

func (v3) searchBits(context.Context, Handle) (fs.FileMode, error) { return 0, Status(nfs3.ErrNotSupp) }

func (v v3) acls(ctx context.Context, file Handle) (acls ACLs, err error) {
	const all = nfs3.ACLAccess | nfs3.ACLAccessCount | nfs3.ACLDefault | nfs3.ACLDefaultCount
	var res nfs3.GetACLRes
	if err := v.callACL(ctx, nfs3.ProcGetACL, nfs3.GetACLArgs{File: file.v3(), Mask: all}.Append, res.Parse); err != nil {
		return ACLs{}, err
	}
	if acls.Access, err = decodeACL(res.ACLs.Access); err != nil {
		return ACLs{}, err
	}
	if len(acls.Access) == minimalACL {
		acls.Access = nil
	}
	acls.Default, err = decodeACL(res.ACLs.Default)
	return acls, err
}

func (v v3) setACLs(ctx context.Context, file Node, acls ACLs) error {
	if max(len(acls.Access), len(acls.Default)) > nfs3.MaxACLEntries {
		return syscall.ENOSPC
	}
	if mode := uint16(file.Attr.Mode.Perm()); acls.Access == nil {
		acls.Access = []ACLEntry{{ACLOwner, mode >> 6, 0}, {ACLOwningGroup, mode >> 3 & 7, 0}, {ACLOther, mode & 7, 0}}
	}
	wire := nfs3.ACLs{Mask: nfs3.ACLAccess, Access: encodeACL(acls.Access, &file.Attr)}
	if file.Attr.Mode.IsDir() {
		wire.Mask, wire.Default = wire.Mask|nfs3.ACLDefault, encodeACL(acls.Default, &file.Attr)
	}
	return v.callACL(ctx, nfs3.ProcSetACL, nfs3.SetACLArgs{File: file.Handle.v3(), ACLs: wire}.Append, nil)
}

func (v v3) callACL(ctx context.Context, proc nfs3.Proc, args encodeFunc, result decodeFunc) error {
	err := v.call(ctx, proc, args, result)
	if refusal, ok := errors.AsType[*rpc.AcceptError](err); ok && refusal.Stat <= rpc.ProcUnavail {
		return fmt.Errorf("%w: %w", Status(nfs3.ErrNotSupp), err)
	}
	return err
}

// encodeACL follows the habits of Solaris, which every server expects: the entries of the owner and of the owning
// group name them, and even a minimal ACL has a mask.
func encodeACL(acl []ACLEntry, attr *Attr) (wire []nfs3.ACLEntry) {
	for _, e := range acl {
		id := map[ACLTag]uint32{ACLOwner: attr.UID, ACLUser: e.ID, ACLOwningGroup: attr.GID, ACLGroup: e.ID}[e.Tag]
		wire = append(wire, nfs3.ACLEntry{Tag: uint32(e.Tag), ID: id, Perm: uint32(e.Perm)})
		if e.Tag == ACLOwningGroup && len(acl) == minimalACL {
			wire = append(wire, nfs3.ACLEntry{Tag: uint32(ACLMask), Perm: uint32(e.Perm)})
		}
	}
	return wire
}

// decodeACL undoes encodeACL, and puts the entries in order.
func decodeACL(wire []nfs3.ACLEntry) (acl []ACLEntry, _ error) {
	var tags ACLTag
	for _, w := range wire {
		e := ACLEntry{Tag: ACLTag(w.Tag), Perm: uint16(w.Perm & 7)}
		switch named := e.Tag == ACLUser || e.Tag == ACLGroup; {
		case w.Tag == 0 || w.Tag > uint32(ACLOther) || w.Tag&(w.Tag-1) != 0 || !named && tags&e.Tag != 0:
			return nil, protocolError("GETACL", fmt.Sprintf("the tag %#x is unknown or repeated", w.Tag))
		case named:
			e.ID = w.ID
		}
		acl, tags = append(acl, e), tags|e.Tag
	}
	if required := ACLOwner | ACLOwningGroup | ACLOther; tags != 0 && tags&required != required {
		return nil, protocolError("GETACL", "the ACL lacks an entry for the owner, the group or others")
	}
	slices.SortFunc(acl, func(a, b ACLEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	if len(acl) == minimalACL+1 && acl[2].Tag == ACLMask && acl[2].Perm == acl[1].Perm {
		acl = slices.Delete(acl, 2, 3)
	}
	return acl, nil
}
