package nfs4

// A Name is one name in a directory, the target of a symbolic link, or the name of an extended attribute.
type Name string

// Code encodes or decodes n.
func (n *Name) Code(c *Coder) { c.String((*string)(n), MaxName) }

// A ChangeInfo is the change attribute around an operation. Only if it is Atomic did no other come between.
type ChangeInfo struct {
	Atomic        bool
	Before, After uint64
}

// Code encodes or decodes i.
func (i *ChangeInfo) Code(c *Coder) {
	c.Bool(&i.Atomic)
	c.Uint64(&i.Before)
	c.Uint64(&i.After)
}

// AccessArgs is the arguments of ACCESS. The bits that version 3 has too have the same values there.
type AccessArgs struct{ Access uint32 }

// Code encodes or decodes a.
func (a *AccessArgs) Code(c *Coder) { c.Uint32(&a.Access) }

// AccessRes is the result of ACCESS.
type AccessRes struct{ Supported, Access uint32 }

// Code encodes or decodes r.
func (r *AccessRes) Code(c *Coder) {
	c.Uint32(&r.Supported)
	c.Uint32(&r.Access)
}

// SetattrArgs is the arguments of SETATTR. Stateid matters only to a change of size.
type SetattrArgs struct {
	Stateid Stateid
	Attrs   Attrs
}

// Code encodes or decodes a.
func (a *SetattrArgs) Code(c *Coder) {
	a.Stateid.Code(c)
	a.Attrs.Code(c)
}

// CreateArgs is the arguments of CREATE, which makes any file but a regular one.
type CreateArgs struct {
	Type FileType
	// Target counts only for a symbolic link, and Device for a device.
	Target Name
	Device Device
	Name   Name
	Attrs  Attrs
}

// Code encodes or decodes a.
func (a *CreateArgs) Code(c *Coder) {
	switch word(c, &a.Type); a.Type {
	case TypeLnk:
		a.Target.Code(c)
	case TypeBlk, TypeChr:
		a.Device.code(c)
	default:
	}
	a.Name.Code(c)
	a.Attrs.Code(c)
}

// CreateRes is the result of CREATE.
type CreateRes struct {
	Dir      ChangeInfo
	AttrsSet Bitmap
}

// Code encodes or decodes r.
func (r *CreateRes) Code(c *Coder) {
	r.Dir.Code(c)
	r.AttrsSet.Code(c)
}

// RenameArgs is the arguments of RENAME: a name in the saved directory, and one in the current.
type RenameArgs struct{ From, To Name }

// Code encodes or decodes a.
func (a *RenameArgs) Code(c *Coder) {
	a.From.Code(c)
	a.To.Code(c)
}

// RenameRes is the result of RENAME.
type RenameRes struct{ From, To ChangeInfo }

// Code encodes or decodes r.
func (r *RenameRes) Code(c *Coder) {
	r.From.Code(c)
	r.To.Code(c)
}

// ReaddirArgs is the arguments of READDIR.
type ReaddirArgs struct {
	Cookie, Verifier   uint64
	DirCount, MaxCount uint32
	Attrs              Bitmap
}

// Code encodes or decodes a.
func (a *ReaddirArgs) Code(c *Coder) {
	c.Uint64(&a.Cookie)
	c.Uint64(&a.Verifier)
	c.Uint32(&a.DirCount)
	c.Uint32(&a.MaxCount)
	a.Attrs.Code(c)
}

// An Entry is one name in the result of READDIR, or with End what follows the last.
type Entry struct {
	End bool
	// EOF counts only with End, and the rest only without.
	EOF    bool
	Cookie uint64
	Name   Name
	Attrs  Attrs
}

// Code encodes or decodes e.
func (e *Entry) Code(c *Coder) {
	follows := !e.End
	c.Bool(&follows)
	if e.End = !follows; e.End {
		c.Bool(&e.EOF)
		return
	}
	c.Uint64(&e.Cookie)
	e.Name.Code(c)
	e.Attrs.Code(c)
}
