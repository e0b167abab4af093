package hca

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A link carries one connection's messages. It pulls work with take and reports with finish.
type link interface {
	// kick says that take may have work. It does not block.
	kick()
	// abort ends the connection, whose queue pair has failed with err. It is called once, and does not block.
	abort(err error)
	// wait returns once the aborted link has no goroutine or descriptor left.
	wait()
}

// A queuePair is usable as soon as it is made. It enters its error state at most once, and never leaves it.
type queuePair struct {
	device *Device
	domain *domain
	cq     *completionQueue
	peer   verbs.Peer
	done   chan struct{}
	failed atomic.Bool // Set after err.
	gone   sync.Once
	pinned int64
	port   uint16 // Set by the medium, before attach.

	// Guarded by the device's lock.
	holds  int
	fenced bool

	// route is set if the queue pair was dialled on a device of a Host, whose lock guards it.
	route *route

	mu       sync.Mutex
	link     link // Nil until connected.
	err      error
	abortDue bool
	sq       sendQueue
	rq       receiveQueue
}

func (pd *domain) newQueuePair(config *verbs.QPConfig) (*queuePair, error) {
	d := pd.device
	d.mayBlock()
	profile := &d.config.Profile
	if err := config.Check(profile.Attributes); err != nil {
		return nil, fmt.Errorf("hca: %w", err)
	}
	cq, ok := config.CQ.(*completionQueue)
	if !ok || cq.device != d || !cq.use(+1) {
		return nil, fmt.Errorf("hca: a queue pair needs an open completion queue of its own device: %w", verbs.ErrInvalidRequest)
	}
	q := &queuePair{device: d, domain: pd, cq: cq, done: make(chan struct{})}
	q.sq.ring = make([]workRequest, profile.queueSize(config.SendDepth))
	q.rq.ring = make([]verbs.ReceiveRequest, profile.queueSize(config.ReceiveDepth))
	q.pinned = profile.queueBytes(config.SendDepth, profile.pinnedEntries.send) +
		profile.queueBytes(config.ReceiveDepth, profile.pinnedEntries.receive)

	d.mu.Lock()
	err := pd.usable()
	if err == nil {
		if limit := profile.RealSendDepth; limit > 0 && config.SendDepth > limit {
			err = fmt.Errorf("hca: make a send queue of %d entries: %w", config.SendDepth, verbs.ErrExhausted)
		} else {
			err = d.pin(q.pinned)
		}
		if err != nil {
			d.stats.RefusedQueues++
		}
	}
	if err == nil {
		pd.children++
		d.pairs[q] = struct{}{}
	}
	d.mu.Unlock()
	if err != nil {
		cq.use(-1)
		return nil, err
	}
	return q, nil
}

// attach completes the connection. At most maxReads RDMA Reads will be outstanding.
func (q *queuePair) attach(l link, peer verbs.Peer, maxReads int) {
	q.mu.Lock()
	defer q.unlock()
	q.link, q.peer, q.sq.maxReads = l, peer, maxReads
	q.abortDue = q.err != nil
}

// unlock releases the lock, and then tells the link and the handler of a failure that came about under it.
func (q *queuePair) unlock() {
	abort, l := q.abortDue, q.link
	q.abortDue = false
	q.mu.Unlock()
	if abort {
		if l != nil {
			l.abort(q.err)
		}
		q.cq.vector.notify()
	}
}

func (q *queuePair) fail(err error) {
	q.mu.Lock()
	defer q.unlock()
	q.failLocked(err)
}

// failLocked enters the error state. It cuts off access to memory before it flushes, because a flushed request hands
// its memory back to its poster.
func (q *queuePair) failLocked(err error) {
	if q.err != nil {
		return
	}
	q.err, q.abortDue = err, true
	d := q.device
	d.mu.Lock()
	q.fenced = true
	d.drain(&q.holds)
	d.mu.Unlock()
	q.failed.Store(true)
	close(q.done)
	q.flushSends()
	q.flushReceives()
}

// complete adds a completion. The lock is held.
func (q *queuePair) complete(c verbs.Completion, frees retirement) {
	if !q.cq.add(c, frees) {
		q.failLocked(verbs.ErrCQOverflow)
	}
}

// A pollingQueuePair is a queue pair on a link whose messages a waiting caller can fetch for itself.
type pollingQueuePair struct {
	*queuePair
	verbs.Poller
	iwarp *iwarpLink
}

// Moving implements [verbs.ProgressReporter].
func (q pollingQueuePair) Moving() bool { return q.iwarp.meter.Moving(q.iwarp.raw) }

func (q *queuePair) Peer() verbs.Peer      { return q.peer }
func (q *queuePair) LocalPort() uint16     { return q.port }
func (q *queuePair) Done() <-chan struct{} { return q.done }

func (q *queuePair) Err() error {
	if !q.failed.Load() {
		return nil
	}
	return q.err
}

func (q *queuePair) Disconnect() {
	q.device.mayBlock()
	q.fail(verbs.ErrDisconnected)
}

func (q *queuePair) Close() error {
	q.Disconnect()
	if d := q.device; d.config.Profile.FastRegistration == verbs.MemoryWindows {
		d.mu.Lock()
		bound := d.hasValidWindow(func(w *region) bool { return w.owner == q })
		d.mu.Unlock()
		if bound {
			return fmt.Errorf("hca: close a queue pair with bound windows: %w", verbs.ErrBusy)
		}
	}
	q.destroy()
	return nil
}

// discard destroys a queue pair that never connected. Its maker never saw it, so its Receives are not flushed.
func (q *queuePair) discard() {
	q.mu.Lock()
	q.rq.filled = q.rq.posted
	q.failLocked(verbs.ErrDisconnected)
	q.unlock()
	q.destroy()
}

func (q *queuePair) destroy() {
	q.gone.Do(func() {
		if q.link != nil {
			q.link.wait()
		}
		q.cq.use(-1)
		d := q.device
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.pairs, q)
		d.unpin(q.pinned)
		q.domain.children--
	})
}
