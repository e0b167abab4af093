package iwarp

import (
	"encoding/binary"
	"hash/crc32"
)

// An FPDU (framed protocol data unit) is one frame on the stream. It is laid out as
//
//	length u16 | DDP and RDMAP header | payload | pad to a multiple of 4 | CRC32c, little-endian
//
// and the sizes here count the length as part of the header.
const (
	taggedHeaderSize = 2 + 14
	// MaxHeaderSize is the size of an untagged header. No FPDU is shorter.
	MaxHeaderSize = 2 + 18
	// MaxTrailerSize is the size of the longest pad and the CRC.
	MaxTrailerSize = 3 + crcSize
	// MaxPayload is the most to send in one FPDU. With either header it stays within RFC 5044's 64768 bytes,
	// and it is a multiple of the cache line so that copies stay aligned.
	MaxPayload = 64704

	crcSize = 4

	ddpTagged, ddpLast, ddpVersion, ddpVersionMask = 0x80, 0x40, 0x01, 0x03
	rdmapVersion, rdmapVersionMask, opcodeMask     = 0x40, 0xc0, 0x0f
)

// An Opcode is an RDMAP operation (RFC 5040 §4.1).
type Opcode uint8

// The opcodes.
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSolicited
	OpSendSolicitedInvalidate
	OpTerminate
)

// Tagged reports whether op places data by STag rather than through a queue.
func (op Opcode) Tagged() bool { return op == OpWrite || op == OpReadResponse }

// Invalidates reports whether op is a Send that invalidates an STag.
func (op Opcode) Invalidates() bool { return op == OpSendInvalidate || op == OpSendSolicitedInvalidate }

// Queues is the number of untagged queues. Each counts its own messages, from 1.
const Queues = 3

// Queue returns the queue that an untagged op travels on.
func (op Opcode) Queue() uint32 {
	switch op {
	case OpReadRequest:
		return 1
	case OpTerminate:
		return 2
	default:
		return 0
	}
}

// A Header describes one FPDU.
type Header struct {
	Op   Opcode
	Last bool
	// Length is the size of the payload.
	Length int
	// STag (steering tag) is iWARP's name for a memory key: the destination's if Op is tagged, and else the one to
	// invalidate.
	STag uint32
	// Offset is the tagged offset if Op is tagged, and else the offset within the message.
	Offset uint64
	// MSN is the message sequence number, unless Op is tagged.
	MSN uint32
}

// Size returns the size of the encoded header.
func (h *Header) Size() int {
	if h.Op.Tagged() {
		return taggedHeaderSize
	}
	return MaxHeaderSize
}

// TrailerSize returns the size of the pad and CRC that follow the payload.
func (h *Header) TrailerSize() int { return -h.Length&3 + crcSize }

// Append appends the encoded header to b.
func (h *Header) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint16(b, uint16(h.Size()-2+h.Length))
	b = append(b, bit[uint8](h.Op.Tagged(), ddpTagged)|bit[uint8](h.Last, ddpLast)|ddpVersion, rdmapVersion|byte(h.Op))
	b = binary.BigEndian.AppendUint32(b, h.STag)
	if h.Op.Tagged() {
		return binary.BigEndian.AppendUint64(b, h.Offset)
	}
	b = binary.BigEndian.AppendUint32(b, h.Op.Queue())
	b = binary.BigEndian.AppendUint32(b, h.MSN)
	return binary.BigEndian.AppendUint32(b, uint32(h.Offset))
}

// ParseHeader decodes the header at the start of an FPDU. The error is a Cause.
func ParseHeader(b *[MaxHeaderSize]byte) (Header, error) {
	h := Header{Op: Opcode(b[3] & opcodeMask), Last: b[2]&ddpLast != 0, STag: binary.BigEndian.Uint32(b[4:])}
	h.Length = int(binary.BigEndian.Uint16(b[:])) + 2 - h.Size()
	tagged := b[2]&ddpTagged != 0
	switch {
	case b[2]&ddpVersionMask != ddpVersion && tagged:
		return h, CauseTaggedVersion
	case b[2]&ddpVersionMask != ddpVersion:
		return h, CauseUntaggedVersion
	case b[3]&rdmapVersionMask != rdmapVersion:
		return h, CauseRDMAPVersion
	case h.Op > OpTerminate || tagged != h.Op.Tagged():
		return h, CauseOpcode
	case h.Length < 0:
		return h, CauseLength
	case tagged:
		h.Offset = binary.BigEndian.Uint64(b[8:])
	case binary.BigEndian.Uint32(b[8:]) != h.Op.Queue():
		return h, CauseQueue
	default:
		h.MSN, h.Offset = binary.BigEndian.Uint32(b[12:]), uint64(binary.BigEndian.Uint32(b[16:]))
	}
	return h, nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Digest is the CRC of one FPDU so far. With Enabled false it sends zero and checks nothing.
type Digest struct {
	Enabled bool
	sum     uint32
}

// Add takes in the next bytes of header or payload.
func (d *Digest) Add(b []byte) {
	if d.Enabled {
		d.sum = crc32.Update(d.sum, castagnoli, b)
	}
}

// AppendTrailer appends the pad and CRC of the FPDU that h describes, and starts afresh.
func (d *Digest) AppendTrailer(b []byte, h *Header) []byte {
	start := len(b)
	b = append(b, "\x00\x00\x00"[:h.TrailerSize()-crcSize]...)
	d.Add(b[start:])
	b = binary.LittleEndian.AppendUint32(b, d.sum)
	d.sum = 0
	return b
}

// CheckTrailer reports whether trailer holds the right CRC, and starts afresh.
func (d *Digest) CheckTrailer(trailer []byte) bool {
	pad := len(trailer) - crcSize
	d.Add(trailer[:pad])
	ok := !d.Enabled || d.sum == binary.LittleEndian.Uint32(trailer[pad:])
	d.sum = 0
	return ok
}

// ReadRequestSize is the size of a Read Request's payload.
const ReadRequestSize = 28

// A ReadRequest is the payload of an RDMA Read Request (RFC 5040 §4.4).
type ReadRequest struct {
	SinkSTag     uint32
	SinkOffset   uint64
	Size         uint32
	SourceSTag   uint32
	SourceOffset uint64
}

// Append appends the encoded request to b.
func (r ReadRequest) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, r.SinkSTag)
	b = binary.BigEndian.AppendUint64(b, r.SinkOffset)
	b = binary.BigEndian.AppendUint32(b, r.Size)
	b = binary.BigEndian.AppendUint32(b, r.SourceSTag)
	return binary.BigEndian.AppendUint64(b, r.SourceOffset)
}

// ParseReadRequest decodes a request.
func ParseReadRequest(b *[ReadRequestSize]byte) ReadRequest {
	return ReadRequest{
		SinkSTag: binary.BigEndian.Uint32(b[:]), SinkOffset: binary.BigEndian.Uint64(b[4:]),
		Size:       binary.BigEndian.Uint32(b[12:]),
		SourceSTag: binary.BigEndian.Uint32(b[16:]), SourceOffset: binary.BigEndian.Uint64(b[20:]),
	}
}
