package server

import (
	"context"

	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A Conn is a client's connection, on which the server can make calls in the reverse direction (RFC 8167). It is
// comparable, and may be kept and used concurrently.
type Conn struct{ inner svc.Conn }

// ConnOf returns the connection of a call, given the context of a [Handler] or of an [Exchange].
func ConnOf(ctx context.Context) (_ Conn, ok bool) {
	inner := svc.ConnOf(ctx)
	return Conn{inner}, inner != nil
}

// Call calls any program of the client with encoded arguments, and returns the encoded results. It waits for a credit:
// over RDMA there are up to four, as the client grants them, and over TCP there is one. It fails if ctx or the connection
// ends. A refusal is an error of [rpc.ParseReply], or an [*rpcrdma.Error].
func (c Conn) Call(ctx context.Context, call rpc.Callback) (results []byte, err error) {
	reply, err := c.inner.Callback(ctx, append(rpc.AppendCall(nil, call.Procedure, call.Credential), call.Args...))
	if err != nil {
		return nil, err
	}
	return rpc.ParseReply(reply)
}

// An Answer is a client's reply in the reverse direction, over RDMA.
type Answer struct {
	Header rpcrdma.Header
	// Body is the RPC message, if there is one.
	Body []byte
	// Awaited is whether the server had made a callback with this XID. One that [Exchange.Send] made does not count.
	Awaited bool
}

// WatchAnswers has watch see every later Answer on the exchange's connection, in place of any earlier watcher. Answers never
// reach [Config.Intercept]. watch may run several times at once, and must not wait.
func (x *Exchange) WatchAnswers(watch func(Answer)) {
	if x.TCP {
		return
	}
	x.rdma.WatchAnswers(func(header rpcrdma.Header, body []byte, awaited bool) {
		watch(Answer{Header: header, Body: body, Awaited: awaited})
	})
}
