package hca

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A memoryLink is one direction of a connection on a Fabric. The poster does the copying.
type memoryLink struct {
	fabric    *Fabric
	near, far *queuePair
	ends      [2]string // The host:port addresses of the connection.
	// bound is the address that near holds until it is closed, if it is the dialer.
	bound string
	// kicks counts requests to look for work. The goroutine that raises it from zero does the work until it is zero
	// again.
	kicks atomic.Int32
}

func (l *memoryLink) kick() {
	if l.kicks.Add(1) > 1 {
		return
	}
	for seen := int32(1); seen > 0; seen = l.kicks.Add(-seen) {
		for !l.fabric.holds(l) {
			t, ok := l.near.take()
			if !ok {
				break
			}
			l.carry(&t)
		}
	}
}

func (l *memoryLink) carry(t *transfer) {
	var err error
	switch t.op {
	case verbs.OpWrite:
		err = l.rdma(t, verbs.RemoteWrite)
	case verbs.OpRead:
		err = l.rdma(t, verbs.RemoteRead)
	default:
		err = l.send(t)
	}
	if err != nil {
		l.fail(t, err)
		return
	}
	l.near.finish(t.index, nil)
	l.near.cq.vector.notify()
	l.far.cq.vector.notify()
}

// fail gives each end its own view of what went wrong.
func (l *memoryLink) fail(t *transfer, err error) {
	v, ok := errors.AsType[violation](err)
	// Err would miss a far end that is fenced but still failing, and the request would be blamed for the disconnect.
	l.far.mu.Lock()
	ended := l.far.err != nil
	l.far.mu.Unlock()
	switch {
	case ended:
		l.near.fail(errPeerClosed)
	case ok:
		l.near.setError(t.index, peerError(v.cause))
		l.far.fail(v)
	default:
		l.near.finish(t.index, err)
	}
}

func (l *memoryLink) rdma(t *transfer, right verbs.Access) error {
	if err := l.far.Err(); err != nil {
		return err
	}
	remote, err := l.far.resolve(t.remote, right)
	if err != nil {
		return err
	}
	return copySpan(&t.memory, &remote, right == verbs.RemoteWrite)
}

func (l *memoryLink) send(t *transfer) error {
	room, err := l.far.nextReceive()
	if err != nil {
		return err
	}
	if t.memory.length > room.length {
		return l.far.failReceive(errTooLong)
	}
	if err := copySpan(&t.memory, &room, true); err != nil {
		return err
	}
	return l.far.received(t.memory.length, t.op == verbs.OpSendInvalidate, t.remote.Key)
}

// copySpan copies the length of near, outward to far or inward from it.
func copySpan(near, far *span, outward bool) error {
	if !near.hold() {
		return verbs.ErrLocalProtection
	}
	defer near.release()
	if !far.hold() {
		return refused(iwarp.CauseSTag)
	}
	defer far.release()
	to, from := near, far
	if outward {
		to, from = far, near
	}
	for done := 0; done < near.length; {
		done += copy(to.run(done), from.run(done))
	}
	return nil
}

var errPeerClosed = fmt.Errorf("%w by the peer", verbs.ErrDisconnected)

func (l *memoryLink) abort(err error) {
	if l.fabric.holds(l) {
		return
	}
	if v, ok := errors.AsType[violation](err); ok {
		l.far.fail(terminatedByPeer(v.cause))
		return
	}
	l.far.fail(errPeerClosed)
}

// resume does what a silence has put off.
func (l *memoryLink) resume() {
	if err := l.near.Err(); err != nil {
		l.abort(err)
	} else {
		l.kick()
	}
}

func (l *memoryLink) wait() { l.fabric.unbind(l.bound) }
