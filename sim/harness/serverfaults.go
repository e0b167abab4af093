package harness

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// The faults below are those of a server that keeps to the protocol, but loses or delays messages, or restarts.

// DropCall has the server ignore a call.
func DropCall() Fault { return AtServer("drop the call", func(*Exchange) {}) }

// DropReply has the server run a call and not answer it.
func DropReply() Fault { return afterRun("drop the reply", func(*Exchange, *server.Reply) {}) }

// DelayCall has the server wait before it pulls a call's Read chunk and runs it.
func DelayCall(d time.Duration) Fault {
	return waitThenServe(fmt.Sprint("delay the call by ", d), nil, max(d, 1))
}

// HoldCall is DelayCall until release is closed or yields a value.
func HoldCall(release <-chan struct{}) Fault { return waitThenServe("hold the call", release, 0) }

func waitThenServe(name string, release <-chan struct{}, d time.Duration) Fault {
	return AtServer(name, func(x *Exchange) {
		if x.Wait(release, d) {
			x.Serve()
		}
	})
}

// DelayReply has the server run a call, and wait before the reply's RDMA Writes and Send.
func DelayReply(d time.Duration) Fault {
	return runThenWait(fmt.Sprint("delay the reply by ", d), nil, max(d, 1))
}

// HoldReply is DelayReply until release is closed or yields a value.
func HoldReply(release <-chan struct{}) Fault { return runThenWait("hold the reply", release, 0) }

func runThenWait(name string, release <-chan struct{}, d time.Duration) Fault {
	return afterRun(name, func(x *Exchange, reply *server.Reply) {
		if x.Wait(release, d) {
			x.Send(reply)
		}
	})
}

// ReorderReply holds a reply until another on the connection has overtaken it, or for 20 ms if none does.
func ReorderReply() Fault {
	return afterRun("reorder the reply", func(x *Exchange, reply *server.Reply) {
		if x.Wait(x.ledger.nextSend(), 20*time.Millisecond) {
			x.Send(reply)
		}
	})
}

// DuplicateReply sends a reply twice. Only the first invalidates a key.
func DuplicateReply() Fault {
	return afterRun("duplicate the reply", func(x *Exchange, reply *server.Reply) {
		x.Send(reply)
		reply.Invalidate = 0
		x.Send(reply)
	})
}

// CutBeforeCall has the server end the connection instead of running a call.
func CutBeforeCall() Fault {
	return AtServer("cut before the call", func(x *Exchange) { x.Disconnect() })
}

// CutBeforeReply has the server run a call, and end the connection instead of answering.
func CutBeforeReply() Fault {
	return afterRun("cut before the reply", func(x *Exchange, _ *server.Reply) { x.Disconnect() })
}

// Reboot has a node do [server.Server.Reboot] instead of running a call.
func Reboot() Fault {
	return AtServer("reboot", func(x *Exchange) { x.endConnections(x.Node.Reboot) })
}

// The faults below are those of a server that breaks the protocol.

// strayBit is flipped in an XID to make one that no call in flight has.
const strayBit = 1 << 31

// Grant replaces the credit grant in a reply.
func Grant(credits uint32) Fault {
	return Rewrite(fmt.Sprintf("grant %d credits", credits), func(r *server.Reply) { r.Header.Credits = credits }).
		needing(overRDMA)
}

// StrayReply sends a reply to no call, with a grant of its own, ahead of the true one.
func StrayReply(credits uint32) Fault {
	return afterRun(fmt.Sprintf("send a stray reply granting %d", credits), func(x *Exchange, reply *server.Reply) {
		stray := *reply
		stray.Header.XID, stray.Header.Credits, stray.Invalidate = reply.Header.XID^strayBit, credits, 0
		x.Send(&stray)
		x.Send(reply)
	})
}

// WrongXID sends a reply under an XID that no call has, so its own call goes unanswered.
func WrongXID() Fault {
	return Rewrite("reply with a wrong XID", func(r *server.Reply) { r.Header.XID ^= strayBit })
}

// BadHeader cuts a reply off inside its transport header, which a client must drop.
func BadHeader() Fault {
	return Rewrite("truncate the header", func(r *server.Reply) {
		header, _ := r.Header.Append(nil) // The server planned it, so it can be sent.
		r.Raw = header[:len(header)-2]
	}).needing(overRDMA)
}

