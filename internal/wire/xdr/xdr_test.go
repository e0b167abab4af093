package xdr

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const sample = "\x00\x00\x00\x07" + "\x00\x00\x00\x01\x00\x00\x00\x02" + "\x00\x00\x00\x01" + "\x00\x00\x00\x05hello\x00\x00\x00"

func TestValuesHaveTheLayoutOfRFC4506(t *testing.T) {
	assert.Equal(t, sample, string(AppendOpaque(AppendBool(AppendUint64(AppendUint32(nil, 7), 1<<32|2), true), "hello")))
	d := NewDecoder([]byte(sample + "rest"))
	assert.Equal(t, uint32(7), d.Uint32())
	assert.Equal(t, uint64(1<<32|2), d.Uint64())
	assert.True(t, d.Bool())
	assert.Equal(t, "hello", d.String(5))
	assert.Equal(t, "rest", string(d.Rest()))
	assert.NoError(t, d.Err())
}

func TestEveryTruncationIsAnError(t *testing.T) {
	for n := range len(sample) {
		d := NewDecoder([]byte(sample[:n]))
		_, _, _, _ = d.Uint32(), d.Uint64(), d.Bool(), d.Opaque(5)
		assert.ErrorIs(t, d.Err(), ErrTruncated, "first %d bytes", n)
	}
}

func TestNumbersFromThePeerAreChecked(t *testing.T) {
	for want, read := range map[error]func(*Decoder){
		ErrTooLong:   func(d *Decoder) { assert.Empty(t, d.Opaque(1<<20)) },
		ErrTruncated: func(d *Decoder) { assert.Zero(t, d.Count(16)) },
		ErrBadValue:  func(d *Decoder) { assert.False(t, d.Bool()) },
	} {
		d := NewDecoder([]byte("\xff\xff\xff\xffmore"))
		read(&d)
		assert.Zero(t, d.Uint32(), "a failed Decoder reads nothing more")
		assert.Equal(t, want, d.Err())
	}
}
