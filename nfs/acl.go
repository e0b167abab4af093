package nfs

import (
	"context"
	"io/fs"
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

// ACLs returns the POSIX ACLs of file, by the NFSACL protocol. Where the server has none, the error matches ENOTSUP.
func (h Handles) ACLs(ctx context.Context, file Handle) (acls ACLs, err error) {
	return h.protocol.acls(ctx, file)
}

// SearchBits is for a cache of names that several users share, which must know whether the mode of dir tells who may
// search it. An NFSv4 ACL can deny what the mode allows. SearchBits reads that ACL, and returns the x bit of each class
// (owner, group, others) all of whose users it lets search. The mode can be relied on if it has no other x bit.
// Where the version or the server has no such ACLs, the error matches ENOTSUP.
func (h Handles) SearchBits(ctx context.Context, dir Handle) (fs.FileMode, error) {
	return h.protocol.searchBits(ctx, dir)
}

// SetACLs replaces both ACLs of a file. Without an access ACL, the file gets one from the mode in its attributes.
// Like [Handles.Setattr], it first commits what has been written.
func (h Handles) SetACLs(ctx context.Context, file Node, acls ACLs) error {
	if ino := h.client.inodes.find(file.Handle); ino != nil {
		if err := ino.flush(ctx); err != nil {
			return err
		}
	}
	return h.protocol.setACLs(ctx, file, acls)
}
