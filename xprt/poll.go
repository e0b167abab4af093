package xprt

import (
	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	// pollTurns comes to about 100 µs: a few times what it costs to sleep and be woken through another goroutine.
	pollTurns = 128
	// maxPolled is the largest payload that can move within that.
	maxPolled = 64 << 10
)

// polling lets a lone caller fetch its own reply. It backs off against a server that is too far or too slow for that.
// The post lock guards it.
type polling struct {
	poller verbs.Poller // Nil if the device cannot.
	// on lasts from one polled call to the next, if that needs nothing in between. active is whether a caller polls now.
	on, active bool
	backoff    batch.Backoff
}

// suitsPolling is false with a Read chunk: another goroutine sends that, and a polling caller would be in its way.
func suitsPolling(p plan, call *rpc.Call) bool {
	return p.call == callInline && len(call.Sink) <= maxPolled
}

// begin comes ahead of every Send, and reports whether the caller must call pollFor.
func (p *polling) begin(wanted bool) bool {
	if p.poller == nil || p.active {
		return false
	}
	p.active = wanted && p.backoff.Try()
	p.set(p.active)
	return p.active
}

func (p *polling) set(on bool) {
	if p.on != on {
		p.on = on
		p.poller.SetPolling(on)
	}
}

// pollFor returns when the slot is about to wake its caller, or soon anyway. It keeps its processor, because in a busy
// process yielding costs whole time slices. So on a single core, callers that start together may each poll in turn.
func (c *conn) pollFor(s *slot) {
	p := &c.polling
	for turn := 0; turn < pollTurns && len(s.wake) == 0; turn++ {
		p.poller.Poll()
	}
	hit := len(s.wake) > 0
	c.post.mu.Lock()
	defer c.post.mu.Unlock()
	p.backoff.Note(hit)
	p.active = false
	p.set(hit && c.post.crowd.Load() == 1 && c.nextCallHasSlot(s))
}

// nextCallHasSlot reports whether a call after s can start without a further completion, which nobody would poll for.
// A reply may overtake the completion of its own Send.
func (c *conn) nextCallHasSlot(s *slot) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.gate.idle) > 0 || s.lastRequest <= c.gate.retired
}
