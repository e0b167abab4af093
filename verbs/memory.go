package verbs

// A Key gives access to a region. The RFCs call it a handle or an STag.
type Key uint32

// A Segment is a range of a region, by key and device address.
type Segment struct {
	Key    Key
	Length uint32
	Addr   uint64
}

// Slice returns the length bytes of s that start at offset.
func (s Segment) Slice(offset, length int) Segment {
	return Segment{Key: s.Key, Length: uint32(length), Addr: s.Addr + uint64(offset)}
}

// Access is a set of rights. Every region can be read locally.
type Access uint8

// The rights. The source of an RDMA Read needs RemoteRead, and its destination ReadSink.
const (
	// LocalWrite lets a Receive fill the region.
	LocalWrite Access = 1 << iota
	// RemoteRead lets the peer read the region.
	RemoteRead
	// RemoteWrite lets the peer write the region.
	RemoteWrite
	// ReadSink lets this side's RDMA Read fill the region. Real iWARP adapters treat it as RemoteWrite.
	ReadSink
	// WindowBind lets fast regions of kind [MemoryWindows] cover parts of the region.
	WindowBind
)

// A MemoryRegion is memory that [ProtectionDomain.Register] has pinned.
type MemoryRegion interface {
	// Local names the whole region in this side's work requests.
	Local() Segment
	// Remote names the whole region to the peer.
	Remote() Segment
	// Close deregisters the region. On return the device no longer touches its memory.
	Close() error
}

// A FastRegion is exposed and taken back by work requests, which never block:
//
//	invalid --Map, then OpFastRegister--> valid --OpLocalInvalidate, or the peer's OpSendInvalidate--> invalid
//
// Registering a valid region or locally invalidating an invalid one fails the queue pair. A valid region works only
// on the queue pair that registered it. If a request on a region is flushed its state is unknown, so close it.
// One goroutine at a time may use a FastRegion.
type FastRegion interface {
	// Map prepares the next OpFastRegister, and returns the segment that it will expose, under a new key.
	// Keys repeat after 256 uses. The segment covers as much of the start of pieces as the device allows, which
	// is at least one byte. No piece may be empty. Under [MemoryWindows], memory that no [WindowBind] region of the
	// domain holds gives [ErrNotRegistered].
	Map(pieces [][]byte, access Access) (Segment, error)
	// Close destroys the region, valid or not. On return the device no longer touches its memory.
	Close() error
}
