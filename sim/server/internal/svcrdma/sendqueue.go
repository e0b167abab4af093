package svcrdma

import (
	"slices"
	"sync"

	"github.com/nfsrdma/nfsrdma/verbs"
)

const sendBuffers = 128

// A sendQueue keeps a queue pair's send queue from overflowing, and lends the buffers of its Sends.
//
// Requests are numbered from 1, and a completion frees every request up to its own. Fewer than half of the queue's
// entries, and of the buffers, ever follow the last signalled request, and no post takes more than half of the
// queue. So whoever waits for room has a completion coming.
type sendQueue struct {
	qp       verbs.QueuePair
	depth    uint64
	messages buffers

	// posting keeps the requests' numbers in the order of the queue. It is held while waiting for room, and taken
	// before mu. It guards the numbers of the last posted and the last signalled request, the next message buffer to
	// use, and for each buffer the number of the last Send from it.
	posting   sync.Mutex
	posted    uint64
	signalled uint64
	nextSlot  int
	lastUse   [sendBuffers]uint64

	// The completion handler collects the Sends of the replies that it makes itself in gathered, to post them all at
	// once. While gathering is set it holds posting. No other goroutine uses these fields.
	gathering bool
	gathered  []verbs.SendRequest

	mu        sync.Mutex
	completed uint64
	waiters   []waiter
}

type waiter struct {
	id   uint64
	wake chan<- struct{}
}

func newSendQueue(depth int, messages buffers) *sendQueue {
	return &sendQueue{depth: uint64(depth), messages: messages}
}

// post queues requests, and returns the number of the last. If message is not nil, the last request is the Send of
// a copy of it. wake is the caller's own channel, with room for one.
func (q *sendQueue) post(requests []verbs.SendRequest, message []byte, wake chan struct{}) (uint64, error) {
	q.posting.Lock()
	defer q.posting.Unlock()
	if message != nil {
		if err := q.wait(q.lastUse[q.nextSlot], wake); err != nil {
			return 0, err
		}
		q.load(requests, message)
	}
	for len(requests) > 0 {
		n := min(len(requests), int(max(q.depth/2, 1)))
		if err := q.postPart(requests[:n], wake); err != nil {
			return 0, err
		}
		requests = requests[n:]
	}
	return q.posted, nil
}

// load copies message to the next buffer, which must be free, and makes the last of requests send it.
func (q *sendQueue) load(requests []verbs.SendRequest, message []byte) {
	slot := q.nextSlot
	room, local := q.messages.at(slot, len(message))
	copy(room, message)
	requests[len(requests)-1].Local = local
	q.lastUse[slot], q.nextSlot = q.posted+uint64(len(requests)), (slot+1)%sendBuffers
}

// number gives each request its ID, and signals enough of them that a waiter always has a completion coming.
func (q *sendQueue) number(requests []verbs.SendRequest) {
	for i := range requests {
		q.posted++
		r := &requests[i]
		r.ID = q.posted
		if r.Signaled = r.Signaled || q.posted-q.signalled >= min(q.depth, sendBuffers)/2; r.Signaled {
			q.signalled = q.posted
		}
	}
}

// reserve reports whether the completion handler can gather one more Send without waiting. It may take the posting lock
// even if it reports false, so the handler must call postGathered before it returns.
func (q *sendQueue) reserve() bool {
	if q.gathering = q.gathering || q.posting.TryLock(); !q.gathering {
		return false
	}
	// The handler is the only writer of completed.
	return q.lastUse[q.nextSlot] <= q.completed && q.posted < q.completed+q.depth
}

func (q *sendQueue) gather(send verbs.SendRequest, message []byte) {
	q.gathered = append(q.gathered, send)
	last := q.gathered[len(q.gathered)-1:]
	q.load(last, message)
	q.number(last)
}

func (q *sendQueue) postGathered() (err error) {
	if !q.gathering {
		return nil
	}
	if len(q.gathered) > 0 {
		err = q.qp.PostSend(q.gathered)
	}
	q.gathered, q.gathering = q.gathered[:0], false
	q.posting.Unlock()
	return err
}

func (q *sendQueue) postPart(requests []verbs.SendRequest, wake chan struct{}) error {
	q.number(requests)
	if q.posted > q.depth {
		if err := q.wait(q.posted-q.depth, wake); err != nil {
			return err
		}
	}
	return q.qp.PostSend(requests)
}

// wait returns once request id is known to be complete, or the queue pair has failed.
func (q *sendQueue) wait(id uint64, wake chan struct{}) error {
	// The condition is checked again after each wake-up, which may be left over from a wait that ended when the queue
	// pair failed.
	for q.addWaiter(id, wake) {
		select {
		case <-wake:
		case <-q.qp.Done():
			return q.qp.Err()
		}
	}
	return nil
}

// addWaiter arranges for a value on wake when request id completes. It reports false if the request is complete
// already.
func (q *sendQueue) addWaiter(id uint64, wake chan<- struct{}) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.completed >= id {
		return false
	}
	q.waiters = append(q.waiters, waiter{id, wake})
	return true
}

// complete records that all requests up to id are complete, and wakes their waiters. It runs in the completion handler,
// so it must not block.
func (q *sendQueue) complete(id uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.completed = id
	q.waiters = slices.DeleteFunc(q.waiters, func(w waiter) bool {
		if w.id > id {
			return false
		}
		select {
		case w.wake <- struct{}{}:
		default: // The waiter left when the queue pair failed.
		}
		return true
	})
}
