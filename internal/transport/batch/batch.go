package batch

import (
	"runtime"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
)

// WorthHolding reports whether the calls that are held should wait for more, given all the calls in flight.
func WorthHolding(held, all int) bool { return all >= Min && 2*held < all }

// Gather yields to the other callers while holding returns true, within maxTurns and maxWait. It returns true if it ran
// out of those, so that the calls are still held and its caller must send them.
func Gather(holding func() bool) bool {
	if !holding() {
		return false
	}
	start := time.Now()
	for turn := 0; turn < maxTurns && time.Since(start) < maxWait; turn++ {
		runtime.Gosched()
		sockio.Yield()
		if !holding() {
			return false
		}
	}
	return true
}

// Gather is the function Gather for a transport that backs off while no calls join its batches, as on a slow link.
// held returns how many calls are ready to be sent, and whether they should wait for more.
func (b *Backoff) Gather(held func() (n int, hold bool)) {
	before, hold := held()
	if !hold || !b.Try() {
		return
	}
	start, after := time.Now(), before
	Gather(func() bool {
		after, hold = held()
		return hold
	})
	if time.Since(start) >= busyGather {
		b.Rest()
	} else {
		b.Note(after > before)
	}
}
