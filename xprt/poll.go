package xprt

import (
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// polling lets a caller whose call is alone on the connection poll for its reply, as package batch explains. It backs
// off when the server is too far or too slow for that. The post lock guards it.
type polling struct {
	// poller is nil if the device cannot be polled.
	poller verbs.Poller
	// on is whether the device is in polling mode, and active whether a caller is polling now. The mode stays on
	// between polled calls, unless the next call needs a completion before it can start.
	on, active bool
	backoff    batch.Backoff

	// idle is nil without a backchannel. With one, a callback would lie unread while the mode is on and nobody polls. So
	// this timer has the monitor look every batch.PollLinger, and end the mode unless a call has been polled meanwhile.
	idle *time.Timer
	// timing is whether idle is running, and used whether a call has been polled since it was set.
	timing, used bool
}

func (p *polling) init(qp verbs.QueuePair, backchannel bool) {
	if p.poller, _ = qp.(verbs.Poller); p.poller != nil && backchannel {
		p.idle, p.timing = time.NewTimer(batch.PollLinger), true
	}
}

// idleCheck returns the channel on which the monitor learns that it must call endIdlePolling.
func (p *polling) idleCheck() <-chan time.Time {
	if p.idle == nil {
		return nil
	}
	return p.idle.C
}

func (c *conn) endIdlePolling() {
	p := &c.polling
	c.post.mu.Lock()
	defer c.post.mu.Unlock()
	switch p.timing = false; {
	case p.active: // That caller sets the timer again.
	case p.used:
		p.watchForIdle()
	default:
		p.set(false)
	}
}

func (p *polling) watchForIdle() {
	if p.on && p.idle != nil && !p.timing {
		p.timing, p.used = true, false
		p.idle.Reset(batch.PollLinger)
	}
}

// suitsPolling is false with a Read chunk: another goroutine sends that, and a polling caller would be in its way.
func suitsPolling(p plan, call *rpc.Call) bool {
	return p.call == callInline && len(call.Sink) <= batch.MaxPolledSink
}

// begin sets the device's mode ahead of every Send, and reports whether the caller must call pollFor.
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

// pollFor polls until the slot wakes its caller, or for batch.PollTurns. It does not yield to other goroutines, because
// in a busy process that costs whole time slices. So on a single core, callers that start together may each poll in
// turn.
func (c *conn) pollFor(s *slot) {
	p := &c.polling
	for turn := 0; turn < batch.PollTurns && len(s.wake) == 0; turn++ {
		p.poller.Poll()
	}
	hit := len(s.wake) > 0
	c.post.mu.Lock()
	defer c.post.mu.Unlock()
	p.backoff.Note(hit)
	p.active = false
	p.set(hit && c.post.inFlight.Load() == 1 && c.nextCallHasSlot(s))
	p.used = true
	p.watchForIdle()
}

// nextCallHasSlot reports whether a call after s can start without a further completion, which nobody would poll for.
// A reply may overtake the completion of its own Send.
func (c *conn) nextCallHasSlot(s *slot) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pool.idle) > 0 || s.lastRequest <= c.pool.retired
}
