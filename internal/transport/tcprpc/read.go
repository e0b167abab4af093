package tcprpc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const wordSize = 4

var errPeerClosed = errors.New("the server closed the connection")

// A recordReader reads the records that hold replies and callbacks.
type recordReader struct {
	*record.Reader
	word     [wordSize]byte             // word is scratch space, kept here so that it is allocated once.
	start    [rpcmsg.DirectionSize]byte // start holds the first bytes of the current record.
	isCall   bool                       // isCall says that the current record is a call from the server.
	tooShort bool                       // tooShort says that the current record ended before its XID did.
}

func newRecordReader(stream io.Reader) *recordReader {
	return &recordReader{Reader: record.NewReader(stream, maxRecord)}
}

// begin drops what is left of the current record, and reads the XID of the next.
func (r *recordReader) begin() (xid uint32) {
	r.Next()
	n := r.Fill(r.start[:])
	if r.tooShort = n < wordSize; !r.tooShort {
		r.Unread(r.start[wordSize:n])
	}
	r.isCall = rpcmsg.IsCall(r.start[:n])
	return binary.BigEndian.Uint32(r.start[:])
}

// failure returns the reason why the stream cannot be read any further, or nil.
func (r *recordReader) failure() error {
	switch err := r.Err(); {
	case err == nil && r.tooShort:
		return fmt.Errorf("%w: a record is too short to be an RPC message", rpc.ErrProtocol)
	case errors.Is(err, record.ErrTooLong):
		return fmt.Errorf("%w: not an RPC record, or one of over %d bytes", rpc.ErrProtocol, maxRecord)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errPeerClosed // The caller of a file's Read would take io.EOF for the end of the file.
	default:
		return err
	}
}

// readReplies hands each reply to its call until the connection ends, and returns the reason.
func (c *conn) readReplies() error {
	for r := newRecordReader(&c.inbox); ; {
		c.inbox.between = r.Drained()
		if err := c.readRecord(r); err != nil {
			return err
		}
	}
}

// readRecord hands the next reply to its call, or takes a callback. An error must end the connection.
func (c *conn) readRecord(r *recordReader) error {
	xid := r.begin()
	if err := r.failure(); err != nil {
		return err
	}
	if r.isCall {
		return c.readCallback(r, xid)
	}
	s := c.claim(xid)
	if s == nil {
		r.Skip()
		return r.failure()
	}
	result, err := readReply(r, xid, s.call)
	failure := r.failure()
	if failure != nil {
		c.end(failure) // The connection ends before the caller wakes, so that a resend takes another.
		result, err = rpc.Result{}, redial.ErrInterrupted
		if errors.Is(failure, rpc.ErrProtocol) {
			err = failure // A resend would draw the same reply.
		}
	}
	c.deliver(s, result, err)
	return failure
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
		return nil // The caller has cancelled, and is about to free the slot.
	}
	s.loans++
	return s
}

func (c *conn) deliver(s *slot, result rpc.Result, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.lastReply = redial.Now()
		result.OnWire = c.lastReply.Sub(s.sentAt)
	}
	s.finish(result, err)
	s.endLoan()
}

// readReply reads the rest of a record into the buffers of call. The error that it returns concerns only this call;
// r.failure reports a failure of the stream.
func readReply(r *recordReader, xid uint32, call *rpc.Call) (rpc.Result, error) {
	binary.BigEndian.PutUint32(call.Reply, xid)
	result := rpc.Result{ReplyLen: wordSize + r.Fill(call.Reply[wordSize:])}
	if len(call.Sink) > 0 {
		if offset, ok := call.Locate(call.Reply[:result.ReplyLen]); ok {
			var err error
			if result, err = divert(r, call, offset, result.ReplyLen); err != nil {
				return rpc.Result{}, err
			}
		}
	}
	if r.More() {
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
	r.Unread(call.Reply[rest:have])
	if r.Fill(call.Sink[:size])+r.Fill(r.word[:xdr.Pad(size)]) < xdr.RoundUp(size) {
		return rpc.Result{}, fmt.Errorf("%w: the reply ends inside its %d bytes of data", rpc.ErrProtocol, size)
	}
	return rpc.Result{ReplyLen: rest + r.Fill(call.Reply[rest:]), SinkLen: size}, nil
}
