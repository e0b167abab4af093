package hca

import (
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const remoteRights = verbs.RemoteRead | verbs.RemoteWrite

// A keyTable finds a region by the upper 24 bits of a key. The lower 8 change with each fast registration.
// It and its regions are guarded by the device's lock.
type keyTable struct {
	regions map[uint32]*region
	// last is the latest index given out. Indexes are used in rotation, so that a closed region's key stays invalid for
	// as long as possible.
	last uint32
	fast int
}

// insert gives r an index, and returns its first key.
func (t *keyTable) insert(r *region) verbs.Key {
	for {
		if t.last = (t.last + 1) & 0xffffff; t.last != 0 && t.regions[t.last] == nil {
			t.regions[t.last] = r
			return verbs.Key(t.last << 8)
		}
	}
}

func (t *keyTable) remove(key verbs.Key) { delete(t.regions, uint32(key>>8)) }

// find returns the region whose latest key is key, or nil.
func (t *keyTable) find(key verbs.Key) *region {
	if r := t.regions[uint32(key>>8)]; r != nil && r.segment.Key == key {
		return r
	}
	return nil
}

// A mapping is what a key stands for.
type mapping struct {
	segment verbs.Segment
	access  verbs.Access
	pieces  [][]byte // The page list, with neighbouring pages kept as one run.
	// backing is the registered region that a memory window lies in.
	backing *region
}

// deviceAddress invents the address of memory under key. Like a real one it keeps the offset within the page,
// and it gives away nothing else.
func deviceAddress(key verbs.Key, memory []byte) uint64 {
	return uint64(key)<<32 | uint64(address(memory)%pageSize)
}

// A region is one entry of the key table.
type region struct {
	mapping
	domain *domain
	fast   bool
	valid  bool
	closed bool
	owner  *queuePair // The only queue pair on which a valid fast region works.
	// generation counts the region's revocations. A span of an earlier generation can no longer be held.
	generation uint64
	holds      int
}

// A violation is something that the peer asked for and must not have.
type violation struct {
	kind  error // One of package verbs' errors.
	cause iwarp.Cause
}

func (v violation) Error() string { return fmt.Sprintf("%v: %v", v.kind, v.cause) }
func (v violation) Unwrap() error { return v.kind }

func refused(cause iwarp.Cause) error { return violation{verbs.ErrRemoteAccess, cause} }

// resolve checks that q may use s with the given right. The error is a violation.
func (q *queuePair) resolve(s verbs.Segment, right verbs.Access) (span, error) {
	if s.Length == 0 {
		return span{}, nil // Adapters do not look at the key of an empty transfer.
	}
	d := q.device
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.table.find(s.Key)
	switch {
	case r == nil || !r.valid:
		return span{}, refused(iwarp.CauseSTag)
	case r.domain != q.domain || r.fast && r.owner != q:
		return span{}, refused(iwarp.CauseStream)
	case r.access&right != right:
		return span{}, refused(iwarp.CauseRights)
	}
	offset := s.Addr - r.segment.Addr
	if offset > uint64(r.segment.Length) || uint64(s.Length) > uint64(r.segment.Length)-offset {
		return span{}, refused(iwarp.CauseBounds)
	}
	return span{pair: q, region: r, generation: r.generation, offset: int(offset), length: int(s.Length)}, nil
}

// revoke makes r invalid, and returns once nothing touches its memory. The device's lock is held.
func (d *Device) revoke(r *region) {
	r.valid, r.owner = false, nil
	r.generation++
	d.drain(&r.holds)
	if !r.valid {
		clear(r.pieces)
	}
}

// drain waits for a count of holds to reach zero. The device's lock is held.
func (d *Device) drain(holds *int) {
	d.revoking++
	for *holds > 0 {
		d.released.Wait()
	}
	d.revoking--
}
