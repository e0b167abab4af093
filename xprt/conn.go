package xprt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// minNullTimeout keeps a short timeo from failing the first call, for which a server may have to set much up.
const minNullTimeout = 5 * time.Second

// A conn is one connection, and a [redial.Conn]. Four kinds of goroutine work on it:
//
//	callers   take a slot, map, post, sleep; then release the memory and read the reply   (call.go)
//	handler   matches replies to slots, posts invalidations, wakes callers; never blocks  (completion.go)
//	monitor   ends the connection when it fails or a call's time is up                    (here)
//	answers   each run one call from the server, and post its reply                       (backchannel.go)
//
// The lock order is post, then mu.
type conn struct {
	*Transport
	attempt  redial.Attempt
	lane     *lane
	endpoint *endpoint
	sizes    sizes
	cq       verbs.CompletionQueue
	qp       verbs.QueuePair
	strategy reg.Strategy
	receives []buffer
	// postings holds the work request of each buffer in receives.
	postings   []verbs.ReceiveRequest
	slots      []slot
	thresholds thresholds

	// received is the header of the latest message. Only the completion handler uses it.
	received rpcrdma.Header
	post     poster
	polling  polling
	back     backchannel

	// abandoned counts the slots whose call was cancelled while the server could still use its keys. A connection that
	// fails meanwhile has probably failed because the server did.
	abandoned atomic.Int32
	failure   atomic.Pointer[error]
	// done is closed once failure is set.
	done chan struct{}
	// running counts the monitor, and the callers that hold or wait for a slot.
	running sync.WaitGroup

	mu   sync.Mutex
	pool slotPool
	// unanswered holds, by XID, the calls that have been sent and have had no reply.
	unanswered map[uint32]*slot
	lastReply  redial.Instant
	// ended is whether the queue pair is disconnected and every caller woken. It is set under both locks.
	ended bool
}

// open makes a connection with the given sizes, and checks that the server answers on it.
func (t *Transport) open(ctx context.Context, a redial.Attempt, s sizes) (*conn, error) {
	l := &t.lanes[a.Lane]
	c := &conn{Transport: t, attempt: a, lane: l, endpoint: l.endpoint, sizes: s, done: make(chan struct{}), unanswered: map[uint32]*slot{}}
	c.back.responder = t.callbacks.NewResponder()
	c.endpoint.connections.Add(1)
	err := c.allocate(t.firstVector + a.Lane)
	if err == nil {
		err = c.dial(ctx, a)
	}
	if err == nil {
		c.running.Go(c.monitor)
		// This spends the one credit of a new connection on a call that is quick to answer, and so learns the grant.
		err = a.CallNull(ctx, c, t.null(), max(t.config.Timeout, minNullTimeout))
	}
	if err != nil {
		c.fail(err)
		_ = c.Close() // The first error is the one to report.
		return nil, err
	}
	t.latest.Store(c)
	return c, nil
}

func (c *conn) allocate(vector int) (err error) {
	sizes := &c.sizes
	if c.cq, err = c.endpoint.device.CreateCQ(verbs.CQConfig{Depth: sizes.cqDepth(), Vector: vector, Handle: c.handle}); err != nil {
		return err
	}
	if c.strategy, err = c.endpoint.factory.New(sizes.segments); err != nil {
		return err
	}
	buffers := c.lane.buffers[:sizes.slots()]
	c.receives = c.lane.buffers[sizes.slots():][:sizes.receiveDepth()]
	c.back.init(c.lane.buffers[sizes.slots()+sizes.receiveDepth():][:sizes.callbacks])
	c.slots = make([]slot, len(buffers))
	pads := make([]byte, 4*len(c.slots))
	for i := range c.slots {
		c.slots[i] = slot{
			index: uint32(i), send: buffers[i], lease: c.strategy.NewLease(),
			wake: make(chan struct{}, 1), pad: pads[4*i:][:4],
		}
	}
	c.pool.init(sizes.credits, c.slots, c.keepOneCreditFrom())
	return nil
}

