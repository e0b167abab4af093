package tcprpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/callback"
	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// cancelGrace is how long a cancelled call waits for the socket to finish with its memory, before it takes the
// memory back by ending the connection.
const cancelGrace = 100 * time.Millisecond

// A conn is one TCP connection, as a [redial.Conn]. It has two goroutines, which end with it:
//
//	RoundTrip -> queue -> writeCalls -> socket -> readReplies -> pending -> RoundTrip
//
// Each borrows a call's memory for a time, and RoundTrip never returns while a loan is out. A small call that is
// alone on the connection goes past both goroutines: its caller writes it, and polls for the reply.
type conn struct {
	socket *net.TCPConn
	// queued tells writeCalls to look at the queue.
	queued  chan struct{}
	done    chan struct{}
	workers sync.WaitGroup
	reading sync.Once
	inbox   inbox
	meter   sockio.Meter
	// responder is nil without a backchannel.
	responder *callback.Responder
	// attempt is the dial that made the connection. It traces callbacks.
	attempt redial.Attempt

	mu  sync.Mutex
	err error
	// answered is whether the peer has ever replied to a call.
	answered bool
	// lastReply is when the latest reply to a waiting call ended.
	lastReply redial.Instant
	queue     []*slot
	// answers holds the records that reply to callbacks, which are written ahead of queue.
	answers [][]byte
	// pending holds, by XID, the calls that have been sent and whose reply has not begun to arrive.
	pending map[uint32]*slot
	free    []*slot
	// taken counts the slots that are in use, which are the calls in flight.
	taken  int
	direct directWriter
	// polling is whether a caller is polling for its reply.
	polling     bool
	pollBackoff batch.Backoff
}

// A slot holds the state of one call. conn.mu guards its fields, but a goroutine that has borrowed the call's memory
// may also read call and write mark.
type slot struct {
	// call is nil once the caller has returned.
	call    *rpc.Call
	timeout time.Duration
	// timer ends the connection if no reply comes. It runs from the sending until the slot is free.
	timer *time.Timer
	// wake tells the caller that the slot is settled: the call is finished, and no loan is out.
	wake chan struct{}
	mark [record.MarkSize]byte

	// sent is whether the server may have seen the call, and finished whether result and err are set. Either can come
	// without the other.
	sent, finished bool
	sentAt         redial.Instant
	// loans counts the goroutines, the writer and the reader, that are using the call's memory.
	loans  int
	result rpc.Result
	err    error
}

func newConn(socket *net.TCPConn, responder *callback.Responder) *conn {
	c := &conn{
		socket:    socket,
		responder: responder,
		queued:    make(chan struct{}, 1),
		done:      make(chan struct{}),
		pending:   make(map[uint32]*slot),
	}
	raw, _ := socket.SyscallConn() // It fails only for a nil socket.
	c.inbox.init(socket, raw)
	c.direct.init(raw)
	c.workers.Go(func() { c.end(c.writeCalls()) })
	return c
}

// startReading starts the reader with the first call and no sooner. A peer that greets in another protocol then has a
// call to fail with that error.
func (c *conn) startReading() {
	c.workers.Go(func() { c.end(c.readReplies()) })
}

func (c *conn) RoundTrip(ctx context.Context, call *rpc.Call, timeout time.Duration, _ *rpc.Trace) (rpc.Result, bool, error) {
	if len(call.Payload) > maxPayload || len(call.Sink) > maxPayload || record.MarkSize+call.Len() > maxRecord {
		return rpc.Result{}, false, fmt.Errorf("the call is too large: the limits are %d bytes of Payload or Sink, "+
			"and %d in all", maxPayload, maxRecord)
	}
	if ctx.Err() != nil {
		return rpc.Result{}, false, redial.ErrInterrupted
	}
	s, poll := c.submit(call, timeout)
	if s == nil {
		return rpc.Result{}, false, redial.ErrInterrupted
	}
	if poll {
		c.pollFor(s)
	}
	select {
	case <-s.wake:
	case <-ctx.Done():
		if left, sent := c.leave(s); left {
			return rpc.Result{}, sent, redial.ErrInterrupted
		}
		c.reclaim(s)
	}
	return c.collect(s)
}

