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
const sameLaneWait = time.Second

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

func (c *connection) try(ctx context.Context, call *rpc.Call, timeout time.Duration) (rpc.Result, bool, error) {
	c.calls.Add(1)
	defer c.calls.Add(-1)
	result, sent, err := c.RoundTrip(ctx, call, timeout)
	if err == nil {
		result.Server = c.path.server
		c.path.replies.Add(1)
		c.heard.Store(true)
	} else if sent {
		c.abandoned.Store(true)
	}
	return result, sent, err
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
		c, patience := t.pickFor(call, h)
		if c != nil {
			return c, nil
		}
		timer := time.NewTimer(h.clamp(patience))
		select {
		case <-dialed:
		case <-timer.C:
		case <-ctx.Done():
		case <-t.closing.Done():
		}
		timer.Stop()
	}
}

// pickFor returns a connection for call, or else the longest time to wait for a dial before picking again.
func (t *Transport) pickFor(call *rpc.Call, h *history) (*connection, time.Duration) {
	server := call.Server
	if lost := h.lost; lost != nil && !errors.Is(lost.Err(), errSilent) {
		server = cmp.Or(server, lost.path.server)
		_, c, dialErr := lost.lane.state()
		if c.live() && c.path == lost.path && !c.suspect.Load() {
			return c, 0
		}
		if left := sameLaneWait - time.Since(h.lostAt); c == lost && dialErr == nil && left > 0 {
			t.pick(server, 0) // Other lanes dial meanwhile.
			return nil, left
		}
	}
	c := t.pick(server, call.Affinity)
	if c == nil {
		for _, l := range t.lanes {
			_, _, dialErr := l.state()
			h.last = cmp.Or(dialErr, h.last)
		}
	}
	return c, math.MaxInt64
}

// pick returns the live connection that ranks best, or nil. Equal ones take turns. It asks each other lane to dial.
func (t *Transport) pick(server rpc.ServerID, affinity uint64) (best *connection) {
	var bestRank rank
	first := int(t.nextLane.Add(1) % uint32(len(t.lanes)))
	for i := range t.lanes {
		l := t.lanes[(first+i)%len(t.lanes)]
		if c := l.conn.Load(); !c.live() {
			l.want()
		} else if r := c.rank(server, affinity); best == nil || r.better(bestRank) {
			best, bestRank = c, r
		}
	}
	return best
}

// A rank says how well a connection suits a call. Its fields are in order of importance.
type rank struct {
	suspect, askedFor bool
	// weight is a hash of the call's affinity and the server address (rendezvous hashing). When an address goes or comes
	// back, only its own share of the affinities moves.
	weight uint64
	calls  int32
}

func (c *connection) rank(server rpc.ServerID, affinity uint64) rank {
	r := rank{suspect: c.suspect.Load(), askedFor: c.path.server == server, calls: c.calls.Load()}
	if affinity != 0 {
		var mixer rand.PCG
		mixer.Seed(uint64(c.path.server), affinity)
		mixer.Uint64() // The first output of close seeds is not mixed well enough.
		r.weight = mixer.Uint64()
	}
	return r
}

func (r rank) better(other rank) bool {
	switch {
	case r.suspect != other.suspect:
		return other.suspect
	case r.askedFor != other.askedFor:
		return r.askedFor
	case r.weight != other.weight:
		return r.weight > other.weight
	default:
		return r.calls < other.calls
	}
}
