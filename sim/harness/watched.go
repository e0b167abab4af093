package harness

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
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
	flushes atomic.Int64 // WRITEs and COMMITs begun.

	mu      sync.Mutex
	flights []*flight
}

// A flight is a call that has not returned.
type flight struct {
	memory [5][]byte
	// write is the range, if the call is a WRITE.
	write *nfs3.WriteArgs
	// flush says that it is a WRITE or a COMMIT.
	flush bool
}

// Stats lets nfsrdma.StatsOf see through.
func (w *watched) Stats() xprt.Stats {
	stats, _ := nfsrdma.StatsOf(w.Transport)
	return stats
}

func (w *watched) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	f := &flight{memory: [...][]byte{call.Head, call.Payload, call.Tail, call.Reply, call.Sink}}
	switch procedure, d := nfsCall(call); procedure {
	case nfs3.ProcWrite:
		f.write = writeArgs(&d)
		fallthrough
	case nfs3.ProcCommit:
		f.flush = true
		w.flushes.Add(1)
	default:
	}
	w.depart(f)
	result, err := w.Transport.RoundTrip(ctx, call)
	w.land(f, err)
	return result, err
}

func (w *watched) inFlight() (calls int, writing bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.flights), slices.ContainsFunc(w.flights, func(f *flight) bool { return f.flush })
}

func (w *watched) depart(f *flight) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.ContainsFunc(w.flights, f.overlapsWrite) {
		w.harness.complain(fmt.Sprintf("a WRITE at offset %d overlaps another in flight", f.write.Offset))
	}
	w.flights = append(w.flights, f)
}

// land excuses memory that another flight has too: two calls may send the same Payload.
func (w *watched) land(f *flight, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flights = slices.DeleteFunc(w.flights, func(other *flight) bool { return other == f })
	for _, e := range w.harness.Device.Exposed() {
		if f.reachedBy(e) && !slices.ContainsFunc(w.flights, func(other *flight) bool { return other.reachedBy(e) }) {
			w.harness.complain(fmt.Sprintf("a call returned (error: %v) while key %#x still exposes its memory", err, e.Segment.Key))
		}
	}
}

func (f *flight) reachedBy(e hca.Exposure) bool { return slices.ContainsFunc(f.memory[:], e.Overlaps) }

func (f *flight) overlapsWrite(other *flight) bool {
	a, b := f.write, other.write
	return a != nil && b != nil && a.File == b.File && a.Offset < b.Offset+uint64(b.Count) && b.Offset < a.Offset+uint64(a.Count)
}

// nfsCall returns call's procedure, which is NULL for another program, and a decoder of what follows it.
func nfsCall(call *rpc.Call) (nfs3.Proc, xdr.Decoder) {
	const beforeProgram = 12
	d := xdr.NewDecoder(call.Head)
	d.Fixed(beforeProgram)
	if d.Uint32() != nfs3.Program || d.Uint32() != nfs3.Version {
		return nfs3.ProcNull, d
	}
	procedure := nfs3.Proc(d.Uint32())
	return procedure, d
}

// writeArgs returns nil if they are malformed.
func writeArgs(d *xdr.Decoder) *nfs3.WriteArgs {
	const maxAuth = 400
	for range 2 { // The credential and the verifier.
		d.Uint32()
		d.Opaque(maxAuth)
	}
	args := new(nfs3.WriteArgs)
	if args.Parse(d); d.Err() != nil {
		return nil
	}
	return args
}
