package xprt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	// replyGrace is how long a cancelled call with chunks still waits for its reply. A healthy server is about to use
	// the keys, and would end the connection on finding them revoked.
	replyGrace = 20 * time.Millisecond
	// revokeGrace is how long it then waits for its invalidation, before it ends the connection instead.
	revokeGrace = 100 * time.Millisecond
)

var (
	errGrantShrank = errors.New("the credit grant shrank")
	errRevokeStuck = errors.New("a cancelled call's memory could not be taken back in time")
	errRevokeRaces = errors.New("a cancelled call's memory could not be taken back while the server might invalidate it")
)

// RoundTrip implements [redial.Conn].
func (c *conn) RoundTrip(ctx context.Context, call *rpc.Call, timeout time.Duration, trace *rpc.Trace,
) (_ rpc.Result, sent bool, _ error) {
	return c.roundTrip(ctx, call, timeout, trace, false)
}

func (c *conn) roundTrip(ctx context.Context, call *rpc.Call, timeout time.Duration, trace *rpc.Trace, probe bool,
) (_ rpc.Result, sent bool, _ error) {
	p, err := c.sizes.plan(call, c.thresholds)
	if err != nil {
		return rpc.Result{}, false, err
	}
	if !c.enter() {
		return rpc.Result{}, false, redial.ErrInterrupted
	}
	defer c.running.Done()

	var s *slot
	start := func() (err error) {
		s, err = c.start(ctx, call, callState{plan: p, trace: trace}, timeout, probe)
		return err
	}
	if p.exposes() {
		err = c.memoryWait.retry(ctx, c.done, timeout, start)
	} else {
		err = start()
	}
	if err != nil {
		return rpc.Result{}, false, err
	}
	c.await(ctx, s)
	result, err := c.finish(s, call)
	return result, true, err
}

// enter adds a caller to c.running, unless the connection has ended. That cannot race with Close's Wait, because the
// monitor keeps the count above zero until the end.
func (c *conn) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.running.Add(1)
	}
	return !c.ended
}

// start takes a slot, maps the call's memory and sends the call. If it fails, it has given all of that back.
func (c *conn) start(ctx context.Context, call *rpc.Call, state callState, timeout time.Duration, probe bool) (*slot, error) {
	for {
		s := c.takeSlot(ctx, probe)
		if s == nil {
			return nil, redial.ErrInterrupted
		}
		s.callState = state
		err := s.marshal(call, uint32(c.sizes.credits))
		if err == nil {
			if err = c.send(s, timeout, suitsPolling(s.plan, call)); err == nil {
				c.counters.sent(s)
				return s, nil
			}
		}
		c.release(s, 0)
		c.mu.Lock()
		s.lease.Recycle()
		c.pool.put(s)
		c.mu.Unlock()
		if errors.Is(err, verbs.ErrDeviceRemoved) || c.qp.Err() != nil {
			c.fail(err) // It is the connection that has failed, not the call.
			return nil, redial.ErrInterrupted
		}
		if !errors.Is(err, errGrantShrank) {
			return nil, err
		}
	}
}

// takeSlot waits for a slot. It returns nil if ctx or the connection ends first. A probe does not wait.
func (c *conn) takeSlot(ctx context.Context, probe bool) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return nil
	}
	if probe {
		return c.pool.takeForProbe()
	}
	s, w := c.pool.take()
	if w != nil {
		c.mu.Unlock()
		select {
		case s = <-w.slot:
		case <-ctx.Done():
		}
		c.mu.Lock()
		c.pool.leave(w)
	}
	return s
}

// await returns once the slot is the caller's again: its memory is revoked, or the connection has ended.
func (c *conn) await(ctx context.Context, s *slot) {
	if ctx.Done() == nil {
		<-s.wake
		return
	}
	select {
	case <-s.wake:
		return
	case <-ctx.Done():
	}
	if s.plan.exposes() && s.wakesWithin(replyGrace) {
		return
	}
	c.mu.Lock()
	if s.state < slotWoken && !s.answered && s.plan.exposes() {
		s.abandoned = true
		c.abandoned.Add(1)
		if c.sizes.limits.RevokeAfterReply {
			// Destroying the regions alone would not do. Their binds may still be queued, the device may give their keys to
			// other calls, and the reply would end the connection anyway by invalidating a key that is gone.
			c.fail(errRevokeRaces)
			c.mu.Unlock()
			<-s.wake
			return
		}
	}
	claimed := s.claimRevocation()
	c.mu.Unlock()
	if claimed {
		c.revoke(s)
	}
	if !s.wakesWithin(revokeGrace) {
		c.fail(errRevokeStuck)
		<-s.wake
	}
}

// finish ends the lease, and only then reads the reply, which the server can no longer change.
func (c *conn) finish(s *slot, call *rpc.Call) (result rpc.Result, err error) {
	copied, released := c.release(s, s.reply.written)
	if err = redial.ErrInterrupted; s.reply.usable && released {
		if result, err = s.deliver(call); err == nil {
			result.OnWire = s.repliedAt.Sub(s.sentAt)
		}
		c.repost(s.reply.receive)
	}
	c.counters.finished(s, call, result, copied)
	if s.trace != nil {
		s.describe(s.trace, released)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	// A cancelled call keeps its credit, its keys and its timer until the server is done with it.
	if s.state = slotLeft; s.answered || c.ended {
		c.recycle(s)
	}
	return result, err
}

// release ends the lease. If the device fails to take the memory back, release disconnects, which ends the server's
// access too.
func (c *conn) release(s *slot, written int) (copied int, ok bool) {
	copied, err := s.lease.Release(written)
	if err != nil {
		c.fail(fmt.Errorf("take back exposed memory: %w", err))
		c.qp.Disconnect()
	}
	return copied, err == nil
}

// recycle frees a slot whose caller has left and whose keys the server is done with. The lock is held.
func (c *conn) recycle(s *slot) {
	s.lease.Recycle()
	if s.plan.exposes() {
		c.memoryWait.removeHolder()
	}
	if s.abandoned {
		c.abandoned.Add(-1)
	}
	s.state, s.replyScratch, s.reply, s.trace = slotFree, nil, checkedReply{}, nil
	c.pool.put(s)
}

// repost gives a receive buffer back to the device. That must precede freeing the slot, or the next call's reply could
// find no Receive.
func (c *conn) repost(receive int) {
	if err := c.qp.PostReceive(c.postings[receive:][:1]); err != nil {
		c.fail(err)
	}
}
