package xprt

import (
	"fmt"
	"math/bits"

	"github.com/nfsrdma/nfsrdma/internal/transport/callsize"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	// maxPayloadSegments keeps a header and an ordinary call under the smallest inline threshold. Linux has the same bound.
	maxPayloadSegments = 16
	// extraSegments are for what travels beside the payloads: Head and Tail at position zero, and a Sink's pad.
	extraSegments = 3
)

// sizes is all the arithmetic that keeps a connection's queues from overrunning. It is worked out once from each
// device's limits, never from what a queue reports, so it is the same on every reconnect.
type sizes struct {
	credits int
	// callbacks is the number of credits in the reverse direction.
	callbacks int
	inline    int
	// segments is the most segments that one call may expose.
	segments   int
	maxPayload int
	pageSize   int
	limits     reg.Limits
}

// unsignaled is how many Sends in a row may go without a completion. Their slots stay taken until a later one.
func (s *sizes) unsignaled() int { return s.credits / 8 }

// slots is the number of calls that can have a send buffer and send queue entries.
func (s *sizes) slots() int { return s.credits + s.unsignaled() }

// sendDepth gives each slot its Send, and the requests to expose and revoke each segment. Each callback has the
// Send of its reply.
func (s *sizes) sendDepth() int {
	return s.slots()*(1+s.segments*s.limits.RequestsPerSegment) + s.callbacks
}

// receiveDepth is a Receive for each credit of either direction, and a few for messages that answer nothing.
func (s *sizes) receiveDepth() int { return s.credits + s.callbacks + s.credits/8 + 2 }

// cqDepth is both whole queues, because a flush completes every request.
func (s *sizes) cqDepth() int { return s.sendDepth() + s.receiveDepth() }

func (s *sizes) bufferBytes() int { return (s.slots() + s.receiveDepth() + s.callbacks) * s.inline }

// pinnedBytes is what a connection's buffers count against the limit on locked memory.
func (s *sizes) pinnedBytes() int64 { return int64(s.bufferBytes()/s.pageSize+2) * int64(s.pageSize) }

// segmentsFor is the most segments that n contiguous bytes take.
func (s *sizes) segmentsFor(n int) int {
	if n == 0 {
		return 0
	}
	return 1 + (n+s.pageSize-2)/s.limits.SegmentSize
}

// queueBytes is what a connection's queues count against that limit. The figures are those of mlx5, which is the most
// common adapter. A device does not say whether it pins its queues, so every one is taken to.
func (s *sizes) queueBytes() (bytes int64) {
	const sendEntry, receiveEntry, completion = 256, 16, 64
	for _, queue := range [][2]int{{s.sendDepth(), sendEntry}, {s.receiveDepth(), receiveEntry}, {s.cqDepth() + 1, completion}} {
		depth, entry := queue[0], queue[1]
		bytes += int64(max(entry<<bits.Len(uint(depth-1)), s.pageSize))
	}
	return bytes + int64(s.pageSize) // One page holds the doorbell records.
}

// A demand is what a transport asks of a device.
type demand struct {
	credits, callbacks, inline, maxPayload, connections int
	// minCredits is the number of credits that is kept however little locked memory there is.
	minCredits int
	// pinLimit is the locked memory that the transport may use, or zero if there is no bound. A quarter of it is for the
	// connections' buffers, an eighth for their queues, and the rest for chunks.
	pinLimit int64
}

// queueShare is the locked memory for the queues of one connection.
func (d *demand) queueShare() int64 { return d.pinLimit / 8 / int64(d.connections) }

// reservations returns the locked memory that must stay free for connections of the given sizes, and for one largest
// call if each call pins its own.
func (d *demand) reservations(s *sizes) (lanes, chunks int64) {
	if s.limits.Mode == reg.Register {
		chunks = int64(s.maxPayload + callsize.SlackPages*s.pageSize)
	}
	return (s.pinnedBytes() + s.queueBytes()) * int64(d.connections), chunks
}

// withinPinLimit returns the sizes whose buffers fit their part of the locked memory, or else have the fewest credits.
func (d *demand) withinPinLimit(pageSize int) sizes {
	s := sizes{credits: d.credits, callbacks: d.callbacks, inline: d.inline, pageSize: pageSize}
	for d.pinLimit > 0 && s.credits > d.minCredits && s.pinnedBytes()*int64(d.connections) > d.pinLimit/4 {
		s.credits--
	}
	return s
}

// chunkBudget returns what chunks may take of the device: the locked memory that buffers and queues leave, shared
// equally among so many devices.
func (d *demand) chunkBudget(device *verbs.Attributes, devices int) (reg.Budget, error) {
	budget := reg.Budget{Connections: d.connections, MaxPayload: d.maxPayload}
	if d.pinLimit == 0 {
		return budget, nil
	}
	s := d.withinPinLimit(device.PageSize)
	buffers := s.pinnedBytes() * int64(d.connections)
	least := int64(callsize.MinPayload + callsize.SlackPages*s.pageSize)
	if buffers+least > d.pinLimit {
		return budget, &verbs.PinError{Need: buffers + least, Limit: device.MaxPinned}
	}
	budget.Pinned = max((d.pinLimit-buffers-d.pinLimit/8)/int64(devices), least)
	return budget, nil
}

// fitTo fits the demand to the device. It reduces the credits first, and the payload size only then.
func (d *demand) fitTo(device *verbs.Attributes, limits reg.Limits) (sizes, error) {
	s := d.withinPinLimit(device.PageSize)
	s.limits, s.maxPayload = limits, d.maxPayload
	slack := callsize.SlackPages * s.pageSize
	for limits.MaxBytes > 0 && s.maxPayload > callsize.MinPayload && s.maxPayload+slack > limits.MaxBytes {
		s.maxPayload = max(s.maxPayload/2, callsize.MinPayload)
	}

	// There is room for a largest payload in each direction at once, if the device allows.
	s.segments = 2*min(s.segmentsFor(s.maxPayload), maxPayloadSegments) + extraSegments
	if limits.MaxSegments > 0 {
		s.segments = min(s.segments, limits.MaxSegments)
	}
	for d.pinLimit > 0 && s.credits > d.minCredits && s.queueBytes() > d.queueShare() {
		s.credits--
	}
	for s.credits > 1 && !s.fit(device) {
		s.credits--
	}
	for s.segments > 1 && !s.fit(device) {
		s.segments--
	}
	// One segment is kept for the pad.
	usable := min(s.segments-1, maxPayloadSegments)
	for s.maxPayload > callsize.MinPayload && s.segmentsFor(s.maxPayload) > usable {
		s.maxPayload = max(s.maxPayload/2, callsize.MinPayload)
	}
	if !s.fit(device) || s.segmentsFor(s.maxPayload) > usable {
		return s, fmt.Errorf("xprt: one call in mode %v is %w %s: its queues or regions are too few",
			limits.Mode, verbs.ErrUnsupported, device.Name)
	}
	return s, nil
}

func (s *sizes) fit(device *verbs.Attributes) bool {
	return s.sendDepth() <= device.MaxSendDepth && s.receiveDepth() <= device.MaxReceiveDepth && s.cqDepth() <= device.MaxCQDepth
}
