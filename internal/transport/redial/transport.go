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
	policy  policy
	lanes   []*lane
	outages outageLog

	xid, nextLane       atomic.Uint32
	resends, reconnects atomic.Uint64

	closing context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup // One goroutine for each lane.
}

// Dial connects every lane, trying each once.
func Dial(ctx context.Context, config Config) (*Transport, error) {
	t := &Transport{
		policy:  policy{timeout: cmp.Or(config.Timeout, DefaultTimeout), soft: config.Soft, retransmits: config.Retransmits},
		outages: outageLog{logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler))},
	}
	// The first XID is random, because a server's duplicate request cache is shared by all clients on a host.
	t.xid.Store(rand.Uint32())
	t.closing, t.cancel = context.WithCancel(context.Background())
	for i := range max(config.Lanes, 1) {
		conn, err := config.Dial(ctx, i)
		if err != nil {
			_ = t.Close()
			return nil, err
		}
		l := newLane(t, conn, func(ctx context.Context) (Conn, error) { return config.Dial(ctx, i) })
		t.lanes = append(t.lanes, l)
		t.running.Go(func() { l.run(conn) })
	}
	return t, nil
}

// RoundTrip is [rpc.Transport.RoundTrip].
func (t *Transport) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	if err := call.Validate(); err != nil {
		return rpc.Result{}, &callError{reason: err}
	}
	binary.BigEndian.PutUint32(call.Head, t.xid.Add(1))
	l := t.lanes[t.nextLane.Add(1)%uint32(len(t.lanes))]
	h := t.policy.begin()
	for {
		conn, err := l.await(ctx, &h)
		if err != nil {
			return rpc.Result{}, h.fail(err)
		}
		result, sent, err := conn.RoundTrip(ctx, call, t.policy.replyTimeout(h.expiries))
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
		if err := t.afterInterruption(ctx, &h, conn.Err(), sent); err != nil {
			return rpc.Result{}, h.fail(err)
		}
	}
}

// afterInterruption decides what follows an interrupted try. It returns nil if the call is to be tried again, and first
// pauses if the call keeps losing connections.
func (t *Transport) afterInterruption(ctx context.Context, h *history, lost error, sent bool) error {
	if t.closing.Err() != nil {
		return net.ErrClosed
	}
	if lost != nil {
		h.last = lost
	}
	if err := t.stopped(ctx, h); err != nil || !sent || errors.Is(lost, ErrCancelCost) {
		return err
	}
	t.outages.down(lost)
	if errors.Is(lost, ErrTimeout) {
		h.expiries++
		return nil
	}
	// The call may itself be what ends connections, as when its reply is too large.
	pause := time.NewTimer(h.clamp(backoff(h.losses)))
	h.losses++
	defer pause.Stop()
	select {
	case <-pause.C:
	case <-ctx.Done():
	case <-t.closing.Done():
	}
	return nil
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
