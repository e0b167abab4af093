package harness

import (
	"errors"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

var errUnanswered = errors.New("the server sent no reply")

// trace describes an exchange that has ended.
func (x *Exchange) trace(start time.Time) *rpc.Trace {
	t := &rpc.Trace{
		XID: x.Call.XID, Procedure: x.Procedure, Start: start, Total: time.Since(start), Path: rpc.Path{Server: x.Peer}, Sends: 1,
		Args: x.Args, CreditsAsked: x.Call.Credits,
	}
	answer := x.answer
	switch {
	case answer == nil:
		answer, t.Err = new(server.Reply), errUnanswered
	case answer.Header.Proc == rpcrdma.ProcError:
		t.Err = &answer.Header.Error
	default:
		t.Reply = x.Message()
	}
	if !x.TCP {
		t.CreditsGranted = answer.Header.Credits
	}

	add := func(s rpc.Segment) {
		if answer.Invalidate != 0 && answer.Invalidate == verbs.Key(s.Key) {
			s.Invalidation = rpc.InvalidatedRemotely
		}
		t.Segments = append(t.Segments, s)
	}
	addChunk := func(kind rpc.ChunkKind, offered, returned rpcrdma.Chunk) {
		for i, s := range offered {
			add(rpc.Segment{Chunk: kind, Key: s.Handle, Length: s.Length, Written: elementAt(returned, i).Length})
		}
	}
	for _, r := range x.Call.Reads {
		if add(rpc.Segment{Chunk: rpc.ReadChunk, Position: r.Position, Key: r.Handle, Length: r.Length}); x.Call.Proc == rpcrdma.ProcMsg {
			t.PayloadLen += int(r.Length)
		}
	}
	for i, chunk := range x.Call.Writes {
		returned := elementAt(answer.Header.Writes, i)
		addChunk(rpc.WriteChunk, chunk, returned)
		t.SinkLen += int(returned.Length())
	}
	addChunk(rpc.ReplyChunk, x.Call.Reply, answer.Header.Reply)
	return t
}

// elementAt returns list[i], or the zero value if the list is too short.
func elementAt[E any](list []E, i int) (e E) {
	if i < len(list) {
		return list[i]
	}
	return e
}
