// Package svcrdma serves ONC RPC over RDMA (RFC 8166) the way that Linux does, on any verbs.Device.
//
//	completion handler --Receive--> worker: check the header, pull Read chunks, run the call,
//	                                        plan the reply, post the Receive again, transmit
//
// The handler itself answers the calls that have no chunk and wait for nothing, with one post for all that came
// together. Everything that can wait happens on a worker, and every wait
// also ends when the queue pair fails, so teardown needs no flushed completion.
package svcrdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// maxSendDepth is ample: a reply that needs more entries is posted in parts.
const maxSendDepth = 256

// Config holds the settings of a connection.
type Config struct {
	Device     verbs.Device
	Dispatcher *svc.Dispatcher
	// Credits is the grant, unless the device's queues are too short for it.
	Credits    int
	Inline     int
	MaxPayload int
	Vector     int
	Quirks     Quirks
	// Intercept, if set, takes over each call that has a good header.
	Intercept func(*Exchange)
	// ImmediateCalls counts the calls that are answered on the completion path.
	ImmediateCalls *atomic.Uint64
	// Logger is told of each call that gets RDMA_ERROR.
	Logger *slog.Logger
}

// Quirks are departures from RFC 8166 and RFC 8797.
type Quirks struct {
	// NoPrivateData makes the server send no private data and ignore the client's.
	NoPrivateData bool
	// LinuxHandshake uses Send With Invalidate without setting the R flag, and ignores the client's receive size.
	LinuxHandshake bool
	// CountPad rounds a Write chunk's length up, and WritePad also writes the pad.
	CountPad, WritePad bool
	// AppendReads puts all Read chunks behind the inline part, whatever their positions.
	AppendReads bool
	// SingleRead keeps to one outstanding RDMA Read.
	SingleRead bool
}

type conn struct {
	Config
	// sendSize is the inline threshold of replies.
	sendSize int
	// callbacks is the most credits to use in the reverse direction.
	callbacks int
	// invalidate is whether replies may use Send With Invalidate.
	invalidate bool

	pd       verbs.ProtectionDomain
	qp       verbs.QueuePair
	receives buffers
	sends    *sendQueue
	workers  *svc.Workers[verbs.Completion]
	back     *svc.Backchannel
	watcher  atomic.Pointer[AnswerWatcher]
	// handlerWorker is the worker with which the completion handler answers calls itself. It is nil until qp is set,
	// and stays nil if calls are intercepted.
	handlerWorker atomic.Pointer[worker]
	// accepted is closed once qp is set. A call can arrive before that.
	accepted chan struct{}
	fail     context.CancelCauseFunc
	opened   []io.Closer
}

// Serve accepts request and answers its calls until the connection fails or ctx ends. It returns the reason.
func Serve(ctx context.Context, request verbs.ConnRequest, config Config) error {
	ctx, fail := context.WithCancelCause(ctx)
	c := &conn{Config: config, accepted: make(chan struct{}), fail: fail}
	ctx, c.back = svc.NewBackchannel(ctx, c.sendCallback)
	err := c.accept(ctx, request)
	if err == nil {
		close(c.accepted)
		if c.Intercept == nil {
			c.handlerWorker.Store(newWorker(ctx, c, request.Peer().Addr))
		}
		select {
		case <-ctx.Done():
		case <-c.qp.Done():
		}
		err = cmp.Or(context.Cause(ctx), c.qp.Err())
		c.qp.Disconnect()
	}
	fail(err)
	c.back.Wait()
	if c.workers != nil {
		c.workers.Stop()
	}
	for _, resource := range slices.Backward(c.opened) {
		err = errors.Join(err, resource.Close())
	}
	return err
}

func (c *conn) accept(ctx context.Context, request verbs.ConnRequest) error {
	config, err := c.prepare(ctx, request.Peer())
	if err != nil {
		return errors.Join(err, request.Reject())
	}
	if c.qp, err = request.Accept(c.pd, config); err != nil {
		return fmt.Errorf("accept: %w", err)
	}
	c.opened = append(c.opened, c.qp)
	c.sends.qp = c.qp
	return nil
}

