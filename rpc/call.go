// Package rpc is the interface between an ONC RPC program (RFC 5531) and the transport that carries it.
//
// A program encodes a message with [AppendCall] and its own arguments, describes it in a [Call], hands that to a
// [Transport], and reads the results that [ParseReply] finds. The Call keeps bulk data apart from the rest of the
// message, so that a transport can move it straight between the caller's memory and the network:
//
//	call   Head | Payload, pad | Tail       Head ends with Payload's length word
//	reply  Reply, with the bytes of one opaque result taken out and placed in Sink
//
// # Credentials
//
// Each call carries a [Credential], given to AppendCall, so one transport serves any number of users. The zero value
// is AUTH_NONE. [AuthSys] makes a Unix identity, which the server takes on trust.
//
// # Errors
//
// A transport's error matches [ErrNotSent] if the server cannot have seen the call, which is then safe to repeat, and
// otherwise [ErrMayHaveRun]. A refusal by the server is a reply: ParseReply returns it as an [*AcceptError], an
// [*AuthError] or a [*VersionError].
//
// # Compatibility
//
// The interfaces here never gain methods: new abilities come as small optional interfaces, like [Lender], and as new
// fields.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// A Call is one encoded call of any ONC RPC program, and the room for its reply.
// The transport owns all of its memory until RoundTrip returns, and none afterwards.
type Call struct {
	// Head is the start of the message, from [AppendCall]. The transport writes the XID into its first four bytes.
	Head []byte
	// Payload is the bytes of one opaque argument, without length word or pad. It may move by Read chunk.
	Payload []byte
	// Tail is the arguments that follow Payload.
	Tail []byte

	// Reply is room for the largest reply, not counting what goes to Sink. If a reply of that size
	// would not fit inline, an RDMA transport offers a Reply chunk.
	Reply []byte
	// Sink is room for the bytes of one opaque result. They may arrive by Write chunk.
	// Bytes beyond [Result.SinkLen] may be overwritten too. Trust Sink only once any later results have decoded: if a server
	// wrongly calls the chunk empty, the start of those results is taken for this one.
	Sink []byte
	// Locate is required with Sink. Given the start of a reply, it returns the offset of the length word of the
	// result that belongs in Sink, or false if this reply has none. It must not block.
	Locate func(reply []byte) (offset int, ok bool)

	// NoResend keeps the call from being sent twice. If its connection ends after it was sent, or its reply takes too
	// long, it fails with [ErrMayHaveRun].
	NoResend bool
	// NonIdempotent marks a call that the server keeps in its duplicate request cache. Linux drops the resend of such a call
	// while the first copy still runs. So a transport with several connections repeats a resend that has no reply within
	// seconds, and not only after its timeout. That ends the connection, which interrupts the other calls on it.
	NonIdempotent bool
	// Server, if it is not zero, asks for the server address that gave an earlier [Result]. The call goes to another
	// only if that one cannot be reached.
	Server ServerID
	// Affinity, if it is not zero, sends all calls that have the same value to one server address, for as long as that
	// can be reached. Server overrides it.
	Affinity uint64
	// SamePath makes Affinity hold for the local address too.
	SamePath bool
}

// Len returns the size of the whole call message.
func (c *Call) Len() int { return len(c.Head) + xdr.RoundUp(len(c.Payload)) + len(c.Tail) }

// Validate reports whether a transport can carry c.
func (c *Call) Validate() error {
	switch {
	case len(c.Head) < minCallHeader:
		return fmt.Errorf("rpc: Head has %d bytes, fewer than a call header", len(c.Head))
	case xdr.Pad(len(c.Head)) != 0 || xdr.Pad(len(c.Tail)) != 0:
		return errors.New("rpc: Head and Tail must each be a multiple of 4 bytes")
	case len(c.Reply) < ReplyHeaderSize:
		return fmt.Errorf("rpc: Reply has room for %d bytes, fewer than a reply header", len(c.Reply))
	case len(c.Sink) > 0 && c.Locate == nil:
		return errors.New("rpc: a Call with a Sink needs Locate")
	}
	return nil
}

// A Result says how much of a Call's room the reply used.
type Result struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// ReplyLen is the length of the message in Reply.
	ReplyLen int
	// SinkLen is the number of bytes in Sink. It equals the length word that Locate found, which stays in Reply.
	SinkLen int
	// Server is the server address that answered.
	Server ServerID
	// OnWire is the time from the call's last sending to its reply. For the rest of its time the call was queued, had its
	// memory exposed or taken back, or was on a connection that failed.
	OnWire time.Duration
}

// A Transport carries calls to one server. Its methods may be called concurrently.
type Transport interface {
	// RoundTrip sends call and waits for its reply. Once it returns, for whatever reason, the server can no
	// longer reach the call's memory. Every error matches either [ErrNotSent] or [ErrMayHaveRun].
	RoundTrip(ctx context.Context, call *Call) (Result, error)
	// MaxPayload returns the largest Payload or Sink that a call may have.
	MaxPayload() int
	// Close fails waiting calls with [net.ErrClosed] and releases everything.
	Close() error
}

// A Lender is a Transport that may have to copy a Payload or Sink, unless that lies in memory of its own.
type Lender interface {
	// Lend returns such a buffer, or nil. It never waits for one. The buffer stays safe to use after Close.
	Lend(size int) []byte
	// Reclaim takes back a buffer from Lend, which may have been shortened, and returns false for any other.
	Reclaim([]byte) bool
}
