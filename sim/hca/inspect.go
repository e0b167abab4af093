package hca

import (
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// Stats are a device's counters, and what it holds now.
type Stats struct {
	// Registrations and Deregistrations count the blocking verbs, and the next three the posted ones.
	Registrations, Deregistrations                             uint64
	FastRegistrations, LocalInvalidations, RemoteInvalidations uint64
	// BlockingVerbs counts the calls of every verb that may block.
	BlockingVerbs uint64
	// BlockedHandlers counts those made on the completion path, under [Config.Audit]. It should stay zero.
	BlockedHandlers uint64
	// Overflows counts the completions lost to a full queue.
	Overflows uint64
	// RefusedPosts counts the posts that found their work queue full.
	RefusedPosts uint64
	// RefusedPins counts the registrations that failed with [verbs.ErrCannotPin].
	RefusedPins uint64
	// RefusedQueues counts the completion queues and queue pairs that were refused with [verbs.ErrExhausted].
	RefusedQueues uint64
	// BufferedBytes counts the RDMA payload that came out of a socket together with frame headers, and so was copied
	// to its region. The rest is read straight there.
	BufferedBytes uint64

	// Regions and QueuePairs are those open now, and Pinned is the bytes of the registered pages, and of the
	// queues under [MLX5].
	Regions, QueuePairs int
	Pinned              int64
	// Closed is whether Close has succeeded.
	Closed bool
}

// Stats returns a snapshot.
func (d *Device) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.stats
	s.Regions, s.QueuePairs, s.Closed = len(d.table.regions), len(d.pairs), d.closed
	s.BlockingVerbs, s.BlockedHandlers = d.blockingVerbs.Load(), d.blockedHandlers.Load()
	s.Overflows, s.RefusedPosts, s.BufferedBytes = d.overflows.Load(), d.refusedPosts.Load(), d.copied.Load()
	return s
}

// An Exposure is a valid region with a remote right.
type Exposure struct {
	Segment verbs.Segment
	Access  verbs.Access
	// Memory is what the region covers, in order.
	Memory [][]byte
}

// Overlaps reports whether the peer can reach any byte of buf through e.
func (e Exposure) Overlaps(buf []byte) bool { return overlaps(e.Memory, buf) }

func overlaps(pieces [][]byte, buf []byte) bool {
	return len(buf) > 0 && slices.ContainsFunc(pieces, func(piece []byte) bool {
		return address(piece) < address(buf)+uintptr(len(buf)) && address(buf) < address(piece)+uintptr(len(piece))
	})
}

// Exposed returns every region that a peer with the right key could reach now.
func (d *Device) Exposed() []Exposure {
	d.mu.Lock()
	defer d.mu.Unlock()
	var exposed []Exposure
	for _, r := range d.table.regions {
		if r.valid && r.access&remoteRights != 0 {
			exposed = append(exposed, Exposure{Segment: r.segment, Access: r.access, Memory: slices.Clone(r.pieces)})
		}
	}
	return exposed
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// mayBlock marks a blocking verb. Go has no goroutine identity, so the audit looks for the handler on the stack.
func (d *Device) mayBlock() {
	d.blockingVerbs.Add(1)
	if !d.config.Audit {
		return
	}
	var callers [64]uintptr
	for skip, n := 2, len(callers); n == len(callers); skip += n {
		if n = runtime.Callers(skip, callers[:]); slices.ContainsFunc(callers[:n], inDeliver) {
			d.blockedHandlers.Add(1)
			return
		}
	}
}

func inDeliver(pc uintptr) bool {
	return strings.HasSuffix(runtime.FuncForPC(pc-1).Name(), "hca.(*completionQueue).deliver")
}
