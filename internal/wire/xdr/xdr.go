// Package xdr holds the XDR primitives (RFC 4506) that the codecs share.
//
// Encoding appends to a slice and decoding returns views of its input, so neither allocates.
package xdr

import (
	"encoding/binary"
	"errors"
)

// Errors that a Decoder reports.
var (
	ErrTruncated = errors.New("message is truncated")
	ErrTooLong   = errors.New("length is over its limit")
	ErrBadValue  = errors.New("value is not one that its type allows")
)

// Pad returns the number of zero bytes that follow n bytes of opaque data.
func Pad(n int) int { return -n & 3 }

// RoundUp returns n plus its pad.
func RoundUp(n int) int { return n + Pad(n) }

// AppendUint32 appends an unsigned integer.
func AppendUint32(b []byte, v uint32) []byte { return binary.BigEndian.AppendUint32(b, v) }

// AppendWords appends unsigned integers, one after another.
func AppendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = AppendUint32(b, word)
	}
	return b
}

// AppendUint64 appends an unsigned hyper integer.
func AppendUint64(b []byte, v uint64) []byte { return binary.BigEndian.AppendUint64(b, v) }

// AppendBool appends a boolean, which is also the flag of optional data.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return AppendUint32(b, 1)
	}
	return AppendUint32(b, 0)
}

// AppendPad appends the pad that follows n bytes of opaque data.
func AppendPad(b []byte, n int) []byte { return append(b, "\x00\x00\x00"[:Pad(n)]...) }

// AppendOpaque appends variable-length opaque data or a string: length, bytes and pad.
func AppendOpaque[T ~string | ~[]byte](b []byte, v T) []byte {
	return AppendPad(append(AppendUint32(b, uint32(len(v))), v...), len(v))
}

// A Decoder reads values in order. After the first failure every read gives a zero value,
// so a caller checks Err once, at the end.
type Decoder struct {
	rest []byte
	err  error
}

// NewDecoder returns a Decoder that reads b.
func NewDecoder(b []byte) Decoder { return Decoder{rest: b} }

// Err returns the first failure.
func (d *Decoder) Err() error { return d.err }

// Rest returns the bytes not yet read.
func (d *Decoder) Rest() []byte { return d.rest }

// Fail stops the Decoder with err, unless it has failed already.
func (d *Decoder) Fail(err error) {
	if d.err == nil {
		d.err, d.rest = err, nil
	}
}

// Uint32 reads an unsigned integer.
func (d *Decoder) Uint32() uint32 {
	if len(d.rest) < 4 {
		d.Fail(ErrTruncated)
		return 0
	}
	v := binary.BigEndian.Uint32(d.rest)
	d.rest = d.rest[4:]
	return v
}

// Uint64 reads an unsigned hyper integer.
func (d *Decoder) Uint64() uint64 {
	if len(d.rest) < 8 {
		d.Fail(ErrTruncated)
		return 0
	}
	v := binary.BigEndian.Uint64(d.rest)
	d.rest = d.rest[8:]
	return v
}

// Bool reads a boolean.
func (d *Decoder) Bool() bool {
	v := d.Uint32()
	if v > 1 {
		d.Fail(ErrBadValue)
	}
	return v == 1
}

// Fixed reads n bytes and their pad. The result is a view of the input.
func (d *Decoder) Fixed(n int) []byte {
	if n > len(d.rest) || RoundUp(n) > len(d.rest) {
		d.Fail(ErrTruncated)
		return nil
	}
	v := d.rest[:n:n]
	d.rest = d.rest[RoundUp(n):]
	return v
}

// Length reads a length word of at most limit.
func (d *Decoder) Length(limit int) int {
	n := d.Uint32()
	if uint64(n) > uint64(limit) {
		d.Fail(ErrTooLong)
		return 0
	}
	return int(n)
}

// Opaque reads variable-length opaque data of at most limit bytes. The result is a view of the input.
func (d *Decoder) Opaque(limit int) []byte { return d.Fixed(d.Length(limit)) }

// String reads a string of at most limit bytes.
func (d *Decoder) String(limit int) string { return string(d.Opaque(limit)) }

// Count reads the length of an array, and checks that so many elements of at least size bytes are present.
func (d *Decoder) Count(size int) int {
	n := d.Uint32()
	if uint64(n)*uint64(size) > uint64(len(d.rest)) {
		d.Fail(ErrTruncated)
		return 0
	}
	return int(n)
}
