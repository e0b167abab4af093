package xprt

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// keepOneCreditFrom returns the least grant of which a connection keeps one credit for probes. Connections on one path
// seldom fail alone, so there it is done only where it costs little.
func (t *Transport) keepOneCreditFrom() int {
	switch {
	case t.multipath:
		return 2
	case len(t.lanes) > 1:
		return 16
	default:
		return math.MaxInt
	}
}

// Probe implements [redial.Conn]. With several paths it lacks a credit only if the server grants just one.
func (c *conn) Probe(ctx context.Context, call *rpc.Call, timeout time.Duration, trace *rpc.Trace,
) (_ rpc.Result, sent bool, _ error) {
	result, sent, err := c.roundTrip(ctx, call, timeout, trace, true)
	if !sent && c.multipath {
		err = c.dialAndHangUp(ctx)
	}
	return result, sent, err
}

// Moving implements [redial.Conn].
func (c *conn) Moving() bool {
	reporter, ok := c.qp.(verbs.ProgressReporter)
	return ok && reporter.Moving()
}

// dialAndHangUp shows that the server can be reached on c's path by a handshake, which takes no credit.
func (c *conn) dialAndHangUp(ctx context.Context) error {
	if !c.enter() {
		return redial.ErrInterrupted
	}
	defer c.running.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.running.Go(func() {
		select {
		case <-c.done:
			cancel()
		case <-ctx.Done():
		}
	})
	cq, err := c.endpoint.device.CreateCQ(verbs.CQConfig{Depth: 2, Handle: func([]verbs.Completion) {}})
	if err != nil {
		return err
	}
	qp, err := c.endpoint.pd.Dial(ctx, c.attempt.Path.Server, verbs.QPConfig{
		CQ: cq, SendDepth: 1, ReceiveDepth: 1, InboundReads: c.endpoint.attributes.MaxReads, LocalAddr: c.attempt.Path.Local,
	})
	return errors.Join(err, closeAll(qp, cq))
}
