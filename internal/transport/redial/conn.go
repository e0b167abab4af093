// Package redial makes a lasting transport out of connections that fail. It assigns XIDs, picks a connection for each
// try of a call, reconnects with backoff, resends, and applies hard, soft, timeo and retrans, for RDMA and TCP alike.
//
// A path is a server address, and perhaps a local one. A lane is one of the nconnect connections, together with those
// that replace it. Lanes are shared out over the paths, and paths that are left over are spares.
package redial

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Conn is one connection. It sends a call at most once.
type Conn interface {
	// RoundTrip sends a valid call, whose Head already holds the XID, and waits for the reply. If none comes within
	// timeout of sending, the connection ends with ErrTimeout, even if the caller has left by then.
	// It returns ErrInterrupted if ctx or the connection ends first; any other error is final for the call.
	// sent is whether the server may have seen the call. If so, its segments and credits go to trace, unless that is nil.
	RoundTrip(ctx context.Context, call *rpc.Call, timeout time.Duration, trace *rpc.Trace) (result rpc.Result, sent bool, err error)
	// Probe is RoundTrip for a small call that must not wait behind others. If it cannot be sent at once, Probe
	// fails, or finds out in some other way that the server can be reached.
	Probe(ctx context.Context, call *rpc.Call, timeout time.Duration, trace *rpc.Trace) (result rpc.Result, sent bool, err error)
	// Moving reports whether the connection can tell that a transfer has advanced since the last call.
	Moving() bool
	// Status returns the number of calls that may be unanswered, or zero for any number, and when the latest reply came.
	Status() (credits int, lastReply Instant)
	// Abort ends the connection for the given reason, unless it has ended. Close must still follow.
	Abort(reason error)
	// Device names the RDMA device that the connection uses, if any.
	Device() string
	// Done is closed when the connection ends.
	Done() <-chan struct{}
	// Err returns nil until the connection ends, and then the reason.
	Err() error
	// Close ends the connection and waits until it has released everything. It is called once.
	Close() error
}

// Errors that a Conn reports.
var (
	ErrInterrupted = errors.New("call interrupted")
	ErrTimeout     = errors.New("no reply in time")
	// ErrCancelCost means that a connection ended because a call was cancelled. Neither the server nor the other calls
	// are at fault, so those are sent again at once.
	ErrCancelCost = errors.New("a cancelled call cost the connection")
)

// An Attempt describes one dial.
type Attempt struct {
	// Lane is numbered from 0. The attempts of one lane never overlap, and each follows the Close of its last Conn.
	Lane int
	Path rpc.Path
	// Timeout is the time to allow for the handshake.
	Timeout time.Duration

	lane *lane
	path *path
}

// An AdmitFunc makes calls on a new connection, before any other call may use it. An error leaves the connection out.
type AdmitFunc = func(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)) error

// Config describes a Transport. Dial and Paths are required.
type Config struct {
	Dial  func(context.Context, Attempt) (Conn, error)
	Paths []rpc.Path
	// Lanes is the number of connections (nconnect). The default is 1.
	Lanes int
	// Null is the procedure that probes a quiet connection. Without it, only Timeout shows that one is dead.
	Null rpc.Procedure
	// Admit may be nil.
	Admit AdmitFunc
	// Backchannel keeps the lanes connected, and has its Connected run. Answering calls is up to each Conn.
	Backchannel rpc.Backchannel
	// Timeout is timeo: the wait for a reply, which grows by as much with each expiry. The default is 60 s.
	Timeout time.Duration
	// Soft makes a call give up, with an error that matches syscall.EIO, after Retransmits further tries' worth of time.
	Soft        bool
	Retransmits int
	// Logger is told when the server, or a path, stops and starts answering. The default discards.
	Logger *slog.Logger
	// Trace may be nil.
	Trace rpc.TraceFunc
}

// CallNull calls a program's NULL procedure on the connection that a has made, to see that the server answers.
func (a Attempt) CallNull(ctx context.Context, conn Conn, null rpc.Procedure, timeout time.Duration) error {
	c := &connection{Conn: conn, lane: a.lane, path: a.path}
	err := plaincall.Null(ctx, null.Program, null.Version, c.sendOnce(timeout))
	if _, refused := errors.AsType[*rpc.AuthError](err); err == nil || refused {
		return nil // The program's own calls may carry a credential that the server accepts.
	}
	return fmt.Errorf("first call (NULL): %w", err)
}

// sendOnce returns a function that makes calls on c alone. An interrupted call fails with the cause.
func (c *connection) sendOnce(timeout time.Duration) plaincall.RoundTrip {
	return func(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
		binary.BigEndian.PutUint32(call.Head, rand.Uint32())
		return c.lane.transport.traced(ctx, call, func(trace *rpc.Trace) (rpc.Result, error) {
			result, sent, err := c.RoundTrip(ctx, call, timeout, trace)
			if c.noteTry(trace, sent, err); errors.Is(err, ErrInterrupted) {
				err = cmp.Or(ctx.Err(), c.Err(), err)
			}
			return result, err
		})
	}
}
