package nfs4client

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// readDelay is the time within which a READ should be answered. Only a slow link takes longer.
	readDelay = 200 * time.Millisecond
	// The window has at least minReadWindow bytes, and twice that at first.
	minReadWindow = 2 << 20
	// minWindowedRead is the size below which a READ delays nothing much, and goes past the window.
	minWindowedRead = 64 << 10
	// readStall is the time without a reply after which a READ waits no longer. The link is then not merely full.
	readStall = 2 * time.Second
)

// A readWindow bounds the bytes of READs in flight while delegations are held. A recall queues at the server behind all
// that data, and another client waits for as long. The window grows while it is full and READs are quick, and shrinks while
// they are slow. The zero value is ready.
type readWindow struct {
	mu sync.Mutex
	// extra is the size of the window beyond its first.
	extra, inFlight int
	finished        uint64
	waiting         []*windowWaiter
}

type windowWaiter struct {
	size     int
	admitted chan struct{}
}

func (w *readWindow) fits(size int) bool { return w.inFlight+size <= 2*minReadWindow+w.extra }

// enter waits for room, unless ctx ends or READs have stalled. In each case leave must follow.
func (w *readWindow) enter(ctx context.Context, size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 && w.fits(size) {
		w.inFlight += size
		return
	}
	waiter := &windowWaiter{size, make(chan struct{})}
	w.waiting = append(w.waiting, waiter)
	for moving := true; moving && ctx.Err() == nil && !isClosed(waiter.admitted); {
		before := w.finished
		w.mu.Unlock()
		select {
		case <-waiter.admitted:
		case <-ctx.Done():
		case <-time.After(readStall):
		}
		w.mu.Lock()
		moving = w.finished != before
	}
	if i := slices.Index(w.waiting, waiter); i >= 0 {
		w.waiting, w.inFlight = slices.Delete(w.waiting, i, i+1), w.inFlight+size
	}
}

// leave takes in a READ that has ended, and the time since its enter returned.
func (w *readWindow) leave(size int, took time.Duration, answered bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch w.inFlight -= size; {
	case !answered:
	case took > readDelay:
		w.extra, w.finished = max(w.extra-size, -minReadWindow), w.finished+1
	case len(w.waiting) > 0:
		w.extra += size
		fallthrough
	default:
		w.finished++
	}
	for len(w.waiting) > 0 && w.fits(w.waiting[0].size) {
		w.inFlight += w.waiting[0].size
		close(w.waiting[0].admitted)
		w.waiting = slices.Delete(w.waiting, 0, 1)
	}
}
