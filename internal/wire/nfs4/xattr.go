package nfs4

// Extended attributes (RFC 8276) are those of the namespace "user.", whose prefix is left off the wire.

// An XattrValue is the value of an extended attribute.
type XattrValue []byte

// Code encodes or decodes v.
func (v *XattrValue) Code(c *Coder) { c.Opaque((*[]byte)(v), MaxXattr) }

// A SetXattrOption says whether the attribute may exist already.
type SetXattrOption uint32

// The options.
const (
	SetXattrEither SetXattrOption = iota
	SetXattrCreate
	SetXattrReplace
)

// SetXattrArgs is the arguments of SETXATTR.
type SetXattrArgs struct {
	Option SetXattrOption
	Name   Name
	Value  XattrValue
}

// Code encodes or decodes a.
func (a *SetXattrArgs) Code(c *Coder) {
	word(c, &a.Option)
	c.require(a.Option <= SetXattrReplace)
	a.Name.Code(c)
	a.Value.Code(c)
}

// ListXattrsArgs is the arguments of LISTXATTRS.
type ListXattrsArgs struct {
	Cookie   uint64
	MaxCount uint32
}

// Code encodes or decodes a.
func (a *ListXattrsArgs) Code(c *Coder) {
	c.Uint64(&a.Cookie)
	c.Uint32(&a.MaxCount)
}

// ListXattrsRes is the result of LISTXATTRS.
type ListXattrsRes struct {
	Cookie uint64
	Names  []Name
	EOF    bool
}

// Code encodes or decodes r.
func (r *ListXattrsRes) Code(c *Coder) {
	c.Uint64(&r.Cookie)
	if c.In != nil {
		r.Names = make([]Name, c.In.Count(4))
	} else {
		c.constant(uint32(len(r.Names)))
	}
	for i := range r.Names {
		r.Names[i].Code(c)
	}
	c.Bool(&r.EOF)
}
