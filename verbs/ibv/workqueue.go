//go:build ibverbs && linux && cgo

package ibv

/*
#cgo noescape shim_post_send
#cgo nocallback shim_post_send
#cgo noescape shim_post_receive
#cgo nocallback shim_post_receive
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A workQueue is the package's copy of a send or receive queue. The driver knows a request by its count in it.
type workQueue struct {
	// ring holds, for each request, the completion that it will have if it succeeds.
	ring              []verbs.Completion
	posted, completed uint64
}

// receiveBit marks the driver's IDs of the receive queue. A failed completion does not say which queue it is from.
const receiveBit = 1 << 63

func (w *workQueue) at(count uint64) *verbs.Completion { return &w.ring[count%uint64(len(w.ring))] }

func (w *workQueue) checkRoom(n int) error {
	if used := int(w.posted - w.completed); used+n > len(w.ring) {
		return fmt.Errorf("ibv: %d of %d entries are taken, and %d more do not fit: %w", used, len(w.ring), n, verbs.ErrQueueFull)
	}
	return nil
}

func (w *workQueue) push(id uint64, op verbs.Opcode) C.uint64_t {
	*w.at(w.posted) = verbs.Completion{ID: id, Op: op}
	w.posted++
	return C.uint64_t(w.posted - 1)
}

// flush completes the requests before end.
func (w *workQueue) flush(completions []verbs.Completion, end uint64) []verbs.Completion {
	for ; w.completed < end; w.completed++ {
		c := *w.at(w.completed)
		if c.Err == nil {
			c.Err = verbs.ErrFlushed
		}
		completions = append(completions, c)
	}
	return completions
}

func (q *queuePair) PostSend(requests []verbs.SendRequest) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.sq.checkRoom(len(requests)); err != nil || len(requests) == 0 {
		return err
	}
	for i := range requests {
		if !q.accepts(&requests[i]) {
			return fmt.Errorf("ibv: post %v: %w", requests[i].Op, verbs.ErrInvalidRequest)
		}
	}
	q.sends = q.sends[:0]
	for i := range requests {
		q.sends = append(q.sends, q.describe(&requests[i]))
	}
	if q.err == nil {
		q.posted(C.shim_post_send(q.qp, &q.sends[0], C.int(len(q.sends))))
	} else {
		q.flushSoon()
	}
	return nil
}

func (q *queuePair) accepts(r *verbs.SendRequest) bool {
	switch r.Op {
	case verbs.OpSend, verbs.OpWrite:
		return true
	case verbs.OpRead:
		return q.mayRead
	case verbs.OpFastRegister, verbs.OpLocalInvalidate:
		w, ok := r.Region.(*window)
		return ok && w.domain == q.domain
	default:
		return false
	}
}

// describe enters r in the send queue, and returns it in the shim's terms.
func (q *queuePair) describe(r *verbs.SendRequest) C.struct_shim_send {
	send := C.struct_shim_send{
		id: q.sq.push(r.ID, r.Op), opcode: C.IBV_WR_SEND,
		addr: C.uint64_t(r.Local.Addr), length: C.uint32_t(r.Local.Length), lkey: C.uint32_t(r.Local.Key),
		remote_addr: C.uint64_t(r.Remote.Addr), rkey: C.uint32_t(r.Remote.Key),
	}
	if r.Signaled {
		send.signaled = 1
	}
	w, _ := r.Region.(*window)
	switch {
	case q.err != nil || r.Op == verbs.OpSend:
	case r.Op == verbs.OpWrite:
		send.opcode = C.IBV_WR_RDMA_WRITE
	case r.Op == verbs.OpRead:
		send.opcode = C.IBV_WR_RDMA_READ
	case r.Op == verbs.OpFastRegister && w.bind(q, &send):
	case r.Op == verbs.OpLocalInvalidate && w.invalidate(q, &send):
	default:
		q.sq.at(uint64(send.id)).Err = verbs.ErrRegionState
		q.failLocked(fmt.Errorf("%v failed: %w", r.Op, verbs.ErrRegionState))
	}
	return send
}

func (q *queuePair) PostReceive(requests []verbs.ReceiveRequest) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.rq.checkRoom(len(requests)); err != nil || len(requests) == 0 {
		return err
	}
	q.receives = q.receives[:0]
	for _, r := range requests {
		q.receives = append(q.receives, C.struct_shim_receive{
			id:   q.rq.push(r.ID, verbs.OpReceive) | receiveBit,
			addr: C.uint64_t(r.Local.Addr), length: C.uint32_t(r.Local.Length), lkey: C.uint32_t(r.Local.Key),
		})
	}
	if q.err == nil {
		q.posted(C.shim_post_receive(q.qp, &q.receives[0], C.int(len(q.receives))))
	} else {
		q.flushSoon()
	}
	return nil
}

// posted ends the connection if the driver refused a post, part of which it may have taken.
func (q *queuePair) posted(result C.int) {
	if err := errnoOf(result); err != nil {
		q.failLocked(fmt.Errorf("%w: the driver refused a work request: %w", verbs.ErrLink, err))
	}
}

// invalidatedFlags mark a Send With Invalidate. rxe reports one in the bit that is meant for checksums.
const invalidatedFlags = C.IBV_WC_WITH_INV | C.IBV_WC_IP_CSUM_OK

// complete translates one of the driver's completions, and appends the result.
func (q *queuePair) complete(completions []verbs.Completion, wc *C.struct_ibv_wc) []verbs.Completion {
	q.mu.Lock()
	defer q.mu.Unlock()
	w, count := &q.sq, uint64(wc.wr_id)&^receiveBit
	if wc.wr_id&receiveBit != 0 {
		w = &q.rq
	}
	if count < w.completed || count >= w.posted {
		return completions // It has been flushed from the copy.
	}
	c := w.at(count)
	switch err := statusError(wc.status, c.Op); {
	case errors.Is(err, verbs.ErrFlushed):
		q.failLocked(errPeerClosed) // Or some error of which the driver says nothing more.
		return w.flush(completions, count+1)
	case err != nil:
		c.Err = err
		q.failLocked(fmt.Errorf("%v failed: %w", c.Op, err))
	case c.Op == verbs.OpReceive:
		c.Length = uint32(wc.byte_len)
		if c.HasInvalidated = wc.wc_flags&invalidatedFlags != 0; c.HasInvalidated {
			c.Invalidated = *(*verbs.Key)(unsafe.Pointer(&wc.anon0)) // The union of imm_data and invalidated_rkey.
			q.domain.invalidatedByPeer(c.Invalidated)
		}
	}
	w.completed = count + 1 // The unsignalled requests before it succeeded.
	return append(completions, *c)
}

func statusError(status C.enum_ibv_wc_status, op verbs.Opcode) error {
	switch status {
	case C.IBV_WC_SUCCESS:
		return nil
	case C.IBV_WC_WR_FLUSH_ERR:
		return verbs.ErrFlushed
	case C.IBV_WC_LOC_LEN_ERR:
		return verbs.ErrTooLong
	case C.IBV_WC_LOC_PROT_ERR, C.IBV_WC_LOC_ACCESS_ERR:
		return verbs.ErrLocalProtection
	case C.IBV_WC_LOC_QP_OP_ERR:
		// This is rxe's word for an oversized Send, and siw's for a bad local key.
		if op == verbs.OpReceive {
			return verbs.ErrTooLong
		}
		return verbs.ErrLocalProtection
	case C.IBV_WC_MW_BIND_ERR:
		return verbs.ErrRegionState
	case C.IBV_WC_REM_ACCESS_ERR:
		return verbs.ErrRemoteAccess
	case C.IBV_WC_RNR_RETRY_EXC_ERR:
		return verbs.ErrNoReceive
	default:
		return fmt.Errorf("%w: %s", verbs.ErrLink, C.GoString(C.ibv_wc_status_str(status)))
	}
}
