package batch

import (
	"runtime"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
)

// A SpinBudget is how long a reader may keep trying an empty socket before it sleeps. Only what has arrived adds to it,
// so a slow link costs next to no processor time. The zero value is an empty budget.
type SpinBudget struct {
	Left time.Duration
	// Burst is whether the budget last grew by a burst of replies, and not by bulk data.
	Burst bool
}

// Earn adds to the budget for what one read has brought: bytes placed in regions, and whole Sends. Several Sends at
// once show that many callers are at work, and so that more replies are on their way.
func (b *SpinBudget) Earn(placed, sends int) {
	b.Burst = placed == 0 && (sends >= Min || b.Burst && b.Left > 0)
	earned := time.Duration(placed / bulkBytesPerNanosecond)
	if b.Burst {
		earned = time.Duration(sends) * spinPerReply
	}
	b.Left = min(b.Left+earned, maxSpin)
}

// Spend takes d from the budget. It takes at least a nanosecond, so that spinning ends on a stopped clock too.
func (b *SpinBudget) Spend(d time.Duration) { b.Left = max(b.Left-max(d, 1), 0) }

// Yield gives the processor to whoever brings the next bytes: the callers that a burst has woken, or else the peer.
func (b *SpinBudget) Yield() {
	if b.Burst {
		runtime.Gosched()
	} else {
		sockio.Yield()
	}
}
