package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A wire checks the calls, and the replies to callbacks, that reach the server. So that no race can blame a correct client, a call counts as
// answered before its reply is sent, and the highest credit grant so far counts as the current one.
type wire struct {
	harness *Harness
	grant   uint32
	habits  bool // habits turns on the checks that go beyond the RFCs.

	mu      sync.Mutex
	ledgers map[context.Context]*ledger
	// lastKeys holds, by XID, the keys last offered by each call that has not been answered on any connection.
	lastKeys map[uint32]offer
	// answers holds the replies to the callbacks that faults have sent.
	answers []server.Answer
}

// An offer is the keys of one try of a call. They mean something only on their own device.
type offer struct {
	device *hca.Device
	keys   []verbs.Key
}

// A ledger records the calls and the credit grant of one connection. The wire's lock guards what changes.
type ledger struct {
	wire   *wire
	peer   netip.AddrPort
	origin origin

	seen       map[uint32]bool
	unanswered map[uint32][]verbs.Key
	granted    uint32
	// callbacks counts, by XID, those that faults have sent and the client has not answered.
	callbacks map[uint32]int
	overtaken chan struct{} // overtaken is closed and replaced whenever the server sends a reply.
}

// init has the server post more Receives than the grant that the client is told. A client that exceeds the grant is then
// reported by the checks, instead of just losing its connection.
func (w *wire) init(h *Harness, config *server.Config, habits bool) {
	grant := cmp.Or(max(config.Credits, 0), server.DefaultCredits)
	config.Credits = 2*grant + 2
	w.harness, w.grant, w.habits = h, uint32(grant), habits
	w.ledgers, w.lastKeys = map[context.Context]*ledger{}, map[uint32]offer{}
}

// arrive checks a call that has reached the server, and records it in its connection's ledger.
func (w *wire) arrive(x *server.Exchange, node *Node) *ledger {
	call := &x.Call
	var problems []string
	var keys []verbs.Key
	for _, s := range segments(call) {
		keys = append(keys, verbs.Key(s.Handle))
	}

	w.mu.Lock()
	l := w.ledgers[x.Context]
	if l == nil {
		l = &ledger{wire: w, seen: map[uint32]bool{}, unanswered: map[uint32][]verbs.Key{}, overtaken: make(chan struct{})}
		l.peer, _ = netip.ParseAddrPort(x.Peer) // Both links give addresses of this form.
		l.origin = w.harness.originOf(l.peer, node)
		l.callbacks = map[uint32]int{}
		x.WatchAnswers(l.checkAnswer)
		w.ledgers[x.Context] = l
		if w.harness.standalone != nil { // It may run for days.
			context.AfterFunc(x.Context, func() { w.forget(x.Context) })
		}
		if w.habits && x.Procedure.Number != 0 {
			problems = append(problems, "is the first on its connection, and is not NULL")
		}
	}
	if w.habits {
		problems = append(problems, l.checkHabits(call, keys)...)
	} else {
		problems = append(problems, l.checkRules(x)...)
	}
	if w.harness.standalone != nil && x.Context.Err() != nil {
		problems = nil // The call was received before its connection ended, and that one's ledger may be forgotten.
	}
	l.unanswered[call.XID] = keys
	w.mu.Unlock()
	if w.habits {
		problems = slices.Concat(problems, checkShape(call), l.origin.checkExposure(call))
	}

	for _, problem := range problems {
		w.harness.reportProblem(fmt.Sprintf("%v %s", faultPoint{site: siteCall, exchange: x, node: node}, problem))
	}
	return l
}

func (w *wire) forget(connection context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.ledgers, connection)
}

func checkShape(call *rpcrdma.Header) (problems []string) {
	if len(call.Writes) > 0 && len(call.Reply) > 0 {
		problems = append(problems, "has both a Write chunk and a Reply chunk")
	}
	if slices.ContainsFunc(call.Reads, func(r rpcrdma.ReadSegment) bool { return r.Position != call.Reads[0].Position }) {
		problems = append(problems, "has more than one Read chunk")
	}
	return problems
}

