package nfs4

import (
	"encoding/binary"
	"math/bits"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// An Attr is the number of an attribute (RFC 8881 §5).
type Attr uint8

// The attributes.
const (
	AttrSupported       Attr = 0
	AttrType            Attr = 1
	AttrChange          Attr = 3
	AttrSize            Attr = 4
	AttrLinkSupport     Attr = 5
	AttrSymlinkSupport  Attr = 6
	AttrFSID            Attr = 8
	AttrLeaseTime       Attr = 10
	AttrRdattrError     Attr = 11
	AttrCanSetTime      Attr = 15
	AttrCaseInsensitive Attr = 16
	AttrCasePreserving  Attr = 17
	AttrChownRestricted Attr = 18
	AttrFileHandle      Attr = 19
	AttrFileID          Attr = 20
	AttrFilesAvail      Attr = 21
	AttrFilesFree       Attr = 22
	AttrFilesTotal      Attr = 23
	AttrHomogeneous     Attr = 26
	AttrMaxFileSize     Attr = 27
	AttrMaxLink         Attr = 28
	AttrMaxName         Attr = 29
	AttrMaxRead         Attr = 30
	AttrMaxWrite        Attr = 31
	AttrMode            Attr = 33
	AttrNoTrunc         Attr = 34
	AttrNumLinks        Attr = 35
	AttrOwner           Attr = 36
	AttrOwnerGroup      Attr = 37
	AttrRawDev          Attr = 41
	AttrSpaceAvail      Attr = 42
	AttrSpaceFree       Attr = 43
	AttrSpaceTotal      Attr = 44
	AttrSpaceUsed       Attr = 45
	AttrTimeAccess      Attr = 47
	AttrTimeAccessSet   Attr = 48
	AttrTimeDelta       Attr = 51
	AttrTimeMetadata    Attr = 52
	AttrTimeModify      Attr = 53
	AttrTimeModifySet   Attr = 54
	AttrModeUmask       Attr = 81
	AttrXattrSupport    Attr = 82
)

// A Bitmap is a set of attributes.
type Bitmap [3]uint32

// BitmapOf returns the set of attrs.
func BitmapOf(attrs ...Attr) Bitmap { return Bitmap{}.With(attrs...) }

// With returns m and attrs.
func (m Bitmap) With(attrs ...Attr) Bitmap {
	for _, a := range attrs {
		m[a/32] |= 1 << (a % 32)
	}
	return m
}

// Has reports whether a is in m.
func (m Bitmap) Has(a Attr) bool { return m[a/32]&(1<<(a%32)) != 0 }

// Intersect returns what both sets have.
func (m Bitmap) Intersect(other Bitmap) Bitmap {
	return Bitmap{m[0] & other[0], m[1] & other[1], m[2] & other[2]}
}

// Code encodes or decodes m. Decoding drops the attributes that a Bitmap cannot hold.
func (m *Bitmap) Code(c *Coder) { m.code(c) }

func (m *Bitmap) code(c *Coder) (dropped bool) {
	if c.In == nil {
		words := m[:]
		for len(words) > 0 && words[len(words)-1] == 0 {
			words = words[:len(words)-1]
		}
		c.Out = xdr.AppendWords(xdr.AppendUint32(c.Out, uint32(len(words))), words...)
		return false
	}
	*m = Bitmap{}
	for i := range c.In.Count(4) {
		if w := c.In.Uint32(); i < len(m) {
			m[i] = w
		} else if w != 0 {
			dropped = true
		}
	}
	return dropped
}

// A FileType is a value of nfs_ftype4. These have the same numbers in version 3.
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

// A Time is seconds since 1970, which may be negative, and nanoseconds.
type Time struct {
	Sec  int64
	Nsec uint32
}

func (t *Time) code(c *Coder) {
	sec := uint64(t.Sec)
	c.Uint64(&sec)
	c.Uint32(&t.Nsec)
	c.require(t.Nsec < 1e9)
	t.Sec = int64(sec)
}

// A SetTime is a time to set: Time if it is FromClient, and else the server's own.
type SetTime struct {
	FromClient bool
	Time       Time
}

func (t *SetTime) code(c *Coder) {
	if c.Bool(&t.FromClient); t.FromClient {
		t.Time.code(c)
	}
}

// A Device is the number of a device file.
type Device struct{ Major, Minor uint32 }

func (d *Device) code(c *Coder) {
	c.Uint32(&d.Major)
	c.Uint32(&d.Minor)
}

// A Handle is a file handle.
type Handle []byte

// Code encodes or decodes h.
func (h *Handle) Code(c *Coder) {
	c.Opaque((*[]byte)(h), MaxHandle)
	c.require(len(*h) > 0)
}

// Attrs is a fattr4. Only the fields in Mask count.
type Attrs struct {
	Mask Bitmap

	Type                                 FileType
	Change, Size, SpaceUsed, FileID      uint64
	FSID                                 [2]uint64
	Mode, NumLinks                       uint32
	Owner, OwnerGroup                    []byte
	RawDev                               Device
	TimeAccess, TimeMetadata, TimeModify Time
	TimeAccessSet, TimeModifySet         SetTime
	// Umask goes with Mode, in AttrModeUmask.
	Umask       uint32
	FileHandle  Handle
	RdattrError Status

	// The rest describe the file system.
	Supported                                                     Bitmap
	LeaseTime, MaxLink, MaxName                                   uint32
	MaxFileSize, MaxRead, MaxWrite                                uint64
	FilesAvail, FilesFree, FilesTotal                             uint64
	SpaceAvail, SpaceFree, SpaceTotal                             uint64
	TimeDelta                                                     Time
	LinkSupport, SymlinkSupport, XattrSupport, CanSetTime         bool
	CaseInsensitive, CasePreserving, ChownRestricted, Homogeneous bool
	NoTrunc                                                       bool
}

// Code encodes or decodes a. An attribute that this package does not know cannot be skipped, and fails the decoding.
func (a *Attrs) Code(c *Coder) {
	dropped := a.Mask.code(c)
	c.require(!dropped)
	var length uint32
	c.Uint32(&length)
	before := len(c.Out)
	if c.In != nil {
		before = len(c.In.Rest())
	}
	for i, w := range a.Mask {
		for ; w != 0; w &= w - 1 {
			a.codeOne(c, Attr(32*i+bits.TrailingZeros32(w)))
		}
	}
	if c.In != nil {
		c.require(uint64(before-len(c.In.Rest())) == uint64(length))
	} else {
		binary.BigEndian.PutUint32(c.Out[before-4:], uint32(len(c.Out)-before))
	}
}

func (a *Attrs) codeOne(c *Coder, attr Attr) {
	switch attr {
	case AttrSupported:
		a.Supported.Code(c)
	case AttrType:
		word(c, &a.Type)
	case AttrFSID:
		c.Uint64(&a.FSID[0])
		c.Uint64(&a.FSID[1])
	case AttrRdattrError:
		word(c, &a.RdattrError)
	case AttrFileHandle:
		a.FileHandle.Code(c)
	case AttrModeUmask:
		c.Uint32(&a.Mode)
		c.Uint32(&a.Umask)
	case AttrChange:
		c.Uint64(&a.Change)
	case AttrSize:
		c.Uint64(&a.Size)
	case AttrFileID:
		c.Uint64(&a.FileID)
	case AttrFilesAvail:
		c.Uint64(&a.FilesAvail)
	case AttrFilesFree:
		c.Uint64(&a.FilesFree)
	case AttrFilesTotal:
		c.Uint64(&a.FilesTotal)
	case AttrMaxFileSize:
		c.Uint64(&a.MaxFileSize)
	case AttrMaxRead:
		c.Uint64(&a.MaxRead)
	case AttrMaxWrite:
		c.Uint64(&a.MaxWrite)
	case AttrSpaceAvail:
		c.Uint64(&a.SpaceAvail)
	case AttrSpaceFree:
		c.Uint64(&a.SpaceFree)
	case AttrSpaceTotal:
		c.Uint64(&a.SpaceTotal)
	case AttrSpaceUsed:
		c.Uint64(&a.SpaceUsed)
	case AttrLeaseTime:
		c.Uint32(&a.LeaseTime)
	case AttrMaxLink:
		c.Uint32(&a.MaxLink)
	case AttrMaxName:
		c.Uint32(&a.MaxName)
	case AttrMode:
		c.Uint32(&a.Mode)
	case AttrNumLinks:
		c.Uint32(&a.NumLinks)
	case AttrLinkSupport:
		c.Bool(&a.LinkSupport)
	case AttrSymlinkSupport:
		c.Bool(&a.SymlinkSupport)
	case AttrXattrSupport:
		c.Bool(&a.XattrSupport)
	case AttrCanSetTime:
		c.Bool(&a.CanSetTime)
	case AttrCaseInsensitive:
		c.Bool(&a.CaseInsensitive)
	case AttrCasePreserving:
		c.Bool(&a.CasePreserving)
	case AttrChownRestricted:
		c.Bool(&a.ChownRestricted)
	case AttrHomogeneous:
		c.Bool(&a.Homogeneous)
	case AttrNoTrunc:
		c.Bool(&a.NoTrunc)
	case AttrOwner:
		c.Opaque(&a.Owner, MaxOpaque)
	case AttrOwnerGroup:
		c.Opaque(&a.OwnerGroup, MaxOpaque)
	case AttrRawDev:
		a.RawDev.code(c)
	case AttrTimeAccess:
		a.TimeAccess.code(c)
	case AttrTimeAccessSet:
		a.TimeAccessSet.code(c)
	case AttrTimeDelta:
		a.TimeDelta.code(c)
	case AttrTimeMetadata:
		a.TimeMetadata.code(c)
	case AttrTimeModify:
		a.TimeModify.code(c)
	case AttrTimeModifySet:
		a.TimeModifySet.code(c)
	default:
		c.require(false)
	}
}
