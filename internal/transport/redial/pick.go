package redial

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// sameLaneWait is how long a call that was sent waits for its own lane to connect again, while others are free. A server
// knows a resent call by the address and port that it comes from, and another server does not know it at all.
// After an unansweredResend the path is known to work, so the call waits for as long as it takes to call a path silent.
const sameLaneWait, workingLaneWait = time.Second, (quietTicks + probeTicks) * tick

// maxDoublings keeps the wait for a probe within the longest timeo.
const maxDoublings = 8

// A connection is a Conn, and what picking and the watchdog need to know of it.
type connection struct {
	Conn
	lane *lane
	path *path

	// calls counts the tries that have not returned.
	calls atomic.Int32
	// heard is set by each reply, and abandoned by each call that leaves without one. The watchdog clears both.
	heard, abandoned atomic.Bool
	// suspect is whether the connection is silent while another answers.
	suspect atomic.Bool
	silence silence
	resends pendingResends
	// doublings lengthens the wait for a probe, while the connection has a call that has caused false alarms. Such a call
	// may itself hold probes up, on a slow link, and must get through in the end.
	doublings atomic.Int32
	// falseAlarm is whether the connection was ended as silent, although its lane could connect again at once.
	falseAlarm atomic.Bool
	// unadmitted is whether the connection is used although Config.Admit refused it.
	unadmitted bool
}

// live reports whether c, which may be nil, can carry calls.
func (c *connection) live() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.Done():
		return false
	default:
		return true
	}
}

func (c *connection) try(ctx context.Context, call *rpc.Call, active *activeCall, trace *rpc.Trace, h *history,
) (rpc.Result, bool, error) {
	active.lane.Store(c.lane)
	defer active.lane.Store(nil)
	c.calls.Add(1)
	defer c.calls.Add(-1)
	if doublings := int32(min(h.falseAlarms, maxDoublings)); doublings > c.doublings.Load() {
		c.doublings.Store(doublings)
		defer c.doublings.CompareAndSwap(doublings, 0)
	}
	if limit := h.resendTicks(call); limit > 0 {
		c.resends.add(limit)
		defer c.resends.remove()
	}
	result, sent, err := c.RoundTrip(ctx, call, c.lane.transport.policy.replyTimeout(h.expiries), trace)
	c.noteTry(trace, sent, err)
	if err == nil {
		result.Server = c.path.server
		c.path.replies.Add(1)
		c.heard.Store(true)
	} else if sent {
		c.abandoned.Store(true)
	}
	return result, sent, err
}

// logLoss logs why c has ended, unless its lane has connected again and said so.
func (c *connection) logLoss() {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if c.lane.conn.Load() == c {
		c.lane.transport.logDown(c.path, c.Err())
	}
}

func (t *Transport) anyLive() bool {
	return slices.ContainsFunc(t.lanes, func(l *lane) bool { return l.conn.Load().live() })
}

// await returns the connection for the next try of a call.
func (t *Transport) await(ctx context.Context, call *rpc.Call, h *history) (*connection, error) {
	for {
		if err := t.stopped(ctx, h); err != nil {
			return nil, err
		}
		dialed := *t.dialed.Load()
		c, wait := t.pickFor(call, h)
		if c != nil {
			return c, nil
		}
		t.sleep(ctx, h.clamp(wait), dialed)
	}
}

// pickFor returns a connection for call, or else the longest time to wait for a dial before picking again.
func (t *Transport) pickFor(call *rpc.Call, h *history) (*connection, time.Duration) {
	lost, server := h.lost, call.Server
	var avoid *path
	if lost != nil && errors.Is(lost.Err(), ErrTimeout) {
		avoid = lost.path // A short timeo comes before the watchdog's verdict, and the path's other lanes may be as silent.
	} else if lost != nil && errors.Is(lost.Err(), errSilent) {
		avoid, lost = lost.path, nil
	}
	if lost != nil {
		server = cmp.Or(server, lost.path.server)
	}
	c := t.pick(server, call, avoid)
	if c == nil {
		for _, l := range t.lanes {
			_, _, dialErr := l.state()
			h.last = cmp.Or(dialErr, h.last)
		}
		h.passedOverAt = time.Time{}
		return nil, math.MaxInt64
	}
	if lost == nil {
		return c, 0
	}
	_, own, dialErr := lost.lane.state()
	switch {
	case own.live() && own.path == lost.path && !own.suspect.Load():
		return own, 0
	case own != lost, dialErr != nil && c.path.server != lost.path.server: // Its lane is not about to return.
		return c, 0
	case h.passedOverAt.IsZero():
		h.passedOverAt = time.Now()
	}
	wait := sameLaneWait
	if _, works := errors.AsType[unansweredResend](lost.Err()); works {
		wait = workingLaneWait
	}
	if left := wait - time.Since(h.passedOverAt); left > 0 {
		return nil, left
	}
	return c, 0
}

// pick returns the live connection that ranks best, or nil. Equal ones take turns. It asks each other lane to dial.
func (t *Transport) pick(server rpc.ServerID, call *rpc.Call, avoid *path) (best *connection) {
	var bestRank rank
	first := int(t.nextLane.Add(1) % uint32(len(t.lanes)))
	for i := range t.lanes {
		l := t.lanes[(first+i)%len(t.lanes)]
		if c := l.conn.Load(); !c.live() {
			l.want()
		} else if r := c.rank(server, call, avoid); best == nil || r.better(bestRank) {
			best, bestRank = c, r
		}
	}
	return best
}

// A rank says how well a connection suits a call. Its fields are in order of importance.
type rank struct {
	suspect, avoided, askedFor bool
	// weight is a hash of the call's affinity and the server address (rendezvous hashing). When an address goes or comes
	// back, only its own share of the affinities moves.
	weight uint64
	calls  int32
}

func (c *connection) rank(server rpc.ServerID, call *rpc.Call, avoid *path) rank {
	r := rank{suspect: c.suspect.Load(), avoided: c.path == avoid, askedFor: c.path.server == server, calls: c.calls.Load()}
	if call.Affinity != 0 {
		target := uint64(c.path.server)
		if call.SamePath {
			target = uint64(c.path.index)
		}
		var mixer rand.PCG
		mixer.Seed(target, call.Affinity)
		mixer.Uint64() // The first output of close seeds is not mixed well enough.
		r.weight = mixer.Uint64()
	}
	return r
}

func (r rank) better(other rank) bool {
	switch {
	case r.suspect != other.suspect:
		return other.suspect
	case r.avoided != other.avoided:
		return other.avoided
	case r.askedFor != other.askedFor:
		return r.askedFor
	case r.weight != other.weight:
		return r.weight > other.weight
	default:
		return r.calls < other.calls
	}
}
