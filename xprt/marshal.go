package xprt

import (
	"encoding/binary"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// marshal maps the chunks that the slot's plan calls for, and writes the Send.
func (s *slot) marshal(call *rpc.Call, credits uint32) error {
	s.xid = binary.BigEndian.Uint32(call.Head)
	s.segments = s.segments[:0]
	h := &s.header
	*h = rpcrdma.Header{XID: s.xid, Credits: credits, Proc: rpcrdma.ProcMsg, Reads: h.Reads[:0], Writes: h.Writes[:0]}
	if err := s.offerReplyRoom(call); err != nil {
		return err
	}
	if err := s.offerCall(call); err != nil {
		return err
	}
	b, err := h.Append(s.send.bytes[:0])
	switch s.plan.call {
	case callInline:
		b = append(xdr.AppendPad(append(append(b, call.Head...), call.Payload...), len(call.Payload)), call.Tail...)
	case callReadChunk:
		b = append(append(b, call.Head...), call.Tail...)
	case callPositionZero:
	}
	s.length = len(b)
	return err
}

func (s *slot) offerReplyRoom(call *rpc.Call) (err error) {
	s.offered = s.offered[:0]
	var segments []verbs.Segment
	switch {
	case s.plan.reply == replyInline:
		return nil
	case s.plan.reply == replyWriteChunk:
		segments, err = s.expose(verbs.RemoteWrite, call.Sink, s.pad[:xdr.Pad(len(call.Sink))], nil)
	case len(call.Sink) == 0:
		segments, err = s.expose(verbs.RemoteWrite, call.Reply, nil, nil)
	default:
		s.replyScratch = make([]byte, wholeReply(call))
		segments, err = s.expose(verbs.RemoteWrite, s.replyScratch, nil, nil)
	}
	for _, segment := range segments {
		s.offered = append(s.offered, wireSegment(segment))
	}
	if s.plan.reply == replyWriteChunk {
		s.header.Writes = append(s.header.Writes, s.offered)
	} else {
		s.header.Reply = s.offered
	}
	return err
}

func (s *slot) offerCall(call *rpc.Call) (err error) {
	var segments []verbs.Segment
	var position uint32
	switch s.plan.call {
	case callInline:
	case callReadChunk:
		// The pad is in neither the chunk nor the inline bytes (RFC 8166 §3.4.5.2).
		position = uint32(len(call.Head))
		segments, err = s.expose(verbs.RemoteRead, call.Payload, nil, nil)
	case callPositionZero:
		// This chunk is a whole XDR stream, so it does hold the pad.
		tail := call.Tail
		if xdr.Pad(len(call.Payload)) > 0 {
			tail = append(xdr.AppendPad(nil, len(call.Payload)), tail...)
		}
		s.header.Proc = rpcrdma.ProcNoMsg
		segments, err = s.expose(verbs.RemoteRead, call.Head, call.Payload, tail)
	}
	for _, segment := range segments {
		s.header.Reads = append(s.header.Reads, rpcrdma.ReadSegment{Position: position, Segment: wireSegment(segment)})
	}
	return err
}

// expose maps one chunk, made of those pieces that are not empty, and returns its segments.
func (s *slot) expose(right verbs.Access, first, second, third []byte) (segments []verbs.Segment, err error) {
	pieces := s.pieces[:0]
	for _, piece := range [...][]byte{first, second, third} {
		if len(piece) > 0 {
			pieces = append(pieces, piece)
		}
	}
	before := len(s.segments)
	s.segments, err = s.lease.Map(s.segments, pieces, right)
	clear(pieces)
	return s.segments[before:], err
}

func wireSegment(s verbs.Segment) rpcrdma.Segment {
	return rpcrdma.Segment{Handle: uint32(s.Key), Length: s.Length, Offset: s.Addr}
}