// negotiate settles the thresholds and the grant, and returns this side's half of the handshake.
func (c *conn) negotiate(peer verbs.Peer) verbs.QPConfig {
	device := c.Device.Attributes()
	if c.Quirks.NoPrivateData {
		peer.PrivateData, c.Inline = nil, rpcrdma.MinInline
	}
	client, _ := rpcrdma.ParsePrivateData(peer.PrivateData)
	c.sendSize = min(c.Inline, client.ReceiveSize)
	c.invalidate = client.RemoteInvalidation && device.RemoteInvalidation
	receives := min(c.Credits+callbackCredits, device.MaxReceiveDepth, device.MaxCQDepth/2)
	c.Credits = min(c.Credits, max(receives-callbackCredits, (receives+1)/2))
	c.callbacks = receives - c.Credits
	ours := rpcrdma.PrivateData{RemoteInvalidation: c.invalidate, SendSize: c.Inline, ReceiveSize: c.Inline}
	if c.Quirks.LinuxHandshake {
		c.sendSize, ours.RemoteInvalidation = c.Inline, false
	}
	config := verbs.QPConfig{
		SendDepth:     min(maxSendDepth, device.MaxSendDepth, device.MaxCQDepth-receives),
		ReceiveDepth:  receives,
		OutboundReads: min(peer.InboundReads, device.MaxReads),
	}
	if c.Quirks.SingleRead {
		config.OutboundReads = min(config.OutboundReads, 1)
	}
	if !c.Quirks.NoPrivateData {
		config.PrivateData = ours.Append(nil)
	}
	return config
}

// prepare makes everything that the queue pair needs.
func (c *conn) prepare(ctx context.Context, peer verbs.Peer) (config verbs.QPConfig, err error) {
	if config = c.negotiate(peer); config.OutboundReads < 1 {
		return config, errors.New("the client serves no RDMA Reads")
	}
	if c.pd, err = c.Device.AllocPD(); err != nil {
		return config, fmt.Errorf("allocate a protection domain: %w", err)
	}
	c.opened = append(c.opened, c.pd)
	if c.receives, err = c.newBuffers(config.ReceiveDepth, c.Inline, verbs.LocalWrite); err != nil {
		return config, err
	}
	for i := range config.ReceiveDepth {
		config.Receives = append(config.Receives, c.receive(uint64(i)))
	}
	messages, err := c.newBuffers(sendBuffers, c.sendSize, 0)
	if err != nil {
		return config, err
	}
	c.sends = newSendQueue(config.SendDepth, messages)
	// No more calls than Receives can be queued, so Submit never waits.
	c.workers = svc.NewWorkers(config.ReceiveDepth, func() func(verbs.Completion) { return newWorker(ctx, c, peer.Addr).serve })
	config.CQ, err = c.Device.CreateCQ(verbs.CQConfig{
		Depth: config.SendDepth + config.ReceiveDepth, Vector: c.Vector, Handle: c.complete,
		Overflowed: func() { c.fail(verbs.ErrCQOverflow) },
	})
	if err != nil {
		return config, fmt.Errorf("create a completion queue: %w", err)
	}
	c.opened = append(c.opened, config.CQ)
	return config, nil
}

// complete is the completion handler. It ignores failed completions, because the queue pair has then failed too, which
// ends the connection.
func (c *conn) complete(completions []verbs.Completion) {
	for _, completion := range completions {
		switch {
		case completion.Err != nil:
		case completion.Op == verbs.OpReceive:
			if !c.answerImmediately(completion) {
				c.workers.Submit(completion)
			}
		default:
			c.sends.complete(completion.ID)
		}
	}
	if err := c.sends.postGathered(); err != nil {
		c.fail(err)
	}
}

func (c *conn) receive(slot uint64) verbs.ReceiveRequest {
	_, local := c.receives.at(int(slot), c.Inline)
	return verbs.ReceiveRequest{ID: slot, Local: local}
}

// buffers is one registered region that is divided into message buffers of equal size.
type buffers struct {
	memory []byte
	region verbs.Segment
	size   int
}

func (c *conn) newBuffers(count, size int, access verbs.Access) (buffers, error) {
	memory := make([]byte, count*size)
	region, err := c.pd.Register(memory, access)
	if err != nil {
		return buffers{}, fmt.Errorf("register message buffers: %w", err)
	}
	c.opened = append(c.opened, region)
	return buffers{memory: memory, region: region.Local(), size: size}, nil
}

// at returns the first n bytes of a buffer, both as a slice and as a segment for the device.
func (b buffers) at(slot, n int) ([]byte, verbs.Segment) {
	return b.memory[slot*b.size:][:n:n], b.region.Slice(slot*b.size, n)
}
