package nfs

import (
	"sync/atomic"
	"time"
)

// Stats is what a client has done since it was made. The counters of the transport are on [Client.Transport].
type Stats struct {
	// Procedures has every procedure, in the order of their numbers.
	Procedures []ProcStats `json:"procedures"`
	// ACLProcedures has GETACL and SETACL, which belong to the NFSACL protocol.
	ACLProcedures []ProcStats `json:"acl_procedures"`
	// Operations is for version 4, where of the Procedures only NULL is called. It has COMPOUND, and then each operation,
	// whose latency is that of the COMPOUNDs which held it. DELAY and GRACE count as Jukeboxes.
	Operations []ProcStats `json:"operations,omitempty"`
}

// ProcStats is about the finished calls of one procedure.
type ProcStats struct {
	// Name is that of RFC 1813, such as "GETATTR".
	Name string `json:"name"`
	// Errors counts those of the Calls that failed for any reason, a name that does not exist included.
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
	// Jukeboxes counts the times that the server asked for a call to be made again later.
	Jukeboxes uint64 `json:"jukeboxes"`
	// The latency of a call is as its caller sees it, with all waiting and resending.
	TotalLatency time.Duration `json:"total_latency_ns"`
	MeanLatency  time.Duration `json:"mean_latency_ns"`
	MaxLatency   time.Duration `json:"max_latency_ns"`
}

type procCounters struct {
	calls, errors, jukeboxes atomic.Uint64
	total, longest           atomic.Int64
}

func (p *procCounters) record(latency time.Duration, failed bool) {
	p.calls.Add(1)
	if failed {
		p.errors.Add(1)
	}
	p.total.Add(int64(latency))
	for longest := p.longest.Load(); int64(latency) > longest; longest = p.longest.Load() {
		p.longest.CompareAndSwap(longest, int64(latency))
	}
}

// Stats returns a snapshot of the client's counters. A call that ends meanwhile may be in only some of them.
func (c *Client) Stats() Stats { return c.protocol.stats() }

func (p *procCounters) snapshot(name string) ProcStats {
	s := ProcStats{
		Name: name, Errors: p.errors.Load(), Jukeboxes: p.jukeboxes.Load(),
		TotalLatency: time.Duration(p.total.Load()), MaxLatency: time.Duration(p.longest.Load()),
	}
	if s.Calls = p.calls.Load(); s.Calls > 0 {
		s.MeanLatency = s.TotalLatency / time.Duration(s.Calls)
	}
	return s
}
