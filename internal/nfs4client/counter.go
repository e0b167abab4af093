package nfs4client

import (
	"errors"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// A Counter follows calls. Its methods are called concurrently.
type Counter interface {
	// Began is given the main operation of a call. Finished ends the call, or else Dropped, which does not count it.
	Began(nfs4.Op) Ticket
	Finished(Ticket, Outcome)
	Dropped(Ticket)
	// Waits is told what a call waits for from now on. At first that is the transport.
	Waits(Ticket, Wait)
	// Delayed is given an operation that the server wants tried again later.
	Delayed(nfs4.Op)
}

// A Ticket is a Counter's name for a call.
type Ticket int

// A Wait is what a call waits for.
type Wait int

// The values of Wait.
const (
	ForTransport Wait = iota
	ForSlot
	ForRecovery
	ForRetry
)

// An Outcome is how a COMPOUND ended.
type Outcome struct {
	// Ops are its operations, as far as the server ran them. If it Failed, the last is at fault.
	Ops    []nfs4.Op
	Failed bool
	// OnWire is the sum over its tries.
	OnWire time.Duration
	// NoReply is why its last try was not answered, or nil.
	NoReply error
}

// A tally is what a Compound keeps for the Counter.
type tally struct {
	// counted is false for the calls that settle a slot, which have no ticket.
	counted bool
	ticket  Ticket
	onWire  time.Duration
	// noReply is the transport's error for the latest try, or errNoTry between tries.
	noReply error
}

var errNoTry = errors.New("the call is not with the transport")

// helperOps prepare or describe the operation that a COMPOUND is sent for.
var helperOps = [nfs4.NumOps]bool{
	nfs4.OpSequence: true, nfs4.OpPutFH: true, nfs4.OpPutRootFH: true, nfs4.OpSaveFH: true, nfs4.OpRestoreFH: true,
	nfs4.OpGetFH: true, nfs4.OpGetattr: true, nfs4.OpAccess: true, nfs4.OpClose: true,
}

// mainOp returns the last operation that is no helper, or else the last.
func (x *Compound) mainOp() nfs4.Op {
	for _, op := range slices.Backward(x.ops) {
		if !helperOps[op] {
			return op
		}
	}
	return x.ops[len(x.ops)-1]
}

func (x *Compound) startCount() {
	x.tally = tally{counted: true, noReply: errNoTry, ticket: x.client.config.Counter.Began(x.mainOp())}
}

func (x *Compound) waits(w Wait) {
	if x.tally.noReply = errNoTry; x.tally.counted {
		x.client.config.Counter.Waits(x.tally.ticket, w)
	}
}

// tried takes in the result of one RoundTrip.
func (t *tally) tried(onWire time.Duration, err error) {
	t.onWire, t.noReply = t.onWire+onWire, err
}

func (x *Compound) endCount(err error) {
	o := Outcome{Ops: x.ops[:1], Failed: true, OnWire: x.tally.onWire, NoReply: x.tally.noReply}
	if err == nil {
		o.Ops, o.Failed = x.ops[:min(x.failedAt()+1, len(x.ops))], x.reply.Status != nfs4.OK
	}
	x.tally.counted = false
	x.client.config.Counter.Finished(x.tally.ticket, o)
}

// A lockDelay keeps a lock request that the server puts off in the Counter's sight, though each of its tries is a call
// that ends at once.
type lockDelay struct {
	counter Counter
	ticket  Ticket
	active  bool
}

func (d *lockDelay) set(active bool) {
	if active && !d.active {
		d.ticket = d.counter.Began(nfs4.OpLock)
		d.counter.Waits(d.ticket, ForRetry)
	} else if d.active && !active {
		d.counter.Dropped(d.ticket)
	}
	d.active = active
}

// Held returns the number of byte ranges that the client has locked, and of its delegations.
func (c *Client) Held() (locks, delegations int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for o := range c.opens {
		for _, w := range o.anchored() {
			if !w.lost {
				locks += len(w.held)
			}
		}
	}
	return locks, len(c.delegations.held)
}

type noCounter struct{}

func (noCounter) Began(nfs4.Op) Ticket     { return 0 }
func (noCounter) Finished(Ticket, Outcome) {}
func (noCounter) Dropped(Ticket)           {}
func (noCounter) Waits(Ticket, Wait)       {}
func (noCounter) Delayed(nfs4.Op)          {}
