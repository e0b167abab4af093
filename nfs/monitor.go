package nfs

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// overdue is how long a call may wait before that changes the [ServerState].
const overdue = time.Second

// A monitor follows a client's calls from start to end. Its times count from started, because time.Since reads one
// clock where time.Now reads two.
type monitor struct {
	started                 time.Time
	readBytes, writtenBytes atomic.Uint64

	// mu guards what follows, and the protocol's procCounters. One lock costs a call less than an atomic for each count.
	mu sync.Mutex
	// calls grows to the most that were ever in flight, and free lists its unused entries.
	calls     []pendingCall
	free      []ticket
	lastReply time.Duration
	// gaveUp is whether a soft transport has given up on a call since lastReply.
	gaveUp bool
}

// A ticket is the index of a call in flight.
type ticket int

// A wait is what a call waits for. See [Waiting].
type wait uint8

const (
	notInFlight wait = iota
	forTransport
	forSlot
	forRecovery
	forRetry
	numWaits
)

type pendingCall struct {
	name string
	wait wait
	// began is when the call did, and resumed when it last came out of a recovery or a pause.
	began, resumed time.Duration
	// delayed is whether it has ever been in one of those.
	delayed bool
}

func (w wait) isDelay() bool { return w == forRecovery || w == forRetry }

func (m *monitor) now() time.Duration { return time.Since(m.started) }

// begin enters a call, which finish or drop must remove.
func (m *monitor) begin(name string) ticket {
	now := m.now()
	m.mu.Lock()
	defer m.mu.Unlock()
	t := ticket(len(m.calls))
	if last := len(m.free) - 1; last >= 0 {
		t, m.free = m.free[last], m.free[:last]
	} else {
		m.calls = append(m.calls, pendingCall{})
	}
	m.calls[t] = pendingCall{name: name, wait: forTransport, began: now, resumed: now}
	return t
}

// waits notes what a call waits for from now on.
func (m *monitor) waits(t ticket, w wait) {
	m.mu.Lock()
	defer m.mu.Unlock()
	call := &m.calls[t]
	if call.wait.isDelay() {
		call.resumed = m.now()
	}
	call.wait, call.delayed = w, call.delayed || w.isDelay()
}

// putOff notes a reply that asks for a call to be made again later.
func (m *monitor) putOff(counters ...*procCounters) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastReply, m.gaveUp = m.now(), false
	for _, p := range counters {
		p.jukeboxes++
	}
}

// drop removes a call without counting it.
func (m *monitor) drop(t ticket) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropLocked(t)
}

func (m *monitor) dropLocked(t ticket) { m.calls[t].wait, m.free = notInFlight, append(m.free, t) }

// An outcome is how a call ended.
type outcome struct {
	onWire time.Duration
	// noReply is why the last try was not answered, or nil.
	noReply error
	failed  bool
}

// finish removes a call and counts it for its procedure. A COMPOUND counts for its operations too, of which only the last
// can have failed.
func (m *monitor) finish(t ticket, o outcome, proc *procCounters, ops ...*procCounters) {
	now := m.now()
	m.mu.Lock()
	defer m.mu.Unlock()
	latency := now - m.calls[t].began
	m.dropLocked(t)
	if o.noReply == nil {
		m.lastReply, m.gaveUp = max(m.lastReply, now), false
	} else if m.lastReply <= now-latency && errors.Is(o.noReply, syscall.EIO) {
		m.gaveUp = true
	}
	onWire := min(o.onWire, latency)
	times := [numParts]sample{sampleOf(latency), sampleOf(latency - onWire), sampleOf(onWire)}
	proc.record(&times, o.failed)
	for i, op := range ops {
		op.record(&times, o.failed && i == len(ops)-1)
	}
}

func (m *monitor) activity() Activity {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	a := Activity{SinceReply: now - m.lastReply}
	var counts [numWaits]int
	silent, delaying := m.gaveUp, false
	for _, call := range m.calls {
		if call.wait == notInFlight {
			continue
		}
		counts[call.wait]++
		age := now - call.began
		if a.InFlight++; age >= a.OldestCall {
			a.OldestCall, a.OldestCallName = age, call.name
		}
		silent = silent || !call.wait.isDelay() && now-max(call.resumed, m.lastReply) >= overdue
		delaying = delaying || call.delayed && age >= overdue
	}
	a.Waiting = Waiting{Transport: counts[forTransport], Slot: counts[forSlot], Recovery: counts[forRecovery], Retry: counts[forRetry]}
	switch {
	case silent:
		a.State = ServerNotAnswering
	case delaying:
		a.State = ServerDelaying
	case a.SinceReply < overdue:
		a.State = ServerAnswering
	default:
		a.State = ServerIdle
	}
	return a
}

// The times that are kept of a call.
const (
	partLatency = iota
	partQueued
	partOnWire
	numParts
)

// A sample is a time and its bucket, which is found once for all operations of a COMPOUND.
type sample struct {
	time   time.Duration
	bucket int
}

func sampleOf(d time.Duration) sample { return sample{d, bucketOf(d)} }

// procCounters count the finished calls of one procedure or operation.
type procCounters struct {
	calls, errors, jukeboxes uint64
	total, longest           [numParts]time.Duration
	histograms               [numParts]Histogram
}

func (p *procCounters) record(times *[numParts]sample, failed bool) {
	if p.calls++; failed {
		p.errors++
	}
	for part, s := range times {
		p.total[part] += s.time
		p.longest[part] = max(p.longest[part], s.time)
		p.histograms[part].counts[s.bucket]++
	}
}

func (m *monitor) snapshot(name string, counters *procCounters) ProcStats {
	m.mu.Lock()
	p := *counters
	m.mu.Unlock()
	times := func(part int) Times { return timesOf(p.total[part], p.longest[part], p.histograms[part]) }
	s := ProcStats{
		Name: name, Calls: p.calls, Errors: p.errors, Jukeboxes: p.jukeboxes, MaxLatency: p.longest[partLatency],
		Latency: times(partLatency), Queued: times(partQueued), OnWire: times(partOnWire),
	}
	s.setTotalLatency(p.total[partLatency])
	return s
}