// RDMAError answers with RDMA_ERROR instead of running a call.
func RDMAError(code rpcrdma.Code) Fault {
	return AtServer(fmt.Sprintf("answer RDMA_ERROR %d", code), func(x *Exchange) {
		x.Send(&server.Reply{Header: rpcrdma.Header{
			XID: x.Call.XID, Version: x.Call.Version, Credits: x.harness.wire.grant,
			Proc: rpcrdma.ProcError, Error: rpcrdma.Error{Code: code, Low: 2, High: 2},
		}})
	}).needing(overRDMA)
}

// WrongLength adds delta to the length of the first segment in a reply's Write chunk or Reply chunk.
func WrongLength(delta int) Fault {
	return Rewrite(fmt.Sprintf("misstate a chunk's length by %d", delta), func(r *server.Reply) {
		if chunk := writable(&r.Header); len(chunk) > 0 {
			chunk[0].Length += uint32(delta)
		}
	}).needing(func(x *server.Exchange) bool { return len(writable(&x.Call)) > 0 })
}

// OversizedReply pads a reply until it is over any inline threshold.
func OversizedReply() Fault {
	return Rewrite("send an oversized reply", func(r *server.Reply) {
		r.Body = append(r.Body, make([]byte, rpcrdma.MaxInline)...)
	}).needing(overRDMA)
}

// LateRDMA answers a call that has a chunk, and then reaches for that chunk again.
func LateRDMA() Fault {
	return afterRun("use a key after the reply", func(x *Exchange, reply *server.Reply) {
		x.Send(reply)
		// The access waits until the client has invalidated the key. An earlier one would be allowed, and would only
		// corrupt the server's own reply.
		if x.awaitInvalidation(verbs.Key(segments(&x.Call)[0].Handle)) {
			x.accessIllegally(0)
		}
	}).needing(hasChunk)
}

// awaitInvalidation waits until the client has invalidated key. A client whose adapter is out of sight gets a second.
// It reports false if the connection begins to end first, when the queue pair and the key may both still work.
func (x *Exchange) awaitInvalidation(key verbs.Key) bool {
	if x.ledger.origin.device == nil {
		return x.Wait(nil, time.Second)
	}
	for x.ledger.origin.exposure(key) != nil {
		if !x.Wait(nil, time.Millisecond) {
			return false
		}
	}
	return true
}

// OutOfRangeRDMA reaches one byte past the end of a segment, instead of running its call.
func OutOfRangeRDMA() Fault {
	return AtServer("reach past a segment", func(x *Exchange) { x.accessIllegally(1) }).needing(hasChunk)
}

// accessIllegally reads or writes the last bytes of the call's first segment, moved up by shift. The client's adapter
// must refuse, because the key is no longer valid or the range is outside the segment.
func (x *Exchange) accessIllegally(shift uint64) {
	segment := segments(&x.Call)[0]
	const probe = 16
	segment.Offset += uint64(segment.Length-min(segment.Length, probe)) + shift
	segment.Length = min(segment.Length, probe)
	if len(x.Call.Reads) == 0 {
		x.Write(segment, bytes.Repeat([]byte{0xba}, int(segment.Length)))
	} else if x.Read(segment) != nil {
		x.harness.reportProblem(fmt.Sprintf("the server read memory that XID %#x did not, or did no longer, expose", x.Call.XID))
	}
}

// InvalidateForeignKey has a reply invalidate a key of another unanswered call, or else one that was never issued.
func InvalidateForeignKey() Fault {
	return afterRun("invalidate another call's key", func(x *Exchange, reply *server.Reply) {
		reply.Invalidate = x.ledger.foreignKey(x.Call.XID)
		x.Send(reply)
	}).needing(overRDMA)
}

// writable returns h's Write chunk or Reply chunk.
func writable(h *rpcrdma.Header) rpcrdma.Chunk {
	if len(h.Writes) > 0 {
		return h.Writes[0]
	}
	return h.Reply
}

// segments returns all the segments in h, starting with those of the Read list.
func segments(h *rpcrdma.Header) (all []rpcrdma.Segment) {
	for _, r := range h.Reads {
		all = append(all, r.Segment)
	}
	return slices.Concat(all, slices.Concat(h.Writes...), h.Reply)
}

func hasChunk(x *server.Exchange) bool { return len(segments(&x.Call)) > 0 }

func overRDMA(x *server.Exchange) bool { return !x.TCP }
