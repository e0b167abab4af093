package xprt

import (
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// Stats describe a Transport and count what it has done. A call counts each time that it is sent,
// and so does the NULL that opens each connection.
type Stats struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Device and Mode are those of the newest connection.
	Device      string   `json:"device"`
	Mode        reg.Mode `json:"mode"`
	Connections int      `json:"connections"`
	// RemoteInvalidation is whether the server is invited to use Send With Invalidate.
	RemoteInvalidation bool `json:"remote_invalidation"`
	// The thresholds, and the calls that may be in flight, are those of the newest connection.
	SendThreshold    int `json:"send_threshold"`
	ReceiveThreshold int `json:"receive_threshold"`
	Credits          int `json:"credits"`

	Calls uint64 `json:"calls"`
	// InlineCalls had no chunk at all.
	InlineCalls        uint64 `json:"inline_calls"`
	ReadChunks         uint64 `json:"read_chunks"`
	PositionZeroChunks uint64 `json:"position_zero_chunks"`
	WriteChunks        uint64 `json:"write_chunks"`
	ReplyChunks        uint64 `json:"reply_chunks"`

	// Registrations counts segments exposed. Each is taken back by the server's Send With Invalidate, or else locally:
	// by a local invalidate in FRMR, and by deregistration in REGISTER.
	Registrations       uint64 `json:"registrations"`
	LocalInvalidations  uint64 `json:"local_invalidations"`
	RemoteInvalidations uint64 `json:"remote_invalidations"`

	// Bytes of Payload and Sink either moved directly between the caller's buffer and the device, or were copied
	// because they went inline or had to be staged.
	DirectBytes uint64 `json:"direct_bytes"`
	CopiedBytes uint64 `json:"copied_bytes"`

	Resends    uint64 `json:"resends"`
	Reconnects uint64 `json:"reconnects"`
	// DroppedReplies had a bad header or answered no call.
	DroppedReplies uint64 `json:"dropped_replies"`
	// Callbacks counts the calls from the server that the backchannel has taken, including those that it refused.
	Callbacks uint64 `json:"callbacks"`
}

type counters struct {
	plans                                   [callPositionZero + 1][replyReplyChunk + 1]atomic.Uint64
	registrations                           atomic.Uint64
	localInvalidations, remoteInvalidations atomic.Uint64
	directBytes, copiedBytes                atomic.Uint64
	droppedReplies                          atomic.Uint64
}

func add(counter *atomic.Uint64, n int) {
	if n > 0 {
		counter.Add(uint64(n))
	}
}

func (c *counters) sent(s *slot) {
	c.plans[s.plan.call][s.plan.reply].Add(1)
	add(&c.registrations, len(s.segments))
}

// finished counts a call whose caller has woken. staged is what its lease had to copy.
func (c *counters) finished(s *slot, call *rpc.Call, result rpc.Result, staged int) {
	local := len(s.segments)
	if s.reply.invalidated {
		local--
		c.remoteInvalidations.Add(1)
	}
	add(&c.localInvalidations, local)

	chunked := 0
	if s.plan.call != callInline {
		chunked = len(call.Payload)
	}
	if s.plan.reply == replyWriteChunk && s.reply.written > 0 {
		chunked += result.SinkLen
	}
	direct := max(chunked-staged, 0)
	add(&c.directBytes, direct)
	add(&c.copiedBytes, len(call.Payload)+result.SinkLen-direct)
}

// Stats returns a snapshot. It works after Close too.
func (t *Transport) Stats() Stats {
	c, latest := &t.counters, t.latest.Load()
	credits, _ := latest.Status()
	s := Stats{
		Device: latest.Device(), Mode: latest.sizes.limits.Mode, Connections: t.config.Connections,
		RemoteInvalidation: latest.sizes.limits.RemoteInvalidation,
		SendThreshold:      latest.thresholds.send, ReceiveThreshold: latest.thresholds.receive, Credits: credits,

		InlineCalls:        c.plans[callInline][replyInline].Load(),
		Registrations:      c.registrations.Load(),
		LocalInvalidations: c.localInvalidations.Load(), RemoteInvalidations: c.remoteInvalidations.Load(),
		DirectBytes: c.directBytes.Load(), CopiedBytes: c.copiedBytes.Load(),
		Resends: t.calls.Resends(), Reconnects: t.calls.Reconnects(), DroppedReplies: c.droppedReplies.Load(),
		Callbacks: t.callbacks.Accepted(),
	}
	var byCall [callPositionZero + 1]uint64
	var byReply [replyReplyChunk + 1]uint64
	for call := range c.plans {
		for reply := range c.plans[call] {
			n := c.plans[call][reply].Load()
			s.Calls += n
			byCall[call] += n
			byReply[reply] += n
		}
	}
	s.ReadChunks, s.PositionZeroChunks = byCall[callReadChunk], byCall[callPositionZero]
	s.WriteChunks, s.ReplyChunks = byReply[replyWriteChunk], byReply[replyReplyChunk]
	return s
}
