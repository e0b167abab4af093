package harness

import (
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// An Exchange is a call at the server that a fault has taken over. It is a [server.Exchange] whose Run and Send also
// record the grant and the reply, which the harness needs for its check of credits.
type Exchange struct {
	*server.Exchange
	// Node is the server that the call has reached.
	Node     *Node
	harness  *Harness
	ledger   *ledger
	compound *compound
	// op is the index of the operation that [FailWith] strikes, and failed says that it has.
	op     int
	failed bool
	// answer is the first reply that went out whole under the call's XID.
	answer *server.Reply
}

// AtServer makes a fault of your own: play does with a call whatever it likes. It may wait, but must return when the
// exchange's Context ends.
func AtServer(name string, play func(*Exchange)) Fault {
	return Fault{name: name, site: siteCall, play: play}
}

// Rewrite makes a fault of your own that runs the call, and alters its reply before sending it.
func Rewrite(name string, alter func(*server.Reply)) Fault {
	if alter == nil {
		return AtServer(name, nil) // Inject refuses it.
	}
	return afterRun(name, func(x *Exchange, reply *server.Reply) {
		alter(reply)
		x.Send(reply)
	})
}

// afterRun makes a fault that runs the call and passes the reply, if there is one, to then, which may send it.
func afterRun(name string, then func(*Exchange, *server.Reply)) Fault {
	return AtServer(name, func(x *Exchange) {
		if reply := x.Run(); reply != nil {
			then(x, reply)
		}
	})
}

// needing restricts f to the calls for which needs reports true.
func (f Fault) needing(needs func(*server.Exchange) bool) Fault {
	f.needs = needs
	return f
}

// intercept takes the calls of a node. It checks each call, and then serves it or hands it to a fault.
func (n *Node) intercept(inner *server.Exchange) {
	h := n.harness
	x := &Exchange{Exchange: inner, Node: n, harness: h, ledger: h.wire.arrive(inner, n), compound: new(compoundOf(inner))}
	point := faultPoint{site: siteCall, exchange: inner, compound: x.compound, node: n}
	h.script.show(point)
	if s := h.standalone; s != nil && s.config.Trace != nil {
		start := time.Now()
		defer func() { s.config.Trace(x.Context, x.trace(start)) }()
	}
	if n.refusing() { // A dial that was under way when the refusal began can have got through.
		x.Disconnect()
	} else if fault := h.script.next(point); fault.play != nil {
		x.op = fault.op
		fault.play(x)
	} else {
		x.Serve()
	}
}

// Serve runs the call and sends its reply, as a server without faults does.
func (x *Exchange) Serve() {
	if reply := x.Run(); reply != nil {
		x.Send(reply)
	}
}

// Run is [server.Exchange.Run].
func (x *Exchange) Run() *server.Reply {
	var reply *server.Reply
	if s := x.harness.standalone; s != nil {
		reply = x.Exchange.Run()
		s.checkOutcome(x)
	} else {
		if x.Procedure.Version == nfs3.Version {
			defer x.harness.resends.enter(x)()
		}
		x.harness.reruns.note(x)
		reply = x.Exchange.Run()
		x.harness.reruns.noteCompound(x)
	}
	if reply != nil {
		reply.Header.Credits = x.harness.wire.grant
	}
	return reply
}

// Send is [server.Exchange.Send].
func (x *Exchange) Send(reply *server.Reply) {
	header := reply.Header
	if reply.Raw != nil {
		header = rpcrdma.Header{}
		// The error is ignored because a client could take no more from a bad header than Parse does.
		_, _ = header.Parse(reply.Raw)
	}
	if x.answer == nil && reply.Raw == nil && header.XID == x.Call.XID && x.Context.Err() == nil {
		x.answer = new(*reply)
	}
	x.ledger.answer(header.XID, header.Credits)
	x.Exchange.Send(reply)
	x.ledger.sent()
}

// endConnections calls the node's Reboot or Disconnect, and waits for the end of the exchange's connection. Those wait
// for running calls, this one included, so they need a goroutine of their own.
func (x *Exchange) endConnections(end func()) {
	x.harness.reboots.Go(end)
	<-x.Context.Done()
}

// Wait waits for release or for d, whichever is first, and reports false if the connection ends before either. With a
// nil release it waits only for d, and with a d of zero only for release.
func (x *Exchange) Wait(release <-chan struct{}, d time.Duration) bool {
	if d > 0 {
		select {
		case <-release:
		case <-time.After(d):
		case <-x.Context.Done():
		}
	} else {
		x.harness.holds.wait(x.Context, release)
	}
	return x.Context.Err() == nil
}
