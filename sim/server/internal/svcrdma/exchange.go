package svcrdma

import (
	"context"
	"errors"
	"slices"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// An Exchange lets an interceptor take a worker through its steps one by one.
type Exchange struct {
	Context context.Context
	Peer    string
	// Header is a copy that planning the reply does not change.
	Header rpcrdma.Header
	// Message is the inline part of the RPC message, or all of it if it came at position zero.
	Message []byte

	w        *worker
	receive  uint64
	reposted bool
	// callErr is the error, if any, from pulling a position-zero Read chunk.
	callErr error
	// failure is the first error that ended the connection.
	failure error
}

func (w *worker) intercept(receive uint64, send, inline []byte) error {
	x := &Exchange{Context: w.call.Context, Peer: w.call.Peer, Message: slices.Clone(inline), w: w, receive: receive}
	_, _ = x.Header.Parse(send) // It has been parsed once.
	if x.Header.Proc == rpcrdma.ProcNoMsg {
		x.Message, x.callErr = w.assemble(inline)
	}
	w.Intercept(x)
	x.repostReceive()
	return x.failure
}

// Fail ends the connection, unless err is nil. It reports whether the exchange has failed.
func (x *Exchange) Fail(err error) bool {
	if err != nil && x.failure == nil {
		x.failure = err
		x.w.disconnect(err)
	}
	return x.failure != nil
}

// repostReceive posts the call's Receive again, but only once, however many Sends the interceptor makes.
func (x *Exchange) repostReceive() {
	if !x.reposted {
		x.reposted = true
		x.Fail(x.w.repostReceive(x.receive))
	}
}

// Run returns the planned reply, if there is one.
func (x *Exchange) Run() (header rpcrdma.Header, body []byte, invalidate verbs.Key, ok bool) {
	w := x.w
	if x.Fail(x.Context.Err()) {
		return header, nil, 0, false
	}
	whole, callErr := x.Message, x.callErr
	if x.Header.Proc != rpcrdma.ProcNoMsg {
		whole, callErr = w.assemble(x.Message)
	}
	callErr = w.answer(whole, callErr)
	if x.Fail(w.planErrorReply(callErr)) || errors.Is(callErr, errIgnored) {
		return header, nil, 0, false
	}
	return w.reply.header, slices.Concat(w.reply.inline...), w.reply.invalidate, true
}

// Call returns the call, in which Run leaves the RPC reply.
func (x *Exchange) Call() *svc.Call { return x.w.call }

// Send posts message behind the RDMA Writes that are prepared, and waits for it.
func (x *Exchange) Send(message []byte, invalidate verbs.Key) {
	x.repostReceive()
	x.post(sendRequest(invalidate), message)
}

// Transfer makes an RDMA Read or Write, and reports whether it completed.
func (x *Exchange) Transfer(op verbs.Opcode, local []byte, remote rpcrdma.Segment) bool {
	return x.post(verbs.SendRequest{Op: op, Remote: verbs.Segment{Key: verbs.Key(remote.Handle), Addr: remote.Offset}}, local)
}

func (x *Exchange) post(request verbs.SendRequest, local []byte) bool {
	w := x.w
	var err error
	if len(local) > 0 {
		request.Local, err = w.register(local, verbs.ReadSink)
	}
	if x.Fail(err) {
		return false
	}
	w.requests = append(w.requests, request)
	return !x.Fail(w.post(nil, true))
}
