// Package reg is the interface between the transport and the two ways of exposing memory to a server.
//
// Package frmr exposes memory with work requests that travel ahead of the Send, and package register with a blocking
// verb. The transport never asks which it has. For each call it walks a [Lease] through the same steps, some of which
// are empty in each mode:
//
//	              FRMR                              REGISTER
//	Map           prepare a fast region             register
//	AppendExpose  fast-register requests            -
//	Invalidated   note the server's invalidation    -
//	AppendRevoke  local-invalidate requests         -
//	Release       destroy regions not invalidated   deregister
//	Recycle       let the regions be used again     -
//
// [Choose] picks the [Mode] for a device.
//
// The interfaces here never gain methods: new abilities come as small optional interfaces and as new fields.
package reg

import "github.com/nfsrdma/nfsrdma/verbs"

// An OpenFunc starts one mode in a protection domain. It fails if the device lacks the mode.
type OpenFunc func(verbs.ProtectionDomain, verbs.Attributes, Budget) (Factory, error)

// A Budget is what one transport may take from its device for chunks.
type Budget struct {
	// Connections is how many strategies will be open at once.
	Connections int
	// Pinned is in bytes. Zero means no bound.
	Pinned int64
	// MaxPayload is the largest payload that the transport would like to carry.
	MaxPayload int
}

// Limits are what the transport must know to size its queues and its calls.
type Limits struct {
	Mode Mode
	// SegmentSize is the most that one segment covers. Memory that starts inside a page loses that much of it.
	SegmentSize int
	// MaxSegments and MaxBytes bound what one call exposes. Zero means no bound.
	MaxSegments, MaxBytes int
	// RequestsPerSegment is the number of send queue entries that exposing and revoking a segment take.
	RequestsPerSegment int
	// RemoteInvalidation is whether the server may be invited to use Send With Invalidate.
	RemoteInvalidation bool
	// RevokeAfterReply is whether the requests of AppendRevoke must not be posted until the server has replied, because
	// the device does not survive their race with its Send With Invalidate. A call that is given up before its reply must
	// end the connection instead, and leave its regions for Release to destroy.
	RevokeAfterReply bool
}

// A Factory holds what outlives a connection.
type Factory interface {
	Limits() Limits
	// New makes the Strategy of one connection, with what a call of so many segments needs set aside. It may block.
	New(segments int) (Strategy, error)
	// Lend returns a buffer that needs no staging, or nil if the mode stages nothing or has none to spare.
	// It may register memory, but never waits for another borrower.
	Lend(size int) []byte
	// Reclaim takes back a buffer from Lend, which may have been shortened, and returns false for any other.
	Reclaim([]byte) bool
	// Close follows the Close of every Strategy. Buffers that are on loan become ordinary memory.
	Close() error
}

// A Strategy exposes memory on one connection. Its methods may be called concurrently.
type Strategy interface {
	// NewLease returns an empty Lease, which serves one call after another.
	NewLease() Lease
	// Close follows the Recycle of every Lease, and precedes the Close of the queue pair.
	Close() error
}

// A Lease is the memory that one call exposes. One goroutine at a time may use it.
// Only Map and Release may block, so the others are safe on the completion path.
type Lease interface {
	// Map appends the segments of one chunk, which is pieces in order. None of them may be empty. Each segment has a
	// new key, the exact range and only the given right. A call has at most one chunk with [verbs.RemoteWrite].
	// An error that matches [verbs.ErrExhausted] may pass once other leases have ended.
	Map(segments []verbs.Segment, pieces [][]byte, right verbs.Access) ([]verbs.Segment, error)
	// AppendExpose appends the requests that must be posted ahead of the Send.
	AppendExpose(requests []verbs.SendRequest) []verbs.SendRequest
	// Invalidated notes that the server has invalidated one of the lease's keys.
	Invalidated(key verbs.Key)
	// AppendRevoke appends the requests that take back what is still exposed.
	AppendRevoke(requests []verbs.SendRequest) []verbs.SendRequest
	// Revoked notes that those requests have completed.
	Revoked()
	// Release ends the server's access, whatever state the lease is in. written is how much of the writable chunk the
	// server says that it filled, and copied is how many bytes had to be staged in other memory.
	// After an error the memory may still be exposed, so the connection must be ended.
	Release(written int) (copied int, err error)
	// Recycle follows Release and empties the lease. Keys repeat after 256 uses, so it must wait until the server has
	// answered the call or the connection has ended.
	Recycle()
}
