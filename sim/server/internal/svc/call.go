// Package svc is the server's side of ONC RPC (RFC 5531), between the transports and the programs.
package svc

import (
	"context"
	"net"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

// Overhead is how much larger than the largest payload a call may be.
const Overhead = 8 << 10

// A Conn is a client's connection, on which the server can make calls in the reverse direction (RFC 8167). It is
// comparable, and may be kept.
type Conn interface {
	// Callback sends a whole call message, after writing a new XID into it, and returns the whole reply message. It waits
	// for a credit, and fails if ctx or the connection ends.
	Callback(ctx context.Context, call []byte) (reply []byte, err error)
	// Done is closed when the connection has ended.
	Done() <-chan struct{}
}

// A Call is one call and its reply. A transport reuses it, so a program keeps nothing of it.
type Call struct {
	// Context is cancelled when the connection ends.
	Context context.Context
	Conn    Conn
	// Peer is the client's address, and Host is that without the port.
	Peer, Host string
	// Backing, if not nil, holds the call message and nothing else. A program may retain it and narrow its Data.
	Backing *block.Block

	XID        uint32
	Procedure  rpc.Procedure
	Credential Credential
	Args       []byte
	// Size is the length of the whole call message.
	Size int
	// Failure is what an interceptor wants in place of the call's own outcome.
	Failure Failure

	// Reply is the reply message, without the bytes of Bulk. A program appends its results.
	Reply []byte
	// Bulk is the bytes of the one opaque result that may go by Write chunk. See [Call.PlaceBulk].
	Bulk   []block.Span
	bulkAt int
}

// A Failure makes a call of NFS fail with Status, unless that is zero. In version 4, Op is the index of the operation.
type Failure struct{ Status, Op uint32 }

// NewCall returns a Call for a connection from a host:port address.
func NewCall(ctx context.Context, peer string) *Call {
	host, _, err := net.SplitHostPort(peer)
	if err != nil {
		host = peer
	}
	return &Call{Context: ctx, Conn: ConnOf(ctx), Peer: peer, Host: host}
}

// BulkLen returns the number of bytes in Bulk.
func (c *Call) BulkLen() (n int) {
	for _, span := range c.Bulk {
		n += len(span.Data)
	}
	return n
}

// PlaceBulk says that Reply now ends with Bulk's length word, and appends Bulk's pad.
func (c *Call) PlaceBulk() {
	c.bulkAt = len(c.Reply)
	c.Reply = xdr.AppendPad(c.Reply, c.BulkLen())
}

// Split returns the parts of the reply that go before and after Bulk. The tail starts with Bulk's pad.
func (c *Call) Split() (head, tail []byte) { return c.Reply[:c.bulkAt], c.Reply[c.bulkAt:] }

// Refuse replaces the reply with one that has no results.
func (c *Call) Refuse(refusal rpc.AcceptError) {
	c.dropReply()
	if c.accept(refusal.Stat); refusal.Stat == rpc.ProgMismatch {
		c.appendWords(refusal.Low, refusal.High)
	}
}

// Release drops the references to the blocks of the call and its reply.
func (c *Call) Release() {
	c.dropReply()
	c.Backing.Release()
	c.Backing, c.Args, c.Failure = nil, nil, Failure{}
}

func (c *Call) dropReply() {
	c.Reply, c.Bulk, c.bulkAt = c.Reply[:0], block.ReleaseAll(c.Bulk), 0
}
