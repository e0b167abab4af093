package nfs3

import (
	"math"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// MaxHandle is the size of the largest file handle.
const MaxHandle = 64

// A Handle names a file to its server (nfs_fh3). It is comparable. The zero Handle is empty and names nothing.
type Handle struct {
	size uint8
	data [MaxHandle]byte
}

// NewHandle copies b into a Handle. It reports false if b is longer than MaxHandle.
func NewHandle[T string | []byte](b T) (h Handle, ok bool) {
	if len(b) > MaxHandle {
		return h, false
	}
	h.size = uint8(copy(h.data[:], b))
	return h, true
}

// Bytes returns a view of h.
func (h *Handle) Bytes() []byte { return h.data[:h.size] }

// IsZero reports whether h is empty.
func (h Handle) IsZero() bool { return h.size == 0 }

// Append encodes h.
func (h Handle) Append(b []byte) []byte { return xdr.AppendOpaque(b, h.Bytes()) }

// Parse decodes h.
func (h *Handle) Parse(d *xdr.Decoder) { *h, _ = NewHandle(d.Opaque(MaxHandle)) }

// appendOptional encodes a post_op_fh3, which the empty handle leaves out.
func (h Handle) appendOptional(b []byte) []byte {
	if b = xdr.AppendBool(b, !h.IsZero()); h.IsZero() {
		return b
	}
	return h.Append(b)
}

func (h *Handle) parseOptional(d *xdr.Decoder) {
	if *h = (Handle{}); d.Bool() {
		h.Parse(d)
	}
}

// unbounded is the limit of a length that the protocol leaves open. The size of the message still bounds it.
const unbounded = math.MaxInt32 - 3

// A DirOp is a name in a directory (diropargs3): the arguments of LOOKUP, REMOVE and RMDIR.
type DirOp struct {
	Dir Handle
	// Name is not checked: it may have any length and hold any bytes.
	Name string
}

// Append encodes a.
func (a DirOp) Append(b []byte) []byte { return xdr.AppendOpaque(a.Dir.Append(b), a.Name) }

// Parse decodes a.
func (a *DirOp) Parse(d *xdr.Decoder) {
	a.Dir.Parse(d)
	a.Name = d.String(unbounded)
}
