package nfs

import (
	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// opCounters passes on to the monitor what package nfs4client tells of its COMPOUNDs.
type opCounters struct {
	monitor        *monitor
	null, compound procCounters
	ops            [nfs4.NumOps]procCounters
}

var v4Waits = [...]wait{
	nfs4client.ForTransport: forTransport, nfs4client.ForSlot: forSlot,
	nfs4client.ForRecovery: forRecovery, nfs4client.ForRetry: forRetry,
}

func (c *opCounters) Began(op nfs4.Op) nfs4client.Ticket {
	return nfs4client.Ticket(c.monitor.begin(op.String()))
}

func (c *opCounters) Waits(t nfs4client.Ticket, w nfs4client.Wait) {
	c.monitor.waits(ticket(t), v4Waits[w])
}

func (c *opCounters) Delayed(op nfs4.Op) { c.monitor.putOff(&c.compound, &c.ops[op]) }

func (c *opCounters) Dropped(t nfs4client.Ticket) { c.monitor.drop(ticket(t)) }

func (c *opCounters) Finished(t nfs4client.Ticket, o nfs4client.Outcome) {
	counters := make([]*procCounters, 0, 64) // That is on the stack, and more than a session allows.
	for _, op := range o.Ops {
		counters = append(counters, &c.ops[op])
	}
	c.monitor.finish(ticket(t), outcome{onWire: o.OnWire, noReply: o.NoReply, failed: o.Failed}, &c.compound, counters...)
}

func (v v4) stats() Stats {
	m, c := &v.client.monitor, &v.counters
	stats := newV3(v.client).stats()
	stats.Locks, stats.Delegations = v.session.Held()
	stats.Procedures[0] = m.snapshot("NULL", &c.null)
	stats.Operations = []ProcStats{m.snapshot("COMPOUND", &c.compound)}
	for op := range nfs4.NumOps {
		if op.Known() {
			stats.Operations = append(stats.Operations, m.snapshot(op.String(), &c.ops[op]))
		}
	}
	return stats
}
