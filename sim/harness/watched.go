package harness

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// A watched transport checks each call as it starts and as it returns.
type watched struct {
	rpc.Transport
	rpc.Lender
	harness *Harness
	flushes atomic.Int64 // flushes counts the WRITEs and COMMITs that have begun.
	commits *commits     // Nil with one server.
	// unanswered is whether the last call to return got no reply.
	unanswered atomic.Bool

	mu     sync.Mutex
	active []*activeCall
}

// An activeCall is a call that has not returned.
type activeCall struct {
	memory [5][]byte
	// write is nil unless the call is a WRITE.
	write *writeRange
	// flush says that the call is a WRITE or a COMMIT.
	flush bool
}

// A writeRange is the bytes that a WRITE covers, in the file with a handle.
type writeRange struct {
	file          string
	offset, count uint64
}

// Stats returns the counters of the wrapped transport, so that nfsrdma.StatsOf works on the wrapper too.
func (w *watched) Stats() xprt.Stats {
	stats, _ := nfsrdma.StatsOf(w.Transport)
	return stats
}

// Paths implements [rpc.PathReporter].
func (w *watched) Paths() []rpc.PathStats {
	if reporter, ok := w.Transport.(rpc.PathReporter); ok {
		return reporter.Paths()
	}
	return nil
}

// Activity implements [rpc.ActivityReporter].
func (w *watched) Activity() rpc.Activity {
	if reporter, ok := w.Transport.(rpc.ActivityReporter); ok {
		return reporter.Activity()
	}
	return rpc.Activity{}
}

func (w *watched) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	c := &activeCall{memory: [...][]byte{call.Head, call.Payload, call.Tail, call.Reply, call.Sink}}
	answered := w.describe(c, call)
	if c.flush {
		w.flushes.Add(1)
	}
	w.begin(c)
	defer w.harness.stalls.watch()()
	result, err := w.Transport.RoundTrip(ctx, call)
	w.end(c, err)
	w.unanswered.Store(err != nil)
	if answered != nil {
		answered(call.Reply[:result.ReplyLen], result.Server, err)
	}
	return result, err
}

// describe fills c in from an NFS call. If a check needs the call's outcome, it returns the function that takes that.
func (w *watched) describe(c *activeCall, call *rpc.Call) func(reply []byte, from rpc.ServerID, err error) {
	h, args, err := rpcmsg.ParseCall(call.Head)
	switch p := (rpc.Procedure{Program: h.Program, Version: h.Version, Number: h.Procedure}); {
	case err != nil:
	case p == compoundProcedure:
		compound := parseCompound(slices.Concat(args, call.Tail), len(call.Payload) > 0)
		c.write, c.flush = compound.write, compound.has(nfs4.OpWrite) || compound.has(nfs4.OpCommit)
		return func(reply []byte, _ rpc.ServerID, _ error) { w.harness.reruns.answered(&compound, reply) }
	case p.Program == nfs3.Program && p.Version == nfs3.Version:
		procedure := nfs3.Proc(p.Number)
		if procedure == nfs3.ProcWrite {
			c.write = writeRangeOf(args)
		}
		if c.flush = procedure == nfs3.ProcWrite || procedure == nfs3.ProcCommit; c.flush && w.commits != nil {
			return w.commits.begin(procedure, args)
		}
	}
	return nil
}

func (w *watched) inFlight() (calls int, writing bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.active), slices.ContainsFunc(w.active, func(c *activeCall) bool { return c.flush })
}

// begin records a call, and checks that it is not a WRITE that overlaps another in flight.
func (w *watched) begin(c *activeCall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.ContainsFunc(w.active, c.overlapsWrite) {
		w.harness.reportProblem(fmt.Sprintf("a WRITE at offset %d overlaps another in flight", c.write.offset))
	}
	w.active = append(w.active, c)
}

// end checks that the server can no longer reach the memory of a call that has returned. Memory that another call in
// flight also uses is exempt, because two calls may send the same Payload.
func (w *watched) end(c *activeCall, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.active = slices.DeleteFunc(w.active, func(other *activeCall) bool { return other == c })
	var exposed []hca.Exposure
	for _, device := range w.harness.devices() {
		exposed = append(exposed, device.Exposed()...)
	}
	for _, e := range exposed {
		shares := func(other *activeCall) bool { return other.reachedBy(e) }
		if c.reachedBy(e) && !slices.ContainsFunc(w.active, shares) {
			const format = "a call returned (error: %v) while key %#x still exposes its memory"
			w.harness.reportProblem(fmt.Sprintf(format, err, e.Segment.Key))
		}
	}
}

func (c *activeCall) reachedBy(e hca.Exposure) bool {
	return slices.ContainsFunc(c.memory[:], e.Overlaps)
}

func (c *activeCall) overlapsWrite(other *activeCall) bool {
	a, b := c.write, other.write
	return a != nil && b != nil && a.file == b.file && a.offset < b.offset+b.count && b.offset < a.offset+a.count
}

// writeRangeOf decodes the arguments of a WRITE of version 3. It returns nil if they are malformed.
func writeRangeOf(encoded []byte) *writeRange {
	d, args := xdr.NewDecoder(encoded), new(nfs3.WriteArgs)
	if args.Parse(&d); d.Err() != nil {
		return nil
	}
	return &writeRange{string(args.File.Bytes()), args.Offset, uint64(args.Count)}
}
