package server

import (
	"context"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svctcp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// An Exchange is one call that [Config.Intercept] has taken over. A correct server would do this with it:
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
	// TCP is set for a call that came by [Config.InterceptTCP]. Then of Call and of a reply's Header only the XID counts,
	// a reply's Body is the whole message, and Read, Write and WatchAnswers do nothing.
	TCP bool
	// Call is the transport header as it arrived.
	Call      rpcrdma.Header
	Procedure rpc.Procedure
	// Args is the encoded arguments, without the bytes that wait in a Read chunk of their own. It must not be changed.
	Args []byte

	call *svc.Call
	// One of these is set.
	rdma *svcrdma.Exchange
	tcp  *svctcp.Exchange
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
		x := newExchange(inner.Call(), inner.Message, address)
		x.Call, x.rdma = inner.Header, inner
		c.Intercept(x)
	}
}

func (c *Config) interceptTCP(address string) func(*svctcp.Exchange) {
	if c.Intercept == nil || !c.InterceptTCP {
		return nil
	}
	return func(inner *svctcp.Exchange) {
		x := newExchange(inner.Call, inner.Message, address)
		x.TCP, x.tcp = true, inner
		c.Intercept(x)
	}
}

func newExchange(call *svc.Call, message []byte, address string) *Exchange {
	d := xdr.NewDecoder(message)
	xid := d.Uint32()
	const beforeProgram = 8 // Message type and RPC version.
	d.Fixed(beforeProgram)
	_, args, _ := rpcmsg.ParseCall(message) // Run deals with a malformed header.
	return &Exchange{
		Context: call.Context, Peer: call.Peer, Address: address, Args: args, Call: rpcrdma.Header{XID: xid}, call: call,
		Procedure: rpc.Procedure{Program: d.Uint32(), Version: d.Uint32(), Number: d.Uint32()},
	}
}

// FailWith makes Run answer a call of NFS with status instead of carrying it out. In version 4 the operations before the
// one at index op do run, so SEQUENCE takes its slot. A duplicate still gets the reply that the server has kept for it.
func (x *Exchange) FailWith(status uint32, op int) {
	x.call.Failure = svc.Failure{Status: status, Op: uint32(op)}
}

// Run pulls the call's Read chunk, runs the call, and returns the correct reply, or nil if there is none. The reply's
// RDMA Writes go out ahead of the next Send, Read or Write. Run must be called at most once.
func (x *Exchange) Run() *Reply {
	if x.TCP {
		if body := x.tcp.Run(); body != nil {
			return &Reply{Header: x.Call, Body: body}
		}
		return nil
	}
	header, body, invalidate, ok := x.rdma.Run()
	if !ok {
		return nil
	}
	return &Reply{Header: header, Body: body, Invalidate: invalidate}
}

// Message returns the RPC reply that Run has made, however it will travel, without the bytes of a READ or other bulk
// result. It must not be changed.
func (x *Exchange) Message() []byte { return x.call.Reply }

// Send sends reply, however large or wrong it is.
func (x *Exchange) Send(reply *Reply) {
	message := reply.Raw
	if x.TCP {
		if message == nil {
			const xidSize = 4
			message = append(xdr.AppendUint32(nil, reply.Header.XID), reply.Body[min(xidSize, len(reply.Body)):]...)
		}
		x.tcp.Send(message)
		return
	}
	if message == nil {
		header, err := reply.Header.Append(nil)
		if err != nil {
			x.rdma.Fail(err)
			return
		}
		message = slices.Concat(header, reply.Body)
	}
	x.rdma.Send(message, reply.Invalidate)
}

// Read fetches a segment of the client's memory. It returns nil if the client's adapter refuses.
func (x *Exchange) Read(from rpcrdma.Segment) []byte {
	data := make([]byte, from.Length)
	if x.TCP || !x.rdma.Transfer(verbs.OpRead, data, from) {
		return nil
	}
	return data
}

// Write writes data to the start of a segment of the client's memory. If the client's adapter refuses, the connection ends.
func (x *Exchange) Write(to rpcrdma.Segment, data []byte) {
	if !x.TCP {
		x.rdma.Transfer(verbs.OpWrite, data, to)
	}
}

// Disconnect ends the connection.
func (x *Exchange) Disconnect() {
	if x.TCP {
		x.tcp.Disconnect()
	} else {
		x.rdma.Fail(verbs.ErrDisconnected)
	}
}
