package harness

import (
	"context"
	"sync"
	"sync/atomic"
)

// holds are the calls and replies that wait for the test to release them. A count of them could not tell at the end
// whether one was forgotten, since a hold that has been released still counts until its goroutine runs.
type holds struct {
	testEnded chan struct{}
	// undecided is read-locked by each hold until it is over, or has found that the test ended without releasing it.
	undecided  sync.RWMutex
	unreleased atomic.Bool
}

// wait waits for release, or for the end of ctx.
func (h *holds) wait(ctx context.Context, release <-chan struct{}) {
	if h.outlastsTest(ctx, release) {
		select {
		case <-release:
		case <-ctx.Done():
		}
	}
}

func (h *holds) outlastsTest(ctx context.Context, release <-chan struct{}) bool {
	h.undecided.RLock()
	defer h.undecided.RUnlock()
	select {
	case <-release:
	case <-ctx.Done():
	case <-h.testEnded:
		select { // Either may have been ready too.
		case <-release:
		case <-ctx.Done():
		default:
			h.unreleased.Store(true)
			return true
		}
	}
	return false
}

// end tells the holds that the test is over, and reports whether it left any unreleased.
func (h *holds) end() bool {
	close(h.testEnded)
	h.undecided.Lock()
	defer h.undecided.Unlock()
	return h.unreleased.Load()
}
