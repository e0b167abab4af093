package harness

import (
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/server"
)

// The faults below act on the state of version 4. Each strikes as a COMPOUND arrives, which the server then runs, so a
// callback races with its reply.

// ExpireLease has a node do [server.Server.ExpireLeases].
func ExpireLease() Fault { return beforeCompound("expire the lease", (*server.Server).ExpireLeases) }

// RecallAny has a node do [server.Server.RecallAny].
func RecallAny() Fault { return beforeCompound("recall any delegation", (*server.Server).RecallAny) }

// RevokeDelegations has a node do [server.Server.RevokeDelegations].
func RevokeDelegations() Fault {
	return beforeCompound("revoke the delegations", (*server.Server).RevokeDelegations)
}

// RevokeLocks has a node do [server.Server.RevokeLocks].
func RevokeLocks() Fault { return beforeCompound("revoke the locks", (*server.Server).RevokeLocks) }

// FlawedCallback has a node do [server.Server.SendFlawedCallback].
func FlawedCallback(flaw server.Flaw) Fault {
	send := func(s *server.Server) int { return s.SendFlawedCallback(flaw) }
	return beforeCompound("send a flawed callback: "+flaw.String(), send).requiring(func(*Harness) error {
		if flaw.String() == "" {
			return fmt.Errorf("the server.Flaw %d is unknown", flaw)
		}
		return nil
	})
}

func beforeCompound(name string, do func(*server.Server) int) Fault {
	return AtServer(name, func(x *Exchange) {
		do(x.Node.Server)
		x.Serve()
	}).needing(isCompound)
}

// RecallDelegations has a node run a COMPOUND, and do [server.Server.RecallDelegations] before it answers. So the recall
// of a delegation can overtake the reply that grants it.
func RecallDelegations() Fault {
	return afterRun("recall the delegations", func(x *Exchange, reply *server.Reply) {
		x.Node.Server.RecallDelegations()
		x.Wait(nil, time.Millisecond)
		x.Send(reply)
	}).needing(isCompound)
}

func isCompound(x *server.Exchange) bool { return x.Procedure == compoundProcedure }
