package rpc

import "context"

// A Backchannel lets the server make calls on the client's connections, in the reverse direction (RFC 8167). A transport
// that has one keeps a connection up even while it is idle. The zero value is none: such calls are then dropped.
type Backchannel struct {
	// Handler answers a call of any program with its encoded results. To refuse the call it returns an [*AcceptError], and
	// any other error is sent as [SystemErr]. Each call has a goroutine of its own, whose context ends with the connection,
	// and the handler may make calls on the transport. Over RDMA both the call and its reply must fit inline, and
	// over TCP the call may have 256 KiB. The transport's Close waits for handlers, so they must not call it.
	Handler func(ctx context.Context, call Callback) (results []byte, err error)
	// Credits is how many calls the server may have unanswered on each connection. The default is 2, and the most is 64.
	// A server that exceeds it loses the connection.
	Credits int
	// Connected, if set, runs for each new connection before other calls use it. If it fails, the connection is closed and
	// made again. Its own calls must go through conn, since those of the transport may wait for this connection. It may run
	// for several connections at once.
	Connected func(ctx context.Context, conn Connection) error
}

// A Callback is a call from the server.
type Callback struct {
	Procedure Procedure
	// Credential is AUTH_NONE or AUTH_SYS, and can be compared with that of an [AuthSys]. Other flavors are refused.
	Credential Credential
	// Args is the encoded arguments. It is valid until the handler returns.
	Args []byte
}

// A Connection is one connection of a transport. It may be kept, and used concurrently.
type Connection interface {
	// RoundTrip is [Transport.RoundTrip] on this connection alone, so it never sends a call twice.
	RoundTrip(ctx context.Context, call *Call) (Result, error)
	// Done is closed when the connection has ended.
	Done() <-chan struct{}
}
