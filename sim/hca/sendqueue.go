package hca

import (
	"fmt"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A sendQueue is a ring of requests that run and complete in order. Its counts only grow:
//
//	retired <= completed <= started <= posted <= retired + len(ring)
type sendQueue struct {
	ring                       []workRequest
	posted, started, completed uint64
	retired                    atomic.Uint64 // Advanced as signalled completions reach the handler.
	reads, maxReads            int
}

type workRequest struct {
	verbs.SendRequest
	finished bool
	err      error
	// asked is whether Hooks.Request has been asked about the request, and stalled whether it answered Stall.
	asked, stalled bool
}

func (s *sendQueue) at(index uint64) *workRequest { return &s.ring[index%uint64(len(s.ring))] }

// A transfer is a request that needs the link, with its local memory checked.
type transfer struct {
	index  uint64
	op     verbs.Opcode
	local  verbs.Segment
	memory span
	// remote is the peer's memory. Its Length is that of local.
	remote verbs.Segment
}

func (q *queuePair) PostSend(requests []verbs.SendRequest) error {
	q.mu.Lock()
	err := q.enqueue(requests)
	_, forLink := q.advance()
	q.unlock()
	if forLink {
		q.link.kick()
	}
	q.cq.vector.notify()
	return err
}

func (q *queuePair) enqueue(requests []verbs.SendRequest) error {
	s := &q.sq
	if used := s.posted - s.retired.Load(); used+uint64(len(requests)) > uint64(len(s.ring)) {
		q.device.refusedPosts.Add(1)
		return fmt.Errorf("hca: %d of %d send queue entries are taken, and %d more do not fit: %w",
			used, len(s.ring), len(requests), verbs.ErrQueueFull)
	}
	for i := range requests {
		if !q.accepts(&requests[i]) {
			return fmt.Errorf("hca: post %v: %w", requests[i].Op, verbs.ErrInvalidRequest)
		}
	}
	for i := range requests {
		*s.at(s.posted) = workRequest{SendRequest: requests[i]}
		s.posted++
	}
	if q.err != nil {
		q.flushSends()
	}
	return nil
}

func (q *queuePair) accepts(r *verbs.SendRequest) bool {
	switch r.Op {
	case verbs.OpSend, verbs.OpWrite:
		return true
	case verbs.OpSendInvalidate:
		return q.device.config.Profile.RemoteInvalidation
	case verbs.OpRead:
		return q.sq.maxReads > 0
	case verbs.OpFastRegister, verbs.OpLocalInvalidate:
		f, ok := r.Region.(*fastRegion)
		return ok && f.domain == q.domain
	default:
		return false
	}
}

// advance runs the requests at the front that need no link. It returns the next one, if the link may start it now.
// The lock is held.
func (q *queuePair) advance() (*workRequest, bool) {
	s := &q.sq
	for q.err == nil && s.started < s.posted {
		w := s.at(s.started)
		// An invalidation is fenced, as on rxe: an earlier request may still be using the region.
		fenced := w.Op == verbs.OpLocalInvalidate && s.completed < s.started
		if fenced || w.Op == verbs.OpRead && s.reads == s.maxReads || !q.inject(w) {
			break
		}
		f, _ := w.Region.(*fastRegion)
		var err error
		switch w.Op {
		case verbs.OpFastRegister:
			err = f.register(q)
		case verbs.OpLocalInvalidate:
			err = f.invalidate(q)
		default:
			return w, true
		}
		s.started++
		q.settle(w, err)
	}
	return nil, false
}

// take hands the link its next transfer.
func (q *queuePair) take() (transfer, bool) {
	q.mu.Lock()
	defer q.unlock()
	w, ok := q.advance()
	if !ok {
		return transfer{}, false
	}
	var right verbs.Access
	if w.Op == verbs.OpRead {
		right = verbs.ReadSink
		q.sq.reads++
	}
	memory, err := q.resolve(w.Local, right)
	if err != nil {
		q.failRequest(w, verbs.ErrLocalProtection)
		return transfer{}, false
	}
	t := transfer{index: q.sq.started, op: w.Op, local: w.Local, memory: memory, remote: w.Remote}
	t.remote.Length = w.Local.Length
	q.sq.started++
	return t, true
}

// finish ends the transfer at index, and reports whether take has more work. The link must then call the vector's
// notify.
func (q *queuePair) finish(index uint64, err error) (more bool) {
	q.mu.Lock()
	defer q.unlock()
	if q.err != nil {
		return false
	}
	w := q.sq.at(index)
	if w.Op == verbs.OpRead {
		q.sq.reads--
	}
	q.settle(w, err)
	_, more = q.advance()
	return more
}

// setError makes the transfer at index complete with err, not as flushed, when the connection ends.
func (q *queuePair) setError(index uint64, err error) {
	q.mu.Lock()
	defer q.unlock()
	if q.err == nil {
		q.sq.at(index).err = err
	}
}

// settle records the end of w, and completes every request that no unfinished one precedes.
func (q *queuePair) settle(w *workRequest, err error) {
	if err != nil {
		q.failRequest(w, err)
		return
	}
	w.finished = true
	for s := &q.sq; s.completed < s.started && s.at(s.completed).finished; {
		q.completeSend(nil)
	}
}

func (q *queuePair) failRequest(w *workRequest, err error) {
	w.err = err
	q.failLocked(fmt.Errorf("%v failed: %w", w.Op, err))
}

func (q *queuePair) completeSend(err error) {
	s := &q.sq
	w := s.at(s.completed)
	s.completed++
	if w.Signaled || err != nil {
		q.complete(verbs.Completion{ID: w.ID, Op: w.Op, Err: err}, retirement{&s.retired, s.completed})
	}
}

func (q *queuePair) flushSends() {
	s := &q.sq
	s.started = s.posted
	for s.completed < s.posted {
		err := s.at(s.completed).err
		if err == nil {
			err = verbs.ErrFlushed
		}
		q.completeSend(err)
	}
}
