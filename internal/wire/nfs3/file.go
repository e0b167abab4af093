package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// GetattrRes is the result of GETATTR.
type GetattrRes struct {
	Status Status
	Attr   Attr
}

// Append encodes r.
func (r GetattrRes) Append(b []byte) []byte {
	if b = xdr.AppendWords(b, uint32(r.Status)); r.Status == OK {
		b = r.Attr.append(b)
	}
	return b
}

// Parse decodes r.
func (r *GetattrRes) Parse(d *xdr.Decoder) {
	if *r = (GetattrRes{Status: Status(d.Uint32())}); r.Status == OK {
		r.Attr.parse(d)
	}
}

// SetattrArgs is the arguments of SETATTR.
type SetattrArgs struct {
	File Handle
	Attr SetAttr
	// With Guard, the server refuses the change unless the file's ctime is Ctime.
	Guard bool
	Ctime Time
}

// Append encodes a.
func (a SetattrArgs) Append(b []byte) []byte {
	if b = xdr.AppendBool(a.Attr.append(a.File.Append(b)), a.Guard); a.Guard {
		b = a.Ctime.append(b)
	}
	return b
}

// Parse decodes a.
func (a *SetattrArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.Attr.parse(d)
	if a.Guard, a.Ctime = d.Bool(), (Time{}); a.Guard {
		a.Ctime = parseTime(d)
	}
}

// WccRes is the result of SETATTR, about the file, and of REMOVE and RMDIR, about the directory.
type WccRes struct {
	Status Status
	Wcc    Wcc
}

// Append encodes r.
func (r WccRes) Append(b []byte) []byte { return r.Wcc.append(xdr.AppendWords(b, uint32(r.Status))) }

// Parse decodes r.
func (r *WccRes) Parse(d *xdr.Decoder) {
	r.Status = Status(d.Uint32())
	r.Wcc.parse(d)
}

// The rights that ACCESS asks about.
const (
	AccessRead uint32 = 1 << iota
	AccessLookup
	AccessModify
	AccessExtend
	AccessDelete
	AccessExecute
)

// AccessArgs is the arguments of ACCESS.
type AccessArgs struct {
	File   Handle
	Access uint32
}

// Append encodes a.
func (a AccessArgs) Append(b []byte) []byte { return xdr.AppendWords(a.File.Append(b), a.Access) }

// Parse decodes a.
func (a *AccessArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.Access = d.Uint32()
}

// AccessRes is the result of ACCESS.
type AccessRes struct {
	Status Status
	Attr   PostOpAttr
	Access uint32
}

// Append encodes r.
func (r AccessRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = xdr.AppendWords(b, r.Access)
	}
	return b
}

// Parse decodes r.
func (r *AccessRes) Parse(d *xdr.Decoder) {
	if r.Access = 0; parseOutcome(d, &r.Status, &r.Attr) {
		r.Access = d.Uint32()
	}
}

// ReadlinkRes is the result of READLINK. On success, a path of PathLen bytes follows it.
type ReadlinkRes struct {
	Status  Status
	Attr    PostOpAttr
	PathLen uint32
}

// Append encodes r, up to the length word of the path.
func (r ReadlinkRes) Append(b []byte) []byte {
	return AccessRes{r.Status, r.Attr, r.PathLen}.Append(b) // The results of READLINK and ACCESS are encoded alike.
}

// Parse decodes r, up to the length word of the path.
func (r *ReadlinkRes) Parse(d *xdr.Decoder) {
	if r.PathLen = 0; parseOutcome(d, &r.Status, &r.Attr) {
		r.PathLen = uint32(d.Length(unbounded))
	}
}
