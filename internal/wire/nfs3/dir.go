package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// ReaddirArgs is the arguments of READDIR.
type ReaddirArgs struct {
	Dir              Handle
	Cookie, Verifier uint64
	// Count bounds the size of the result.
	Count uint32
}

// Append encodes a.
func (a ReaddirArgs) Append(b []byte) []byte {
	return xdr.AppendWords(append64(a.Dir.Append(b), a.Cookie, a.Verifier), a.Count)
}

// Parse decodes a.
func (a *ReaddirArgs) Parse(d *xdr.Decoder) {
	a.Dir.Parse(d)
	a.Cookie, a.Verifier, a.Count = d.Uint64(), d.Uint64(), d.Uint32()
}

// ReaddirplusArgs is the arguments of READDIRPLUS.
type ReaddirplusArgs struct {
	Dir              Handle
	Cookie, Verifier uint64
	// DirCount bounds the size of the entries without their attributes and handles, and MaxCount that of the result.
	DirCount, MaxCount uint32
}

// Append encodes a.
func (a ReaddirplusArgs) Append(b []byte) []byte {
	return xdr.AppendWords(append64(a.Dir.Append(b), a.Cookie, a.Verifier), a.DirCount, a.MaxCount)
}

// Parse decodes a.
func (a *ReaddirplusArgs) Parse(d *xdr.Decoder) {
	a.Dir.Parse(d)
	a.Cookie, a.Verifier, a.DirCount, a.MaxCount = d.Uint64(), d.Uint64(), d.Uint32(), d.Uint32()
}

// ReaddirRes starts the result of READDIR and of READDIRPLUS. On success, any number of [Entry] or [EntryPlus]
// follow it, and then the end that [AppendDirEnd] writes. To read them:
//
//	for entry.Next(d) { ... }
//	eof := d.Bool()
type ReaddirRes struct {
	Status   Status
	Attr     PostOpAttr
	Verifier uint64
}

// Append encodes r.
func (r ReaddirRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = append64(b, r.Verifier)
	}
	return b
}

// Parse decodes r.
func (r *ReaddirRes) Parse(d *xdr.Decoder) {
	if r.Verifier = 0; parseOutcome(d, &r.Status, &r.Attr) {
		r.Verifier = d.Uint64()
	}
}

// DirEndSize is the number of bytes that AppendDirEnd adds.
const DirEndSize = 8

// AppendDirEnd ends a list of entries, and says whether the directory ends there too.
func AppendDirEnd(b []byte, eof bool) []byte { return xdr.AppendBool(xdr.AppendBool(b, false), eof) }

// An Entry is one name in the result of READDIR.
type Entry struct {
	FileID uint64
	// Name is not checked: it may have any length and hold any bytes.
	Name string
	// Cookie resumes the listing after this entry.
	Cookie uint64
}

// Append adds e to a list of entries.
func (e Entry) Append(b []byte) []byte {
	return append64(xdr.AppendOpaque(append64(xdr.AppendBool(b, true), e.FileID), e.Name), e.Cookie)
}

// Next decodes the next entry of a list. It reports false at the end of the list and on failure.
func (e *Entry) Next(d *xdr.Decoder) bool {
	if !d.Bool() {
		return false
	}
	*e = Entry{FileID: d.Uint64(), Name: d.String(unbounded), Cookie: d.Uint64()}
	return d.Err() == nil
}

// An EntryPlus is one name in the result of READDIRPLUS.
type EntryPlus struct {
	Entry
	Attr PostOpAttr
	// File is empty if the server left it out.
	File Handle
}

// Append adds e to a list of entries.
func (e EntryPlus) Append(b []byte) []byte {
	return e.File.appendOptional(e.Attr.append(e.Entry.Append(b)))
}

// Next decodes the next entry of a list. It reports false at the end of the list and on failure.
func (e *EntryPlus) Next(d *xdr.Decoder) bool {
	if !e.Entry.Next(d) {
		return false
	}
	e.Attr.parse(d)
	e.File.parseOptional(d)
	return d.Err() == nil
}
