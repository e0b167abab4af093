package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// LookupRes is the result of LOOKUP.
type LookupRes struct {
	Status        Status
	File          Handle
	Attr, DirAttr PostOpAttr
}

// Append encodes r.
func (r LookupRes) Append(b []byte) []byte {
	if b = xdr.AppendWords(b, uint32(r.Status)); r.Status == OK {
		b = r.Attr.append(r.File.Append(b))
	}
	return r.DirAttr.append(b)
}

// Parse decodes r.
func (r *LookupRes) Parse(d *xdr.Decoder) {
	if *r = (LookupRes{Status: Status(d.Uint32())}); r.Status == OK {
		r.File.Parse(d)
		r.Attr.parse(d)
	}
	r.DirAttr.parse(d)
}

// A CreateMode says what CREATE does about an existing file (createmode3).
type CreateMode uint32

// The values of CreateMode.
const (
	Unchecked CreateMode = iota
	Guarded
	Exclusive
)

// CreateArgs is the arguments of CREATE. Exclusive carries Verifier, and the other modes Attr.
type CreateArgs struct {
	Where    DirOp
	Mode     CreateMode
	Attr     SetAttr
	Verifier uint64
}

// Append encodes a.
func (a CreateArgs) Append(b []byte) []byte {
	if b = xdr.AppendWords(a.Where.Append(b), uint32(a.Mode)); a.Mode == Exclusive {
		return append64(b, a.Verifier)
	}
	return a.Attr.append(b)
}

// Parse decodes a.
func (a *CreateArgs) Parse(d *xdr.Decoder) {
	*a = CreateArgs{}
	a.Where.Parse(d)
	if a.Mode = parseEnum(d, Unchecked, Exclusive); a.Mode == Exclusive {
		a.Verifier = d.Uint64()
	} else {
		a.Attr.parse(d)
	}
}

// CreateRes is the result of CREATE, MKDIR, SYMLINK and MKNOD.
type CreateRes struct {
	Status Status
	// File is empty if the server left it out.
	File   Handle
	Attr   PostOpAttr
	DirWcc Wcc
}

// Append encodes r.
func (r CreateRes) Append(b []byte) []byte {
	if b = xdr.AppendWords(b, uint32(r.Status)); r.Status == OK {
		b = r.Attr.append(r.File.appendOptional(b))
	}
	return r.DirWcc.append(b)
}

// Parse decodes r.
func (r *CreateRes) Parse(d *xdr.Decoder) {
	if *r = (CreateRes{Status: Status(d.Uint32())}); r.Status == OK {
		r.File.parseOptional(d)
		r.Attr.parse(d)
	}
	r.DirWcc.parse(d)
}

// MkdirArgs is the arguments of MKDIR.
type MkdirArgs struct {
	Where DirOp
	Attr  SetAttr
}

// Append encodes a.
func (a MkdirArgs) Append(b []byte) []byte { return a.Attr.append(a.Where.Append(b)) }

// Parse decodes a.
func (a *MkdirArgs) Parse(d *xdr.Decoder) {
	a.Where.Parse(d)
	a.Attr.parse(d)
}

// SymlinkArgs is the arguments of SYMLINK. A path of PathLen bytes follows it.
type SymlinkArgs struct {
	Where   DirOp
	Attr    SetAttr
	PathLen uint32
}

// Append encodes a, up to the length word of the path.
func (a SymlinkArgs) Append(b []byte) []byte {
	return xdr.AppendWords(a.Attr.append(a.Where.Append(b)), a.PathLen)
}

// Parse decodes a, up to the length word of the path.
func (a *SymlinkArgs) Parse(d *xdr.Decoder) {
	a.Where.Parse(d)
	a.Attr.parse(d)
	a.PathLen = uint32(d.Length(unbounded))
}

// MknodArgs is the arguments of MKNOD. Devices carry Attr and Rdev, sockets and FIFOs Attr, and other types neither.
type MknodArgs struct {
	Where DirOp
	Type  FileType
	Attr  SetAttr
	Rdev  Device
}

// Append encodes a.
func (a MknodArgs) Append(b []byte) []byte {
	b = xdr.AppendWords(a.Where.Append(b), uint32(a.Type))
	switch a.Type {
	case TypeBlk, TypeChr:
		return xdr.AppendWords(a.Attr.append(b), a.Rdev.Major, a.Rdev.Minor)
	case TypeSock, TypeFIFO:
		return a.Attr.append(b)
	default:
		return b
	}
}

// Parse decodes a.
func (a *MknodArgs) Parse(d *xdr.Decoder) {
	*a = MknodArgs{}
	a.Where.Parse(d)
	switch a.Type = parseEnum(d, TypeReg, TypeFIFO); a.Type {
	case TypeBlk, TypeChr:
		a.Attr.parse(d)
		a.Rdev = Device{d.Uint32(), d.Uint32()}
	case TypeSock, TypeFIFO:
		a.Attr.parse(d)
	default:
	}
}

// RenameArgs is the arguments of RENAME.
type RenameArgs struct{ From, To DirOp }

// Append encodes a.
func (a RenameArgs) Append(b []byte) []byte { return a.To.Append(a.From.Append(b)) }

// Parse decodes a.
func (a *RenameArgs) Parse(d *xdr.Decoder) {
	a.From.Parse(d)
	a.To.Parse(d)
}

// RenameRes is the result of RENAME.
type RenameRes struct {
	Status         Status
	FromWcc, ToWcc Wcc
}

// Append encodes r.
func (r RenameRes) Append(b []byte) []byte {
	return r.ToWcc.append(WccRes{r.Status, r.FromWcc}.Append(b))
}

// Parse decodes r.
func (r *RenameRes) Parse(d *xdr.Decoder) {
	r.Status = Status(d.Uint32())
	r.FromWcc.parse(d)
	r.ToWcc.parse(d)
}

// LinkArgs is the arguments of LINK.
type LinkArgs struct {
	File Handle
	Link DirOp
}

// Append encodes a.
func (a LinkArgs) Append(b []byte) []byte { return a.Link.Append(a.File.Append(b)) }

// Parse decodes a.
func (a *LinkArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.Link.Parse(d)
}

// LinkRes is the result of LINK.
type LinkRes struct {
	Status Status
	Attr   PostOpAttr
	DirWcc Wcc
}

// Append encodes r.
func (r LinkRes) Append(b []byte) []byte {
	b, _ = appendOutcome(b, r.Status, &r.Attr)
	return r.DirWcc.append(b)
}

// Parse decodes r.
func (r *LinkRes) Parse(d *xdr.Decoder) {
	parseOutcome(d, &r.Status, &r.Attr)
	r.DirWcc.parse(d)
}
