package harness

import (
	"fmt"
	"sync"
	"time"
)

// longestBackoff is how long a client may take to dial a path again that has come back.
const longestBackoff = 5 * time.Second

// stalls checks the first half of invariant 13: a call waits only when no path works.
type stalls struct {
	harness *Harness
	limit   time.Duration // Zero turns the check off.

	mu      sync.Mutex
	excused time.Time // No waiting before this counts.
}

// excuse notes a fault, from which the client cannot begin to recover for d.
func (s *stalls) excuse(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.excused = later(s.excused, time.Now().Add(d))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// calm returns for how long no fault has fired and some node has been within the client's reach.
func (s *stalls) calm() (longest time.Duration) {
	s.mu.Lock()
	excused := s.excused
	s.mu.Unlock()
	for _, n := range s.harness.Nodes {
		if restored, up := n.upSince(); up {
			longest = max(longest, time.Since(later(excused, restored.Add(longestBackoff))))
		}
	}
	return longest
}

// watch reports a call that waits through too long a calm. Its caller calls stop when the call returns.
func (s *stalls) watch() (stop func()) {
	if s.limit == 0 {
		return func() {}
	}
	returned := make(chan struct{})
	go func() {
		for left := s.limit; left > 0; left = s.limit - s.calm() {
			select {
			case <-returned:
				return
			case <-time.After(left):
			}
		}
		s.harness.reportProblem(fmt.Sprintf("a call has waited for %v although a node works", s.limit))
	}()
	return func() { close(returned) }
}
