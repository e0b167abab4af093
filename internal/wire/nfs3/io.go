package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// RangeArgs is the arguments of READ and of COMMIT. To COMMIT, a Count of zero means all from Offset on.
type RangeArgs struct {
	File   Handle
	Offset uint64
	Count  uint32
}

// Append encodes a.
func (a RangeArgs) Append(b []byte) []byte {
	return xdr.AppendWords(append64(a.File.Append(b), a.Offset), a.Count)
}

// Parse decodes a.
func (a *RangeArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.Offset, a.Count = d.Uint64(), d.Uint32()
}

// parseDataLength reads the length word of bulk data, which must repeat the count before it.
func parseDataLength(d *xdr.Decoder, count uint32) {
	if uint32(d.Length(unbounded)) != count {
		d.Fail(xdr.ErrBadValue)
	}
}

// ReadRes is the result of READ. On success, Count bytes of data follow it.
type ReadRes struct {
	Status Status
	Attr   PostOpAttr
	Count  uint32
	EOF    bool
}

// Append encodes r, up to the length word of the data.
func (r ReadRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = xdr.AppendWords(xdr.AppendBool(xdr.AppendWords(b, r.Count), r.EOF), r.Count)
	}
	return b
}

// Parse decodes r, up to the length word of the data.
func (r *ReadRes) Parse(d *xdr.Decoder) {
	if r.Count, r.EOF = 0, false; parseOutcome(d, &r.Status, &r.Attr) {
		r.Count, r.EOF = d.Uint32(), d.Bool()
		parseDataLength(d, r.Count)
	}
}

// LocateReadData returns the offset of the length word of the data in the start of a READ result.
// It reports false if the result has no data, or stops before the end of that word.
func LocateReadData(result []byte) (offset int, ok bool) {
	d := xdr.NewDecoder(result)
	if Status(d.Uint32()) != OK {
		return 0, false
	}
	if d.Bool() {
		d.Fixed(attrSize)
	}
	d.Fixed(12) // count, eof and the length word
	if d.Err() != nil {
		return 0, false
	}
	return len(result) - len(d.Rest()) - 4, true
}

// A Stability says how much of a WRITE is on stable storage when the server replies (stable_how).
type Stability uint32

// The values of Stability, weakest first.
const (
	Unstable Stability = iota
	DataSync
	FileSync
)

// WriteArgs is the arguments of WRITE. Count bytes of data follow it.
type WriteArgs struct {
	File   Handle
	Offset uint64
	Count  uint32
	Stable Stability
}

// Append encodes a, up to the length word of the data.
func (a WriteArgs) Append(b []byte) []byte {
	return xdr.AppendWords(append64(a.File.Append(b), a.Offset), a.Count, uint32(a.Stable), a.Count)
}

// Parse decodes a, up to the length word of the data.
func (a *WriteArgs) Parse(d *xdr.Decoder) {
	a.File.Parse(d)
	a.Offset, a.Count, a.Stable = d.Uint64(), d.Uint32(), parseEnum(d, Unstable, FileSync)
	parseDataLength(d, a.Count)
}

// WriteRes is the result of WRITE.
type WriteRes struct {
	Status    Status
	Wcc       Wcc
	Count     uint32
	Committed Stability
	// Verifier changes whenever the server may have lost unstable data.
	Verifier uint64
}

// Append encodes r.
func (r WriteRes) Append(b []byte) []byte {
	if b = (WccRes{r.Status, r.Wcc}).Append(b); r.Status == OK {
		b = append64(xdr.AppendWords(b, r.Count, uint32(r.Committed)), r.Verifier)
	}
	return b
}

// Parse decodes r.
func (r *WriteRes) Parse(d *xdr.Decoder) {
	*r = WriteRes{Status: Status(d.Uint32())}
	if r.Wcc.parse(d); r.Status == OK {
		r.Count, r.Committed, r.Verifier = d.Uint32(), parseEnum(d, Unstable, FileSync), d.Uint64()
	}
}

// CommitRes is the result of COMMIT.
type CommitRes struct {
	Status   Status
	Wcc      Wcc
	Verifier uint64
}

// Append encodes r.
func (r CommitRes) Append(b []byte) []byte {
	if b = (WccRes{r.Status, r.Wcc}).Append(b); r.Status == OK {
		b = append64(b, r.Verifier)
	}
	return b
}

// Parse decodes r.
func (r *CommitRes) Parse(d *xdr.Decoder) {
	*r = CommitRes{Status: Status(d.Uint32())}
	if r.Wcc.parse(d); r.Status == OK {
		r.Verifier = d.Uint64()
	}
}
