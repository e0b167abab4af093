package check

import (
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// tracedExchange sends calls on the client's connection, and tells the options' Trace of each.
func (c *client) tracedExchange(calls ...*call) error {
	l := c.connect()
	start := time.Now()
	err := l.exchange(c.t.ctx, calls...)
	if total, tell := time.Since(start), c.t.options.Trace; tell != nil {
		for _, k := range calls {
			trace := k.trace(err)
			trace.Start, trace.Total, trace.Path = start, total, c.t.path
			if c.t.device != nil {
				trace.Device = c.t.device.Attributes().Name
			}
			tell(c.t.ctx, trace)
		}
	}
	return err
}

// trace describes a call whose exchange has ended with err. Its data stays among the arguments.
func (k *call) trace(err error) *rpc.Trace {
	h, args, _ := rpcmsg.ParseCall(k.head)
	offered, returned := &k.seen.offered, &k.seen.header
	t := &rpc.Trace{
		XID: h.XID, Procedure: rpc.Procedure{Program: h.Program, Version: h.Version, Number: h.Procedure},
		Args: slices.Concat(args, xdr.AppendPad(slices.Clone(k.data), len(k.data)), k.tail), Reply: k.reply,
		Sends: 1, Err: err, CreditsAsked: offered.Credits, CreditsGranted: returned.Credits,
	}
	add := func(kind rpc.ChunkKind, position uint32, chunk, filled rpcrdma.Chunk) {
		for i, s := range chunk {
			segment := rpc.Segment{Send: 1, Chunk: kind, Position: position, Key: s.Handle, Length: s.Length}
			if i < len(filled) {
				segment.Written = filled[i].Length
			}
			segment.Invalidation = k.invalidationOf(verbs.Key(s.Handle), err)
			t.Segments = append(t.Segments, segment)
		}
	}
	for _, r := range offered.Reads {
		add(rpc.ReadChunk, r.Position, rpcrdma.Chunk{r.Segment}, nil)
	}
	add(rpc.WriteChunk, 0, slices.Concat(offered.Writes...), slices.Concat(returned.Writes...))
	add(rpc.ReplyChunk, 0, offered.Reply, returned.Reply)
	return t
}

// invalidationOf never reports a local invalidation, since a check destroys its regions in both modes.
func (k *call) invalidationOf(key verbs.Key, err error) rpc.Invalidation {
	switch {
	case k.seen.invalidated != nil && *k.seen.invalidated == key:
		return rpc.InvalidatedRemotely
	case err != nil:
		return rpc.InvalidatedByDisconnect
	}
	return rpc.InvalidatedByDeregistration
}
