package nfs3

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// FsstatRes is the result of FSSTAT. The available figures are the part of the free ones that this user may use.
type FsstatRes struct {
	Status                            Status
	Attr                              PostOpAttr
	TotalBytes, FreeBytes, AvailBytes uint64
	TotalFiles, FreeFiles, AvailFiles uint64
	// Invarsec is the number of seconds for which the figures should hold.
	Invarsec uint32
}

// Append encodes r.
func (r FsstatRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = append64(b, r.TotalBytes, r.FreeBytes, r.AvailBytes, r.TotalFiles, r.FreeFiles, r.AvailFiles)
		b = xdr.AppendWords(b, r.Invarsec)
	}
	return b
}

// Parse decodes r.
func (r *FsstatRes) Parse(d *xdr.Decoder) {
	if *r = (FsstatRes{}); parseOutcome(d, &r.Status, &r.Attr) {
		r.TotalBytes, r.FreeBytes, r.AvailBytes = d.Uint64(), d.Uint64(), d.Uint64()
		r.TotalFiles, r.FreeFiles, r.AvailFiles = d.Uint64(), d.Uint64(), d.Uint64()
		r.Invarsec = d.Uint32()
	}
}

// The bits of FsinfoRes.Properties.
const (
	FSFLink        uint32 = 0x01
	FSFSymlink     uint32 = 0x02
	FSFHomogeneous uint32 = 0x08
	FSFCanSetTime  uint32 = 0x10
)

// FsinfoRes is the result of FSINFO.
type FsinfoRes struct {
	Status Status
	Attr   PostOpAttr
	// The largest and the preferred size of a READ and of a WRITE, and what each should be a multiple of.
	RtMax, RtPref, RtMult uint32
	WtMax, WtPref, WtMult uint32
	// DtPref is the preferred size of a READDIR.
	DtPref      uint32
	MaxFileSize uint64
	TimeDelta   Time
	Properties  uint32
}

// Append encodes r.
func (r FsinfoRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = xdr.AppendWords(b, r.RtMax, r.RtPref, r.RtMult, r.WtMax, r.WtPref, r.WtMult, r.DtPref)
		b = xdr.AppendWords(r.TimeDelta.append(append64(b, r.MaxFileSize)), r.Properties)
	}
	return b
}

// Parse decodes r.
func (r *FsinfoRes) Parse(d *xdr.Decoder) {
	if *r = (FsinfoRes{}); parseOutcome(d, &r.Status, &r.Attr) {
		r.RtMax, r.RtPref, r.RtMult = d.Uint32(), d.Uint32(), d.Uint32()
		r.WtMax, r.WtPref, r.WtMult = d.Uint32(), d.Uint32(), d.Uint32()
		r.DtPref, r.MaxFileSize, r.TimeDelta, r.Properties = d.Uint32(), d.Uint64(), parseTime(d), d.Uint32()
	}
}

// PathconfRes is the result of PATHCONF.
type PathconfRes struct {
	Status                          Status
	Attr                            PostOpAttr
	LinkMax, NameMax                uint32
	NoTrunc, ChownRestricted        bool
	CaseInsensitive, CasePreserving bool
}

// Append encodes r.
func (r PathconfRes) Append(b []byte) []byte {
	b, ok := appendOutcome(b, r.Status, &r.Attr)
	if ok {
		b = xdr.AppendWords(b, r.LinkMax, r.NameMax)
		for _, flag := range [...]bool{r.NoTrunc, r.ChownRestricted, r.CaseInsensitive, r.CasePreserving} {
			b = xdr.AppendBool(b, flag)
		}
	}
	return b
}

// Parse decodes r.
func (r *PathconfRes) Parse(d *xdr.Decoder) {
	if *r = (PathconfRes{}); parseOutcome(d, &r.Status, &r.Attr) {
		r.LinkMax, r.NameMax = d.Uint32(), d.Uint32()
		r.NoTrunc, r.ChownRestricted, r.CaseInsensitive, r.CasePreserving = d.Bool(), d.Bool(), d.Bool(), d.Bool()
	}
}
