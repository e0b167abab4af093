package svc

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/drc"
)

const (
	cachedReplies     = 16384
	countedProcedures = 256
)

// A Program is one version of an RPC program.
type Program struct {
	Number, Version uint32
	// Serve runs any procedure but NULL, and appends its results to the call's Reply.
	Serve func(*Call) rpc.AcceptStat
	// Cached, if set, says which procedures must not run twice. Their replies have no Bulk.
	Cached func(procedure uint32) bool
	// NonBlocking promises that Serve never waits, so that it may run on the goroutine that reads a connection.
	NonBlocking bool
}

type registered struct {
	Program
	calls [countedProcedures]atomic.Uint64
}

// A Dispatcher hands calls to programs.
type Dispatcher struct {
	cache       *drc.Cache
	cacheByPort bool
	hits        atomic.Uint64

	registering sync.Mutex
	programs    atomic.Pointer[[]*registered]
}

// NewDispatcher returns a Dispatcher with no programs. With cacheByPort, a call from another port is no duplicate.
func NewDispatcher(cacheByPort bool) *Dispatcher {
	d := &Dispatcher{cache: drc.New(cachedReplies), cacheByPort: cacheByPort}
	d.programs.Store(new([]*registered))
	return d
}

// Register adds p, in place of any program with the same number and version.
func (d *Dispatcher) Register(p Program) {
	d.registering.Lock()
	defer d.registering.Unlock()
	old := d.find(p.Number, p.Version)
	programs := slices.DeleteFunc(slices.Clone(*d.programs.Load()), func(r *registered) bool { return r == old })
	programs = append(programs, &registered{Program: p})
	d.programs.Store(&programs)
}

func (d *Dispatcher) find(number, version uint32) *registered {
	for _, p := range *d.programs.Load() {
		if p.Number == number && p.Version == version {
			return p
		}
	}
	return nil
}

// peek returns the program, if any, and the procedure that message calls.
func (d *Dispatcher) peek(message []byte) (*registered, uint32) {
	h, _, _ := rpcmsg.ParseCall(message) // Serve deals with a malformed header.
	return d.find(h.Program, h.Version), h.Procedure
}

// MayWait reports whether serving message could take arbitrarily long.
func (d *Dispatcher) MayWait(message []byte) bool {
	p, _ := d.peek(message)
	return p != nil && !p.NonBlocking
}

// Immediate reports whether serving message waits for nothing at all, not even for a duplicate that is running.
func (d *Dispatcher) Immediate(message []byte) bool {
	p, procedure := d.peek(message)
	return p != nil && p.NonBlocking && (p.Cached == nil || !p.Cached(procedure))
}

// Serve runs the call in message and leaves the reply in c, unless the message deserves none.
// The reply does not refer to message. Either way the caller releases c afterwards.
func (d *Dispatcher) Serve(c *Call, message []byte) (answered bool) {
	if !c.parse(message) {
		return len(c.Reply) > 0
	}
	p := d.find(c.Procedure.Program, c.Procedure.Version)
	switch {
	case p == nil:
		d.refuseProgram(c)
	case p.Cached != nil && p.Cached(c.Procedure.Number):
		d.runOnce(p, c)
	default:
		p.run(c)
	}
	// A call that was interrupted by the end of its connection gets no reply, so that the client sends it again instead
	// of seeing a failure.
	return c.Context.Err() == nil
}

func (d *Dispatcher) runOnce(p *registered, c *Call) {
	client := c.Host
	if d.cacheByPort {
		client = c.Peer
	}
	var entry *drc.Entry
	entry, c.Reply = d.cache.Begin(drc.NewKey(client, c.XID, c.Procedure, c.Args), c.Reply)
	if entry == nil {
		d.hits.Add(1)
		return
	}
	p.run(c)
	d.cache.Finish(entry, c.Reply)
}

func (p *registered) run(c *Call) {
	if c.Procedure.Number < countedProcedures {
		p.calls[c.Procedure.Number].Add(1)
	}
	c.accept(rpc.Success)
	if c.Procedure.Number == 0 {
		return
	}
	if stat := p.Serve(c); stat != rpc.Success {
		c.Refuse(rpc.AcceptError{Stat: stat})
	}
}

func (d *Dispatcher) refuseProgram(c *Call) {
	low, high := uint32(math.MaxUint32), uint32(0)
	for _, p := range *d.programs.Load() {
		if p.Number == c.Procedure.Program {
			low, high = min(low, p.Version), max(high, p.Version)
		}
	}
	if low > high {
		c.accept(rpc.ProgUnavail)
		return
	}
	c.Refuse(rpc.AcceptError{Stat: rpc.ProgMismatch, Low: low, High: high})
}

// Forget empties the duplicate request cache. No call may be running.
func (d *Dispatcher) Forget() { d.cache.Clear() }

// Hits returns the number of calls that the duplicate request cache answered.
func (d *Dispatcher) Hits() uint64 { return d.hits.Load() }

// Calls returns how often each procedure has run.
func (d *Dispatcher) Calls() map[rpc.Procedure]uint64 {
	calls := map[rpc.Procedure]uint64{}
	for _, p := range *d.programs.Load() {
		for i := range p.calls {
			if n := p.calls[i].Load(); n > 0 {
				calls[rpc.Procedure{Program: p.Number, Version: p.Version, Number: uint32(i)}] = n
			}
		}
	}
	return calls
}
