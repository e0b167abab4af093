// Package rpcrdma encodes and decodes RPC-over-RDMA version 1: the transport header of RFC 5666, as revised by
// RFC 8166, and the connection private data of RFC 8797.
//
// Every Send starts with a [Header]. Its three lists name memory that the peer may reach by RDMA: a Read list for
// parts of the call, a Write list for bulk results, and a Reply chunk for a whole reply that is too large to go inline.
//
// The package has no state and does no I/O. It encodes only what RFC 8166 allows, and also decodes what RFC 5666 did.
package rpcrdma

import (
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// Version is the version of the protocol.
const Version = 1

// Encoded sizes, for working out what fits under an inline threshold.
const (
	// MinHeaderSize is the size of a header whose lists are empty.
	MinHeaderSize = 28
	// ReadSegmentSize is what each entry adds to the Read list.
	ReadSegmentSize = 24
	// SegmentSize is what each segment adds to a Write chunk or Reply chunk.
	SegmentSize = 16
	// WriteChunkSize is what a Write chunk adds besides its segments. A Reply chunk adds less.
	WriteChunkSize = 8
)

// A Proc is the type of a message.
type Proc uint32

// The message types. RFC 8166 retired ProcMsgP and ProcDone.
const (
	ProcMsg   Proc = iota // RDMA_MSG: the RPC message follows the header.
	ProcNoMsg             // RDMA_NOMSG: the RPC message is in a chunk.
	ProcMsgP              // RDMA_MSGP: RDMA_MSG with padding for alignment.
	ProcDone              // RDMA_DONE: the client has pulled a reply's Read chunks.
	ProcError             // RDMA_ERROR: the server could not process the call.
)

// Errors of [Header.Parse] and [Header.Append].
var (
	ErrTruncated = errors.New("rpcrdma: header is truncated")
	ErrVersion   = errors.New("rpcrdma: header is not of version 1")
	ErrMalformed = errors.New("rpcrdma: header is malformed")
	ErrRetired   = errors.New("rpcrdma: RDMA_MSGP and RDMA_DONE are never sent")
)

// A Header is the transport header of one message (RFC 8166 §4.2).
type Header struct {
	XID uint32
	// Version is set by Parse. Append always sends version 1, except that ERR_VERS echoes this field.
	Version uint32
	// Credits is the number of calls that may be unanswered at once: the client requests it in a call, and the
	// server grants it in a reply.
	Credits uint32
	Proc    Proc

	Reads  []ReadSegment
	Writes []Chunk
	// Reply is the Reply chunk, which is absent if it has no segments.
	Reply Chunk

	// Align and Threshold are the padding parameters of ProcMsgP (RFC 5666 §3.9).
	Align, Threshold uint32
	// Error is the body of ProcError.
	Error Error
}

// Append appends the encoded header to b.
func (h *Header) Append(b []byte) ([]byte, error) {
	version := uint32(Version)
	switch h.Proc {
	case ProcMsg, ProcNoMsg:
	case ProcError:
		if h.Error.Code == CodeVers {
			version = h.Version
		}
	case ProcMsgP, ProcDone:
		return b, ErrRetired
	default:
		return b, fmt.Errorf("%w: message type %d", ErrMalformed, h.Proc)
	}
	b = xdr.AppendWords(b, h.XID, version, h.Credits, uint32(h.Proc))
	if h.Proc == ProcError {
		return h.Error.append(b), nil
	}
	return h.appendLists(b), nil
}

// Parse decodes the header at the start of message into h, and returns the bytes that follow it.
// It reuses the capacity of h's lists, and never allocates more than a small multiple of len(message).
// After an error, XID, Version, Credits and Proc hold whatever was present.
func (h *Header) Parse(message []byte) (rest []byte, err error) {
	d := xdr.NewDecoder(message)
	*h = Header{
		XID: d.Uint32(), Version: d.Uint32(), Credits: d.Uint32(), Proc: Proc(d.Uint32()),
		Reads: h.Reads[:0], Writes: h.Writes[:0], Reply: h.Reply[:0],
	}
	// ERR_VERS has the same layout in every version (RFC 8166 §7).
	if d.Err() == nil && h.Version != Version && h.Proc != ProcError {
		return nil, ErrVersion
	}
	switch h.Proc {
	case ProcMsg, ProcNoMsg:
		h.parseLists(&d)
	case ProcMsgP:
		h.Align, h.Threshold = d.Uint32(), d.Uint32()
		h.parseLists(&d)
	case ProcDone:
	case ProcError:
		h.Error.parse(&d)
		if h.Version != Version && h.Error.Code == CodeChunk {
			return nil, ErrVersion
		}
	default:
		d.Fail(xdr.ErrBadValue)
	}
	switch {
	case d.Err() == nil:
		return d.Rest(), nil
	case errors.Is(d.Err(), xdr.ErrTruncated):
		return nil, ErrTruncated
	default:
		return nil, ErrMalformed
	}
}
