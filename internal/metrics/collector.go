package metrics

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// The buckets end at every second power of two nanoseconds from 4 µs to 69 s. Those of an [nfs.Histogram] end there too,
// so the counts are exact.
const firstBucket, lastBucket, bucketFactor = time.Duration(1 << 12), time.Duration(1 << 36), 4

// A Collector gives the metrics of the Snapshot that it returns.
type Collector func() Snapshot

// Describe runs the definitions on a snapshot that has one of everything, since a real one may lack some metrics.
func (Collector) Describe(descs chan<- *prometheus.Desc) {
	define(func(m prometheus.Metric) { descs <- m.Desc() }, &Snapshot{
		Transport: new(xprt.Stats), Paths: make([]rpc.PathStats, 1), Connections: make([]rpc.ConnectionActivity, 1),
		Stats: nfs.Stats{Procedures: []nfs.ProcStats{{Calls: 1}}},
	})
}

// Collect implements [prometheus.Collector].
func (take Collector) Collect(metrics chan<- prometheus.Metric) {
	define(func(m prometheus.Metric) { metrics <- m }, new(take()))
}

func define(emit func(prometheus.Metric), s *Snapshot) {
	e := emitter{emit: emit}
	e.with("proto", string(s.Proto)).with("version", string(s.Version)).gauge("info", "The transport and the version of NFS.", 1)
	e.client(&s.Stats)
	for _, p := range s.Calls() {
		if p.Calls > 0 || p.Jukeboxes > 0 {
			e.with("procedure", p.Name).procedure(&p)
		}
	}
	for _, p := range s.Paths {
		e.path(p)
	}
	for i, c := range s.Connections {
		e.with("connection", strconv.Itoa(i+1)).connection(c)
	}
	if s.Transport != nil {
		e.rdma(s.Transport)
	}
}

func (e emitter) client(s *nfs.Stats) {
	oneOf(e, "server_state", "What the client's own calls show of the server.", s.State,
		nfs.ServerAnswering, nfs.ServerIdle, nfs.ServerDelaying, nfs.ServerNotAnswering)
	e.gauge("last_reply_age_seconds", "Time since the latest reply.", s.SinceReply.Seconds())
	e.gauge("oldest_call_age_seconds", "Age of the oldest call in flight, or 0.", s.OldestCall.Seconds())
	for wait, n := range map[string]int{
		"transport": s.Waiting.Transport, "slot": s.Waiting.Slot, "recovery": s.Waiting.Recovery, "retry": s.Waiting.Retry,
	} {
		e.with("waiting", wait).gauge("calls_in_flight", "Calls that have not finished, by what they wait for.", float64(n))
	}
	e.counter("read_bytes", "File data that READs have returned.", s.ReadBytes)
	e.counter("written_bytes", "File data that WRITEs have had accepted.", s.WrittenBytes)
	e.gauge("unflushed_bytes", "File data that is written but not yet stable.", float64(s.UnflushedBytes))
	e.gauge("locks", "Byte ranges that are locked on the server.", float64(s.Locks))
	e.gauge("delegations", "Delegations that are held.", float64(s.Delegations))
}

func (e emitter) procedure(p *nfs.ProcStats) {
	e.counter("calls", "Finished calls. With version 4, each counts for COMPOUND and for its operations.", p.Calls)
	e.counter("call_errors", "Calls that failed, with ordinary answers such as that a name does not exist.", p.Errors)
	e.counter("call_delays", "Replies of JUKEBOX, DELAY or GRACE, after which the call was made again.", p.Jukeboxes)
	e.histogram("call_duration_seconds", "Time of a call as its caller sees it.", p.Calls, &p.Latency)
	e.histogram("call_queued_seconds", "The part of a call's time that was not on the wire.", p.Calls, &p.Queued)
	e.histogram("call_wire_seconds", "The part of a call's time from sending to reply.", p.Calls, &p.OnWire)
}

