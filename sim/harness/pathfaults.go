package harness

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// The faults below take a whole path away. Each strikes when the server has run a call and not yet answered, which is
// when a resend can do the most harm.

// SilenceNode does [Node.Silence] to the node that took a call, for d.
func SilenceNode(d time.Duration) Fault {
	return afterRun(fmt.Sprint("silence the node for ", d), func(x *Exchange, reply *server.Reply) {
		x.harness.outages.endAfter(d, x.Node.silence())
		x.Send(reply)
	}).requiring(needsFabric)
}

// RefuseNode does [Node.Refuse] to the node that took a call, for d.
func RefuseNode(d time.Duration) Fault {
	return afterRun(fmt.Sprint("refuse connections for ", d), func(x *Exchange, _ *server.Reply) {
		x.harness.outages.endAfter(d, x.Node.refuseDials())
		x.endConnections(x.Node.Disconnect)
	})
}

// SlowReboot is RefuseNode with a reboot.
func SlowReboot(d time.Duration) Fault {
	return afterRun(fmt.Sprint("reboot for ", d), func(x *Exchange, _ *server.Reply) {
		x.harness.outages.endAfter(d, x.Node.refuseDials())
		x.endConnections(x.Node.Reboot)
	})
}

// MoveRoute moves the route that a call took to the next of [Config.Adapters], as a bond's failover does.
func MoveRoute() Fault {
	return afterRun("move the route", func(x *Exchange, _ *server.Reply) {
		h, from := x.harness, x.ledger.origin
		next := h.adapters[(slices.Index(h.adapters, from.device.Attributes().Name)+1)%len(h.adapters)]
		if from.local.IsValid() {
			h.Host.SetLocal(from.local, next)
		} else {
			h.Host.SetRoute(x.Node.addrPort().Addr(), next)
		}
	}).requiring(needsAdapters(2))
}

// RemoveAdapter takes the client's adapter that carried a call away for d. It needs [Config.Adapters].
func RemoveAdapter(d time.Duration) Fault {
	return afterRun(fmt.Sprint("remove the adapter for ", d), func(x *Exchange, _ *server.Reply) {
		h, name := x.harness, x.ledger.origin.device.Attributes().Name
		h.stalls.excuse(d + longestBackoff)
		h.Host.Remove(name)
		h.outages.endAfter(d, h.outages.add(func() { h.Host.Restore(name) }))
	}).requiring(needsAdapters(1))
}

// The faults below strike at a handshake.

// RejectAsStale fails a handshake with [verbs.ErrStaleConnection].
func RejectAsStale() Fault {
	return Fault{name: "reject the connection as stale", site: siteHandshake, err: verbs.ErrStaleConnection}
}

// DelayHandshake makes a handshake take d, as lost requests do.
func DelayHandshake(d time.Duration) Fault {
	return Fault{name: fmt.Sprint("delay the handshake by ", d), site: siteHandshake, delay: d}
}

// requiring makes f a mistake in a harness for which requires fails.
func (f Fault) requiring(requires func(*Harness) error) Fault {
	f.requires = requires
	return f
}

func needsFabric(h *Harness) error {
	if h.fabric == nil {
		return errors.New("only the in-process link can fall silent")
	}
	return nil
}

func needsAdapters(n int) func(*Harness) error {
	return func(h *Harness) error {
		if len(h.adapters) < n {
			return fmt.Errorf("the Config.Adapters must be at least %d", n)
		}
		return nil
	}
}
