package harness

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// A Rerun is a change of names that ran again, because it was resent to where no duplicate request cache knew it.
// NFSv3 may then refuse it, although it has taken effect.
type Rerun struct {
	// Procedure is the RFC's name, such as "REMOVE".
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
)

// Reruns returns the changes of names that have run again, in order. Under [Config.NoIntercept] it finds none.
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
}

// A cacheKey is what two tries of a call must share for the second to be known as a duplicate.
type cacheKey struct {
	node    *Node
	reboots uint64
	host    netip.Addr
	port    uint16
}

// note is told of a call that the server is about to run.
func (r *reruns) note(x *Exchange) {
	p := nfs3.Proc(x.Procedure.Number)
	if x.Procedure.Program != nfs3.Program || p < nfs3.ProcCreate || p > nfs3.ProcLink || x.Context.Err() != nil {
		return
	}
	key := cacheKey{node: x.Node, reboots: x.Node.Stats().Reboots, host: x.ledger.peer.Addr()}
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
