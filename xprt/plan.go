package xprt

import (
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
)

// ErrTooLarge matches the error of a call that is beyond the transport's limits.
var ErrTooLarge = errors.New("call is too large for the transport")

// thresholds are a connection's largest Sends, transport header included.
type thresholds struct{ send, receive int }

type callMode uint8

const (
	callInline callMode = iota
	callReadChunk
	callPositionZero
)

type replyMode uint8

const (
	replyInline replyMode = iota
	replyWriteChunk
	replyReplyChunk
)

// A plan is how a call and its reply travel. Having one mode each way rules out the shapes that Linux mishandles:
// a Write chunk with a Reply chunk, and position zero with another Read chunk.
type plan struct {
	call  callMode
	reply replyMode
}

// exposes reports whether the call has any chunk, and so exposes memory to the server.
func (p plan) exposes() bool { return p != plan{} }

// wholeReply returns the size of the largest reply with its bulk result in place.
func wholeReply(call *rpc.Call) int { return len(call.Reply) + xdr.RoundUp(len(call.Sink)) }

// plan chooses how a call and its reply travel. Nothing is mapped yet, so it assumes the worst alignment.
func (s *sizes) plan(call *rpc.Call, limit thresholds) (plan, error) {
	if largest := max(len(call.Payload), len(call.Sink)); largest > s.maxPayload {
		return plan{}, fmt.Errorf("%w: a payload of %d bytes is over the limit of %d", ErrTooLarge, largest, s.maxPayload)
	}
	var p plan
	var writable, readable chunkCost
	p.reply, writable = s.planReply(call, limit.receive)
	header := rpcrdma.MinHeaderSize + writable.chunkSize()
	p.call, readable = s.planCall(call, limit.send-header)

	segments, bytes := writable.segments+readable.segments, writable.bytes+readable.bytes
	switch {
	case segments > s.segments || header+readable.segments*rpcrdma.ReadSegmentSize > limit.send:
		return p, fmt.Errorf("%w: it may need %d segments, and the limit is %d", ErrTooLarge, segments, s.segments)
	case s.limits.MaxBytes > 0 && bytes > s.limits.MaxBytes:
		return p, fmt.Errorf("%w: it exposes %d bytes, and locked memory allows %d", ErrTooLarge, bytes, s.limits.MaxBytes)
	}
	return p, nil
}

// A chunkCost is the most segments and bytes that one chunk takes.
type chunkCost struct{ segments, bytes int }

func (s *sizes) chunkCost(lengths ...int) (d chunkCost) {
	for _, n := range lengths {
		d.segments += s.segmentsFor(n)
		d.bytes += n
	}
	return d
}

// chunkSize is what d adds to a header as a Write chunk or Reply chunk.
func (d chunkCost) chunkSize() int {
	if d.segments == 0 {
		return 0
	}
	return rpcrdma.WriteChunkSize + d.segments*rpcrdma.SegmentSize
}

func (s *sizes) planReply(call *rpc.Call, threshold int) (replyMode, chunkCost) {
	room := threshold - rpcrdma.MinHeaderSize
	if wholeReply(call) <= room {
		return replyInline, chunkCost{}
	}
	sink := s.chunkCost(len(call.Sink))
	if pad := xdr.Pad(len(call.Sink)); pad > 0 {
		sink = chunkCost{sink.segments + 1, sink.bytes + pad} // The scratch never crosses a page.
	}
	if len(call.Sink) > 0 && sink.chunkSize()+len(call.Reply) <= room {
		return replyWriteChunk, sink
	}
	return replyReplyChunk, s.chunkCost(wholeReply(call))
}

// planCall chooses how the call travels, given room bytes for the Read list and the inline part of the call.
func (s *sizes) planCall(call *rpc.Call, room int) (callMode, chunkCost) {
	if call.Len() <= room {
		return callInline, chunkCost{}
	}
	payload := s.chunkCost(len(call.Payload))
	if len(call.Payload) > 0 && payload.segments*rpcrdma.ReadSegmentSize+len(call.Head)+len(call.Tail) <= room {
		return callReadChunk, payload
	}
	return callPositionZero, s.chunkCost(len(call.Head), len(call.Payload), xdr.Pad(len(call.Payload))+len(call.Tail))
}
