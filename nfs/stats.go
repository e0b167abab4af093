package nfs

import "time"

// Stats is what a client is doing, and has done since it was made. The counters of the transport are on [Client.Transport].
type Stats struct {
	Activity
	// ReadBytes and WrittenBytes are the file data that READs have returned and that WRITEs have had accepted. They
	// include read-ahead, and data that had to be written again.
	ReadBytes    uint64 `json:"read_bytes"`
	WrittenBytes uint64 `json:"written_bytes"`
	// UnflushedBytes have been written to a [File], and are not yet known to be stable.
	UnflushedBytes int64 `json:"unflushed_bytes"`
	// Locks counts the byte ranges that are locked on the server. Only version 4 has those, and Delegations.
	Locks       int `json:"locks"`
	Delegations int `json:"delegations"`

	// Procedures has every procedure, in the order of their numbers.
	Procedures []ProcStats `json:"procedures"`
	// ACLProcedures has GETACL and SETACL, which belong to the NFSACL protocol.
	ACLProcedures []ProcStats `json:"acl_procedures"`
	// Operations is for version 4, where of the Procedures only NULL is called. It has COMPOUND, and then each operation,
	// whose latency is that of the COMPOUNDs which held it. DELAY and GRACE count as Jukeboxes.
	Operations []ProcStats `json:"operations,omitempty"`
}

// Activity is about the calls that have not finished.
type Activity struct {
	State ServerState `json:"state"`
	// SinceReply is the time since the latest reply.
	SinceReply time.Duration `json:"since_reply_ns"`
	// InFlight counts the calls wherever they wait, and Waiting says where that is.
	InFlight int     `json:"in_flight"`
	Waiting  Waiting `json:"waiting"`
	// OldestCall is the age of the oldest call, and OldestCallName its procedure or its main operation.
	OldestCall     time.Duration `json:"oldest_call_ns"`
	OldestCallName string        `json:"oldest_call_name,omitempty"`
}

// Waiting counts calls by what they wait for.
type Waiting struct {
	// Transport counts those that wait for a connection, a credit, memory or their reply.
	Transport int `json:"transport"`
	// Slot counts those that wait for a slot of the session, or for earlier READs to make room.
	Slot int `json:"slot"`
	// Recovery counts those that wait for a lost session to be replaced.
	Recovery int `json:"recovery"`
	// Retry counts those that pause before another try, as after JUKEBOX, DELAY or GRACE.
	Retry int `json:"retry"`
}

// A ServerState is what a client's own calls show of its server.
type ServerState string

// The values of ServerState.
const (
	// ServerAnswering means that a reply came within the last second.
	ServerAnswering ServerState = "answering"
	// ServerIdle means that none came, and none is overdue. That says nothing of the server: [Client.Ping] finds out.
	ServerIdle ServerState = "idle"
	// ServerDelaying means that a call is a second old because the server puts it off, or because of a recovery.
	ServerDelaying ServerState = "delaying"
	// ServerNotAnswering means that a call has waited for a second in which no reply came to any call, or that a soft
	// transport has given up on a call since the latest reply.
	ServerNotAnswering ServerState = "not_answering"
)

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
	// Latency is the sum of two parts. OnWire is the time from sending to reply, for each try that was answered, and
	// Queued is all the rest.
	Latency Times `json:"latency"`
	Queued  Times `json:"queued"`
	OnWire  Times `json:"on_wire"`
}

// Times describes one time for each call.
type Times struct {
	Total time.Duration `json:"total_ns"`
	// The percentiles are estimates from the Histogram.
	P50       time.Duration `json:"p50_ns"`
	P90       time.Duration `json:"p90_ns"`
	P99       time.Duration `json:"p99_ns"`
	Histogram Histogram     `json:"histogram,omitzero"`
}

// Since returns what p has gained over an earlier snapshot of the same procedure. MaxLatency stays that of p.
func (p ProcStats) Since(earlier ProcStats) ProcStats {
	p.Calls, p.Errors, p.Jukeboxes = p.Calls-earlier.Calls, p.Errors-earlier.Errors, p.Jukeboxes-earlier.Jukeboxes
	since := func(now, before Times) Times {
		return timesOf(now.Total-before.Total, p.MaxLatency, now.Histogram.since(before.Histogram))
	}
	p.Latency, p.Queued, p.OnWire = since(p.Latency, earlier.Latency), since(p.Queued, earlier.Queued), since(p.OnWire, earlier.OnWire)
	p.setTotalLatency(p.TotalLatency - earlier.TotalLatency)
	return p
}

func (p *ProcStats) setTotalLatency(total time.Duration) {
	p.TotalLatency, p.MeanLatency = total, total/time.Duration(max(p.Calls, 1))
}

// timesOf keeps each estimate within what is known exactly: no time exceeds the longest, or the total.
func timesOf(total, longest time.Duration, h Histogram) Times {
	quantile := func(q float64) time.Duration {
		if estimate := h.Quantile(q); bucketOf(estimate) < numBuckets-1 {
			return min(estimate, longest, total)
		}
		return min(longest, total) // The last bucket has no end to estimate from.
	}
	return Times{Total: total, P50: quantile(0.5), P90: quantile(0.9), P99: quantile(0.99), Histogram: h}
}

// Stats returns a snapshot of the client's counters. It makes no call, and waits for none.
// A call that ends meanwhile may be in only some of them.
func (c *Client) Stats() Stats {
	stats := c.protocol.stats()
	stats.Activity = c.monitor.activity()
	stats.ReadBytes, stats.WrittenBytes = c.monitor.readBytes.Load(), c.monitor.writtenBytes.Load()
	inodes, _ := c.inodes.snapshot()
	for _, ino := range inodes {
		ino.mu.Lock()
		stats.UnflushedBytes += ino.queue.unstableBytes()
		ino.mu.Unlock()
	}
	return stats
}
