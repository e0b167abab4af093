package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// A FileType is the type of a file (ftype3).
type FileType uint32

// The file types.
const (
	TypeReg FileType = iota + 1
	TypeDir
	TypeBlk
	TypeChr
	TypeLnk
	TypeSock
	TypeFIFO
)

// parseEnum reads an enumeration whose values run from low to high.
func parseEnum[T ~uint32](d *xdr.Decoder, low, high T) T {
	v := T(d.Uint32())
	if v < low || v > high {
		d.Fail(xdr.ErrBadValue)
		return 0
	}
	return v
}

func append64(b []byte, words ...uint64) []byte {
	for _, w := range words {
		b = xdr.AppendUint64(b, w)
	}
	return b
}

// A Time counts from the start of 1970 (nfstime3).
type Time struct{ Sec, Nsec uint32 }

func (t Time) append(b []byte) []byte { return xdr.AppendWords(b, t.Sec, t.Nsec) }

func parseTime(d *xdr.Decoder) Time { return Time{d.Uint32(), d.Uint32()} }

// A Device is the number of a block or character device (specdata3).
type Device struct{ Major, Minor uint32 }

// Attr is the attributes of a file (fattr3).
type Attr struct {
	Type FileType
	// Mode is the Unix permission bits, with set-user-ID, set-group-ID and sticky.
	Mode                uint32
	Nlink, UID, GID     uint32
	Size, Used          uint64
	Rdev                Device
	FSID, FileID        uint64
	Atime, Mtime, Ctime Time
}

func (a *Attr) append(b []byte) []byte {
	b = xdr.AppendWords(b, uint32(a.Type), a.Mode, a.Nlink, a.UID, a.GID)
	b = append64(b, a.Size, a.Used)
	b = xdr.AppendWords(b, a.Rdev.Major, a.Rdev.Minor)
	b = append64(b, a.FSID, a.FileID)
	return a.Ctime.append(a.Mtime.append(a.Atime.append(b)))
}

func (a *Attr) parse(d *xdr.Decoder) {
	a.Type = FileType(d.Uint32()) // One file of an unknown type must not spoil a whole listing.
	a.Mode, a.Nlink, a.UID, a.GID = d.Uint32(), d.Uint32(), d.Uint32(), d.Uint32()
	a.Size, a.Used = d.Uint64(), d.Uint64()
	a.Rdev = Device{d.Uint32(), d.Uint32()}
	a.FSID, a.FileID = d.Uint64(), d.Uint64()
	a.Atime, a.Mtime, a.Ctime = parseTime(d), parseTime(d), parseTime(d)
}

// A PostOpAttr is attributes that a server may leave out (post_op_attr).
type PostOpAttr struct {
	Present bool
	Attr
}

func (a *PostOpAttr) append(b []byte) []byte {
	if b = xdr.AppendBool(b, a.Present); a.Present {
		b = a.Attr.append(b)
	}
	return b
}

func (a *PostOpAttr) parse(d *xdr.Decoder) {
	if *a = (PostOpAttr{Present: d.Bool()}); a.Present {
		a.Attr.parse(d)
	}
}

// A PreOpAttr is what a file was like just before a change (pre_op_attr).
type PreOpAttr struct {
	Present      bool
	Size         uint64
	Mtime, Ctime Time
}

// Wcc is the attributes of a file around a change, for weak cache consistency (wcc_data).
type Wcc struct {
	Before PreOpAttr
	After  PostOpAttr
}

func (w *Wcc) append(b []byte) []byte {
	if b = xdr.AppendBool(b, w.Before.Present); w.Before.Present {
		b = w.Before.Ctime.append(w.Before.Mtime.append(append64(b, w.Before.Size)))
	}
	return w.After.append(b)
}

func (w *Wcc) parse(d *xdr.Decoder) {
	if w.Before = (PreOpAttr{}); d.Bool() {
		w.Before = PreOpAttr{Present: true, Size: d.Uint64(), Mtime: parseTime(d), Ctime: parseTime(d)}
	}
	w.After.parse(d)
}

// A TimeHow says what to do with a time of a file (time_how).
type TimeHow uint32

// The values of TimeHow.
const (
	DontChange TimeHow = iota
	SetToServerTime
	SetToClientTime
)

// A SetTime is a change to a time of a file. Time goes only with SetToClientTime.
type SetTime struct {
	How  TimeHow
	Time Time
}

func (s SetTime) append(b []byte) []byte {
	if b = xdr.AppendWords(b, uint32(s.How)); s.How == SetToClientTime {
		b = s.Time.append(b)
	}
	return b
}

func parseSetTime(d *xdr.Decoder) (s SetTime) {
	if s.How = parseEnum(d, DontChange, SetToClientTime); s.How == SetToClientTime {
		s.Time = parseTime(d)
	}
	return s
}

// A SetAttr is a change to the attributes of a file (sattr3). The zero value changes nothing.
type SetAttr struct {
	SetMode, SetUID, SetGID, SetSize bool

	Mode, UID, GID uint32
	Size           uint64
	Atime, Mtime   SetTime
}

func (s *SetAttr) append(b []byte) []byte {
	b = appendOptional32(b, s.SetMode, s.Mode)
	b = appendOptional32(b, s.SetUID, s.UID)
	b = appendOptional32(b, s.SetGID, s.GID)
	if b = xdr.AppendBool(b, s.SetSize); s.SetSize {
		b = append64(b, s.Size)
	}
	return s.Mtime.append(s.Atime.append(b))
}

func (s *SetAttr) parse(d *xdr.Decoder) {
	s.SetMode, s.Mode = parseOptional32(d)
	s.SetUID, s.UID = parseOptional32(d)
	s.SetGID, s.GID = parseOptional32(d)
	if s.SetSize, s.Size = d.Bool(), 0; s.SetSize {
		s.Size = d.Uint64()
	}
	s.Atime, s.Mtime = parseSetTime(d), parseSetTime(d)
}

func appendOptional32(b []byte, set bool, v uint32) []byte {
	if b = xdr.AppendBool(b, set); set {
		b = xdr.AppendWords(b, v)
	}
	return b
}

func parseOptional32(d *xdr.Decoder) (set bool, v uint32) {
	if !d.Bool() {
		return false, 0
	}
	return true, d.Uint32()
}

// appendOutcome encodes the start that most results share. It reports whether the rest of the result follows.
func appendOutcome(b []byte, s Status, a *PostOpAttr) (_ []byte, ok bool) {
	return a.append(xdr.AppendWords(b, uint32(s))), s == OK
}

func parseOutcome(d *xdr.Decoder, s *Status, a *PostOpAttr) (ok bool) {
	*s = Status(d.Uint32())
	a.parse(d)
	return *s == OK
}
