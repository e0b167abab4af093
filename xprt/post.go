package xprt

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A poster counts the send queue. Its lock makes the order of counting the order of posting.
// Among many callers it holds back the calls without chunks, and posts them together.
type poster struct {
	mu         sync.Mutex
	count      uint64 // Requests posted or lined up.
	unsignaled int    // Sends since the last signalled request.
	requests   []verbs.SendRequest
	held       int // Calls in requests.

	// These change under the lock, and are read without it too.
	crowd   atomic.Int32 // Slots that were taken at the latest call.
	batches atomic.Uint64
}

// The ID of a signalled request holds the send queue's count, and below it the slot that it finishes revoking, if any.
const (
	slotBits = 16
	noSlot   = 1<<slotBits - 1
)

// signal asks for a completion of the last request that is lined up.
func (p *poster) signal(slot uint32) {
	last := &p.requests[len(p.requests)-1]
	last.Signaled, last.ID = true, p.count<<slotBits|uint64(slot)
	p.unsignaled = 0
}

// send posts a marshalled call, or leaves it in a batch that another call will. Once it returns nil the slot's wake will fire.
func (c *conn) send(s *slot, timeout time.Duration, mayPoll bool) error {
	deadline := time.Now().Add(timeout)
	p := &c.post
	p.mu.Lock()
	if err := c.admit(s, deadline); err != nil {
		p.mu.Unlock()
		return err
	}
	if p.unsignaled++; p.unsignaled > c.sizes.unsignaled() {
		p.signal(noSlot)
	}
	polling := c.polling.begin(mayPoll && p.crowd.Load() == 1)
	p.held++
	number, first := p.batches.Load(), p.held == 1
	if s.plan.exposes() || !batch.WorthHolding(p.held, int(p.crowd.Load())) {
		c.flush()
	}
	p.mu.Unlock()
	if first {
		c.gather(number)
	}
	if polling {
		c.pollFor(s)
	}
	return nil
}

// admit makes the call one of the unanswered, and lines up its requests. The post lock is held.
func (c *conn) admit(s *slot, deadline time.Time) error {
	if err := c.qp.Err(); err != nil {
		c.fail(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.Err() != nil:
		return redial.ErrInterrupted
	case len(c.unanswered) >= c.gate.limit:
		return errGrantShrank
	}
	p := &c.post
	before := len(p.requests)
	p.requests = append(s.lease.AppendExpose(p.requests), verbs.SendRequest{Op: verbs.OpSend, Local: s.send.segment.Slice(0, s.length)})
	p.count += uint64(len(p.requests) - before)
	p.crowd.Store(int32(c.gate.taken))
	s.busy, s.deadline, s.lastRequest = true, deadline, p.count
	c.unanswered[s.xid] = s
	if s.plan.exposes() {
		c.scarcity.take()
	}
	return nil
}

// gather returns once a batch has been posted. It posts the batch itself if too few calls join it.
func (c *conn) gather(number uint64) {
	p := &c.post
	if !batch.Gather(func() bool { return p.batches.Load() == number }) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.batches.Load() == number && !c.ended {
		c.flush()
	}
}

// revoke posts the requests that claimRevocation lined up.
func (c *conn) revoke(s *slot) {
	p := &c.post
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.ended {
		return // The slot is its caller's again.
	}
	p.requests = append(p.requests, s.revokes...)
	p.count += uint64(len(s.revokes))
	p.signal(s.index)
	c.flush()
}

// flush posts what is lined up. The post lock is held.
func (c *conn) flush() {
	p := &c.post
	if err := c.qp.PostSend(p.requests); err != nil {
		c.fail(err)
	}
	p.requests, p.held = p.requests[:0], 0
	p.batches.Add(1)
}
