package nfs

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// v3 is NFS version 3 (RFC 1813), with its side protocol for ACLs.
type v3 struct {
	*v3State
	observers
}

// v3State is what all views of a v3 share.
type v3State struct {
	client        *Client
	counters      counters
	noReaddirplus atomic.Bool
}

func newV3(c *Client) v3 { return v3{v3State: &v3State{client: c}} }

func (v v3) observed(o observers) protocol { return v3{v.v3State, o} }

func (v v3) through(openState) protocol { return v }
func (v3) version() Version             { return Version3 }
func (v3) close()                       {}

// see reports the attributes that came with the reply to a call that was made at asked.
func (v v3) see(file Handle, attr *nfs3.PostOpAttr, asked time.Time) {
	if v.seen != nil && attr.Present {
		v.seen(Node{file, attrOf(&attr.Attr)}, asked)
	}
}

// modifies reports whether a read-only client refuses proc.
func modifies(proc nfs3.Proc) bool { return proc.NonIdempotent() || proc == nfs3.ProcSetACL }

// An exchange is the memory of one call, which is pooled so that a steady call allocates nothing.
type exchange struct {
	call    rpc.Call
	results xdr.Decoder
	ticket  ticket
	outcome outcome
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// bulk is what a call moves beside its fixed arguments and results, and where it should go.
type bulk struct {
	payload []byte // the data of WRITE or the path of SYMLINK
	sink    []byte // room for the data of READ
	room    int    // further room in the reply, for a path or directory entries
	to      destination
}

type (
	encodeFunc func([]byte) []byte
	decodeFunc func(*xdr.Decoder)
)

// call makes a call that has no bulk.
func (v v3) call(ctx context.Context, proc nfs3.Proc, args encodeFunc, result decodeFunc) error {
	_, err := v.callBulk(ctx, proc, args, result, bulk{})
	return err
}

// callBulk makes a call, again for as long as the server says JUKEBOX.
// result may be nil, and must keep no view of the reply. It decodes a refusal too, as far as it can.
func (v v3) callBulk(ctx context.Context, proc nfs3.Proc, args encodeFunc, result decodeFunc, b bulk) (rpc.Result, error) {
	c := v.client
	if c.config.ReadOnly && modifies(proc) {
		return rpc.Result{}, syscall.EROFS
	}
	x := exchanges.Get().(*exchange)
	defer x.release()
	x.prepare(proc, c.Credential(ctx), b)
	x.call.Head = args(x.call.Head)
	x.ticket, x.outcome = c.monitor.begin(proc.String()), outcome{}
	used, err := x.retryJukebox(ctx, v, proc, result)
	x.outcome.failed = err != nil
	c.monitor.finish(x.ticket, x.outcome, v.counters.of(proc))
	return used, err
}

// retryJukebox sends the call until the server says something other than JUKEBOX.
func (x *exchange) retryJukebox(ctx context.Context, v v3, proc nfs3.Proc, result decodeFunc) (rpc.Result, error) {
	for delay := nfs3.JukeboxDelay(0); ; delay = nfs3.JukeboxDelay(delay) {
		used, status, err := x.roundTrip(ctx, v.client, proc)
		switch {
		case err != nil:
			return rpc.Result{}, err
		case status == nfs3.OK:
			return used, x.decode(proc, result)
		case status != nfs3.ErrJukebox:
			_ = x.decode(proc, result) // The status says all that is needed.
			return rpc.Result{}, Status(status)
		}
		v.client.monitor.putOff(v.counters.of(proc))
		if x.outcome.noReply = x.pause(ctx, v.client, delay); x.outcome.noReply != nil {
			return rpc.Result{}, x.outcome.noReply
		}
	}
}

func (x *exchange) pause(ctx context.Context, c *Client, delay time.Duration) error {
	c.monitor.waits(x.ticket, forRetry)
	defer c.monitor.waits(x.ticket, forTransport)
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.background.Done():
		return errClientClosed
	}
}

func (x *exchange) prepare(proc nfs3.Proc, credential rpc.Credential, b bulk) {
	// For READ this comes to 536 bytes, which leaves room for a Write list below the least inline threshold.
	room := rpc.MaxReplyHeaderSize + proc.MaxResult() + b.room
	procedure := rpc.Procedure{Version: nfs3.Version}
	procedure.Program, procedure.Number = proc.Wire()
	x.call = rpc.Call{
		Head:    rpc.AppendCall(x.call.Head[:0], procedure, credential),
		Payload: b.payload,
		Reply:   slices.Grow(x.call.Reply[:0], room)[:room],
		Server:  b.to.server, Affinity: b.to.affinity, NonIdempotent: proc.NonIdempotent(),
	}
	if len(b.sink) > 0 {
		x.call.Sink, x.call.Locate = b.sink, locateReadData
	}
}

func (x *exchange) release() {
	x.call.Payload, x.call.Sink = nil, nil
	exchanges.Put(x)
}

// roundTrip sends the call once. It leaves x.results at the status.
func (x *exchange) roundTrip(ctx context.Context, c *Client, proc nfs3.Proc) (rpc.Result, nfs3.Status, error) {
	if c.background.Err() != nil {
		x.outcome.noReply = errClientClosed
		return rpc.Result{}, 0, errClientClosed
	}
	used, err := c.transport.RoundTrip(ctx, &x.call)
	x.outcome.onWire += used.OnWire
	if x.outcome.noReply = err; err != nil {
		return rpc.Result{}, 0, err
	}
	results, err := rpc.ParseReply(x.call.Reply[:used.ReplyLen])
	if err != nil || proc == nfs3.ProcNull {
		return rpc.Result{}, nfs3.OK, err
	}
	x.results = xdr.NewDecoder(results)
	peek := x.results
	status := nfs3.Status(peek.Uint32())
	if peek.Err() != nil {
		return rpc.Result{}, 0, protocolError(proc.String(), "the reply has no status")
	}
	return used, status, nil
}

func (x *exchange) decode(proc nfs3.Proc, result decodeFunc) error {
	if result == nil {
		return nil
	}
	if result(&x.results); x.results.Err() != nil {
		return protocolError(proc.String(), x.results.Err().Error())
	}
	return nil
}

var locateReadData = rpc.LocateInResults(nfs3.LocateReadData)

type counters struct {
	nfs [nfs3.NumProcs]procCounters
	acl [2]procCounters
}

func (c *counters) of(proc nfs3.Proc) *procCounters {
	if proc < nfs3.NumProcs {
		return &c.nfs[proc]
	}
	return &c.acl[proc-nfs3.ProcGetACL]
}

func (v v3) stats() Stats {
	snapshot := func(first, last nfs3.Proc) (procs []ProcStats) {
		for proc := first; proc <= last; proc++ {
			procs = append(procs, v.client.monitor.snapshot(proc.String(), v.counters.of(proc)))
		}
		return procs
	}
	return Stats{Procedures: snapshot(nfs3.ProcNull, nfs3.ProcCommit), ACLProcedures: snapshot(nfs3.ProcGetACL, nfs3.ProcSetACL)}
}
