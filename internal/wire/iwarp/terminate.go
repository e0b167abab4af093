package iwarp

import (
	"encoding/binary"
	"fmt"
)

// TerminateSize is the size of a Terminate's payload when it quotes no headers.
const TerminateSize = 4

// A Cause is the layer, error type and code in a Terminate message (RFC 5040 §4.8): four, four and eight bits.
// It serves diagnosis only, since Linux's siw sends layer and type swapped.
type Cause uint16

// The causes that this implementation sends.
const (
	CauseLocal            Cause = 0x0000
	CauseSTag             Cause = 0x0100
	CauseBounds           Cause = 0x0101
	CauseRights           Cause = 0x0102
	CauseStream           Cause = 0x0103
	CauseCannotInvalidate Cause = 0x0109
	CauseRDMAPVersion     Cause = 0x0205
	CauseOpcode           Cause = 0x0206
	CauseTooManyReads     Cause = 0x0207
	CauseTaggedSTag       Cause = 0x1100
	CauseTaggedBounds     Cause = 0x1101
	CauseTaggedStream     Cause = 0x1102
	CauseTaggedVersion    Cause = 0x1104
	CauseQueue            Cause = 0x1201
	CauseNoBuffer         Cause = 0x1202
	CauseMSN              Cause = 0x1203
	CauseOffset           Cause = 0x1204
	CauseTooLong          Cause = 0x1205
	CauseUntaggedVersion  Cause = 0x1206
	CauseCRC              Cause = 0x2002
	CauseLength           Cause = 0x2003
)

var causeText = map[Cause]string{
	CauseLocal:            "local error",
	CauseSTag:             "invalid STag",
	CauseBounds:           "range out of bounds",
	CauseRights:           "access right missing",
	CauseStream:           "STag of another stream",
	CauseCannotInvalidate: "STag cannot be invalidated",
	CauseRDMAPVersion:     "wrong RDMAP version",
	CauseOpcode:           "unexpected opcode",
	CauseTooManyReads:     "too many RDMA Reads",
	CauseTaggedSTag:       "invalid STag for placement",
	CauseTaggedBounds:     "placement out of bounds",
	CauseTaggedStream:     "placement by an STag of another stream",
	CauseTaggedVersion:    "wrong DDP version in a tagged frame",
	CauseQueue:            "invalid queue number",
	CauseNoBuffer:         "no Receive posted",
	CauseMSN:              "message out of sequence",
	CauseOffset:           "invalid message offset",
	CauseTooLong:          "message too long for its Receive",
	CauseUntaggedVersion:  "wrong DDP version in an untagged frame",
	CauseCRC:              "CRC mismatch",
	CauseLength:           "invalid frame length",
}

func (c Cause) Error() string {
	if text, ok := causeText[c]; ok {
		return text
	}
	return fmt.Sprintf("layer %d, type %d, code %d", uint16(c>>12), uint16(c>>8&0xf), uint16(c&0xff))
}

// Protection reports whether c is about an STag, a range or a right.
func (c Cause) Protection() bool { return c>>8 == 0x01 || c>>8 == 0x11 && c != CauseTaggedVersion }

// Tagged converts an RDMAP protection error to the DDP error of the same meaning. DDP is the layer that reports a
// fault in placing tagged data.
func (c Cause) Tagged() Cause {
	switch c {
	case CauseSTag:
		return CauseTaggedSTag
	case CauseBounds:
		return CauseTaggedBounds
	case CauseStream:
		return CauseTaggedStream
	default:
		return c
	}
}

// AppendTerminate appends the payload of a Terminate to b.
func AppendTerminate(b []byte, c Cause) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(c)), 0, 0)
}

// ParseTerminate decodes the start of a Terminate's payload.
func ParseTerminate(b *[TerminateSize]byte) Cause { return Cause(binary.BigEndian.Uint16(b[:])) }
