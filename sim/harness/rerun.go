package harness

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// A Rerun is a change of names that ran again, because it was resent to where no duplicate request cache knew it, or in
// version 4 because its session was lost before its reply came. The server may then refuse it, although it has taken effect.
type Rerun struct {
	// Procedure is the RFC's name, such as "REMOVE". In version 4 it is that of the operation.
	Procedure string
	Cause     RerunCause
}

// A RerunCause says how the resend of a call differed from the last try that ran.
type RerunCause string

// The causes. The first that applies is given.
const (
	OtherNode RerunCause = "at another node"
	Rebooted  RerunCause = "after a reboot"
	OtherHost RerunCause = "from another address"
	// OtherPort matters only to [server.Ganesha].
	OtherPort RerunCause = "from another port"
	// LeaseExpired and Rebooted are the only causes in version 4.
	LeaseExpired RerunCause = "after the lease expired"
)

// Reruns returns the changes of names that have run again, in order. Under [Config.NoIntercept] it finds none, and in
// version 4 only those of [Harness.Transport].
func (h *Harness) Reruns() []Rerun {
	h.reruns.mu.Lock()
	defer h.reruns.mu.Unlock()
	return slices.Clone(h.reruns.all)
}

type reruns struct {
	byPort bool

	mu     sync.Mutex
	caches map[uint32][]cacheKey // By XID, the caches that know the call.
	all    []Rerun
	// done holds the changes of version 4 that have taken effect and whose reply has not reached the client. unknown holds,
	// by their operations, those whose call has since been refused, so that the client cannot know that they have.
	done    map[nfs4.SequenceArgs]change
	unknown map[string]change
}

// A change says in which session, and after how many reboots, a COMPOUND changed a name.
type change struct {
	session nfs4.SessionID
	reboots uint64
}

func (r *reruns) init(byPort bool) {
	r.byPort, r.caches, r.done, r.unknown = byPort, map[uint32][]cacheKey{}, map[nfs4.SequenceArgs]change{}, map[string]change{}
}

// noteCompound is told of a call that the server has just run.
func (r *reruns) noteCompound(x *Exchange) {
	c := x.compound
	if c.nameChange == 0 {
		return
	}
	status, succeeded, ok := outcomeOf(x.Message())
	putOff := status == nfs4.ErrGrace || status == nfs4.ErrDelay || status == nfs4.ErrRetryUncachedRep
	if !ok || succeeded == 0 || succeeded <= c.nameChange && putOff {
		return
	}
	now, name := change{c.sequence.Session, x.Node.Server.Reboots()}, c.ops[c.nameChange].String()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch first, again := r.unknown[string(c.body)]; {
	case !again:
	case first.session == now.session:
		x.harness.reportProblem(fmt.Sprintf("a %s ran twice in one session", name))
	case first.reboots != now.reboots:
		r.all = append(r.all, Rerun{name, Rebooted})
	default:
		r.all = append(r.all, Rerun{name, LeaseExpired})
	}
	if delete(r.unknown, string(c.body)); succeeded > c.nameChange {
		r.done[c.sequence] = now
	}
}

// answered is told of the reply, if any, that the client has got to a COMPOUND.
func (r *reruns) answered(c *compound, reply []byte) {
	status, succeeded, ok := outcomeOf(reply)
	if c.nameChange == 0 || !ok || succeeded == 0 && status == nfs4.ErrDelay {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if first, ran := r.done[c.sequence]; ran && succeeded <= c.nameChange {
		r.unknown[string(c.body)] = first
	}
	delete(r.done, c.sequence)
}

// A cacheKey is what two tries of a call must share for the second to be known as a duplicate.
type cacheKey struct {
	node    *Node
	reboots uint64
	host    netip.Addr
	port    uint16
}

// note is told of a call of version 3 that the server is about to run.
func (r *reruns) note(x *Exchange) {
	p := nfs3.Proc(x.Procedure.Number)
	if x.Procedure.Program != nfs3.Program || p < nfs3.ProcCreate || p > nfs3.ProcLink || x.failed || x.Context.Err() != nil {
		return
	}
	key := cacheKey{node: x.Node, reboots: x.Node.Server.Reboots(), host: x.ledger.peer.Addr()}
	if r.byPort {
		key.port = x.ledger.peer.Port()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier := r.caches[x.Call.XID]
	if slices.Contains(earlier, key) {
		return
	}
	if r.caches[x.Call.XID] = append(earlier, key); len(earlier) > 0 {
		r.all = append(r.all, Rerun{p.String(), key.differenceFrom(earlier[len(earlier)-1])})
	}
}

func (k cacheKey) differenceFrom(other cacheKey) RerunCause {
	switch {
	case k.node != other.node:
		return OtherNode
	case k.reboots != other.reboots:
		return Rebooted
	case k.host != other.host:
		return OtherHost
	default:
		return OtherPort
	}
}
