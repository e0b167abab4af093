package server

import (
	"context"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// An Exchange is one RDMA call that [Config.Intercept] has taken over. A correct server would do this with it:
//
//	if reply := x.Run(); reply != nil {
//		x.Send(reply)
//	}
//
// An interceptor may wait between the steps, leave them out, repeat them or alter the reply. Any failure ends the
// connection, after which the methods do nothing. They must not be called once the interceptor has returned.
type Exchange struct {
	// Context is the connection's: it is the same for all of its calls, and ends with it.
	Context context.Context
	// Peer is the host:port address that the connection comes from, and Address that of the listener that took it.
	Peer, Address string
	// Call is the transport header as it arrived.
	Call      rpcrdma.Header
	Procedure rpc.Procedure
	// Args is the encoded arguments, without the bytes that wait in a Read chunk of their own. It must not be changed.
	Args []byte

	inner *svcrdma.Exchange
}

// A Reply is one Send.
type Reply struct {
	Header rpcrdma.Header
	// Body is the RPC message, unless that went to the Reply chunk.
	Body []byte
	// Invalidate is the key that the Send invalidates, or zero.
	Invalidate verbs.Key
	// Raw, if not nil, is sent in place of Header and Body.
	Raw []byte
}

func (c *Config) intercept(address string) func(*svcrdma.Exchange) {
	if c.Intercept == nil {
		return nil
	}
	return func(inner *svcrdma.Exchange) {
		const beforeProgram = 12 // XID, message type and RPC version.
		d := xdr.NewDecoder(inner.Message)
		d.Fixed(beforeProgram)
		_, args, _ := rpcmsg.ParseCall(inner.Message) // Run deals with a malformed header.
		c.Intercept(&Exchange{
			Context: inner.Context, Peer: inner.Peer, Address: address, Args: args, Call: inner.Header, inner: inner,
			Procedure: rpc.Procedure{Program: d.Uint32(), Version: d.Uint32(), Number: d.Uint32()},
		})
	}
}

// Run pulls the call's Read chunk, runs the call, and returns the correct reply, or nil if there is none. The reply's
// RDMA Writes go out ahead of the next Send, Read or Write. Run must be called at most once.
func (x *Exchange) Run() *Reply {
	header, body, invalidate, ok := x.inner.Run()
	if !ok {
		return nil
	}
	return &Reply{Header: header, Body: body, Invalidate: invalidate}
}

// Message returns the RPC reply that Run has made, however it will travel, without the bytes of a READ or other bulk
// result. It must not be changed.
func (x *Exchange) Message() []byte { return x.inner.ReplyMessage() }

// Send sends reply, however large or wrong it is.
func (x *Exchange) Send(reply *Reply) {
	message := reply.Raw
	if message == nil {
		header, err := reply.Header.Append(nil)
		if err != nil {
			x.inner.Fail(err)
			return
		}
		message = slices.Concat(header, reply.Body)
	}
	x.inner.Send(message, reply.Invalidate)
}

// Read fetches a segment of the client's memory. It returns nil if the client's adapter refuses.
func (x *Exchange) Read(from rpcrdma.Segment) []byte {
	data := make([]byte, from.Length)
	if !x.inner.Transfer(verbs.OpRead, data, from) {
		return nil
	}
	return data
}

// Write writes data to the start of a segment of the client's memory. If the client's adapter refuses, the connection ends.
func (x *Exchange) Write(to rpcrdma.Segment, data []byte) { x.inner.Transfer(verbs.OpWrite, data, to) }

// Disconnect ends the connection.
func (x *Exchange) Disconnect() { x.inner.Fail(verbs.ErrDisconnected) }
