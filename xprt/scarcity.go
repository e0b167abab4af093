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
	// scarcityPoll is how often a starved call tries again unprompted: others may share the device's limits.
	scarcityPoll = 10 * time.Millisecond
	// minPatience keeps a short timeo, which is about the server, from failing calls for a passing shortage.
	minPatience = 5 * time.Second
)

// A scarcity queues calls for which regions or pinned memory have run out. They wait holding nothing, so they cannot
// deadlock, and in order, so that small calls cannot starve a large one.
type scarcity struct {
	holders atomic.Int32  // Calls that have memory exposed.
	waiting atomic.Int32  // Calls in the queue.
	turn    chan struct{} // Filled by the call at the front.
	freed   chan struct{}
	// barren is the time spent polling with nothing to hope for. It leaves out waits for a turn or a credit, which say
	// nothing of the shortage. The call at the front owns it.
	barren time.Duration
}

func newScarcity() scarcity {
	return scarcity{turn: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

func (s *scarcity) take() { s.holders.Add(1) }

func (s *scarcity) give() {
	s.holders.Add(-1)
	if s.waiting.Load() > 0 {
		select {
		case s.freed <- struct{}{}:
		default:
		}
	}
}

// retry calls try until it does not run out. It gives up if, for all of patience, none of this transport's calls has
// had anything to give back.
func (s *scarcity) retry(ctx context.Context, ended <-chan struct{}, patience time.Duration, try func() error) error {
	if s.waiting.Load() == 0 {
		if err := try(); !errors.Is(err, verbs.ErrExhausted) {
			return err
		}
	}
	first := s.waiting.Add(1) == 1
	defer s.waiting.Add(-1)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return redial.ErrInterrupted
	case <-ended:
		return redial.ErrInterrupted
	}
	if first {
		s.barren = 0
	}
	poll := time.NewTicker(scarcityPoll)
	defer poll.Stop()
	for {
		err := try()
		short := errors.Is(err, verbs.ErrExhausted)
		if !short || s.holders.Load() > 0 {
			s.barren = 0
		}
		if !short || s.barren >= max(patience, minPatience) {
			return err
		}
		select {
		case <-s.freed:
			s.barren = 0
		case <-poll.C:
			s.barren += scarcityPoll
		case <-ctx.Done():
			return redial.ErrInterrupted
		case <-ended:
			return redial.ErrInterrupted
		}
	}
}
