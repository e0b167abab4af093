package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// NFSACL is the side protocol by which Solaris and Linux carry POSIX ACLs. It has no RFC. It shares the port, the
// version and the statuses of NFS.
const (
	ACLProgram = 100227
	// MaxACLEntries is the most entries in one ACL.
	MaxACLEntries = 1024

	aclEntrySize = 12
	// aclDefault is added to the tag of each entry of a default ACL.
	aclDefault = 0x1000
	// maxACLResult is the size of the largest GetACLRes.
	maxACLResult = statusSize + postAttrSize + 4 + 2*(8+MaxACLEntries*aclEntrySize)
)

// The procedures of NFSACL. They are numbered apart from those of NFS: [Proc.Wire] gives their true numbers.
const (
	ProcGetACL Proc = aclProcs + 1 + iota // GetACLArgs, GetACLRes
	ProcSetACL                            // SetACLArgs, SetACLRes

	aclProcs = 1 << 16
)

// The bits of a mask, which says which of a file's two ACLs a message is about.
const (
	ACLAccess uint32 = 1 << iota
	ACLAccessCount
	ACLDefault
	ACLDefaultCount
)

// An ACLEntry has the tag, the user or group, and the rwx bits of POSIX.1e.
type ACLEntry struct{ Tag, ID, Perm uint32 }

// ACLs is the access ACL and the default ACL of a file.
type ACLs struct {
	Mask            uint32
	Access, Default []ACLEntry
}

func (a *ACLs) append(b []byte) []byte {
	return appendACL(appendACL(xdr.AppendWords(b, a.Mask), a.Access, 0), a.Default, aclDefault)
}

func (a *ACLs) parse(d *xdr.Decoder) {
	a.Mask = d.Uint32()
	a.Access = parseACL(d)
	a.Default = parseACL(d)
}

// appendACL encodes one ACL. The protocol has the count twice, since a caller may ask for the count alone.
func appendACL(b []byte, entries []ACLEntry, flag uint32) []byte {
	b = xdr.AppendWords(b, uint32(len(entries)), uint32(len(entries)))
	for _, e := range entries {
		b = xdr.AppendWords(b, e.Tag|flag, e.ID, e.Perm)
	}
	return b
}

func parseACL(d *xdr.Decoder) (entries []ACLEntry) {
	d.Length(MaxACLEntries)
	for n := d.Length(MaxACLEntries); n > 0 && d.Err() == nil; n-- {
		entries = append(entries, ACLEntry{d.Uint32() &^ aclDefault, d.Uint32(), d.Uint32()})
	}
	return entries
}

// GetACLArgs is the arguments of GETACL.
type GetACLArgs struct {
	File Handle
	Mask uint32
}

// Append encodes a.
func (a GetACLArgs) Append(b []byte) []byte { return xdr.AppendWords(a.File.Append(b), a.Mask) }

// Parse decodes a.
func (a *GetACLArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.Mask = d.Uint32()
}

// GetACLRes is the result of GETACL.
type GetACLRes struct {
	Status Status
	Attr   PostOpAttr
	ACLs   ACLs
}

// Append encodes r.
func (r GetACLRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = r.ACLs.append(b)
	}
	return b
}

// Parse decodes r.
func (r *GetACLRes) Parse(d *xdr.Decoder) {
	if *r = (GetACLRes{}); parseOutcome(d, &r.Status, &r.Attr) {
		r.ACLs.parse(d)
	}
}

// SetACLArgs is the arguments of SETACL.
type SetACLArgs struct {
	File Handle
	ACLs ACLs
}

// Append encodes a.
func (a SetACLArgs) Append(b []byte) []byte { return a.ACLs.append(a.File.Append(b)) }

// Parse decodes a.
func (a *SetACLArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.ACLs.parse(d)
}

// SetACLRes is the result of SETACL.
type SetACLRes struct {
	Status Status
	Attr   PostOpAttr
}

// Append encodes r.
func (r SetACLRes) Append(b []byte) []byte {
	b, _ = appendOutcome(b, r.Status, &r.Attr)
	return b
}

// Parse decodes r.
func (r *SetACLRes) Parse(d *xdr.Decoder) { parseOutcome(d, &r.Status, &r.Attr) }
