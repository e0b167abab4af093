package harness

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Call is what an observer sees of a call that has reached a server. It must not change the slice.
type Call struct {
	Procedure rpc.Procedure
	// Names holds the RFC's name of a procedure of NFS version 3, or those of a COMPOUND's operations.
	Names []string
}

type observer struct {
	trigger Trigger
	see     func(Call)
}

// Observe has see called with each later call that the trigger matches, as it arrives and before any fault strikes it.
// That takes no chance from a fault. see may run several times at once. The trigger has no Skip and no Times.
func (h *Harness) Observe(trigger Trigger, see func(Call)) {
	h.t.Helper()
	h.must(trigger.validate(Fault{name: "Observe", site: siteCall}, h))
	switch {
	case see == nil:
		h.must(errors.New("the function of Observe is nil"))
	case trigger.Skip != 0 || trigger.Times != 0:
		h.must(errors.New("an observer sees every call, so it takes no Trigger.Skip or Trigger.Times"))
	case h.wire.harness == nil:
		h.must(errors.New("under Config.NoIntercept no call can be observed"))
	}
	h.script.mu.Lock()
	defer h.script.mu.Unlock()
	h.script.observers = append(h.script.observers, observer{trigger, see})
}

// show passes a call to its observers. They run without the lock, so that they can inject faults.
func (s *script) show(o faultPoint) {
	s.mu.Lock()
	observers := s.observers
	s.mu.Unlock()
	for _, observer := range observers {
		if x := o.exchange; observer.trigger.matches(o) {
			observer.see(Call{Procedure: x.Procedure, Names: namesOf(x)})
		}
	}
}
