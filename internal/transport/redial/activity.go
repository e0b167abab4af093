package redial

import (
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	firstTableSize = 256
	// tableProbes is how many entries of a table a call tries, before it goes on to the next table.
	tableProbes = 4
)

// An activeCall is the entry of a call that has not returned.
type activeCall struct {
	// began is an Instant. It is zero while the entry is free.
	began atomic.Int64
	// lane is that of the connection which the call is trying, or nil.
	lane atomic.Pointer[lane]
}

func (a *activeCall) remove() { a.began.Store(0) }

// A callTable lists the calls that have not returned, without a lock. It grows by a chain of tables, each twice as large
// as the last, so that an entry never moves.
type callTable struct {
	entries []activeCall
	next    atomic.Pointer[callTable]
}

// add takes an entry. XIDs are consecutive, so the one at a call's XID is nearly always free.
func (t *callTable) add(xid uint32, began Instant) *activeCall {
	for ; ; t = t.next.Load() {
		for i := range uint32(tableProbes) {
			if a := &t.entries[(xid+i)%uint32(len(t.entries))]; a.began.CompareAndSwap(0, int64(began)) {
				return a
			}
		}
		if t.next.Load() == nil {
			t.next.CompareAndSwap(nil, &callTable{entries: make([]activeCall, 2*len(t.entries))})
		}
	}
}

// Activity implements [rpc.ActivityReporter].
func (t *Transport) Activity() (all rpc.Activity) {
	for _, l := range t.lanes {
		all.Connections = append(all.Connections, l.activity())
	}
	now := Now()
	for table := &t.active; table != nil; table = table.next.Load() {
		for i := range table.entries {
			began := Instant(table.entries[i].began.Load())
			if began == 0 {
				continue
			}
			all.InFlight++
			all.OldestCall = max(all.OldestCall, now.Sub(began))
			if l := table.entries[i].lane.Load(); l != nil {
				c := &all.Connections[l.index]
				c.InFlight++
				c.OldestCall = max(c.OldestCall, now.Sub(began))
			}
		}
	}
	return all
}

// activity describes the lane, except for its calls.
func (l *lane) activity() rpc.ConnectionActivity {
	l.mu.Lock()
	a := rpc.ConnectionActivity{Server: l.path.Server, Local: l.path.Local, State: rpc.StateIdle}
	c, failure := l.conn.Load(), l.failure
	switch {
	case c.live() && c.suspect.Load():
		a.State = rpc.StateSilent
	case c.live():
		a.State = rpc.StateConnected
	case l.cancelDial != nil:
		a.State = rpc.StateDialling
	case l.dialErr != nil:
		a.State = rpc.StateDown
	}
	if c != nil && l.dialErr == nil && !c.live() {
		failure = c.Err()
	}
	l.mu.Unlock()
	if failure != nil {
		a.Error = failure.Error()
	}
	if c != nil {
		credits, lastReply := c.Status()
		if c.live() {
			a.Credits = credits
		}
		if lastReply != 0 {
			a.SinceReply = Now().Sub(lastReply)
		}
	}
	return a
}
