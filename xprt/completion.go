package xprt

import (
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

var (
	errForeignKey = fmt.Errorf("%w: the server invalidated a key of another call", rpc.ErrProtocol)
	errUninvited  = fmt.Errorf("%w: the server invalidated a key without being invited to", rpc.ErrProtocol)
)

// handle is the completion queue's handler. It must not block.
func (c *conn) handle(completions []verbs.Completion) {
	for i := range completions {
		switch done := &completions[i]; {
		case errors.Is(done.Err, verbs.ErrFlushed): // The monitor has the cause from the queue pair.
		case done.Err != nil:
			c.fail(fmt.Errorf("%v: %w", done.Op, done.Err))
		case done.Op != verbs.OpReceive:
			c.retire(done.ID)
		case c.claimReceive(done.ID):
			if s := c.receive(done); s != nil {
				c.revoke(s)
			}
		}
	}
}

// claimReceive reports whether id is that of a Receive that has not completed before. The low 32 bits of an ID are the
// buffer's index, and the rest count its postings. A repeated completion must not post the buffer a second time.
func (c *conn) claimReceive(id uint64) bool {
	posting := &c.postings[uint32(id)]
	if posting.ID != id {
		return false
	}
	posting.ID += 1 << 32
	return true
}

// retire handles a completion of the send queue: it frees the entries up to that request, and finishes the revocation
// or the answer, if any, that the request belongs to.
func (c *conn) retire(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A repeated completion must not finish the revocation of the next call in its slot.
	if c.ended || id>>slotBits <= c.pool.retired {
		return
	}
	c.pool.retire(id >> slotBits)
	switch index := int(id & noSlot); {
	case index == noSlot:
	case index >= len(c.slots):
		c.back.free <- uint32(index - len(c.slots))
	case c.slots[index].state == slotRevoking:
		c.slots[index].finishRevocation()
	}
}

// receive takes in one message. It returns the slot, if any, whose revocation must be posted.
func (c *conn) receive(done *verbs.Completion) *slot {
	index, h := int(uint32(done.ID)), &c.received
	body, err := h.Parse(c.receives[index].bytes[:done.Length])

	c.mu.Lock()
	defer c.mu.Unlock()
	var s *slot
	isCallback := err == nil && c.isCallback(h, body)
	if err == nil && !isCallback && h.Proc != rpcrdma.ProcDone {
		s = c.unanswered[h.XID]
	}
	switch {
	case c.Err() != nil:
		return nil
	case done.HasInvalidated && !c.sizes.limits.RemoteInvalidation:
		c.fail(errUninvited)
		return nil
	case done.HasInvalidated && (s == nil || !s.owns(done.Invalidated)):
		c.fail(errForeignKey)
		return nil
	case isCallback && c.back.responder != nil:
		c.acceptCallback(index, h, body)
		return nil
	case s == nil:
		// The message is malformed or answers no call, so not even its credit grant is used (RFC 8166 §4.5).
		c.counters.droppedReplies.Add(1)
		c.repost(index)
		return nil
	}
	delete(c.unanswered, h.XID)
	s.answered, c.lastReply = true, redial.Now()
	c.pool.grant(h.Credits)
	if s.state >= slotWoken {
		c.repost(index)
		if s.state == slotLeft {
			c.recycle(s)
		}
		return nil
	}
	s.reply, s.repliedAt = s.checkReply(h, body), c.lastReply
	s.reply.usable, s.reply.receive, s.reply.invalidated = true, index, done.HasInvalidated
	if done.HasInvalidated {
		s.lease.Invalidated(done.Invalidated)
	}
	if s.trace != nil {
		s.noteReply(h, done.Invalidated)
	}
	if s.claimRevocation() {
		return s
	}
	return nil
}
