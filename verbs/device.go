// Package verbs is the interface to an RDMA device, simulated or real.
//
// A [Device] makes protection domains and completion queues. Memory is registered in a [ProtectionDomain], and is
// from then on named by a [Segment]: a key and a device address, never a Go pointer. A [QueuePair] is one reliable
// connection. Work requests are posted to it, run in order, and end in a [Completion].
//
// The interfaces here never gain methods: new abilities come as small optional interfaces and as new fields.
//
// # Blocking
//
// Whether a verb may block is a property of the verb. PostSend, PostReceive, Map, Done, Err and the plain getters
// never block. Every other verb may, and so must not be called from a completion handler.
//
// # Failure
//
// Nothing is retried. A bad key, a missing right, a byte out of range, a Send that finds no Receive or too small a
// one: each puts the queue pair in its error state for good, and ends the connection. Outstanding requests then
// complete in order with [ErrFlushed], signalled or not, unless their completion queue has overflowed.
//
// # Teardown
//
// Disconnect the queue pair, close its fast regions, then close the queue pair, its completion queue, the memory
// regions, the protection domain and the device, in that order. Closing something twice is harmless.
package verbs

import (
	"context"
	"net/netip"
)

// A Device is one RDMA adapter. All methods of it, and of what it makes, may be called concurrently,
// except where they say otherwise.
type Device interface {
	// Attributes says what the device can do. The answer never changes.
	Attributes() Attributes
	// AllocPD makes a protection domain.
	AllocPD() (ProtectionDomain, error)
	// CreateCQ makes a completion queue.
	CreateCQ(CQConfig) (CompletionQueue, error)
	// Listen accepts connection requests on a host:port address. Port 0 picks a free one.
	Listen(address string) (Listener, error)
	// Close releases the device. It fails with [ErrBusy] while anything made from it is open.
	Close() error
}

// A Router is the devices of one host, and the routes that lead through them. Both can change: a bond fails over to
// another adapter, or an adapter is removed and comes back. Its methods may be called concurrently.
type Router interface {
	// Route names the device through which remote is reached now. local is the address to come from, or zero for any.
	Route(ctx context.Context, local, remote netip.Addr) (name string, err error)
	// Open opens the device that has the name now. The caller closes it.
	Open(name string) (Device, error)
}

// FastRegistration is how a device exposes memory through a posted work request.
type FastRegistration uint8

// The kinds of FastRegistration.
const (
	// NoFastRegistration means that AllocFastRegion fails.
	NoFastRegistration FastRegistration = iota
	// PageLists means that a fast region can cover any memory.
	PageLists
	// MemoryWindows means that a fast region covers one range inside a region registered with [WindowBind].
	MemoryWindows
)

// Attributes are a device's abilities and limits.
type Attributes struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Name string

	// RemoteRegistration is whether Register can give remote rights. It can always give local ones.
	RemoteRegistration bool
	FastRegistration   FastRegistration
	// RemoteInvalidation is whether Send With Invalidate is safe to send and to receive.
	RemoteInvalidation bool

	// PageSize is the unit of page lists and of pinning.
	PageSize int
	// MaxPages is the length of a fast region's page list, under [PageLists].
	MaxPages int
	// Gaps is whether a page list can join pieces that meet inside a page.
	Gaps bool

	// MaxFastRegions bounds the fast regions that exist at once.
	MaxFastRegions int
	// MaxPinned bounds the registered bytes, counted in whole pages. Zero means no bound. Most physical adapters count
	// their queues against it too.
	MaxPinned int64
	// ProcessPinLimit is whether MaxPinned bounds all such devices of the process together, as RLIMIT_MEMLOCK does.
	ProcessPinLimit bool
	// MaxSendDepth, MaxReceiveDepth and MaxCQDepth bound the entries of each kind of queue. Some adapters report more
	// than they can make, and refuse the queue with [ErrExhausted].
	MaxSendDepth, MaxReceiveDepth, MaxCQDepth int
	// MaxReads bounds the RDMA Reads outstanding on a connection, in each direction.
	MaxReads int
	// Vectors is the number of completion vectors, at least 1.
	Vectors int
}

// A ProtectionDomain ties regions to queue pairs: a key works only on the queue pairs of its own domain.
type ProtectionDomain interface {
	// Register pins buf, which must not be empty, and gives it a key. Over [Attributes.MaxPinned] it fails with
	// a [*PinError], and for memory of the wrong kind with [ErrCannotPin].
	Register(buf []byte, access Access) (MemoryRegion, error)
	// AllocFastRegion makes a region that covers nothing yet. Over [Attributes.MaxFastRegions] it fails with an
	// error that matches [ErrExhausted].
	AllocFastRegion() (FastRegion, error)
	// Dial connects a new queue pair to a host:port address. The context bounds only the connecting.
	Dial(ctx context.Context, address string, config QPConfig) (QueuePair, error)
	// Close releases the domain. It fails with [ErrBusy] while a region or queue pair of it is open.
	Close() error
}

// A Listener yields connection requests.
type Listener interface {
	// Next waits for a request. After Close it fails with [net.ErrClosed].
	Next() (ConnRequest, error)
	// Addr returns the host:port address that peers dial.
	Addr() string
	// Close stops listening. Accepted connections go on.
	Close() error
}

// A ConnRequest is a peer that waits for an answer. Call exactly one of Accept and Reject.
type ConnRequest interface {
	// Peer returns what the peer sent.
	Peer() Peer
	// Accept connects a new queue pair of pd to the peer. If it fails, the peer is turned away.
	Accept(pd ProtectionDomain, config QPConfig) (QueuePair, error)
	// Reject makes the peer's Dial fail with [ErrRejected].
	Reject() error
}

// A Peer is the other end of a connection, as it introduced itself.
type Peer struct {
	// Addr is its host:port address.
	Addr string
	// PrivateData may have zero bytes added at its end.
	PrivateData []byte
	// InboundReads is how many RDMA Reads it serves at once.
	InboundReads int
}
