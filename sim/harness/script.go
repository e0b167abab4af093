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

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// Always is the Times of a fault that never stops.
const Always = -1

// A Trigger says when a fault fires. The zero value means at the first chance, once.
type Trigger struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Procedure narrows a fault at the server to one NFS procedure, by the RFC's name: "READ", "WRITE" and so on.
	// In version 4 it names an operation, and takes each COMPOUND that has it. Without it the fault takes calls of any
	// program, except for NULL.
	Procedure string
	// Node narrows a fault at the server or at a handshake to one of [Harness.Nodes].
	Node *Node
	// Op narrows a fault at a work request to one kind.
	Op verbs.Opcode
	// Skip is how many chances to let pass first.
	Skip int
	// Times is how many chances in a row to take, or Always. Zero means one.
	Times int
}

// A faultPoint is one chance to inject a fault: a particular call, work request, registration, dial or handshake.
type faultPoint struct {
	site     site
	exchange *server.Exchange // At siteCall.
	node     *Node            // At siteCall and siteHandshake.
	op       verbs.Opcode     // At siteRequest.
}

// namesOf returns the name of a call's procedure, or those of its operations.
func namesOf(x *server.Exchange) []string {
	switch p := x.Procedure; {
	case p == compoundProcedure:
		c := compoundOf(x)
		return c.names()
	case p.Program != nfs3.Program && p.Number != 0:
		return []string{fmt.Sprintf("procedure %d of program %d", p.Number, p.Program)}
	default:
		return []string{nfs3.Proc(p.Number).String()}
	}
}

func (o faultPoint) String() string {
	if o.node != nil && len(o.node.harness.Nodes) > 1 {
		return o.what() + " on " + o.node.Address
	}
	return o.what()
}

func (o faultPoint) what() string {
	switch o.site {
	case siteCall:
		return fmt.Sprintf("%s with XID %#x", strings.Join(namesOf(o.exchange), " "), o.exchange.Call.XID)
	case siteRequest:
		return o.op.String()
	case siteRegistration:
		return "a registration"
	case siteHandshake:
		return "a handshake"
	default:
		return "a dial"
	}
}

func (t Trigger) matches(o faultPoint) bool {
	switch {
	case t.Node != nil && t.Node != o.node:
		return false
	case o.site == siteRequest:
		return t.Op == 0 || t.Op == o.op
	case o.site != siteCall:
		return true
	case t.Procedure == "":
		return o.exchange.Procedure.Number != 0
	default:
		return slices.Contains(namesOf(o.exchange), t.Procedure)
	}
}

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
	s := &h.script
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

// tryFire reports whether the rule fires at o, and counts the chance if it matches. The caller holds the script's lock.
func (r *Rule) tryFire(o faultPoint) bool {
	t := &r.trigger
	if t.Times == 0 || !r.fault.suits(o) || !t.matches(o) {
		return false
	}
	if t.Skip > 0 {
		t.Skip--
		return false
	}
	if t.Times != Always {
		t.Times--
	}
	r.fired++
	close(r.changed)
	r.changed = make(chan struct{})
	return true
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

// A script decides which fault, if any, each faultPoint gets.
type script struct {
	start      time.Time
	stalls     *stalls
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
func (s *script) next(o faultPoint) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fault Fault
	if i := slices.IndexFunc(s.rules, func(r *Rule) bool { return r.tryFire(o) }); i >= 0 {
		fault = s.rules[i].fault
	} else {
		fault = s.draw(o)
	}
	if fault.name != "" {
		s.stalls.excuse(fault.delay)
		s.events = append(s.events, Event{At: time.Since(s.start), Fault: fault.name, Target: o.String()})
	}
	return fault
}

// draw picks a random fault for o according to the Chaos, or returns the zero Fault.
func (s *script) draw(o faultPoint) Fault {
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
