// Package iwarp encodes and decodes the frames of RDMA over TCP: MPA (RFC 5044, RFC 6581), DDP (RFC 5041) and
// RDMAP (RFC 5040). It has no state. Markers are not supported.
package iwarp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	// Revision is the revision of MPA that has the enhanced handshake.
	Revision = 2
	// MaxPrivateData bounds a startup frame's private data, the enhanced words included.
	MaxPrivateData = 512

	flagMarkers, flagCRC, flagReject, flagEnhanced = 0x80, 0x40, 0x20, 0x10

	enhancedSize = 4
	depthMask    = 0x3fff
	highBit      = 0x8000
	nextBit      = 0x4000
)

// ErrNotMPA means that the stream does not begin with the expected startup frame.
var ErrNotMPA = errors.New("not an MPA startup frame")

// A Startup is an MPA Request or Reply frame (RFC 5044 §7.1.1).
type Startup struct {
	Reply                bool
	Markers, CRC, Reject bool
	Revision             uint8

	// Enhanced is whether the fields up to ORD are present (RFC 6581 §9).
	Enhanced                   bool
	PeerToPeer                 bool
	SendRTR, WriteRTR, ReadRTR bool
	IRD, ORD                   uint16

	PrivateData []byte
}

func bit[T uint8 | uint16](set bool, mask T) T {
	if set {
		return mask
	}
	return 0
}

func startupKey(reply bool) string {
	if reply {
		return replyKey
	}
	return requestKey
}

// Append appends the encoded frame to b.
func (s *Startup) Append(b []byte) []byte {
	b = append(b, startupKey(s.Reply)...)
	b = append(b, bit[uint8](s.Markers, flagMarkers)|bit[uint8](s.CRC, flagCRC)|
		bit[uint8](s.Reject, flagReject)|bit[uint8](s.Enhanced, flagEnhanced), s.Revision)
	b = binary.BigEndian.AppendUint16(b, uint16(len(s.PrivateData))+bit[uint16](s.Enhanced, enhancedSize))
	if s.Enhanced {
		b = binary.BigEndian.AppendUint16(b, s.IRD&depthMask|bit[uint16](s.PeerToPeer, highBit)|bit[uint16](s.SendRTR, nextBit))
		b = binary.BigEndian.AppendUint16(b, s.ORD&depthMask|bit[uint16](s.WriteRTR, highBit)|bit[uint16](s.ReadRTR, nextBit))
	}
	return append(b, s.PrivateData...)
}

// ReadStartup reads a Reply or a Request frame from r, and not a byte more.
func ReadStartup(r io.Reader, reply bool) (Startup, error) {
	var fixed [len(requestKey) + 4]byte
	n, err := io.ReadFull(r, fixed[:])
	key := startupKey(reply)
	if n = min(n, len(key)); string(fixed[:n]) != key[:n] {
		return Startup{}, fmt.Errorf("%w: it begins %q", ErrNotMPA, fixed[:n])
	}
	if err != nil {
		return Startup{}, err
	}
	flags, length := fixed[16], int(binary.BigEndian.Uint16(fixed[18:]))
	s := Startup{
		Reply: reply, Revision: fixed[17],
		Markers: flags&flagMarkers != 0, CRC: flags&flagCRC != 0, Reject: flags&flagReject != 0,
	}
	s.Enhanced = flags&flagEnhanced != 0 && s.Revision >= Revision
	if length > MaxPrivateData || s.Enhanced && length < enhancedSize && !s.Reject {
		return Startup{}, fmt.Errorf("%w: %d bytes of private data", ErrNotMPA, length)
	}
	s.PrivateData = make([]byte, length)
	if _, err := io.ReadFull(r, s.PrivateData); err != nil {
		return Startup{}, err
	}
	if s.Enhanced = s.Enhanced && length >= enhancedSize; s.Enhanced {
		ird, ord := binary.BigEndian.Uint16(s.PrivateData), binary.BigEndian.Uint16(s.PrivateData[2:])
		s.IRD, s.PeerToPeer, s.SendRTR = ird&depthMask, ird&highBit != 0, ird&nextBit != 0
		s.ORD, s.WriteRTR, s.ReadRTR = ord&depthMask, ord&highBit != 0, ord&nextBit != 0
		s.PrivateData = s.PrivateData[enhancedSize:]
	}
	return s, nil
}
