package campaign

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const (
	// A client waits out a short outage, and leaves a path during a long one. realOutage is for the real clock.
	shortOutage, longOutage, realOutage = 300 * time.Millisecond, 40 * time.Second, 5 * time.Millisecond
	// slowHandshake outlasts the time that a first handshake gets.
	slowHandshake = 12 * time.Second
	// maxStall is the longest that a call may wait while a path works.
	maxStall = 5 * time.Second
)

var localAddresses = []netip.Addr{netip.MustParseAddr("127.0.23.101"), netip.MustParseAddr("127.0.23.102")}

// drawPaths gives some seeds a cluster, several adapters or several local addresses, and adds the faults of paths.
func (s *scenario) drawPaths(r *rand.Rand) {
	c, o := &s.config, &s.config.Options
	if c.Nodes = pick(r, 1, 1, 1, 2, 3, 4); c.Nodes > 1 {
		o.Connections, o.SpreadReads, o.SpreadWrites = pick(r, 0, 0, 0, 1, 2, 5), r.IntN(2) == 0, r.IntN(2) == 0
		c.Server.Verifier = pick[uint64](r, 0, 1)
	}
	if r.IntN(5) == 0 {
		o.LocalPorts = localAddresses
	}
	if c.Adapters = pick(r, 0, 0, 0, 0, 1, 2, 2); c.Adapters > 0 && c.Profile.MaxPinned > 0 {
		// A host's adapters share their limit. The client keeps one account of that for the process, so the seed runs alone.
		c.Profile.ProcessPinLimit, c.Parallel = true, false
	}

	faults := pathFaults(c.Link, c.Adapters)
	switch onePath := c.Nodes == 1 && c.Adapters == 0; {
	case r.IntN(2) == 0, onePath && r.IntN(2) == 0:
	case c.Link == harness.IWARP:
		s.chaos.Faults = append(s.chaos.Faults, faults...)
	case s.lying || r.IntN(2) == 0:
		s.chaos.Faults = append(s.chaos.Faults, pick(r, faults...), pick(r, faults...), harness.DelayHandshake(slowHandshake))
	default:
		// None of these costs a timeo, so a call must not wait for long.
		faults = append(faults, harness.Reboot(), harness.CutBeforeReply(), harness.RejectAsStale())
		s.chaos.Faults = faults
		// The bound needs a connection for each path. Spare paths are tried in turn, and a silent one takes a whole dial.
		if o.Connections == 0 || o.Connections >= max(c.Nodes, len(o.LocalPorts)) {
			c.MaxStall = maxStall
		}
	}
}

// pathFaults returns the faults that can take a path away on a link, from a client with so many adapters.
func pathFaults(link harness.Link, adapters int) (faults []harness.Fault) {
	lengths := []time.Duration{shortOutage, longOutage}
	if link == harness.IWARP {
		lengths = []time.Duration{realOutage}
	}
	for _, d := range lengths {
		faults = append(faults, harness.RefuseNode(d), harness.SlowReboot(d))
		if link == harness.InProcess {
			faults = append(faults, harness.SilenceNode(d))
		}
		if adapters > 0 {
			faults = append(faults, harness.RemoveAdapter(d))
		}
		if adapters > 1 {
			faults = append(faults, harness.MoveRoute())
		}
	}
	return faults
}

// keepToOneCache leaves the scenario no way to resend a call past the duplicate request cache but a reboot.
func (s *scenario) keepToOneCache() {
	c, o := &s.config, &s.config.Options
	c.Nodes, o.LocalPorts = 1, nil
	if c.Server.Personality == server.Ganesha {
		o.Connections = 1
		if !s.keepsItsPort() {
			c.Server.Personality = server.Linux
		}
	}
}

// keepsItsPort reports whether every try of a call must come from one port. With several connections a try may take
// another, and the kernel need not give a socket its last port again.
func (s *scenario) keepsItsPort() bool {
	c, o := &s.config, &s.config.Options
	return c.Link == harness.InProcess && c.Nodes == 1 && o.LocalPorts == nil && o.Connections <= 1
}

func clusterTrait(link harness.Link, spreadWrites, equalVerifiers bool) string {
	return fmt.Sprintf("a cluster on the %v link, with spread_writes %t and equal verifiers %t",
		link, spreadWrites, equalVerifiers)
}