// submit writes or queues a call, and says whether its caller must call pollFor. It returns nil if the connection has
// ended.
func (c *conn) submit(call *rpc.Call, timeout time.Duration) (s *slot, poll bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, false
	}
	if n := len(c.free); n > 0 {
		s, c.free = c.free[n-1], c.free[:n-1]
	} else {
		s = &slot{wake: make(chan struct{}, 1)}
	}
	c.taken++
	s.call, s.timeout = call, timeout
	if c.mayWriteDirectly(s) {
		if poll = !c.polling && c.pollBackoff.Try(); poll {
			c.polling = true
			c.inbox.setPolling(true)
		}
		if c.writeDirectly(s) {
			return s, poll
		}
	}
	c.queue = append(c.queue, s)
	signal(c.queued)
	return s, poll
}

// leave lets a cancelled caller return at once, unless its memory is on loan or its call has already finished.
func (c *conn) leave(s *slot) (left, sent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case s.finished:
		return false, s.sent
	case s.loans > 0:
		s.finished, s.err = true, redial.ErrInterrupted
		return false, true
	case s.sent:
		s.call = nil // The slot keeps its timer until the reply comes.
		return true, true
	default:
		c.queue = slices.DeleteFunc(c.queue, func(other *slot) bool { return other == s })
		c.recycle(s)
		return true, false
	}
}

// reclaim waits for the loans of a cancelled call to end, and forces that if the peer has stalled.
func (c *conn) reclaim(s *slot) {
	grace := time.NewTimer(cancelGrace)
	defer grace.Stop()
	select {
	case <-s.wake:
	case <-grace.C:
		c.end(errors.New("a call was cancelled while the server stalled in the middle of it"))
		<-s.wake
	}
}

// collect takes the outcome of a settled slot.
func (c *conn) collect(s *slot) (rpc.Result, bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result, sent, err := s.result, s.sent, s.err
	if c.pending[xidOf(s.call)] == s {
		s.call = nil // Cancelled while it was being written; the reply is still due.
	} else {
		c.recycle(s)
	}
	return result, sent, err
}

func (c *conn) recycle(s *slot) {
	if s.timer != nil {
		s.timer.Stop()
	}
	*s = slot{timer: s.timer, wake: s.wake}
	c.free = append(c.free, s)
	c.taken--
}

// finish gives a slot its outcome, unless it has one.
func (s *slot) finish(result rpc.Result, err error) {
	if !s.finished {
		s.finished, s.result, s.err = true, result, err
		s.wakeIfSettled()
	}
}

func (s *slot) endLoan() {
	s.loans--
	s.wakeIfSettled()
}

func (s *slot) wakeIfSettled() {
	if s.finished && s.loans == 0 {
		signal(s.wake)
	}
}

// end ends the connection, unless it has ended. Closing the socket ends every loan.
func (c *conn) end(reason error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	c.err = reason
	c.workers.Add(1) // Close waits for the socket to close, because the next connection wants its port.
	defer c.workers.Done()
	close(c.done)
	c.responder.End()
	outcome := redial.ErrInterrupted
	if !c.answered && errors.Is(reason, rpc.ErrProtocol) {
		outcome = reason // This is no RPC server, so sending again cannot help.
	}
	for _, s := range c.queue {
		s.finish(rpc.Result{}, outcome)
	}
	for _, s := range c.pending {
		s.timer.Stop()
		s.finish(rpc.Result{}, outcome)
	}
	c.queue, c.pending = nil, nil
	c.mu.Unlock()

	if !errors.Is(reason, net.ErrClosed) {
		// A reset drops unsent bytes, which must not arrive after their resend, and frees the port at once.
		_ = c.socket.SetLinger(0)
	}
	_ = c.socket.Close()
}

// Probe is RoundTrip, since no call waits for a credit over TCP.
func (c *conn) Probe(ctx context.Context, call *rpc.Call, timeout time.Duration, trace *rpc.Trace) (rpc.Result, bool, error) {
	return c.RoundTrip(ctx, call, timeout, trace)
}

func (c *conn) Moving() bool          { return c.meter.Moving(c.inbox.raw) }
func (c *conn) Abort(reason error)    { c.end(reason) }
func (*conn) Device() string          { return "" }
func (c *conn) Done() <-chan struct{} { return c.done }

func (c *conn) Status() (credits int, lastReply redial.Instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return 0, c.lastReply
}

func (c *conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *conn) Close() error {
	c.end(net.ErrClosed)
	c.workers.Wait()
	return nil
}

func xidOf(call *rpc.Call) uint32 { return binary.BigEndian.Uint32(call.Head) }

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
