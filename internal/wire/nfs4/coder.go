// Package nfs4 is the codec of NFS versions 4.1 (RFC 8881) and 4.2 (RFC 7862, with RFC 8275 and RFC 8276), as far as the
// client uses them.
//
// Each type has one method, Code, which lists its fields in wire order, and so both encodes and decodes it. A result's
// type holds what follows a status of OK. Decoded byte slices are views of the input.
package nfs4

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// A Coder decodes from In, or if that is nil appends to Out.
type Coder struct {
	In  *xdr.Decoder
	Out []byte
}

// Uint32 codes an unsigned integer.
func (c *Coder) Uint32(v *uint32) { word(c, v) }

// Uint64 codes an unsigned hyper integer.
func (c *Coder) Uint64(v *uint64) {
	if c.In != nil {
		*v = c.In.Uint64()
	} else {
		c.Out = xdr.AppendUint64(c.Out, *v)
	}
}

// Bool codes a boolean.
func (c *Coder) Bool(v *bool) {
	if c.In != nil {
		*v = c.In.Bool()
	} else {
		c.Out = xdr.AppendBool(c.Out, *v)
	}
}

// Opaque codes variable-length data. limit applies to decoding.
func (c *Coder) Opaque(v *[]byte, limit int) {
	if c.In != nil {
		*v = c.In.Opaque(limit)
	} else {
		c.Out = xdr.AppendOpaque(c.Out, *v)
	}
}

// String codes a string. limit applies to decoding.
func (c *Coder) String(v *string, limit int) {
	if c.In != nil {
		*v = c.In.String(limit)
	} else {
		c.Out = xdr.AppendOpaque(c.Out, *v)
	}
}

// fixed codes data whose length is known, and is a multiple of four.
func (c *Coder) fixed(v []byte) {
	if c.In != nil {
		copy(v, c.In.Fixed(len(v)))
	} else {
		c.Out = append(c.Out, v...)
	}
}

func word[T ~uint32](c *Coder, v *T) {
	if c.In != nil {
		*v = T(c.In.Uint32())
	} else {
		c.Out = xdr.AppendUint32(c.Out, uint32(*v))
	}
}

// require fails the decoding unless ok.
func (c *Coder) require(ok bool) {
	if !ok && c.In != nil {
		c.In.Fail(xdr.ErrBadValue)
	}
}

// constant codes a word for which this package knows only one value.
func (c *Coder) constant(want uint32) {
	got := want
	c.Uint32(&got)
	c.require(got == want)
}

// unused codes a word that is sent as zero and ignored on arrival.
func (c *Coder) unused() { c.Uint32(new(uint32)) }

// optional codes the length of an array of at most one element, which is sent empty, and reports whether one follows.
func (c *Coder) optional() bool {
	var present bool
	c.Bool(&present)
	return present
}
