package harness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Chaos describes faults that are drawn at random.
type Chaos struct {
	Seed uint64
	// Rate is the probability of a fault at each chance.
	Rate float64
	// Limit is the most faults to fire, so that the work can finish. Zero means no limit.
	Limit int
	// Faults are drawn evenly from those that suit the chance. The default is [Survivable].
	Faults []Fault
}

// Chaos draws faults at the chances that no rule takes, in place of any earlier Chaos. The zero value stops them.
func (h *Harness) Chaos(chaos Chaos) {
	h.t.Helper()
	h.must(chaos.validate())
	s := &h.script
	if chaos.Faults == nil {
		chaos.Faults = Survivable()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chaos, s.drawn, s.random = chaos, 0, rand.New(rand.NewPCG(chaos.Seed, 0))
	if chaos.Rate > 0 {
		s.seeds = append(s.seeds, chaos.Seed)
	}
}

// An Event is one firing of a fault.
type Event struct {
	// At is the time since [New].
	At time.Duration
	// Fault is the name of the fault, and Target describes the call or request that it hit.
	Fault, Target string
}

func (e Event) String() string { return fmt.Sprintf("%v: %s, at %s", e.At, e.Fault, e.Target) }

// Fired returns the faults that have fired, in order.
func (h *Harness) Fired() []Event {
	h.script.mu.Lock()
	defer h.script.mu.Unlock()
	return slices.Clone(h.script.events)
}

// A script decides which fault, if any, each occasion gets.
type script struct {
	start      time.Time
	overflowed atomic.Bool

	mu     sync.Mutex
	rules  []*Rule
	chaos  Chaos
	random *rand.Rand
	drawn  int
	seeds  []uint64
	events []Event
}

// next returns the fault to inject at o and records it as fired. It returns the zero Fault if there is none.
func (s *script) next(o occasion) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fault Fault
	if i := slices.IndexFunc(s.rules, func(r *Rule) bool { return r.tryFire(o) }); i >= 0 {
		fault = s.rules[i].fault
	} else {
		fault = s.draw(o)
	}
	if fault.name != "" {
		s.events = append(s.events, Event{At: time.Since(s.start), Fault: fault.name, Target: o.String()})
	}
	return fault
}

// draw picks a random fault for o according to the Chaos, or returns the zero Fault.
func (s *script) draw(o occasion) Fault {
	c := &s.chaos
	if c.Rate == 0 || c.Limit > 0 && s.drawn == c.Limit || !(Trigger{}).matches(o) || s.random.Float64() >= c.Rate {
		return Fault{}
	}
	suitable := slices.DeleteFunc(slices.Clone(c.Faults), func(f Fault) bool { return !f.suits(o) })
	if len(suitable) == 0 {
		return Fault{}
	}
	s.drawn++
	return suitable[s.random.IntN(len(suitable))]
}

// end stops all faults, and returns the rules that never fired.
func (s *script) end() []*Rule {
	s.mu.Lock()
	defer s.mu.Unlock()
	unfired := slices.DeleteFunc(s.rules, func(r *Rule) bool { return r.fired > 0 })
	s.rules, s.chaos = nil, Chaos{}
	return unfired
}

func (s *script) report() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var b strings.Builder
	for _, seed := range s.seeds {
		fmt.Fprintf(&b, "seed %d; ", seed)
	}
	fmt.Fprintf(&b, "%d faults fired", len(s.events))
	for _, e := range s.events {
		fmt.Fprintf(&b, "\n\t%v", e)
	}
	return b.String()
}
