package harness

import (
	"sync"
	"time"
)

// firstCopyWait bounds the wait for a first copy that cannot finish, such as one that reads its chunk over a silent link.
const firstCopyWait = 100 * time.Millisecond

// A resendOrder makes the resend of a call of version 3 wait for a copy that is still running, at any node. Otherwise Go's
// scheduler could make the first copy take effect late, which no client can prevent and no fault has asked for.
type resendOrder struct {
	mu      sync.Mutex
	running map[uint32]chan struct{} // By XID. The channel is closed when the latest copy has run.
}

// enter waits for the turn of x, which lasts until leave is called.
func (o *resendOrder) enter(x *Exchange) (leave func()) {
	xid, done := x.Call.XID, make(chan struct{})
	o.mu.Lock()
	if o.running == nil {
		o.running = map[uint32]chan struct{}{}
	}
	earlier := o.running[xid]
	o.running[xid] = done
	o.mu.Unlock()
	if earlier != nil {
		x.Wait(earlier, firstCopyWait)
	}
	return func() {
		close(done)
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.running[xid] == done {
			delete(o.running, xid)
		}
	}
}
