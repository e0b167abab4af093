package harness

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Rule is a scripted fault.
type Rule struct {
	script  *script
	fault   Fault
	trigger Trigger // Counted down under the script's lock.
	fired   int
	changed chan struct{} // Closed and replaced when fired changes.
}

// Inject scripts a fault. Where several rules want one chance, the earliest gets it. If the fault has not fired by
// the end of the test, the test fails. A trigger that makes no sense for the fault fails it at once.
func (h *Harness) Inject(fault Fault, trigger Trigger) *Rule {
	h.t.Helper()
	h.must(cmp.Or(fault.validate(h), trigger.validate(fault, h)))
	return h.script.add(fault, trigger)
}

func (s *script) add(fault Fault, trigger Trigger) *Rule {
	trigger.Times = cmp.Or(trigger.Times, 1)
	rule := &Rule{script: s, fault: fault, trigger: trigger, changed: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, rule)
	return rule
}

// Fired returns how often the fault has fired.
func (r *Rule) Fired() int {
	r.script.mu.Lock()
	defer r.script.mu.Unlock()
	return r.fired
}

// Await waits until the fault has fired n times, and reports false if that takes over a minute.
func (r *Rule) Await(n int) bool {
	limit := time.After(time.Minute)
	for {
		r.script.mu.Lock()
		fired, changed := r.fired, r.changed
		r.script.mu.Unlock()
		if fired >= n {
			return true
		}
		select {
		case <-changed:
		case <-limit:
			return false
		}
	}
}

// Stop keeps the fault from firing again.
func (r *Rule) Stop() {
	r.script.mu.Lock()
	defer r.script.mu.Unlock()
	r.trigger.Times = 0
}

// tryFire returns the fault if the rule fires at o, and counts the chance if it matches. The caller holds the script's lock.
func (r *Rule) tryFire(o faultPoint) (_ Fault, fires bool) {
	t := &r.trigger
	if t.Times == 0 {
		return Fault{}, false
	}
	fault, ok := t.aim(r.fault, o)
	if !ok {
		return Fault{}, false
	}
	if t.Skip > 0 {
		t.Skip--
		return Fault{}, false
	}
	if t.Times != Always {
		t.Times--
	}
	r.fired++
	close(r.changed)
	r.changed = make(chan struct{})
	return fault, true
}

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
	h.must(chaos.validate(h))
	h.script.setChaos(chaos)
}

func (s *script) setChaos(chaos Chaos) {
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

// A script decides which fault, if any, each faultPoint gets.
type script struct {
	start      time.Time
	stalls     *stalls
	overflowed atomic.Bool
	record     func(Event) // It is called under mu.

	mu        sync.Mutex
	rules     []*Rule
	observers []observer
	chaos     Chaos
	random    *rand.Rand
	drawn     int
	seeds     []uint64
	events    []Event
}

// next returns the fault to inject at o and records it as fired. It returns the zero Fault if there is none.
func (s *script) next(o faultPoint) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	fault := s.choose(o)
	if fault.name != "" {
		s.stalls.excuse(fault.delay)
		s.record(Event{At: time.Since(s.start), Fault: fault.name, Target: o.String()})
	}
	return fault
}

func (s *script) choose(o faultPoint) Fault {
	for _, r := range s.rules {
		if fault, fires := r.tryFire(o); fires {
			return fault
		}
	}
	return s.draw(o)
}

func (s *script) keep(e Event) { s.events = append(s.events, e) }

// draw picks a random fault for o according to the Chaos, or returns the zero Fault.
func (s *script) draw(o faultPoint) Fault {
	c := &s.chaos
	if c.Rate == 0 || c.Limit > 0 && s.drawn == c.Limit || !(Trigger{}).matches(o) || s.random.Float64() >= c.Rate {
		return Fault{}
	}
	var suitable []Fault
	for _, f := range c.Faults {
		if f, ok := (Trigger{}).aim(f, o); ok {
			suitable = append(suitable, f)
		}
	}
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