func (c *conn) dial(ctx context.Context, a redial.Attempt) (err error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout) // A server that is booting may accept and then say nothing.
	defer cancel()
	inline := c.sizes.inline
	ours := rpcrdma.PrivateData{SendSize: inline, ReceiveSize: inline, RemoteInvalidation: c.sizes.limits.RemoteInvalidation}
	c.qp, err = c.endpoint.pd.Dial(ctx, a.Path.Server, verbs.QPConfig{
		CQ: c.cq, SendDepth: c.sizes.sendDepth(), ReceiveDepth: c.sizes.receiveDepth(),
		PrivateData: ours.Append(nil), InboundReads: c.endpoint.attributes.MaxReads, LocalAddr: a.Path.Local, LocalPort: c.lane.lastPort,
	})
	if err != nil {
		return err
	}
	if bound, ok := c.qp.(verbs.PortReporter); ok {
		c.lane.lastPort = bound.LocalPort()
	}
	c.polling.init(c.qp, c.back.responder != nil)
	theirs, _ := rpcrdma.ParsePrivateData(c.qp.Peer().PrivateData)
	c.thresholds = thresholds{send: min(inline, theirs.ReceiveSize), receive: min(inline, theirs.SendSize)}

	// The server sends nothing until it is called, so the Receives can be posted after connecting.
	for i, b := range c.receives {
		c.postings = append(c.postings, verbs.ReceiveRequest{ID: uint64(i), Local: b.segment})
	}
	return c.qp.PostReceive(c.postings)
}

func (c *conn) Device() string        { return c.endpoint.attributes.Name }
func (c *conn) Abort(reason error)    { c.fail(reason) }
func (c *conn) Done() <-chan struct{} { return c.done }

// Status implements [redial.Conn].
func (c *conn) Status() (credits int, lastReply redial.Instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pool.limit, c.lastReply
}

func (c *conn) Err() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail records the connection's first failure, upon which the monitor ends the connection. It does not block.
func (c *conn) fail(err error) {
	// The queue pair knows the root cause of whatever followed from its failure.
	if c.qp != nil && c.qp.Err() != nil {
		err = c.qp.Err()
	}
	if errors.Is(err, verbs.ErrTooLong) {
		err = fmt.Errorf("the server sent a reply over the inline threshold of %d bytes: %w", c.thresholds.receive, err)
	}
	if c.abandoned.Load() > 0 && mayFollowCancel(err) {
		err = fmt.Errorf("%w: %w", redial.ErrCancelCost, err)
	}
	if cause := err; c.failure.CompareAndSwap(nil, &cause) {
		close(c.done)
		c.back.responder.End()
	}
}

// mayFollowCancel reports whether err could come from the server using a cancelled call's keys. That includes a bare
// disconnect, which is all that Linux's siw driver reports of a refused key.
func mayFollowCancel(err error) bool {
	return errors.Is(err, verbs.ErrRemoteAccess) || errors.Is(err, verbs.ErrDisconnected) ||
		errors.Is(err, errRevokeStuck) || errors.Is(err, errRevokeRaces)
}

func (c *conn) monitor() {
	timer := time.NewTimer(c.config.Timeout)
	defer timer.Stop()
	for c.Err() == nil {
		select {
		case <-c.done:
		case <-c.qp.Done():
			c.fail(c.qp.Err())
		case <-c.polling.idleCheck():
			c.endIdlePolling()
		case <-timer.C:
			if left := c.timeLeft(); left > 0 {
				timer.Reset(left)
			} else {
				c.fail(redial.ErrTimeout)
			}
		}
	}
	c.end()
}

// timeLeft returns the time until the earliest deadline of a call. It is at most Timeout, because a call that is sent
// later has at least that long.
func (c *conn) timeLeft() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	left, now := c.config.Timeout, redial.Now()
	for i := range c.slots {
		if s := &c.slots[i]; s.state != slotFree && (!s.answered || s.state < slotWoken) {
			left = min(left, s.deadline.Sub(now))
		}
	}
	return left
}

// end disconnects, so that the server can reach no memory, and then wakes every caller. It waits for no completion,
// since an overflow of the completion queue can lose them.
func (c *conn) end() {
	c.qp.Disconnect()
	c.post.mu.Lock()
	defer c.post.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	c.pool.rejectWaiters()
	for i := range c.slots {
		switch s := &c.slots[i]; s.state {
		case slotSent, slotRevoking:
			// A reply is of no use if its keys were not revoked. Only what the counters need is kept.
			s.reply = checkedReply{invalidated: s.reply.invalidated}
			s.wakeCaller()
		case slotLeft:
			c.recycle(s)
		}
	}
}

// Close ends the connection and releases its resources, in the order that package verbs requires.
func (c *conn) Close() error {
	c.fail(net.ErrClosed)
	c.running.Wait()
	c.endpoint.connections.Add(-1)
	err := closeAll(c.strategy, c.qp, c.cq)
	if errors.Is(c.Err(), verbs.ErrDeviceRemoved) {
		c.endpoints.retire(c.lane)
	}
	return err
}
