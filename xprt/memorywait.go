package xprt

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	// memoryRetryInterval is how often a waiting call tries again without being woken. Other users of the device share
	// its limits, and do not say when they free memory.
	memoryRetryInterval = 10 * time.Millisecond
	// minMemoryWait is the least time for which a call waits. timeo is about the server, so a short one must not fail
	// calls during a brief shortage of memory.
	minMemoryWait = 5 * time.Second
)

// A memoryWait queues the calls for which regions or pinned memory have run out. They wait holding nothing, so they
// cannot deadlock, and in order, so that small calls cannot starve a large one.
type memoryWait struct {
	// holders counts the calls that have memory exposed, and so will free some.
	holders atomic.Int32
	// waiting counts the calls in the queue.
	waiting atomic.Int32
	// front is a lock, which the call at the front of the queue holds.
	front chan struct{}
	// freed tells that call that a holder has freed its memory.
	freed chan struct{}
	// stalled is how long calls have been retrying while there was no holder to wait for. It leaves out waits for the
	// front or for a credit, which say nothing about memory. Only the call at the front uses it.
	stalled time.Duration
}

func newMemoryWait() memoryWait {
	return memoryWait{front: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

func (m *memoryWait) addHolder() { m.holders.Add(1) }

func (m *memoryWait) removeHolder() {
	m.holders.Add(-1)
	if m.waiting.Load() > 0 {
		select {
		case m.freed <- struct{}{}:
		default:
		}
	}
}

// retry calls try until it returns anything but [verbs.ErrExhausted]. It gives up, with that error, once none of this
// transport's calls has held any memory for the length of timeout.
func (m *memoryWait) retry(ctx context.Context, ended <-chan struct{}, timeout time.Duration, try func() error) error {
	if m.waiting.Load() == 0 {
		if err := try(); !errors.Is(err, verbs.ErrExhausted) {
			return err
		}
	}
	first := m.waiting.Add(1) == 1
	defer m.waiting.Add(-1)
	select {
	case m.front <- struct{}{}:
		defer func() { <-m.front }()
	case <-ctx.Done():
		return redial.ErrInterrupted
	case <-ended:
		return redial.ErrInterrupted
	}
	if first {
		m.stalled = 0
	}
	poll := time.NewTicker(memoryRetryInterval)
	defer poll.Stop()
	for {
		err := try()
		exhausted := errors.Is(err, verbs.ErrExhausted)
		if !exhausted || m.holders.Load() > 0 {
			m.stalled = 0
		}
		if !exhausted || m.stalled >= max(timeout, minMemoryWait) {
			return err
		}
		select {
		case <-m.freed:
			m.stalled = 0
		case <-poll.C:
			m.stalled += memoryRetryInterval
		case <-ctx.Done():
			return redial.ErrInterrupted
		case <-ended:
			return redial.ErrInterrupted
		}
	}
}
