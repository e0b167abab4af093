package xprt

import (
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A slotState is how far a slot's call has come. The states follow each other in this order:
//
//	slotFree -> slotSent -> slotRevoking -> slotWoken -> slotLeft -> slotFree
//
// The end of the connection takes a slot from slotSent or slotRevoking straight to slotWoken. The server's reply is no
// state of its own, because for a cancelled call it can come in any from slotSent to slotLeft: see callState.answered.
type slotState uint8

const (
	// slotFree means that no call has been sent. The slot is in the pool, or a caller is marshalling into it.
	slotFree slotState = iota
	// slotSent means that the call is posted or held in a batch, and that the server may use its keys.
	slotSent
	// slotRevoking means that the reply has come or the call was cancelled, and that its keys are being invalidated.
	slotRevoking
	// slotWoken means that the keys' invalidation has completed or the connection has ended. The lease and the reply
	// are the caller's again, and the completion handler leaves them alone.
	slotWoken
	// slotLeft means that the caller has returned. If no reply has come, as after a cancellation, the slot stays here
	// until one does, and keeps its credit, its regions and its deadline.
	slotLeft
)

// A slot is everything that one call needs on a connection: a credit, a send buffer, send queue entries and a lease.
// It belongs to its caller until the call is sent, and again in slotWoken. Otherwise the connection's lock guards it.
type slot struct {
	index uint32
	send  buffer
	lease reg.Lease
	// wake receives one value for each call that was sent, as the slot enters slotWoken.
	wake chan struct{}
	// lastRequest is poster.count just after this slot's latest Send. Once the send queue has retired that many
	// requests, the send buffer can be used again.
	lastRequest uint64

	// These fields are scratch space, which is kept from call to call so that calls do not allocate.
	header  rpcrdma.Header
	offered rpcrdma.Chunk // The Write chunk or Reply chunk.
	// segments holds the segments of all the call's chunks.
	segments []verbs.Segment
	revokes  []verbs.SendRequest
	pieces   [3][]byte
	// pad receives the XDR padding that some servers write after a Sink.
	pad []byte

	// state is always guarded by the connection's lock, so unlike the other fields it can be read in any slot.
	state slotState
	callState
}

// callState is the part of a slot that starts afresh with each call.
type callState struct {
	xid  uint32
	plan plan
	// length is the number of bytes in the Send.
	length int
	// replyScratch is the Reply chunk's memory when the reply has a bulk result, which must be copied out to the Sink.
	replyScratch []byte
	// sentAt is when the call was lined up, and repliedAt when its reply came.
	sentAt, repliedAt, deadline redial.Instant

	// answered is whether the server has replied, even if too late for the caller.
	answered bool
	// abandoned is whether the call was cancelled while the server could still use its keys. See conn.abandoned.
	abandoned bool
	reply     checkedReply

	// trace is nil unless the call is traced. The fields below it are what it needs to know.
	trace *rpc.Trace
	// granted, returned and invalidatedKey are from the reply: its credits, its Write or Reply chunk, and the key that it
	// invalidated.
	granted        uint32
	returned       rpcrdma.Chunk
	invalidatedKey verbs.Key
	// revoked is whether slotRevoking ended before the connection did.
	revoked bool
}

// wakeCaller hands the slot back to its caller.
func (s *slot) wakeCaller() {
	s.state = slotWoken
	s.wake <- struct{}{}
}

func (s *slot) wakesWithin(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-s.wake:
		return true
	case <-timer.C:
		return false
	}
}

// claimRevocation moves a slot on from slotSent, and does nothing in any other state. It reports whether its caller
// must now post s.revokes. If there is no key to invalidate, it wakes the slot's caller at once.
func (s *slot) claimRevocation() bool {
	if s.state != slotSent {
		return false
	}
	s.state = slotRevoking
	if s.revokes = s.lease.AppendRevoke(s.revokes[:0]); len(s.revokes) == 0 {
		s.finishRevocation()
	}
	return s.state == slotRevoking
}

// finishRevocation ends slotRevoking, once the invalidations have completed.
func (s *slot) finishRevocation() {
	s.lease.Revoked()
	s.revoked = true
	s.wakeCaller()
}

func (s *slot) owns(key verbs.Key) bool {
	return slices.ContainsFunc(s.segments, func(segment verbs.Segment) bool { return segment.Key == key })
}
