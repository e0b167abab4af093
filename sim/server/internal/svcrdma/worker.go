package svcrdma

import (
	"context"
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// These errors mean that the client sent a bad message. Any other error ends the connection at once.
var (
	// errIgnored gets no reply.
	errIgnored = errors.New("the message is not a call")
	// errChunk gets ERR_CHUNK.
	errChunk = errors.New("the call's header or chunks are unusable")
	// errPosition gets ERR_CHUNK, and then ends the connection.
	errPosition = fmt.Errorf("%w: a Read chunk's position is outside the message", errChunk)
)

// A worker takes one call at a time from its Receive to its Send. It keeps its memory from call to call.
type worker struct {
	*conn
	call   *svc.Call
	header rpcrdma.Header
	reply  reply

	// requests are the RDMA Reads or Writes being prepared, and regions the memory that they use.
	requests []verbs.SendRequest
	regions  []verbs.MemoryRegion
	repost   [1]verbs.ReceiveRequest
	wake     chan struct{}
}

func newWorker(ctx context.Context, c *conn, peer string) *worker {
	select {
	case <-c.accepted:
	case <-ctx.Done():
	}
	return &worker{conn: c, call: svc.NewCall(ctx, peer), wake: make(chan struct{}, 1)}
}

func (w *worker) serve(received verbs.Completion) {
	if w.call.Context.Err() != nil {
		return
	}
	if err := w.exchange(received); err != nil {
		w.disconnect(err)
	}
	w.deregister()
	w.call.Release()
}

// disconnect ends the connection. It disconnects the queue pair itself, because the device must have stopped using the
// call's blocks before the worker releases them.
func (w *worker) disconnect(err error) {
	if w.qp.Err() == nil {
		w.fail(err)
	}
	w.qp.Disconnect()
}

// exchange answers the call that arrived in a Receive. An error that it returns ends the connection.
func (w *worker) exchange(received verbs.Completion) error {
	message, _ := w.receives.at(int(received.ID), int(received.Length))
	inline, callErr := w.parse(message)
	if w.isAnswer(inline) {
		return w.takeAnswer(received.ID, message)
	}
	if callErr == nil && w.Intercept != nil {
		return w.intercept(received.ID, message, inline)
	}
	if callErr == nil {
		callErr = w.answer(w.assemble(inline))
	}
	if err := w.planErrorReply(callErr); err != nil {
		return err
	}
	if err := w.repostReceive(received.ID); err != nil || errors.Is(callErr, errIgnored) {
		return err
	}
	if errors.Is(callErr, errPosition) {
		return errors.Join(callErr, w.transmit(true))
	}
	return w.transmit(false)
}

// answer takes the results of assemble. Unless that failed, it runs the call and plans its reply.
func (w *worker) answer(whole []byte, err error) error {
	if err != nil {
		return err
	}
	if !w.Dispatcher.Serve(w.call, whole) {
		return errIgnored
	}
	return w.planReply()
}

// planErrorReply plans the RDMA_ERROR, if any, that answers a bad message. It returns callErr if that is no fault of
// the message.
func (w *worker) planErrorReply(callErr error) error {
	switch {
	case callErr == nil, errors.Is(callErr, errIgnored):
		return nil
	case errors.Is(callErr, rpcrdma.ErrVersion):
		w.planError(rpcrdma.Error{Code: rpcrdma.CodeVers, Low: rpcrdma.Version, High: rpcrdma.Version})
	case errors.Is(callErr, errChunk):
		w.planError(rpcrdma.Error{Code: rpcrdma.CodeChunk})
	default:
		return callErr
	}
	w.Logger.Warn("answered RDMA_ERROR", "peer", w.call.Peer, "xid", fmt.Sprintf("%#x", w.header.XID), "error", callErr)
	return nil
}

// repostReceive posts a call's Receive again. This must precede the reply, which lets the client send another call.
func (w *worker) repostReceive(receive uint64) error {
	w.repost[0] = w.receive(receive)
	return w.qp.PostReceive(w.repost[:])
}

// register lets the device use buf until deregister.
func (w *worker) register(buf []byte, access verbs.Access) (verbs.Segment, error) {
	region, err := w.pd.Register(buf, access)
	if err != nil {
		return verbs.Segment{}, fmt.Errorf("register %d bytes: %w", len(buf), err)
	}
	w.regions = append(w.regions, region)
	return region.Local(), nil
}

func (w *worker) deregister() {
	for _, region := range w.regions {
		if err := region.Close(); err != nil {
			w.fail(fmt.Errorf("deregister: %w", err))
		}
	}
	clear(w.regions)
	w.regions, w.requests = w.regions[:0], w.requests[:0]
}

// queue prepares an RDMA Read or Write between local and the bytes of remote that start at offset.
func (w *worker) queue(op verbs.Opcode, local verbs.Segment, remote rpcrdma.Segment, offset uint32) {
	w.requests = append(w.requests, verbs.SendRequest{Op: op, Local: local, Remote: verbs.Segment{
		Key: verbs.Key(remote.Handle), Length: local.Length, Addr: remote.Offset + uint64(offset),
	}})
}

// post posts the prepared requests and, if wait is set, waits until they are complete.
func (w *worker) post(message []byte, wait bool) error {
	w.requests[len(w.requests)-1].Signaled = wait
	id, err := w.sends.post(w.requests, message, w.wake)
	w.requests = w.requests[:0]
	if err != nil || !wait {
		return err
	}
	return w.sends.wait(id, w.wake)
}

// answerImmediately serves a call in the completion handler, which saves waking a worker. It reports false if the call
// has chunks or might have to wait, and so needs a worker.
func (c *conn) answerImmediately(received verbs.Completion) bool {
	w := c.handlerWorker.Load()
	if w == nil {
		return false
	}
	message, _ := c.receives.at(int(received.ID), int(received.Length))
	inline, err := w.parse(message)
	hasChunks := len(w.header.Reads)+len(w.header.Writes)+len(w.header.Reply) > 0
	if err != nil || hasChunks || !c.Dispatcher.Immediate(inline) || !c.sends.reserve() {
		return false
	}
	defer w.call.Release()
	c.ImmediateCalls.Add(1)
	callErr := w.answer(w.assemble(inline))
	err = errors.Join(w.planErrorReply(callErr), w.repostReceive(received.ID))
	if err == nil && !errors.Is(callErr, errIgnored) {
		if err = w.reply.encode(); err == nil {
			c.sends.gather(sendRequest(0), w.reply.encoded)
		}
	}
	if err != nil {
		c.fail(err)
	}
	return true
}
