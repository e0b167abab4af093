package redial

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// DefaultTimeout is timeo's default in nfs(5).
const DefaultTimeout = 60 * time.Second

// A Transport spreads calls over its lanes, and sees each call through however many connections it takes.
type Transport struct {
	config  Config
	policy  policy
	paths   []*path
	lanes   []*lane
	spares  spares
	outages outageLog
	// multipath is whether there are several paths, and redundant whether there are several paths or several lanes.
	multipath, redundant bool
	watchdog             watchdog
	active               callTable

	xid, nextLane       atomic.Uint32
	resends, reconnects atomic.Uint64
	// dialed is closed and replaced after each dial, to wake the calls that wait.
	dialed atomic.Pointer[chan struct{}]

	closing context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup // One goroutine for each lane, the watchdog and its probes.
}

// Dial tries once to connect each lane, and succeeds if any connects. With several paths its error is a [*PathError].
func Dial(ctx context.Context, config Config) (*Transport, error) {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	t := &Transport{
		config: config, multipath: len(config.Paths) > 1, redundant: len(config.Paths) > 1 || config.Lanes > 1,
		policy: policy{timeout: cmp.Or(config.Timeout, DefaultTimeout), soft: config.Soft, retransmits: config.Retransmits},
		outages: outageLog{
			logger: config.Logger, downMessage: "server not responding, still trying", upMessage: "server reconnected",
		},
	}
	// The first XID is random, because a server's duplicate request cache is shared by all clients on a host.
	t.xid.Store(rand.Uint32())
	t.dialed.Store(new(make(chan struct{})))
	t.closing, t.cancel = context.WithCancel(context.Background())
	t.active.entries = make([]activeCall, firstTableSize)
	t.assignPaths()
	if t.redundant && config.Null.Program != 0 {
		t.watchdog.busy = make(chan struct{}, 1)
	}
	if !t.startLanes(ctx) {
		t.running.Wait()
		return nil, t.firstFailure()
	}
	t.logFirstDials()
	if t.watchdog.busy != nil {
		t.running.Go(t.watch)
	}
	return t, nil
}

// RoundTrip is [rpc.Transport.RoundTrip].
func (t *Transport) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	if err := call.Validate(); err != nil {
		return rpc.Result{}, &callError{reason: err}
	}
	return t.run(ctx, call, t.tryUntilAnswered)
}

// A tryFunc sees a call through. trace may be nil.
type tryFunc func(ctx context.Context, call *rpc.Call, active *activeCall, trace *rpc.Trace) (rpc.Result, error)

// run gives a call its XID, and makes it known to Activity, the watchdog and Config.Trace while try runs.
func (t *Transport) run(ctx context.Context, call *rpc.Call, try tryFunc) (rpc.Result, error) {
	active := t.active.add(t.assignXID(call), Now())
	defer active.remove()
	if t.watchdog.busy != nil {
		t.watchdog.addCall()
		defer t.watchdog.calls.Add(-1)
	}
	return t.traced(ctx, call, func(trace *rpc.Trace) (rpc.Result, error) { return try(ctx, call, active, trace) })
}

func (t *Transport) tryUntilAnswered(ctx context.Context, call *rpc.Call, active *activeCall, trace *rpc.Trace) (rpc.Result, error) {
	h := t.policy.begin()
	for {
		c, err := t.await(ctx, call, &h)
		if err != nil {
			return rpc.Result{}, h.fail(err)
		}
		result, sent, err := c.try(ctx, call, active, trace, &h)
		if sent {
			if h.sends++; h.sends > 1 {
				t.resends.Add(1)
			}
		}
		if err == nil {
			return result, nil
		}
		if !errors.Is(err, ErrInterrupted) {
			h.last = nil
			return rpc.Result{}, h.fail(err)
		}
		if err := t.afterInterruption(ctx, call, &h, c, sent); err != nil {
			return rpc.Result{}, h.fail(err)
		}
	}
}

func (t *Transport) assignXID(call *rpc.Call) uint32 {
	xid := t.xid.Add(1)
	binary.BigEndian.PutUint32(call.Head, xid)
	return xid
}

// afterInterruption decides what follows an interrupted try. It returns nil if the call is to be tried again, and first
// pauses if the call keeps losing connections.
func (t *Transport) afterInterruption(ctx context.Context, call *rpc.Call, h *history, c *connection, sent bool) error {
	if t.closing.Err() != nil {
		return net.ErrClosed
	}
	lost := c.Err()
	if lost != nil {
		h.last = lost
	}
	if err := t.stopped(ctx, h); err != nil || !sent {
		return err
	}
	if h.lost != nil && h.lost.falseAlarm.Load() {
		h.falseAlarms++
	}
	h.lost, h.passedOverAt = c, time.Time{}
	if !errors.Is(lost, ErrCancelCost) {
		c.logLoss()
	}
	switch {
	case call.NoResend:
		return errNoResend
	case errors.Is(lost, ErrCancelCost), errors.Is(lost, errSilent):
		return nil
	case errors.Is(lost, ErrTimeout):
		h.expiries++
		return nil
	}
	// The call may itself be what ends connections, as when its reply is too large.
	t.sleep(ctx, h.clamp(backoff(h.losses)), nil)
	h.losses++
	return nil
}

// sleep waits for d, unless wake is ready, ctx ends or the transport closes first. It makes no timer that is due at once:
// under testing/synctest, the race detector of Go 1.26 can crash when several goroutines select on such timers.
func (t *Transport) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	if d <= 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	case <-t.closing.Done():
	}
}

// stopped returns the reason why a call must not be tried any more, or nil.
func (t *Transport) stopped(ctx context.Context, h *history) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case t.closing.Err() != nil:
		return net.ErrClosed
	case h.expired():
		return errGaveUp
	}
	return nil
}

// Resends counts the sends of calls that had been sent before.
func (t *Transport) Resends() uint64 { return t.resends.Load() }

// Reconnects counts the connections made after each lane's first.
func (t *Transport) Reconnects() uint64 { return t.reconnects.Load() }

// Close fails waiting calls, and returns once every connection has released everything.
func (t *Transport) Close() error {
	t.cancel()
	t.running.Wait()
	var err error
	for _, l := range t.lanes {
		err = errors.Join(err, l.closeErr)
	}
	return err
}
