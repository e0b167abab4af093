package redial

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

var errConnectionEnded = errors.New("the connection has ended")

// A soleConnection is an [rpc.Connection]: its calls go on one connection, and end with it.
type soleConnection struct{ c *connection }

func (s soleConnection) Done() <-chan struct{} { return s.c.Done() }

func (s soleConnection) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	if err := errors.Join(call.Validate(), ctx.Err()); err != nil {
		return rpc.Result{}, &callError{reason: err}
	}
	return s.c.lane.transport.run(ctx, call, s.tryOnce)
}

func (s soleConnection) tryOnce(ctx context.Context, call *rpc.Call, active *activeCall, trace *rpc.Trace) (rpc.Result, error) {
	t := s.c.lane.transport
	result, sent, err := s.c.try(ctx, call, active, trace, &history{})
	failure := &callError{reason: err, sent: sent}
	switch {
	case err == nil:
		return result, nil
	case !errors.Is(err, ErrInterrupted):
	case ctx.Err() != nil:
		failure.reason = ctx.Err()
	case t.closing.Err() != nil:
		failure.reason = net.ErrClosed
	default:
		failure.reason, failure.last = errConnectionEnded, s.c.Err()
	}
	return rpc.Result{}, failure
}

// staysConnected reports whether lanes dial although no call waits, because the server may have one to make.
func (t *Transport) staysConnected() bool {
	return t.config.Backchannel.Handler != nil || t.config.Backchannel.Connected != nil
}

// noteLifetime counts the connections in a row that ended soon. A server that accepts each one and then ends it is
// dialled no more often than one that refuses.
func (l *lane) noteLifetime(lasted time.Duration) {
	if l.shortLived++; lasted >= maxBackoff {
		l.shortLived = 0
	}
}
