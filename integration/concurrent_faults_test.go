//go:build fuse && linux

package integration

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const (
	heldCall       = "fault: a pause held a call"
	heldReply      = "fault: a pause held a reply"
	lostReply      = "fault: a link was cut between a change and its reply"
	cutLinks       = "fault: all links were cut"
	rebootedServer = "fault: the server rebooted"
	rebootedUnsafe = "fault: the server rebooted before a COMMIT"
	killedProgram  = "fault: a program died of SIGKILL"
	handledSignal  = "fault: a program handled "
	signalInPause  = "fault: a call that waited in a pause got "
)

var faultGoals = []string{
	heldCall, heldReply, lostReply, cutLinks, rebootedServer, rebootedUnsafe, killedProgram,
	handledSignal + signalNames[restartingSignal], handledSignal + signalNames[interruptingSignal],
	signalInPause + signalNames[restartingSignal], signalInPause + signalNames[interruptingSignal],
	signalInPause + signalNames[syscall.SIGSTOP], signalInPause + signalNames[syscall.SIGKILL],
}

// A faultyServer is the embedded server, with faults for the calls that come over RDMA.
type faultyServer struct {
	*server.Server
	events *eventCounts

	// pause is nil unless the server pauses.
	pause atomic.Pointer[serverPause]
	// loseReplyTo is the procedure, unless that is NULL, whose next call runs and then loses its connection.
	loseReplyTo atomic.Uint32
	// commits takes a token from one COMMIT, which then waits for its connection to end.
	commits chan struct{}

	// A reboot empties the duplicate request cache and ends each session, after which nothing keeps a change of names from
	// running twice. So such changes hold rebooting for reading.
	rebooting sync.RWMutex
}

type serverPause struct {
	event string // Either heldCall or heldReply.
	over  chan struct{}
}

func newFaultyServer(events *eventCounts) *faultyServer {
	s := &faultyServer{events: events, commits: make(chan struct{})}
	s.Server = server.New(server.Config{Intercept: s.intercept, Grace: time.Second}) // A mount may be idle at a reboot.
	return s
}

func (s *faultyServer) intercept(x *server.Exchange) {
	procedure := procedureOf(x)
	if procedure == nfs3.ProcCommit {
		select {
		case s.commits <- struct{}{}:
			<-x.Context.Done()
		default:
		}
	}
	s.hold(x, heldCall)
	reply := x.Run()
	switch {
	case reply == nil:
	case procedure != 0 && s.loseReplyTo.CompareAndSwap(uint32(procedure), 0):
		s.events.add(lostReply)
		x.Disconnect()
	default:
		s.hold(x, heldReply)
		x.Send(reply)
	}
}

// changes gives the procedure of version 3 that does the work of an operation.
var changes = map[nfs4.Op]nfs3.Proc{
	nfs4.OpWrite: nfs3.ProcWrite, nfs4.OpCommit: nfs3.ProcCommit, nfs4.OpOpen: nfs3.ProcCreate,
	nfs4.OpCreate: nfs3.ProcMkdir, nfs4.OpRename: nfs3.ProcRename, nfs4.OpRemove: nfs3.ProcRemove,
}

// procedureOf returns the procedure of a call. For a COMPOUND it is that of its change, or else NULL.
func procedureOf(x *server.Exchange) nfs3.Proc {
	if x.Procedure.Version == nfs3.Version || len(x.Args) == 0 {
		return nfs3.Proc(x.Procedure.Number)
	}
	d := xdr.NewDecoder(x.Args)
	in := &nfs4.Coder{In: &d}
	new(nfs4.CompoundArgs).Code(in)
	for {
		switch op := nfs4.Op(d.Uint32()); op {
		case nfs4.OpSaveFH, nfs4.OpRestoreFH:
		case nfs4.OpSequence:
			new(nfs4.SequenceArgs).Code(in)
		case nfs4.OpPutFH:
			new(nfs4.Handle).Code(in)
		case nfs4.OpLookup:
			new(nfs4.Name).Code(in)
		case nfs4.OpVerify, nfs4.OpNVerify:
			new(nfs4.Attrs).Code(in)
		default:
			return changes[op]
		}
	}
}

func (s *faultyServer) hold(x *server.Exchange, event string) {
	if p := s.pause.Load(); p != nil && p.event == event {
		s.events.add(event)
		select {
		case <-p.over:
		case <-x.Context.Done():
		}
	}
}

func (s *faultyServer) reboot() {
	s.rebooting.Lock()
	defer s.rebooting.Unlock()
	s.Reboot()
	s.events.add(rebootedServer)
}

// rebootBeforeCommit loses unstable data, if a COMMIT comes soon enough.
func (s *faultyServer) rebootBeforeCommit() {
	s.rebooting.Lock()
	defer s.rebooting.Unlock()
	select {
	case <-s.commits:
		s.Reboot()
		s.events.add(rebootedUnsafe)
	case <-time.After(200 * time.Millisecond):
	}
}

func pickOne[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// injectFaults injects each kind of fault once, in a drawn order and with time for work between them.
func (c *cluster) injectFaults(random *rand.Rand) {
	s := c.server
	// A client that let signals end calls only after a while, such as a second, would pass a short pause.
	long, short := 1300*time.Millisecond, 150*time.Millisecond
	if random.IntN(2) == 0 {
		long, short = short, long
	}
	faults := []func(){
		func() { c.pauseAndSignal(random, heldCall, long) },
		func() { c.pauseAndSignal(random, heldReply, short) },
		func() { s.Disconnect(); c.events.add(cutLinks) },
		s.reboot, s.rebootBeforeCommit,
	}
	for _, procedure := range []nfs3.Proc{
		nfs3.ProcWrite, nfs3.ProcCreate, nfs3.ProcMkdir, nfs3.ProcRename, nfs3.ProcRemove,
	} {
		faults = append(faults, func() { s.loseReplyTo.Store(uint32(procedure)) })
	}
	for _, i := range random.Perm(len(faults)) {
		time.Sleep(time.Duration(50+random.IntN(150)) * time.Millisecond)
		faults[i]()
	}
}

// pauseAndSignal pauses the server for d, and signals the programs that wait for it.
func (c *cluster) pauseAndSignal(random *rand.Rand, event string, d time.Duration) {
	const untilAllWait = 100 * time.Millisecond
	pause := &serverPause{event, make(chan struct{})}
	c.server.pause.Store(pause)
	time.Sleep(untilAllWait)
	for _, p := range c.programs {
		signal := pickOne(random, restartingSignal, restartingSignal, interruptingSignal, interruptingSignal,
			syscall.SIGSTOP, syscall.SIGSTOP, syscall.SIGKILL)
		if p.inCall.Load() && p.signal(signal) {
			c.events.add(signalInPause + signalNames[signal])
		}
	}
	time.Sleep(d - untilAllWait)
	c.server.pause.Store(nil)
	close(pause.over)
	for _, p := range c.programs {
		p.signal(syscall.SIGCONT)
	}
}

// sendHandledSignals is like a timer or a profiler in the programs.
func (c *cluster) sendHandledSignals(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		pickOne(random, c.programs...).signal(pickOne(random, restartingSignal, interruptingSignal))
	}
}
