package tcprpc

import (
	"encoding/binary"
	"net"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/transport/callback"
	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxCallback is the largest call that the server may make, which is the most that RDMA carries inline.
const maxCallback = 256 << 10

// readCallback reads the rest of a call from the server, and starts its answering. Without a handler it drops the call.
func (c *conn) readCallback(r *recordReader, xid uint32) error {
	if c.responder == nil {
		r.Skip()
		return r.failure()
	}
	message := binary.BigEndian.AppendUint32(nil, xid)
	for len(message) < maxCallback && r.More() {
		have := len(message)
		message = append(message, make([]byte, min(wordSize+r.Left(), maxCallback-have))...)
		message = message[:have+r.Fill(message[have:])]
	}
	trace, tooLong := c.attempt.BeginCallback(message), r.More()
	if r.Skip(); r.failure() != nil {
		return r.failure()
	}
	return c.responder.Accept(func() {
		var reply []byte
		if tooLong {
			reply = callback.Refusal(xid, rpc.AcceptError{Stat: rpc.GarbageArgs})
		} else if reply = c.responder.Reply(message); record.MarkSize+len(reply) > maxRecord {
			reply = callback.Refusal(xid, rpc.AcceptError{Stat: rpc.SystemErr})
		}
		c.queueAnswer(reply)
		c.attempt.EndCallback(c.responder.Context(), trace, reply)
	})
}

// queueAnswer gives the reply to a callback, if there is one, to writeCalls.
func (c *conn) queueAnswer(reply []byte) {
	if reply == nil {
		c.responder.Release()
		return
	}
	answer := slices.Concat(record.AppendMark(nil, len(reply)), reply)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers = append(c.answers, answer)
	signal(c.queued)
}

// takeAnswers appends the queued answers to pieces, which are about to be written. The lock is held.
func (c *conn) takeAnswers(pieces net.Buffers) net.Buffers {
	for _, answer := range c.answers {
		pieces = append(pieces, answer)
		c.responder.Release()
	}
	c.answers = nil
	return pieces
}
