package xprt

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A poster lines up work requests and counts them, so that a completion shows which entries of the send queue are free.
// Its lock makes the order of counting the order of posting. While many calls are in flight it holds back those without
// chunks and posts them together, as package batch explains.
type poster struct {
	mu sync.Mutex
	// count is the number of requests that have been posted or lined up on this connection.
	count uint64
	// unsignaled counts the Sends since the last request that asked for a completion.
	unsignaled int
	// requests are lined up and not yet posted.
	requests []verbs.SendRequest
	// held counts the calls in requests.
	held int

	// These change under the lock, and are read without it too.
	// inFlight is how many slots were taken when the latest call was lined up.
	inFlight atomic.Int32
	// batches counts the posts, and so is the number of the batch that is being lined up.
	batches atomic.Uint64
}

// The ID of a signalled request has poster.count in its high bits. Its low slotBits are the index of the slot whose
// revocation it finishes, or the number of slots plus the index of the backchannel's buffer that it sends, or noSlot.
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

// send posts a marshalled call, or leaves it in a batch that another caller will post. If it returns nil, the slot is
// sure to reach slotWoken.
func (c *conn) send(s *slot, timeout time.Duration, mayPoll bool) error {
	s.sentAt = redial.Now()
	p := &c.post
	p.mu.Lock()
	if err := c.enqueue(s, s.sentAt.Add(timeout)); err != nil {
		p.mu.Unlock()
		return err
	}
	if p.unsignaled++; p.unsignaled > c.sizes.unsignaled() {
		p.signal(noSlot)
	}
	polling := c.polling.begin(mayPoll && p.inFlight.Load() == 1)
	p.held++
	number, first := p.batches.Load(), p.held == 1
	if s.plan.exposes() || !batch.WorthHolding(p.held, int(p.inFlight.Load())) {
		c.flush()
	}
	p.mu.Unlock()
	// The first caller in a batch waits for others to fill it, and posts the batch itself if they do not.
	if first && batch.Gather(func() bool { return p.batches.Load() == number }) {
		c.flushBatch(number)
	}
	if polling {
		c.pollFor(s)
	}
	return nil
}

// enqueue records the call as unanswered, and lines up its requests. The post lock is held.
func (c *conn) enqueue(s *slot, deadline redial.Instant) error {
	if err := c.qp.Err(); err != nil {
		c.fail(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.Err() != nil:
		return redial.ErrInterrupted
	case len(c.unanswered) >= c.pool.limit:
		return errGrantShrank
	}
	p := &c.post
	before := len(p.requests)
	p.requests = append(s.lease.AppendExpose(p.requests), verbs.SendRequest{Op: verbs.OpSend, Local: s.send.segment.Slice(0, s.length)})
	p.count += uint64(len(p.requests) - before)
	p.inFlight.Store(int32(c.pool.taken))
	s.state, s.deadline, s.lastRequest = slotSent, deadline, p.count
	c.unanswered[s.xid] = s
	if s.plan.exposes() {
		c.memoryWait.addHolder()
	}
	return nil
}

// flushBatch posts the batch with the given number, unless someone else has.
func (c *conn) flushBatch(number uint64) {
	p := &c.post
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