func (e emitter) path(p rpc.PathStats) {
	local := ""
	if p.Local.IsValid() {
		local = p.Local.String()
	}
	e = e.with("server", p.Server).with("local", local)
	e.gauge("path_wanted_connections", "Connections that the path should have.", float64(p.Connections))
	e.gauge("path_live_connections", "Connections that the path has.", float64(p.Live))
	e.counter("path_replies", "Calls that were answered on the path.", p.Replies)
	e.counter("path_losses", "Connections of the path that failed.", p.Losses)
}

func (e emitter) connection(c rpc.ConnectionActivity) {
	oneOf(e, "connection_state", "Whether the connection can carry calls.", c.State,
		rpc.StateConnected, rpc.StateSilent, rpc.StateDialling, rpc.StateDown, rpc.StateIdle)
	e.gauge("connection_calls_in_flight", "Calls that are sent on the connection, or wait on it.", float64(c.InFlight))
}

func (e emitter) rdma(t *xprt.Stats) {
	e.with("device", t.Device).with("memreg", t.Mode.String()).gauge("rdma_info", "The device and the registration mode.", 1)
	e.gauge("rdma_credits", "Calls that may be unanswered on a connection.", float64(t.Credits))
	e.counter("rdma_sends", "Times that a call was sent.", t.Calls)
	e.counter("rdma_inline_sends", "Times that a call was sent with no chunk.", t.InlineCalls)
	e.counter("rdma_resends", "Times that a call was sent again.", t.Resends)
	e.counter("rdma_reconnects", "Connections that replaced a lost one.", t.Reconnects)
	e.counter("rdma_dropped_replies", "Replies that were dropped.", t.DroppedReplies)
	e.counter("rdma_callbacks", "Calls from the server.", t.Callbacks)
	e.counter("rdma_registrations", "Registrations of memory.", t.Registrations)
	e.counters("rdma_chunks", "Chunks that calls have offered.", "kind", map[string]uint64{
		"read": t.ReadChunks, "position_zero": t.PositionZeroChunks, "write": t.WriteChunks, "reply": t.ReplyChunks,
	})
	e.counters("rdma_invalidations", "Keys that were invalidated, by the side that did it.", "kind",
		map[string]uint64{"local": t.LocalInvalidations, "remote": t.RemoteInvalidations})
	e.counters("rdma_bulk_bytes", "Bulk data, by whether the transport copied it.", "kind",
		map[string]uint64{"direct": t.DirectBytes, "copied": t.CopiedBytes})
}

// An emitter makes metrics that have some labels in common.
type emitter struct {
	emit           func(prometheus.Metric)
	labels, values []string
}

func (e emitter) with(label, value string) emitter {
	n := len(e.labels)
	return emitter{e.emit, append(e.labels[:n:n], label), append(e.values[:n:n], strings.ToValidUTF8(value, "\uFFFD"))}
}

func (e emitter) desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("nfsrdma_"+name, help, e.labels, nil)
}

func (e emitter) gauge(name, help string, value float64) {
	e.emit(prometheus.MustNewConstMetric(e.desc(name, help), prometheus.GaugeValue, value, e.values...))
}

func (e emitter) counter(name, help string, value uint64) {
	e.emit(prometheus.MustNewConstMetric(e.desc(name+"_total", help), prometheus.CounterValue, float64(value), e.values...))
}

func (e emitter) counters(name, help, label string, values map[string]uint64) {
	for key, value := range values {
		e.with(label, key).counter(name, help, value)
	}
}

func (e emitter) histogram(name, help string, count uint64, t *nfs.Times) {
	buckets := map[float64]uint64{}
	for end := firstBucket; end <= lastBucket; end *= bucketFactor {
		buckets[float64(end)/float64(time.Second)] = t.Histogram.CountUpTo(end)
	}
	e.emit(prometheus.MustNewConstHistogram(e.desc(name, help), count, t.Total.Seconds(), buckets, e.values...))
}

// oneOf emits a gauge for each of the states, which is 1 for the current one and else 0.
func oneOf[State ~string](e emitter, name, help string, current State, states ...State) {
	for _, state := range states {
		value := 0.0
		if state == current {
			value = 1
		}
		e.with("state", string(state)).gauge(name, help, value)
	}
}
