package harness

import (
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/server"
)

// The faults below are those of a server that keeps to the protocol, but loses or delays messages, or restarts.

// DropCall has the server ignore a call.
func DropCall() Fault { return AtServer("drop the call", func(*Exchange) {}) }

// DropReply has the server run a call and not answer it.
func DropReply() Fault { return afterRun("drop the reply", func(*Exchange, *server.Reply) {}) }

// DelayCall has the server wait before it pulls a call's Read chunk and runs it.
func DelayCall(d time.Duration) Fault {
	return waitThenServe(fmt.Sprint("delay the call by ", d), nil, max(d, 1))
}

// HoldCall is DelayCall until release is closed or yields a value.
func HoldCall(release <-chan struct{}) Fault { return waitThenServe("hold the call", release, 0) }

func waitThenServe(name string, release <-chan struct{}, d time.Duration) Fault {
	return AtServer(name, func(x *Exchange) {
		if x.Wait(release, d) {
			x.Serve()
		}
	})
}

// DelayReply has the server run a call, and wait before the reply's RDMA Writes and Send.
func DelayReply(d time.Duration) Fault {
	return runThenWait(fmt.Sprint("delay the reply by ", d), nil, max(d, 1))
}

// HoldReply is DelayReply until release is closed or yields a value.
func HoldReply(release <-chan struct{}) Fault { return runThenWait("hold the reply", release, 0) }

func runThenWait(name string, release <-chan struct{}, d time.Duration) Fault {
	return afterRun(name, func(x *Exchange, reply *server.Reply) {
		if x.Wait(release, d) {
			x.Send(reply)
		}
	})
}

// ReorderReply holds a reply until another on the connection has overtaken it, or for 20 ms if none does.
func ReorderReply() Fault {
	return afterRun("reorder the reply", func(x *Exchange, reply *server.Reply) {
		if x.Wait(x.ledger.nextSend(), 20*time.Millisecond) {
			x.Send(reply)
		}
	})
}

// DuplicateReply sends a reply twice. Only the first invalidates a key.
func DuplicateReply() Fault {
	return afterRun("duplicate the reply", func(x *Exchange, reply *server.Reply) {
		x.Send(reply)
		reply.Invalidate = 0
		x.Send(reply)
	})
}

// CutBeforeCall has the server end the connection instead of running a call.
func CutBeforeCall() Fault {
	return AtServer("cut before the call", func(x *Exchange) { x.Disconnect() })
}

// CutBeforeReply has the server run a call, and end the connection instead of answering.
func CutBeforeReply() Fault {
	return afterRun("cut before the reply", func(x *Exchange, _ *server.Reply) { x.Disconnect() })
}

// Reboot does [server.Server.Reboot] instead of running a call.
func Reboot() Fault {
	return AtServer("reboot", func(x *Exchange) {
		// Reboot waits for running calls, this one included, so it needs a goroutine of its own.
		x.harness.reboots.Go(x.harness.Server.Reboot)
		<-x.Context.Done()
	})
}