// exposure returns the client memory that key gives access to, or nil if key is not valid.
func (o origin) exposure(key verbs.Key) *hca.Exposure {
	for _, e := range o.device.Exposed() {
		if e.Segment.Key == key {
			return &e
		}
	}
	return nil
}

// checkExposure checks that each key of call exposes exactly its segment, with only the right that it needs.
// It skips a key that is not valid, because the call may have been cancelled.
func (o origin) checkExposure(call *rpcrdma.Header) (problems []string) {
	for i, s := range segments(call) {
		right := verbs.RemoteWrite
		if i < len(call.Reads) {
			right = verbs.RemoteRead
		}
		switch e := o.exposure(verbs.Key(s.Handle)); {
		case e == nil:
		case e.Segment.Addr != s.Offset || e.Segment.Length != s.Length:
			problems = append(problems, fmt.Sprintf("exposes %d bytes for a segment of %d", e.Segment.Length, s.Length))
		case e.Access&(verbs.RemoteRead|verbs.RemoteWrite) != right:
			problems = append(problems, "exposes a segment with a right that it does not need")
		}
	}
	return problems
}

// checkRules holds a call to the RFCs alone.
func (l *ledger) checkRules(x *server.Exchange) (problems []string) {
	if _, again := l.unanswered[x.Call.XID]; again && isCompound(x) {
		problems = append(problems, "was sent twice on one connection (RFC 8881 §2.9.2)")
	}
	if limit := max(1, min(x.Call.Credits, l.granted)); !x.TCP && uint32(len(l.unanswered)) >= limit {
		problems = append(problems, fmt.Sprintf("was sent with %d calls unanswered and %d credits (RFC 8166 §3.3)", len(l.unanswered), limit))
	}
	return problems
}

// checkHabits is checkRules with all that this client promises besides.
func (l *ledger) checkHabits(call *rpcrdma.Header, keys []verbs.Key) (problems []string) {
	if l.seen[call.XID] {
		problems = append(problems, "was sent twice on one connection")
	}
	if limit := max(1, min(call.Credits, l.granted)); uint32(len(l.unanswered)) >= limit {
		problems = append(problems, fmt.Sprintf("was sent with %d calls unanswered and %d credits", len(l.unanswered), limit))
	}
	for _, key := range keys {
		if last := l.wire.lastKeys[call.XID]; last.device == l.origin.device && slices.Contains(last.keys, key) {
			problems = append(problems, "was resent with an old key")
		}
		// The upper 24 bits name the region.
		sameRegion := func(other verbs.Key) bool { return other>>8 == key>>8 }
		for xid, others := range l.unanswered {
			if slices.ContainsFunc(others, sameRegion) {
				problems = append(problems, fmt.Sprintf("uses a region of XID %#x, which is unanswered", xid))
			}
		}
	}
	l.seen[call.XID], l.wire.lastKeys[call.XID] = true, offer{l.origin.device, keys}
	return problems
}

func (l *ledger) answer(xid, grant uint32) {
	l.wire.mu.Lock()
	defer l.wire.mu.Unlock()
	l.granted = max(l.granted, grant)
	delete(l.unanswered, xid)
	delete(l.wire.lastKeys, xid)
}

func (l *ledger) sent() {
	l.wire.mu.Lock()
	defer l.wire.mu.Unlock()
	close(l.overtaken)
	l.overtaken = make(chan struct{})
}

func (l *ledger) nextSend() <-chan struct{} {
	l.wire.mu.Lock()
	defer l.wire.mu.Unlock()
	return l.overtaken
}

// foreignKey returns a key of an unanswered call whose XID is not own, or else a key that names no region.
func (l *ledger) foreignKey(own uint32) verbs.Key {
	l.wire.mu.Lock()
	defer l.wire.mu.Unlock()
	for xid, keys := range l.unanswered {
		if xid != own && len(keys) > 0 {
			return keys[0]
		}
	}
	return 0xffffffff
}
