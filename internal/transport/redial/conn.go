// Package redial makes a lasting transport out of connections that fail. It assigns XIDs, reconnects with backoff,
// resends, and applies hard, soft, timeo and retrans, for RDMA and TCP alike.
package redial

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Conn is one connection. It sends a call at most once.
type Conn interface {
	// RoundTrip sends a valid call, whose Head already holds the XID, and waits for the reply. If none comes within
	// timeout of sending, the connection ends with ErrTimeout, even if the caller has left by then.
	// It returns ErrInterrupted if ctx or the connection ends first; any other error is final for the call.
	// sent is whether the server may have seen the call.
	RoundTrip(ctx context.Context, call *rpc.Call, timeout time.Duration) (result rpc.Result, sent bool, err error)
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

// Config describes a Transport. Only Dial is required.
type Config struct {
	// Dial makes the connection of one lane, numbered from 0.
	Dial func(ctx context.Context, lane int) (Conn, error)
	// Lanes is the number of connections (nconnect). The default is 1.
	Lanes int
	// Timeout is timeo: the wait for a reply, which grows by as much with each expiry. The default is 60 s.
	Timeout time.Duration
	// Soft makes a call give up, with an error that matches syscall.EIO, after Retransmits further tries' worth of time.
	Soft        bool
	Retransmits int
	// Logger is told when the server stops and starts answering. The default discards.
	Logger *slog.Logger
}
