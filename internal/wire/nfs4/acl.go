package nfs4

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// AttrACL is the attribute acl. [Attrs] does not hold it: ask for it alone, and decode the result with [ACL].
const AttrACL Attr = 12

// The values in an ACE (RFC 8881 §6.2.1) that the client reads.
const (
	ACEAllow       = 0    // a type
	ACEDeny        = 1    // a type
	ACEInheritOnly = 0x8  // a flag
	ACEExecute     = 0x20 // a right

	WhoOwner    = "OWNER@"
	WhoGroup    = "GROUP@"
	WhoEveryone = "EVERYONE@"
)

// An ACE is one entry of an ACL.
type ACE struct {
	Type, Flags, Rights uint32
	Who                 string
}

// An ACL is the result of a GETATTR of [AttrACL]. It is only decoded.
type ACL struct {
	// Supported is false if the file's file system has no ACLs.
	Supported bool
	Entries   []ACE
}

// Code decodes a.
func (a *ACL) Code(c *Coder) {
	const minACE, maxWho = 16, 1024
	var mask Bitmap
	dropped := mask.code(c)
	*a = ACL{Supported: mask == BitmapOf(AttrACL)}
	c.require(!dropped && (a.Supported || mask == Bitmap{}))
	d := xdr.NewDecoder(c.In.Opaque(len(c.In.Rest())))
	if a.Supported {
		for range d.Count(minACE) {
			a.Entries = append(a.Entries, ACE{d.Uint32(), d.Uint32(), d.Uint32(), d.String(maxWho)})
		}
	}
	c.require(d.Err() == nil && len(d.Rest()) == 0)
}
