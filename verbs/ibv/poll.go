//go:build ibverbs && linux && cgo

package ibv

import "github.com/nfsrdma/nfsrdma/internal/transport/sockio"

// SetPolling implements [verbs.Poller]. When polling ends, a goroutine arms the queue, because that runs the handler
// for what came meanwhile, and SetPolling must not.
func (q *queuePair) SetPolling(on bool) {
	q.polling.Store(on)
	q.mu.Lock()
	defer q.mu.Unlock()
	if !on && !q.closing {
		q.running.Go(func() { q.cq.locked(q.cq.poll) })
	}
}

func (q *queuePair) Poll() {
	cq, found := q.cq, false
	if cq.vector.mu.TryLock() {
		found = !cq.destroyed && cq.pollOnce(false)
		cq.vector.mu.Unlock()
	}
	if !found {
		sockio.Yield()
	}
}
