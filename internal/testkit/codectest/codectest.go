// Package codectest holds the checks that the tests of the XDR message codecs share.
package codectest

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// A Message is a value that encodes itself.
type Message interface{ Append([]byte) []byte }

// A Sample is a message and the way to parse one of its type.
type Sample struct {
	Message
	Parse func(*xdr.Decoder) Message
}

// Of returns m as a Sample.
func Of[M Message, P interface {
	*M
	Parse(*xdr.Decoder)
}](m M) Sample {
	return Sample{m, func(d *xdr.Decoder) Message {
		var parsed M
		P(&parsed).Parse(d)
		return parsed
	}}
}

// RoundTrip checks that each sample parses back to itself, and that no shorter run of its bytes parses at all.
func RoundTrip(t *testing.T, samples []Sample) {
	t.Helper()
	for _, s := range samples {
		wire := s.Append(nil)
		d := xdr.NewDecoder(wire)
		require.Equal(t, s.Message, s.Parse(&d))
		require.NoError(t, d.Err(), "%T", s.Message)
		require.Empty(t, d.Rest(), "%T", s.Message)
		for n := range wire {
			d := xdr.NewDecoder(wire[:n])
			s.Parse(&d)
			require.ErrorIs(t, d.Err(), xdr.ErrTruncated, "first %d bytes of %T", n, s.Message)
		}
	}
}

// Fuzz checks that whatever parses as the type of a sample survives being encoded and parsed again.
func Fuzz(f *testing.F, samples []Sample) {
	for i, s := range samples {
		f.Add(uint(i), s.Append(nil))
	}
	f.Fuzz(func(t *testing.T, i uint, wire []byte) {
		parse := samples[i%uint(len(samples))].Parse
		d := xdr.NewDecoder(wire)
		first := parse(&d)
		if d.Err() != nil {
			return
		}
		d = xdr.NewDecoder(first.Append(nil))
		require.Equal(t, first, parse(&d))
		require.NoError(t, d.Err())
	})
}

// Hex returns the bytes of hexadecimal digits, which may be grouped by white space.
func Hex(t *testing.T, digits string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.Join(strings.Fields(digits), ""))
	require.NoError(t, err)
	return b
}

// Refuses checks that the given bytes fail to parse as the type of s, with want.
func Refuses(t *testing.T, s Sample, digits string, want error) {
	t.Helper()
	d := xdr.NewDecoder(Hex(t, digits))
	s.Parse(&d)
	require.ErrorIs(t, d.Err(), want, "%T from %s", s.Message, digits)
}
