package verbs

import (
	"fmt"
	"net/netip"
	"strconv"
)

// MaxPrivateData is the most private data that every kind of device carries in both directions.
const MaxPrivateData = 56

// QPConfig describes a queue pair and this side's half of the handshake.
type QPConfig struct {
	// CQ takes the completions of both queues.
	CQ CompletionQueue
	// SendDepth and ReceiveDepth are the least sizes of the queues. A device may round them up.
	SendDepth, ReceiveDepth int
	// Receives are posted before the peer can send.
	Receives []ReceiveRequest
	// PrivateData goes to the peer: at most [MaxPrivateData] bytes.
	PrivateData []byte
	// InboundReads and OutboundReads are the RDMA Reads that this side serves and issues at once (IRD and ORD).
	// Further outbound Reads wait in the send queue.
	InboundReads, OutboundReads int
	// LocalAddr is the address that a Dial comes from. Zero leaves that to the route.
	LocalAddr netip.Addr
	// LocalPort is the port that a Dial comes from, if it is free. Otherwise, or with zero, the device picks one.
	LocalPort uint16
}

// Check reports whether c is within a device's limits. The error matches [ErrInvalidRequest].
func (c *QPConfig) Check(a Attributes) error {
	for _, field := range []struct {
		name             string
		value, low, high int
	}{
		{"send depth", c.SendDepth, 1, a.MaxSendDepth},
		{"receive depth", c.ReceiveDepth, 1, a.MaxReceiveDepth},
		{"private data size", len(c.PrivateData), 0, MaxPrivateData},
		{"inbound Read depth", c.InboundReads, 0, a.MaxReads},
		{"outbound Read depth", c.OutboundReads, 0, a.MaxReads},
	} {
		if field.value < field.low || field.value > field.high {
			return fmt.Errorf("%w: %s %d is not from %d to %d", ErrInvalidRequest, field.name, field.value, field.low, field.high)
		}
	}
	return nil
}

// A QueuePair is one reliable connection.
type QueuePair interface {
	// Peer returns what the other end sent while connecting.
	Peer() Peer
	// PostSend queues all of requests or, with [ErrQueueFull] or [ErrInvalidRequest], none. It keeps no reference
	// to the slice and never runs a handler. An entry stays taken until the handler has been given its own
	// completion or a later one, so signal a request now and then. In the error state requests are flushed.
	PostSend(requests []SendRequest) error
	// PostReceive is PostSend for the receive queue. Receives are filled in order, and always complete.
	PostReceive(requests []ReceiveRequest) error
	// Done is closed when the queue pair enters its error state, for whatever reason.
	Done() <-chan struct{}
	// Err returns nil until Done is closed, and then the reason.
	Err() error
	// Disconnect ends the connection. On return the peer reaches no memory through it.
	Disconnect()
	// Close disconnects and destroys the queue pair. Completions not yet handled may be lost.
	Close() error
}

// A PortReporter is a QueuePair that knows its source port, so that the next connection can ask for the same one.
type PortReporter interface {
	LocalPort() uint16
}

// A ProgressReporter is a QueuePair whose link may be so slow that one transfer takes seconds.
type ProgressReporter interface {
	// Moving reports whether a transfer has advanced since the last call. One goroutine at a time may call it.
	Moving() bool
}

// A Poller is a QueuePair on which a caller that expects a completion within microseconds can fetch it, and so spare
// itself a sleep. One goroutine at a time may poll. No method blocks.
type Poller interface {
	// SetPolling(true) lets the device stop watching for completions, which may then come only through Poll.
	// A failure is still noticed. It never runs the handler.
	SetPolling(bool)
	// Poll takes in what has arrived, and may run the handler on the caller's goroutine. If there is nothing,
	// it lets other threads have the processor.
	Poll()
}

// An Opcode is a kind of work request.
type Opcode uint8

// The opcodes, each with the fields of SendRequest that it reads.
const (
	OpSend            Opcode = iota + 1 // Local
	OpSendInvalidate                    // Local, Remote.Key
	OpWrite                             // Local, Remote.Key, Remote.Addr
	OpRead                              // Local, Remote.Key, Remote.Addr
	OpFastRegister                      // Region
	OpLocalInvalidate                   // Region
	OpReceive                           // Only in completions.
)

func (op Opcode) String() string {
	names := [...]string{"Send", "Send With Invalidate", "RDMA Write", "RDMA Read", "fast-register", "local invalidate", "Receive"}
	if op < OpSend || op > OpReceive {
		return "opcode " + strconv.Itoa(int(op))
	}
	return names[op-OpSend]
}

// A SendRequest is a work request for the send queue. Its local memory belongs to the device until it,
// or a later request, completes.
type SendRequest struct {
	// ID comes back in the completion.
	ID uint64
	Op Opcode
	// Signaled asks for a completion on success. A failure always has one.
	Signaled bool
	// Local gives the length of the transfer.
	Local  Segment
	Remote Segment
	Region FastRegion
}

// A ReceiveRequest is room for one Send from the peer.
type ReceiveRequest struct {
	// ID comes back in the completion.
	ID    uint64
	Local Segment
}

// A Completion is the end of one work request.
type Completion struct {
	ID uint64
	Op Opcode
	// Err is nil or one of this package's errors. After a failure only ID and Op are meaningful.
	Err error
	// Length is the size of the message, for OpReceive.
	Length uint32
	// Invalidated is the key that the peer's Send With Invalidate closed, if HasInvalidated.
	Invalidated    Key
	HasInvalidated bool
}

// CQConfig describes a completion queue.
type CQConfig struct {
	// Depth is the least number of unhandled completions that the queue holds. One more is lost, and fails queue
	// pairs with [ErrCQOverflow]. A flush completes every request, so size it for the whole of its queues.
	Depth int
	// Vector is a hint, folded into the device's range. Handlers on one vector run one at a time.
	Vector int
	// Handle is given completions in order, and must not keep the slice. It is the completion path: it may post,
	// but must not block or call a verb that may.
	Handle func([]Completion)
	// Overflowed, if set, is the asynchronous event for the first lost completion. Handle's rules apply.
	Overflowed func()
}

// Check reports whether c is within a device's limits. The error matches [ErrInvalidRequest].
func (c *CQConfig) Check(a Attributes) error {
	if c.Handle == nil || c.Depth < 1 || c.Depth > a.MaxCQDepth {
		return fmt.Errorf("%w: a completion queue needs a handler and 1 to %d entries", ErrInvalidRequest, a.MaxCQDepth)
	}
	return nil
}

// A CompletionQueue delivers completions to its handler.
type CompletionQueue interface {
	// Close returns once the handler has run for the last time. It fails with [ErrBusy] while a queue pair uses it.
	Close() error
}
