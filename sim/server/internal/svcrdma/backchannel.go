package svcrdma

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// callbackCredits is what a callback asks for, if the device has room. Each credit has a Receive and a worker for the
// reply (RFC 8167 §4.3.2).
const callbackCredits = 4

// An AnswerWatcher sees each reply in the reverse direction, and whether a callback was waiting for it.
type AnswerWatcher = func(header rpcrdma.Header, body []byte, awaited bool)

// WatchAnswers sets the watcher of the exchange's connection.
func (x *Exchange) WatchAnswers(watch AnswerWatcher) { x.w.watcher.Store(&watch) }

func (c *conn) sendCallback(call []byte) error {
	if rpcrdma.MinHeaderSize+len(call) > c.sendSize {
		return fmt.Errorf("a callback of %d bytes does not fit under the inline threshold of %d", len(call), c.sendSize)
	}
	h := rpcrdma.Header{XID: binary.BigEndian.Uint32(call), Credits: uint32(c.callbacks), Proc: rpcrdma.ProcMsg}
	header, _ := h.Append(nil) // Only chunks can be refused.
	_, err := c.sends.post([]verbs.SendRequest{sendRequest(0)}, append(header, call...), make(chan struct{}, 1))
	return err
}

// isAnswer reports whether the message that parse has just taken is a reply in the reverse direction.
func (w *worker) isAnswer(inline []byte) bool {
	h := &w.header
	return h.Proc == rpcrdma.ProcError && h.Version == rpcrdma.Version || h.Proc == rpcrdma.ProcMsg && rpcmsg.IsReply(inline)
}

// takeAnswer hands a reply to its callback. It posts the Receive again first, since the reply frees a credit.
func (w *worker) takeAnswer(receive uint64, message []byte) error {
	var h rpcrdma.Header
	body, malformed := h.Parse(slices.Clone(message))
	if err := w.repostReceive(receive); err != nil {
		return err
	}
	var refusal error
	switch {
	case h.Proc == rpcrdma.ProcError:
		refusal = &h.Error
	case len(h.Reads)+len(h.Writes)+len(h.Reply) > 0 || binary.BigEndian.Uint32(body) != h.XID:
		refusal = fmt.Errorf("%w: the reply to a callback has chunks, or two XIDs", rpc.ErrProtocol)
	}
	awaited := malformed == nil && w.back.Deliver(h.XID, int(min(max(h.Credits, 1), uint32(w.callbacks))), body, refusal)
	if watch := w.watcher.Load(); watch != nil {
		(*watch)(h, body, awaited)
	}
	return nil
}
