package tcprpc

import (
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
)

const (
	// maxHeldBulk bounds a small call. With more data, the write is the lesser cost.
	maxHeldBulk = 4 << 10
	// busyGather shows that other goroutines fill the cores, and that yielding to them holds up every call.
	busyGather = 5 * time.Millisecond
)

// gather lets more calls join the queue before it is written. It backs off while none do, as on a slow link.
func (c *conn) gather(b *batch.Backoff) {
	before, hold := c.held()
	if !hold || !b.Try() {
		return
	}
	start, after := time.Now(), before
	batch.Gather(func() bool {
		after, hold = c.held()
		return hold
	})
	if time.Since(start) >= busyGather {
		b.Rest()
	} else {
		b.Note(after > before)
	}
}

// held returns how many calls are queued, and whether they should wait for more.
func (c *conn) held() (n int, hold bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n = len(c.queue)
	isBulk := func(s *slot) bool { return len(s.call.Payload)+len(s.call.Sink) > maxHeldBulk }
	return n, n > 0 && batch.WorthHolding(n, c.taken) && !slices.ContainsFunc(c.queue, isBulk)
}
