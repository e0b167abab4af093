package rpc

import (
	"context"
	"time"
)

// A TraceFunc is told of each call as it ends, including the transport's own NULL calls and the server's callbacks.
// It runs on the caller's goroutine, with the caller's context, before RoundTrip returns. So it may run for several calls
// at once, and it delays the caller. It must not change trace, or keep it or its slices.
type TraceFunc func(ctx context.Context, trace *Trace)

// A Trace describes one call, over all the times that it was sent.
type Trace struct {
	XID       uint32
	Procedure Procedure
	// Callback is whether it was the server that made the call.
	Callback bool

	// Start is when the call began, and Total how long it took. OnWire is as in [Result], and zero for a callback.
	Start         time.Time
	Total, OnWire time.Duration

	// Path, Connection and Device say where the call was last tried. Connection counts from 0, within nconnect.
	// Path is zero if no connection was found, and Device is empty over TCP.
	Path       Path
	Connection int
	Device     string
	// Sends counts the times that the call was sent, and Lost is why the latest connection that failed under it did so.
	Sends int
	Lost  error

	// Args is the encoded arguments without the Payload, and Reply the whole reply without what went to the Sink.
	Args, Reply []byte
	// PayloadLen and SinkLen are the numbers of bytes that those leave out.
	PayloadLen, SinkLen int
	// Err is the transport's error. A refusal by the server is not one: [ParseReply] finds it in Reply.
	Err error

	// Segments are those of the call's chunks, in the order of the transport header. Of a call that was sent again
	// and again, only those of the last eight sends are kept.
	Segments []Segment
	// CreditsAsked and CreditsGranted are the credit fields of the last send and of its reply. Over TCP they are zero.
	CreditsAsked, CreditsGranted uint32
}

// A Segment is a piece of memory that a call exposed to the server.
type Segment struct {
	// Send says which sending of the call had the segment, from 1. Each has new keys.
	Send  int
	Chunk ChunkKind
	// Position is where a Read chunk belongs in the call. At zero it is the whole call.
	Position    uint32
	Key, Length uint32
	// Written is the length that the reply gave the segment, in a Write chunk or Reply chunk.
	Written      uint32
	Invalidation Invalidation
}

// A ChunkKind is named for what the server does with the chunk (RFC 8166 §3.4).
type ChunkKind string

// The values of ChunkKind.
const (
	ReadChunk  ChunkKind = "read"
	WriteChunk ChunkKind = "write"
	ReplyChunk ChunkKind = "reply"
)

// An Invalidation is how a key stopped being valid.
type Invalidation string

// The values of Invalidation.
const (
	// InvalidatedRemotely is by the server's Send With Invalidate.
	InvalidatedRemotely Invalidation = "remote"
	// InvalidatedLocally is by a local-invalidate work request, as in FRMR.
	InvalidatedLocally Invalidation = "local"
	// InvalidatedByDeregistration is by the blocking verb, as in REGISTER.
	InvalidatedByDeregistration Invalidation = "deregistered"
	// InvalidatedByDisconnect means that the connection ended first, after which the region was destroyed.
	InvalidatedByDisconnect Invalidation = "disconnected"
)
