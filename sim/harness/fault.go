package harness

import (
	"fmt"
	"math"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A site is a kind of place at which a fault can be injected.
type site uint8

const (
	siteCall site = iota + 1
	siteRequest
	siteRegistration
	siteDial
	siteHandshake
)

// A Fault is something that goes wrong. The functions that return one say where.
type Fault struct {
	name string
	site site

	// Only the fields for the fault's site are set: needs and play for a call, request for a work request, err for
	// a registration, a dial or a handshake, and delay for a handshake. If needs is set, the fault applies only to the
	// calls that it accepts.
	needs   func(*server.Exchange) bool
	play    func(*Exchange)
	request hca.Fault
	err     error
	delay   time.Duration

	// failsOp says that the fault strikes one operation of a COMPOUND. As it fires, op is set to the index of that.
	failsOp bool
	op      int

	// requires, if set, says why the fault cannot happen in a harness.
	requires func(*Harness) error
}

func (f Fault) String() string { return f.name }

func (f Fault) suits(o faultPoint) bool {
	return f.site == o.site && (f.needs == nil || f.needs(o.exchange))
}

// Survivable returns one of each fault that must not fail a call of a hard mount. Some cost a timeo.
// After [Reboot], a procedure such as REMOVE may run twice and report that, as with any NFS server.
// It leaves out the faults that take a path away, such as [SilenceNode], whose length a test has to choose, and
// those that need version 4, such as [ExpireLease].
func Survivable() []Fault {
	return []Fault{
		DropCall(), DropReply(), DelayCall(2 * time.Millisecond), DelayReply(2 * time.Millisecond), ReorderReply(), DuplicateReply(),
		CutBeforeCall(), CutBeforeReply(), Reboot(),
		Grant(0), Grant(1), Grant(math.MaxUint32), StrayReply(0), WrongXID(), BadHeader(), OversizedReply(),
		LateRDMA(), OutOfRangeRDMA(), InvalidateForeignKey(),
		ExceedCallbackCredits(8), CallbackWithSameXID(), MalformedCallback(),
		CutLink(), StallRequest(), FailRequest(), OverflowCQ(),
		FailRegistration(fmt.Errorf("injected shortage: %w", verbs.ErrExhausted)), FailDial(verbs.ErrRejected),
		RejectAsStale(), DelayHandshake(2 * time.Millisecond),
	}
}

// CutLink ends the connection as a work request of the client reaches the front of its queue. The request is flushed.
func CutLink() Fault { return Fault{name: "cut the link", site: siteRequest, request: hca.CutLink} }

// StallRequest stops the client's send queue at a work request, until the connection ends.
func StallRequest() Fault {
	return Fault{name: "stall the send queue", site: siteRequest, request: hca.Stall}
}

// FailRequest completes a work request of the client with a local error.
func FailRequest() Fault {
	return Fault{name: "fail the request", site: siteRequest, request: hca.FailRequest}
}

// OverflowCQ overflows the client's completion queue at a work request, under the profile's policy.
func OverflowCQ() Fault {
	return Fault{name: "overflow the completion queue", site: siteRequest, request: hca.OverflowCQ}
}

// FailRegistration makes the client's adapter refuse to register memory or to allocate a fast region.
// An err that matches [verbs.ErrExhausted] is a shortage, which the client waits out.
func FailRegistration(err error) Fault {
	return Fault{name: "fail the registration", site: siteRegistration, err: err}
}

// FailDial makes a dial of the client's adapter fail with err, such as [verbs.ErrRejected].
func FailDial(err error) Fault { return Fault{name: "fail the dial", site: siteDial, err: err} }

// hooks lets the script inject faults into the client's adapter.
func (h *Harness) hooks() hca.Hooks {
	s := &h.script
	return hca.Hooks{
		Request: func(r verbs.SendRequest) hca.Fault {
			fault := s.next(faultPoint{site: siteRequest, op: r.Op}).request
			if fault == hca.OverflowCQ {
				s.overflowed.Store(true)
			}
			return fault
		},
		Register:  func() error { return s.next(faultPoint{site: siteRegistration}).err },
		Dial:      func(verbs.QPConfig) error { return s.next(faultPoint{site: siteDial}).err },
		Handshake: h.handshake,
	}
}
