package redial

import (
	"context"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// tracedSends bounds the sends whose segments a trace keeps, since a hard mount may repeat a call for ever.
const tracedSends = 8

// newTrace begins the trace of the call whose message starts with head.
func newTrace(head []byte) *rpc.Trace {
	h, args, _ := rpcmsg.ParseCall(head) // Of a malformed header, the trace shows the fields before the fault.
	return &rpc.Trace{
		XID: h.XID, Procedure: rpc.Procedure{Program: h.Program, Version: h.Version, Number: h.Procedure},
		Start: time.Now(), Args: args,
	}
}

// traced runs roundTrip, which makes a call that has its XID, and tells Config.Trace. Without that, trace is nil.
func (t *Transport) traced(ctx context.Context, call *rpc.Call, roundTrip func(trace *rpc.Trace) (rpc.Result, error),
) (rpc.Result, error) {
	if t.config.Trace == nil {
		return roundTrip(nil)
	}
	trace := newTrace(call.Head)
	result, err := roundTrip(trace)
	trace.Total, trace.OnWire, trace.Err = time.Since(trace.Start), result.OnWire, err
	trace.Reply, trace.PayloadLen, trace.SinkLen = call.Reply[:result.ReplyLen], len(call.Payload), result.SinkLen
	trace.Args = append(slices.Clip(trace.Args), call.Tail...)
	t.config.Trace(ctx, trace)
	return result, err
}

// noteTry adds to trace, which may be nil, that its call has been tried on c, and has got err.
func (c *connection) noteTry(trace *rpc.Trace, sent bool, err error) {
	if trace == nil {
		return
	}
	trace.Path, trace.Connection, trace.Device = c.path.Path, c.lane.index, c.Device()
	if !sent {
		return
	}
	trace.Sends++
	trace.Segments = slices.DeleteFunc(trace.Segments, func(s rpc.Segment) bool { return s.Send <= trace.Sends-tracedSends })
	if err != nil && c.Err() != nil {
		trace.Lost = c.Err()
	}
}

// BeginCallback begins the trace of a call from the server, on the connection that a has made. It returns nil if there
// is no Config.Trace.
func (a Attempt) BeginCallback(message []byte) *rpc.Trace {
	if a.lane == nil || a.lane.transport.config.Trace == nil {
		return nil
	}
	trace := newTrace(message)
	trace.Callback, trace.Path, trace.Connection, trace.Sends = true, a.Path, a.Lane, 1
	return trace
}

// EndCallback tells Config.Trace of a trace from BeginCallback, unless that is nil.
func (a Attempt) EndCallback(ctx context.Context, trace *rpc.Trace, reply []byte) {
	if trace != nil {
		trace.Total, trace.Reply = time.Since(trace.Start), reply
		a.lane.transport.config.Trace(ctx, trace)
	}
}
