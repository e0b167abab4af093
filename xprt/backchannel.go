package xprt

import (
	"encoding/binary"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/transport/callback"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A backchannel is what a connection keeps for calls in the reverse direction (RFC 8167). Each credit has a Receive, a
// send buffer and a send queue entry that no slot can take. It is zero if the transport has no handler.
type backchannel struct {
	responder *callback.Responder
	buffers   []buffer
	// free holds the indexes of the buffers whose last Send has completed.
	free chan uint32
}

func (b *backchannel) init(buffers []buffer) {
	b.buffers, b.free = buffers, make(chan uint32, len(buffers))
	for i := range buffers {
		b.free <- uint32(i)
	}
}

// isCallback reports whether a message is a call from the server, whose XID may equal one of ours (RFC 8167 §2.4.1).
func (c *conn) isCallback(h *rpcrdma.Header, body []byte) bool {
	switch h.Proc {
	case rpcrdma.ProcMsg, rpcrdma.ProcMsgP:
		return rpcmsg.IsCall(body)
	case rpcrdma.ProcNoMsg:
		// This is a long call, or else a long reply of RFC 5666, which no server that makes callbacks sends.
		return len(h.Reads) > 0 && c.back.responder != nil
	default:
		return false
	}
}

// acceptCallback starts the answering of a call. It copies the call, so that its Receive can be posted again at once.
// The header's credit field is a request, and the grant is the same whatever it asks for.
func (c *conn) acceptCallback(receive int, h *rpcrdma.Header, body []byte) {
	xid := h.XID
	var message []byte
	if h.Proc == rpcrdma.ProcMsg && len(h.Reads)+len(h.Writes)+len(h.Reply) == 0 && binary.BigEndian.Uint32(body) == xid {
		message = slices.Clone(body)
	}
	trace := c.attempt.BeginCallback(message)
	if trace != nil {
		trace.XID, trace.Device, trace.CreditsAsked, trace.CreditsGranted = xid, c.Device(), h.Credits, uint32(c.sizes.callbacks)
	}
	c.repost(receive)
	if err := c.back.responder.Accept(func() { c.answer(xid, message, trace) }); err != nil {
		c.fail(err)
	}
}

// answer runs a callback and sends its reply. ERR_CHUNK takes the reply's place if that does not fit inline, or if message
// is nil because the call had chunks or a faulty header (RFC 8167 §5.3, RFC 8166 §4.5.2).
func (c *conn) answer(xid uint32, message []byte, trace *rpc.Trace) {
	h := rpcrdma.Header{XID: xid, Credits: uint32(c.sizes.callbacks), Proc: rpcrdma.ProcMsg}
	var reply []byte
	defer func() { c.attempt.EndCallback(c.back.responder.Context(), trace, reply) }()
	if message != nil {
		if reply = c.back.responder.Reply(message); reply == nil {
			c.back.responder.Release()
			return
		}
	}
	if message == nil || rpcrdma.MinHeaderSize+len(reply) > c.thresholds.send {
		h.Proc, h.Error, reply = rpcrdma.ProcError, rpcrdma.Error{Code: rpcrdma.CodeChunk}, nil
		if trace != nil {
			trace.Err = &rpcrdma.Error{Code: rpcrdma.CodeChunk}
		}
	}
	select {
	case index := <-c.back.free:
		c.sendAnswer(index, &h, reply)
	case <-c.done:
	}
}

// sendAnswer posts a reply from the buffer with the given index, which the Send's completion frees.
func (c *conn) sendAnswer(index uint32, h *rpcrdma.Header, reply []byte) {
	p := &c.post
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.Err() != nil {
		return // The buffer may be the next connection's by now.
	}
	send := c.back.buffers[index]
	header, _ := h.Append(send.bytes[:0]) // Only chunks can be refused.
	length := len(header) + copy(send.bytes[len(header):], reply)
	p.requests = append(p.requests, verbs.SendRequest{Op: verbs.OpSend, Local: send.segment.Slice(0, length)})
	p.count++
	p.signal(uint32(len(c.slots)) + index)
	c.back.responder.Release()
	c.flush()
}
