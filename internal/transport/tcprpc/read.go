package tcprpc

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const wordSize = 4

// readReplies hands each reply to its call until the connection ends, and returns the reason.
func (c *conn) readReplies() error {
	r := newRecordReader(c.socket)
	for xid := r.begin(); r.err == nil; xid = r.begin() {
		s := c.claim(xid)
		if s == nil {
			continue
		}
		result, err := readReply(r, xid, s.call)
		if r.err != nil {
			c.end(r.err) // First, so that the caller finds the connection ended.
			result, err = rpc.Result{}, redial.ErrInterrupted
			if errors.Is(r.err, rpc.ErrProtocol) {
				err = r.err // A resend would draw the same reply.
			}
		}
		c.deliver(s, result, err)
	}
	return r.err
}

// claim borrows the memory of the call that waits for xid. It returns nil if none does.
func (c *conn) claim(xid uint32) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.pending[xid]
	if s == nil {
		return nil
	}
	c.answered = true
	delete(c.pending, xid)
	switch {
	case s.call == nil:
		c.recycle(s)
		return nil
	case s.finished:
		return nil // Its cancelled caller is about to free it.
	}
	s.loans++
	return s
}

func (c *conn) deliver(s *slot, result rpc.Result, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.finish(result, err)
	s.endLoan()
}

// readReply reads the rest of a record into the room of call. An error of its own concerns only this call;
// the caller looks at r.err for the stream's.
func readReply(r *recordReader, xid uint32, call *rpc.Call) (rpc.Result, error) {
	binary.BigEndian.PutUint32(call.Reply, xid)
	result := rpc.Result{ReplyLen: wordSize + r.read(call.Reply[wordSize:])}
	if len(call.Sink) > 0 {
		if offset, ok := call.Locate(call.Reply[:result.ReplyLen]); ok {
			var err error
			if result, err = divert(r, call, offset, result.ReplyLen); err != nil {
				return rpc.Result{}, err
			}
		}
	}
	if r.more() {
		return rpc.Result{}, fmt.Errorf("%w: the reply is larger than the %d bytes that it can be",
			rpc.ErrProtocol, len(call.Reply)+result.SinkLen)
	}
	return result, nil
}

// divert reads the opaque result whose length word is at offset into Sink, and what follows it into Reply.
// The first have bytes of the record are in Reply already.
func divert(r *recordReader, call *rpc.Call, offset, have int) (rpc.Result, error) {
	if offset < 0 || offset > have-wordSize {
		return rpc.Result{}, fmt.Errorf("%w: the reply ends before its data", rpc.ErrProtocol)
	}
	length := binary.BigEndian.Uint32(call.Reply[offset:])
	if uint64(length) > uint64(len(call.Sink)) {
		return rpc.Result{}, fmt.Errorf("%w: the reply has %d bytes of data, and at most %d were asked for",
			rpc.ErrProtocol, length, len(call.Sink))
	}
	size, rest := int(length), offset+wordSize
	r.unread(call.Reply[rest:have])
	if r.read(call.Sink[:size])+r.read(r.word[:xdr.Pad(size)]) < xdr.RoundUp(size) {
		return rpc.Result{}, fmt.Errorf("%w: the reply ends inside its %d bytes of data", rpc.ErrProtocol, size)
	}
	return rpc.Result{ReplyLen: rest + r.read(call.Reply[rest:]), SinkLen: size}, nil
}
