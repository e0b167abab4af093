// Package svctcp serves ONC RPC on a stream with record marking (RFC 5531 §11).
//
// One goroutine reads calls and runs those that wait for nothing. Their replies gather in an outbox, which goes out
// in one vectored write when the reader has run out of calls. Only calls that may wait are handed to workers.
package svctcp

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

const maxWorkers = 128

type conn struct {
	dispatcher *svc.Dispatcher
	intercept  func(*Exchange)
	maxRecord  int
	in         *record.Reader
	out        *outbox
	end        context.CancelFunc
	// back keeps its one credit, since a stream carries no grant.
	back    *svc.Backchannel
	workers *svc.Workers[*block.Block]
}

// Serve answers the calls on socket until it fails or ctx ends. It closes socket and returns the reason. If intercept
// is not nil, it takes over each call, on a worker.
func Serve(ctx context.Context, socket net.Conn, dispatcher *svc.Dispatcher, maxPayload int, intercept func(*Exchange)) error {
	ctx, cancel := context.WithCancel(ctx)
	hangUp := func() { _ = socket.Close() }
	context.AfterFunc(ctx, hangUp)

	peer := socket.RemoteAddr().String()
	c := &conn{dispatcher: dispatcher, intercept: intercept, maxRecord: maxPayload + svc.Overhead, out: &outbox{socket: socket}, end: cancel}
	ctx, c.back = svc.NewBackchannel(ctx, c.out.send)
	c.in = record.NewReader(flushingReader{c.out}, math.MaxInt) // serveNext checks maxRecord, which leaves out marks.
	c.workers = svc.NewWorkers(maxWorkers, func() func(*block.Block) {
		call := svc.NewCall(ctx, peer)
		return func(message *block.Block) {
			c.answer(call, message.Data, message)
			c.out.flush()
		}
	})

	var err error
	for call := svc.NewCall(ctx, peer); err == nil; {
		err = c.serveNext(call)
	}
	c.out.flush()
	cancel()
	hangUp()
	c.back.Wait()
	c.workers.Stop()
	return err
}

// serveNext reads one call, and answers it or hands it to a worker. A small call is served from the read buffer.
func (c *conn) serveNext(call *svc.Call) error {
	c.in.Next()
	if message, ok := c.in.Peek(); ok && len(message) <= c.maxRecord && !c.mayWait(message) {
		c.answer(call, message, nil)
		return nil
	}
	message, err := c.readMessage()
	switch {
	case err != nil:
		message.Release()
	case c.mayWait(message.Data):
		c.workers.Submit(message)
	default:
		c.answer(call, message.Data, message)
	}
	return err
}

func (c *conn) mayWait(message []byte) bool {
	return c.intercept != nil && !rpcmsg.IsReply(message) || c.dispatcher.MayWait(message)
}

// answer serves a call, or hands a reply to its callback.
func (c *conn) answer(call *svc.Call, message []byte, backing *block.Block) {
	call.Backing = backing
	switch {
	case rpcmsg.IsReply(message):
		c.back.Deliver(binary.BigEndian.Uint32(message), 0, message, nil)
	case c.intercept != nil:
		c.intercept(&Exchange{Call: call, Message: message, conn: c})
	case c.dispatcher.Serve(call, message):
		c.out.add(call)
	}
	call.Release()
}

// readMessage reads the current record into a block. It may return a block with an error.
func (c *conn) readMessage() (message *block.Block, err error) {
	for c.in.More() {
		have := message.Len()
		if c.in.Left() > c.maxRecord-have {
			return message, fmt.Errorf("a call is larger than %d bytes", c.maxRecord)
		}
		message = message.Resize(have+c.in.Left(), 0)
		c.in.Fill(message.Data[have:])
	}
	return message, c.in.Err()
}

// A flushingReader sends the queued replies before it waits for more calls.
type flushingReader struct{ out *outbox }

func (r flushingReader) Read(p []byte) (int, error) {
	r.out.flush()
	return r.out.socket.Read(p)
}
