//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/verbs"
)

var errPeerClosed = fmt.Errorf("%w by the peer", verbs.ErrDisconnected)

// A queuePair owns its connection identifier. Once connected it has one goroutine, which waits for the connection
// to fail, then stops the hardware and flushes.
type queuePair struct {
	domain  *domain
	cq      *completionQueue
	id      *identifier
	qp      *C.struct_ibv_qp
	number  uint32
	port    uint16
	peer    verbs.Peer
	mayRead bool
	lifetime

	live    context.Context // Ends with the failure.
	cancel  context.CancelFunc
	failed  atomic.Bool // Set after err.
	polling atomic.Bool
	stopped chan struct{} // Closed once the hardware is in its error state.
	running sync.WaitGroup

	mu  sync.Mutex
	err error
	// flushing is whether a flush is already due, so that no other need be started.
	flushing bool
	closing  bool
	sq, rq   workQueue
	sends    []C.struct_shim_send
	receives []C.struct_shim_receive
}

// newQueuePair makes a queue pair on id, which it owns from then on.
func (pd *domain) newQueuePair(id *identifier, config *verbs.QPConfig) (*queuePair, error) {
	cq, ok := config.CQ.(*completionQueue)
	if !ok || cq.device != pd.device || cq.adopt() != nil {
		return nil, fmt.Errorf("ibv: a queue pair needs an open completion queue of its own device: %w", verbs.ErrInvalidRequest)
	}
	if err := pd.adopt(); err != nil {
		cq.disown()
		return nil, err
	}
	attributes := C.struct_ibv_qp_init_attr{send_cq: cq.cq, recv_cq: cq.cq, qp_type: C.IBV_QPT_RC, cap: C.struct_ibv_qp_cap{
		max_send_wr: C.uint32_t(config.SendDepth), max_recv_wr: C.uint32_t(config.ReceiveDepth), max_send_sge: 1, max_recv_sge: 1,
	}}
	if result, errno := C.rdma_create_qp(id.id, pd.pd, &attributes); result != 0 {
		pd.disown()
		cq.disown()
		return nil, pd.device.queueFailed("create a queue pair", errno)
	}
	q := &queuePair{
		domain: pd, cq: cq, id: id, qp: id.id.qp, number: uint32(id.id.qp.qp_num), stopped: make(chan struct{}), flushing: true,
		sq: workQueue{ring: make([]verbs.Completion, config.SendDepth)},
		rq: workQueue{ring: make([]verbs.Completion, config.ReceiveDepth)},
	}
	q.port = fromSockaddr(C.shim_local_addr(id.id)).Port()
	q.live, q.cancel = context.WithCancel(context.Background())
	cq.locked(func() {
		cq.pairs[q.number] = q
		cq.poll() // An earlier queue pair may have left it unarmed.
	})
	pd.device.adapter.track(q, true)
	return q, nil
}

// watch is the queue pair's goroutine.
func (q *queuePair) watch() {
	for {
		event, err := q.id.next(q.live)
		if err != nil {
			q.fail(fmt.Errorf("%w: %w", verbs.ErrLink, err))
			break
		}
		if err := event.ending(); err != nil {
			// The peer's disconnect can come before the event that tells of a removal.
			if removal := q.domain.device.checkPresent(); removal != nil {
				err = fmt.Errorf("%w: %w", verbs.ErrLink, removal)
			}
			q.failAfterPolling(err)
		}
	}
	C.rdma_disconnect(q.id.id) // It fails if the peer was first.
	C.shim_to_error_state(q.qp)
	close(q.stopped)
	q.flush()
}

// flush completes whatever the driver has not.
func (q *queuePair) flush() {
	cq := q.cq
	cq.locked(func() {
		cq.poll()
		q.mu.Lock()
		cq.completions = q.rq.flush(q.sq.flush(cq.completions, q.sq.posted), q.rq.posted)
		q.flushing = false
		q.mu.Unlock()
		cq.deliver()
	})
}

// flushSoon arranges a flush for a request that was posted in the error state. The lock is held.
func (q *queuePair) flushSoon() {
	if !q.flushing && !q.closing {
		q.flushing = true
		q.running.Go(q.flush)
	}
}

// failAfterPolling polls before it fails the queue pair, because a failed completion gives a better reason than an
// event does. siw raises the event first, from inside the post, so it also waits for that post.
func (q *queuePair) failAfterPolling(err error) {
	q.mu.Lock()
	settled := q.err != nil
	q.mu.Unlock()
	if settled {
		return
	}
	q.cq.locked(q.cq.poll)
	q.fail(err)
}

func (q *queuePair) fail(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failLocked(err)
}

func (q *queuePair) failLocked(err error) {
	if q.err == nil {
		q.err = err
		q.failed.Store(true)
		q.cancel()
	}
}

func (q *queuePair) Peer() verbs.Peer      { return q.peer }
func (q *queuePair) LocalPort() uint16     { return q.port }
func (q *queuePair) Done() <-chan struct{} { return q.live.Done() }

func (q *queuePair) Err() error {
	if !q.failed.Load() {
		return nil
	}
	return q.err
}

func (q *queuePair) Disconnect() {
	q.fail(verbs.ErrDisconnected)
	<-q.stopped
}

func (q *queuePair) Close() error {
	q.Disconnect()
	return q.end("queue pair", q.destroy)
}

// destroy releases the queue pair's resources. It also works on one that never connected.
func (q *queuePair) destroy() error {
	q.fail(verbs.ErrDisconnected)
	q.mu.Lock()
	q.closing = true
	q.mu.Unlock()
	q.running.Wait()
	q.domain.device.adapter.track(q, false)
	q.cq.locked(func() { delete(q.cq.pairs, q.number) })
	if err := destroyed(C.ibv_destroy_qp(q.qp)); err != nil {
		return err
	}
	q.id.id.qp = nil
	q.id.close()
	q.cq.disown()
	q.domain.disown()
	return nil
}
