package xprt

import (
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// noteReply copies what the trace needs of a reply, because the next message overwrites h.
func (s *slot) noteReply(h *rpcrdma.Header, invalidated verbs.Key) {
	s.granted, s.invalidatedKey = h.Credits, invalidated
	if s.plan.reply == replyReplyChunk {
		s.returned = append(s.returned, h.Reply...)
	} else if len(h.Writes) > 0 {
		s.returned = append(s.returned, h.Writes[0]...)
	}
}

// describe adds one sending of a call to its trace. released is whether the lease has ended without an error.
func (s *slot) describe(trace *rpc.Trace, released bool) {
	trace.CreditsAsked, trace.CreditsGranted = s.header.Credits, s.granted
	segment := func(kind rpc.ChunkKind, wire rpcrdma.Segment) rpc.Segment {
		return rpc.Segment{
			Send: trace.Sends + 1, Chunk: kind, Key: wire.Handle, Length: wire.Length,
			Invalidation: s.invalidationOf(wire.Handle, released),
		}
	}
	for _, read := range s.header.Reads {
		described := segment(rpc.ReadChunk, read.Segment)
		described.Position = read.Position
		trace.Segments = append(trace.Segments, described)
	}
	for i, offered := range s.offered {
		described := segment(rpc.WriteChunk, offered)
		if s.plan.reply == replyReplyChunk {
			described.Chunk = rpc.ReplyChunk
		}
		if i < len(s.returned) {
			described.Written = s.returned[i].Length
		}
		trace.Segments = append(trace.Segments, described)
	}
}

func (s *slot) invalidationOf(key uint32, released bool) rpc.Invalidation {
	switch {
	case s.reply.invalidated && key == uint32(s.invalidatedKey):
		return rpc.InvalidatedRemotely
	case s.revoked && len(s.revokes) > 0:
		return rpc.InvalidatedLocally
	case s.revoked && released:
		return rpc.InvalidatedByDeregistration
	default:
		return rpc.InvalidatedByDisconnect
	}
}
