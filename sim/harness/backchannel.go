package harness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// The faults below make calls in the reverse direction (RFC 8167) ahead of a reply. None may fail a call of a hard mount,
// whether or not the client has a backchannel.

// faultCallback is the NULL procedure of the first transient program (RFC 5531 §8.3).
var faultCallback = rpc.Procedure{Program: 0x40000000, Version: 1}

// ExceedCallbackCredits sends n callbacks and waits for no credit. A client that is left with more of them unanswered than
// it has granted ends the connection.
func ExceedCallbackCredits(n int) Fault {
	return AtServer(fmt.Sprintf("send %d callbacks at once", n), func(x *Exchange) {
		for range n {
			x.SendCallback(newCallback(rand.Uint32()))
		}
		x.Serve()
	}).needing(overRDMA)
}

// CallbackWithSameXID sends a callback that has the XID of a waiting call, ahead of that call's reply.
func CallbackWithSameXID() Fault {
	return AtServer("call back with the call's XID", func(x *Exchange) {
		x.SendCallback(newCallback(x.Call.XID))
		x.Serve()
	})
}

// MalformedCallback sends a callback that ends inside its credential.
func MalformedCallback() Fault {
	return AtServer("send a malformed callback", func(x *Exchange) {
		const beforeCredentialLength = 28
		callback := newCallback(rand.Uint32())
		callback.Body = callback.Body[:beforeCredentialLength]
		x.SendCallback(callback)
		x.Serve()
	})
}

func newCallback(xid uint32) *server.Reply {
	body := rpc.AppendCall(nil, faultCallback, rpc.Credential{})
	binary.BigEndian.PutUint32(body, xid)
	return &server.Reply{Header: rpcrdma.Header{XID: xid, Credits: 1, Proc: rpcrdma.ProcMsg}, Body: body}
}

// SendCallback sends a message as a call in the reverse direction, however wrong it is, and waits for no credit. The client
// may answer it once, under the XID in its Header. To make a correct callback, use [server.ConnOf].
func (x *Exchange) SendCallback(message *server.Reply) {
	w := x.ledger.wire
	w.mu.Lock()
	x.ledger.callbacks[message.Header.XID]++
	w.mu.Unlock()
	x.Exchange.Send(message)
}

// Answers returns the replies to [Exchange.SendCallback] that have reached a server so far, in no certain order.
func (h *Harness) Answers() []server.Answer {
	h.wire.mu.Lock()
	defer h.wire.mu.Unlock()
	return h.wire.answers[:len(h.wire.answers):len(h.wire.answers)]
}

// checkAnswer checks the client's reply to a callback.
func (l *ledger) checkAnswer(a server.Answer) {
	h := &a.Header
	problems := checkAnswerShape(h, a.Body)

	l.wire.mu.Lock()
	switch {
	case a.Awaited:
	case l.callbacks[h.XID] > 0:
		l.callbacks[h.XID]--
		if l.wire.harness.standalone == nil {
			l.wire.answers = append(l.wire.answers, a)
		}
	default:
		problems = append(problems, "answers no callback")
	}
	l.wire.mu.Unlock()

	for _, problem := range problems {
		l.wire.harness.reportProblem(fmt.Sprintf("the client's reply with XID %#x %s", h.XID, problem))
	}
}

func checkAnswerShape(h *rpcrdma.Header, body []byte) (problems []string) {
	if h.Credits == 0 {
		problems = append(problems, "grants no credit")
	}
	if h.Proc == rpcrdma.ProcError {
		if h.Error.Code != rpcrdma.CodeChunk {
			problems = append(problems, "is an RDMA_ERROR other than ERR_CHUNK")
		}
		return problems
	}
	if len(segments(h)) > 0 {
		problems = append(problems, "has a chunk")
	}
	if _, err := rpc.ParseReply(body); errors.Is(err, rpc.ErrProtocol) || binary.BigEndian.Uint32(body) != h.XID {
		problems = append(problems, "holds no RPC reply with that XID")
	}
	return problems
}
