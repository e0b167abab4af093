package nfs4

import "github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"

// A ClientID is a server's number for a client.
type ClientID uint64

// Code encodes or decodes id.
func (id *ClientID) Code(c *Coder) { c.Uint64((*uint64)(id)) }

// A SessionID names a session.
type SessionID [16]byte

// Code encodes or decodes id.
func (id *SessionID) Code(c *Coder) { c.fixed(id[:]) }

// ExchangeConfirmed is the flag of an ExchangeIDRes for a client that has had a session.
const ExchangeConfirmed = 1 << 31

// ExchangeIDArgs is the arguments of EXCHANGE_ID, with no state protection (RFC 8881 §18.35).
type ExchangeIDArgs struct {
	// Owner names the client, and Verifier one run of it.
	Verifier uint64
	Owner    []byte
	Flags    uint32
}

// Code encodes or decodes a.
func (a *ExchangeIDArgs) Code(c *Coder) {
	c.Uint64(&a.Verifier)
	c.Opaque(&a.Owner, MaxOpaque)
	c.Uint32(&a.Flags)
	c.constant(0) // SP4_NONE
	skipImplementationID(c)
}

// ExchangeIDRes is the result of EXCHANGE_ID.
type ExchangeIDRes struct {
	Client ClientID
	// Sequence is the number for the next CREATE_SESSION.
	Sequence, Flags uint32
	// Addresses at which these three are the same can share a session (RFC 8881 §2.10.5).
	MinorID        uint64
	MajorID, Scope []byte
}

// Code encodes or decodes r.
func (r *ExchangeIDRes) Code(c *Coder) {
	r.Client.Code(c)
	c.Uint32(&r.Sequence)
	c.Uint32(&r.Flags)
	c.constant(0) // SP4_NONE
	c.Uint64(&r.MinorID)
	c.Opaque(&r.MajorID, MaxOpaque)
	c.Opaque(&r.Scope, MaxOpaque)
	skipImplementationID(c)
}

func skipImplementationID(c *Coder) {
	if c.optional() {
		c.In.Opaque(MaxOpaque) // The domain, the name and the date.
		c.In.Opaque(MaxOpaque)
		c.In.Fixed(12)
	}
}

// A Channel is the limits of one direction of a session. Sizes count the RPC header, and data that moves by chunk.
type Channel struct {
	MaxRequest, MaxResponse, MaxCachedResponse uint32
	MaxOps, Slots                              uint32
}

func (ch *Channel) code(c *Coder) {
	c.unused() // The header pad size.
	c.Uint32(&ch.MaxRequest)
	c.Uint32(&ch.MaxResponse)
	c.Uint32(&ch.MaxCachedResponse)
	c.Uint32(&ch.MaxOps)
	c.Uint32(&ch.Slots)
	if c.optional() {
		c.unused() // The RDMA Read depth.
	}
}

// SessionBackchannel is the flag of CREATE_SESSION that binds its connection for callbacks too.
const SessionBackchannel = 2

// CreateSessionArgs is the arguments of CREATE_SESSION (RFC 8881 §18.36). It offers AUTH_NONE for callbacks.
type CreateSessionArgs struct {
	Client          ClientID
	Sequence, Flags uint32
	Fore, Back      Channel
	CallbackProgram uint32
}

// Code encodes or decodes a.
func (a *CreateSessionArgs) Code(c *Coder) {
	a.Client.Code(c)
	c.Uint32(&a.Sequence)
	c.Uint32(&a.Flags)
	a.Fore.code(c)
	a.Back.code(c)
	c.Uint32(&a.CallbackProgram)
	skipCallbackSecurity(c)
}

func skipCallbackSecurity(c *Coder) {
	const authNone, authSys = 0, 1
	c.constant(1) // The number of flavors.
	flavor := uint32(authNone)
	if c.Uint32(&flavor); flavor == authSys {
		c.In.Uint32() // The stamp, the machine, the user and the group, and further groups.
		c.In.Opaque(rpcmsg.MaxMachineName)
		c.In.Uint64()
		c.In.Fixed(4 * c.In.Length(rpcmsg.MaxGroups))
	}
	c.require(flavor <= authSys)
}

// CreateSessionRes is the result of CREATE_SESSION.
type CreateSessionRes struct {
	Session         SessionID
	Sequence, Flags uint32
	Fore, Back      Channel
}

// Code encodes or decodes r.
func (r *CreateSessionRes) Code(c *Coder) {
	r.Session.Code(c)
	c.Uint32(&r.Sequence)
	c.Uint32(&r.Flags)
	r.Fore.code(c)
	r.Back.code(c)
}

// A Direction is the channels of a session that a connection carries.
type Direction uint32

// The directions. A result has only the first three, and in it ForeOrBoth means both.
const (
	Fore       Direction = 1
	Back       Direction = 2
	ForeOrBoth Direction = 3
	BackOrBoth Direction = 7
)

// BindConn is both the arguments and the result of BIND_CONN_TO_SESSION (RFC 8881 §18.34).
type BindConn struct {
	Session   SessionID
	Direction Direction
}

// Code encodes or decodes b.
func (b *BindConn) Code(c *Coder) {
	b.Session.Code(c)
	word(c, &b.Direction)
	c.unused() // Whether to change a TCP connection over to RDMA.
}

// SequenceArgs is the arguments of SEQUENCE (RFC 8881 §18.46).
type SequenceArgs struct {
	Session                     SessionID
	Sequence, Slot, HighestSlot uint32
	// CacheThis asks the server to keep the whole reply, for a resend.
	CacheThis bool
}

// Code encodes or decodes a.
func (a *SequenceArgs) Code(c *Coder) {
	a.Session.Code(c)
	c.Uint32(&a.Sequence)
	c.Uint32(&a.Slot)
	c.Uint32(&a.HighestSlot)
	c.Bool(&a.CacheThis)
}

// The flags of a SequenceRes.
const (
	CallbackPathDown        = 0x1
	AllStateRevoked         = 0x8
	SomeStateRevoked        = 0x10
	AdminStateRevoked       = 0x20
	RecallableStateRevoked  = 0x40
	CallbackPathDownSession = 0x200
	BackchannelFault        = 0x400
)

// SequenceRes is the result of SEQUENCE.
type SequenceRes struct {
	Session                                               SessionID
	Sequence, Slot, HighestSlot, TargetHighestSlot, Flags uint32
}

// Code encodes or decodes r.
func (r *SequenceRes) Code(c *Coder) {
	r.Session.Code(c)
	c.Uint32(&r.Sequence)
	c.Uint32(&r.Slot)
	c.Uint32(&r.HighestSlot)
	c.Uint32(&r.TargetHighestSlot)
	c.Uint32(&r.Flags)
}

// ReclaimCompleteArgs is the arguments of RECLAIM_COMPLETE.
type ReclaimCompleteArgs struct{ OneFS bool }

// Code encodes or decodes a.
func (a *ReclaimCompleteArgs) Code(c *Coder) { c.Bool(&a.OneFS) }
