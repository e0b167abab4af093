package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// An ACLTag says whom an [ACLEntry] is about. The values are those of acl(5), in the order that an ACL has them.
type ACLTag uint16

// The values of ACLTag.
const (
	ACLOwner ACLTag = 1 << iota
	ACLUser
	ACLOwningGroup
	ACLGroup
	ACLMask
	ACLOther
)

// An ACLEntry is one line of a POSIX ACL.
type ACLEntry struct {
	Tag ACLTag
	// Perm holds 4 for reading, 2 for writing and 1 for executing.
	Perm uint16
	// ID is the user of ACLUser or the group of ACLGroup, and otherwise zero.
	ID uint32
}

// ACLs is the POSIX ACLs of a file.
type ACLs struct {
	// Access is nil if the file's mode says all.
	Access []ACLEntry
	// Default is what the new files of a directory inherit, or nil.
	Default []ACLEntry
}

// minimalACL is the number of entries in an ACL that says no more than a mode does.
const minimalACL = 3

// ACLs returns the POSIX ACLs of file, by the NFSACL protocol. Where the server has none, the error matches ENOTSUP.
func (h Handles) ACLs(ctx context.Context, file Handle) (acls ACLs, err error) {
	const all = nfs3.ACLAccess | nfs3.ACLAccessCount | nfs3.ACLDefault | nfs3.ACLDefaultCount
	var res nfs3.GetACLRes
	if err := h.callACL(ctx, nfs3.ProcGetACL, nfs3.GetACLArgs{File: file.fh, Mask: all}.Append, res.Parse); err != nil {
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

// SetACLs replaces both ACLs of a file. Without an access ACL, the file gets one from the mode in its attributes.
// Like [Handles.Setattr], it first commits what has been written.
func (h Handles) SetACLs(ctx context.Context, file Node, acls ACLs) error {
	if max(len(acls.Access), len(acls.Default)) > nfs3.MaxACLEntries {
		return syscall.ENOSPC
	}
	if ino := h.client.inodes.find(file.Handle); ino != nil {
		if err := ino.flush(ctx); err != nil {
			return err
		}
	}
	if mode := uint16(file.Attr.Mode.Perm()); acls.Access == nil {
		acls.Access = []ACLEntry{{ACLOwner, mode >> 6, 0}, {ACLOwningGroup, mode >> 3 & 7, 0}, {ACLOther, mode & 7, 0}}
	}
	wire := nfs3.ACLs{Mask: nfs3.ACLAccess, Access: encodeACL(acls.Access, &file.Attr)}
	if file.Attr.Mode.IsDir() {
		wire.Mask, wire.Default = wire.Mask|nfs3.ACLDefault, encodeACL(acls.Default, &file.Attr)
	}
	return h.callACL(ctx, nfs3.ProcSetACL, nfs3.SetACLArgs{File: file.Handle.fh, ACLs: wire}.Append, nil)
}

func (h Handles) callACL(ctx context.Context, proc nfs3.Proc, args encodeFunc, result decodeFunc) error {
	err := h.call(ctx, proc, args, result)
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
			return nil, protocolError(nfs3.ProcGetACL, fmt.Sprintf("the tag %#x is unknown or repeated", w.Tag))
		case named:
			e.ID = w.ID
		}
		acl, tags = append(acl, e), tags|e.Tag
	}
	if required := ACLOwner | ACLOwningGroup | ACLOther; tags != 0 && tags&required != required {
		return nil, protocolError(nfs3.ProcGetACL, "the ACL lacks an entry for the owner, the group or others")
	}
	slices.SortFunc(acl, func(a, b ACLEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	if len(acl) == minimalACL+1 && acl[2].Tag == ACLMask && acl[2].Perm == acl[1].Perm {
		acl = slices.Delete(acl, 2, 3)
	}
	return acl, nil
}
