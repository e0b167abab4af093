// Package batch decides how long a small call waits for others to be sent with it.
//
// A write to the link costs far more than a small call does, so among many callers the calls are held back until they
// are half of the crowd. The server then works on one half while the other is being made.
package batch

import (
	"runtime"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
)

const (
	// Min is the fewest calls under way that count as a crowd.
	Min = 4

	// maxTurns comes to some tens of microseconds.
	maxTurns = 48
	// maxWait is for a busy process, where each turn lasts a time slice of every other goroutine.
	maxWait = 200 * time.Microsecond
)

// WorthHolding reports whether held calls should wait for more, when so many are under way in all.
func WorthHolding(held, all int) bool { return all >= Min && 2*held < all }

// Gather makes way for the other callers while holding is true, but only briefly. It reports whether that still is.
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
