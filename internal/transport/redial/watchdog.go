package redial

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// The watchdog tells a dead path from a slow call. It calls NULL on a connection that has gone quiet, and on all the
// others. A server that is only slow with one call answers that. A server that is stalled as a whole answers on no
// connection, and then none is ended. A connection that answers is ended only for a resend that seems to have been dropped.
//
// It counts ticks and reads no clock, so that time for which this process was suspended counts against no connection.
const (
	tick = 250 * time.Millisecond
	// A connection that owes a reply for quietTicks is probed.
	quietTicks = 4
	// It is ended when its probe has waited for probeTicks, and others have answered in witnessTicks of those.
	probeTicks, witnessTicks = 8, 4
	// When no connection has answered for stalledTicks, not even a probe, dials that are under way start afresh, in case
	// their requests were lost. That is repeated at doubling intervals, so that a slow handshake can still finish.
	stalledTicks = quietTicks + 2
)

var errSilent = errors.New("no reply, not even to NULL")

type watchdog struct {
	// calls counts the calls that have not returned. The watchdog sleeps while there are none.
	calls atomic.Int32
	// busy wakes it. It is nil in a transport without a watchdog.
	busy chan struct{}
	// timedOut is set when timeo ends a connection. A short timeo does so before the silence has caused any probe.
	timedOut atomic.Bool
}

func (w *watchdog) addCall() {
	if w.calls.Add(1) == 1 {
		select {
		case w.busy <- struct{}{}:
		default:
		}
	}
}

// silence is what the watchdog knows of one connection since its latest reply.
type silence struct {
	// probing is whether a probe is out. The probe's goroutine clears it.
	probing atomic.Bool
	// quiet counts the ticks in which the connection owed a reply, probed those in which a probe was out, and witnessed
	// those in which it was overdue while another connection answered.
	quiet, probed, witnessed int
}

// watch is the watchdog's goroutine.
func (t *Transport) watch() {
	for stalled, restartAt := 0, stalledTicks; ; {
		if t.watchdog.calls.Load() == 0 {
			stalled, restartAt = 0, stalledTicks
			select {
			case <-t.watchdog.busy:
			case <-t.closing.Done():
			}
		}
		select {
		case <-time.After(tick):
		case <-t.closing.Done():
			return
		}
		if !t.checkConnections() {
			stalled, restartAt = 0, stalledTicks
		} else if stalled++; stalled == restartAt && t.multipath {
			restartAt = 2*restartAt + stalledTicks
			for _, l := range t.lanes {
				l.restartDial()
			}
		}
	}
}

// checkConnections does the work of one tick, and reports whether no connection has answered in it although one was needed.
func (t *Transport) checkConnections() (stalled bool) {
	var live, silent []*connection
	answered := false
	for _, l := range t.lanes {
		c := l.conn.Load()
		if !c.live() {
			continue
		}
		live = append(live, c)
		heard := c.heard.Swap(false)
		if overdue := c.resends.countTick(); overdue != nil && heard {
			c.Abort(overdue)
		}
		if moving := c.Moving(); heard || moving {
			answered = true
			c.silence.quiet, c.silence.probed, c.silence.witnessed = 0, 0, 0
			c.abandoned.Store(false)
			c.suspect.Store(false)
		} else if c.calls.Load() > 0 || c.abandoned.Load() || c.silence.probing.Load() {
			silent = append(silent, c)
		}
	}
	overdue := t.watchdog.timedOut.Swap(false)
	for _, c := range silent {
		// A spare path has no connection that could answer, so it is taken to work.
		overdue = t.countSilence(c, answered || t.spares.perLane > 0) || overdue
	}
	if overdue {
		for _, c := range live {
			t.probe(c)
		}
		for _, l := range t.lanes {
			l.want()
		}
	}
	return len(live) == 0 || len(silent) > 0 && !answered
}

// countSilence notes a tick in which c owed a reply and gave none, and reports whether that is overdue. A connection
// that cannot be probed is avoided but never ended, since it may be busy with a slow call.
func (t *Transport) countSilence(c *connection, othersWork bool) (overdue bool) {
	s := &c.silence
	probing := s.probing.Load()
	if s.quiet++; probing {
		s.probed++
	}
	if othersWork && s.quiet > quietTicks+1 {
		s.witnessed++
		c.suspect.Store(true)
	}
	if probing && s.probed >= probeTicks<<c.doublings.Load() && s.witnessed >= witnessTicks {
		c.Abort(errSilent)
		c.logLoss()
	}
	return s.quiet >= quietTicks
}

// probe calls NULL on c in the background, unless a probe is out already.
func (t *Transport) probe(c *connection) {
	if c.silence.probing.Swap(true) {
		return
	}
	roundTrip := func(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
		t.assignXID(call)
		return t.traced(ctx, call, func(trace *rpc.Trace) (rpc.Result, error) {
			result, sent, err := c.Probe(ctx, call, maxReplyTimeout, trace)
			if c.noteTry(trace, sent, err); err == nil {
				c.heard.Store(true)
			}
			return result, err
		})
	}
	t.running.Go(func() {
		defer c.silence.probing.Store(false)
		_ = plaincall.Null(t.closing, t.config.Null.Program, t.config.Null.Version, roundTrip) // Any reply will do.
	})
}
