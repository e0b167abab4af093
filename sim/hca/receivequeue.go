package hca

import (
	"fmt"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A receiveQueue is a ring of Receives, with retired <= filled <= posted <= retired + len(ring).
type receiveQueue struct {
	ring           []verbs.ReceiveRequest
	posted, filled uint64
	retired        atomic.Uint64
}

var (
	errNoReceive  = violation{verbs.ErrNoReceive, iwarp.CauseNoBuffer}
	errTooLong    = violation{verbs.ErrTooLong, iwarp.CauseTooLong}
	errBadReceive = violation{verbs.ErrLocalProtection, iwarp.CauseLocal}
)

func (r *receiveQueue) at(index uint64) *verbs.ReceiveRequest {
	return &r.ring[index%uint64(len(r.ring))]
}

func (q *queuePair) PostReceive(requests []verbs.ReceiveRequest) error {
	q.mu.Lock()
	r := &q.rq
	if r.posted-r.retired.Load()+uint64(len(requests)) > uint64(len(r.ring)) {
		q.unlock()
		q.device.refusedPosts.Add(1)
		return fmt.Errorf("hca: %d more Receives do not fit in %d entries: %w", len(requests), len(r.ring), verbs.ErrQueueFull)
	}
	for _, request := range requests {
		*r.at(r.posted) = request
		r.posted++
	}
	failed := q.err != nil
	if failed {
		q.flushReceives()
	}
	q.unlock()
	if failed {
		q.cq.vector.notify()
	}
	return nil
}

// nextReceive returns the room for the Send that is arriving. The link ends it with received or failReceive.
func (q *queuePair) nextReceive() (span, error) {
	q.mu.Lock()
	defer q.unlock()
	if q.rq.filled == q.rq.posted {
		return span{}, errNoReceive
	}
	room, err := q.resolve(q.rq.at(q.rq.filled).Local, verbs.LocalWrite)
	if err != nil {
		q.failReceiveLocked(errBadReceive)
		return span{}, errBadReceive
	}
	return room, nil
}

// received completes the Receive at the front. The link must then call the vector's notify or dispatch.
func (q *queuePair) received(length int, invalidate bool, key verbs.Key) error {
	c := verbs.Completion{Length: uint32(length)}
	if invalidate {
		if err := q.invalidateForPeer(key); err != nil {
			return err
		}
		c.Invalidated, c.HasInvalidated = key, true
	}
	q.mu.Lock()
	defer q.unlock()
	if q.err == nil {
		q.completeReceive(c)
	}
	return q.err
}

// failReceive ends the Receive at the front, and the connection, with v, which it returns.
func (q *queuePair) failReceive(v violation) error {
	q.mu.Lock()
	defer q.unlock()
	q.failReceiveLocked(v)
	return v
}

func (q *queuePair) failReceiveLocked(v violation) {
	if q.err == nil {
		q.completeReceive(verbs.Completion{Err: v.kind})
		q.failLocked(v)
	}
}

func (q *queuePair) completeReceive(c verbs.Completion) {
	r := &q.rq
	c.ID, c.Op = r.at(r.filled).ID, verbs.OpReceive
	r.filled++
	q.complete(c, retirement{&r.retired, r.filled})
}

func (q *queuePair) flushReceives() {
	for q.rq.filled < q.rq.posted {
		q.completeReceive(verbs.Completion{Err: verbs.ErrFlushed})
	}
}

// peerError returns what this side's request fails with when the peer reports cause.
func peerError(cause iwarp.Cause) error {
	switch {
	case cause.Protection():
		return verbs.ErrRemoteAccess
	case cause == iwarp.CauseNoBuffer:
		return verbs.ErrNoReceive
	default:
		return verbs.ErrLink
	}
}

func terminatedByPeer(cause iwarp.Cause) error {
	return fmt.Errorf("%w: terminated by the peer: %w", peerError(cause), cause)
}
