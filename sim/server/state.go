package server

import "github.com/nfsrdma/nfsrdma/sim/server/internal/nfsd4"

// The methods in this file act on the state of version 4. None waits for the callbacks that it causes.

// ExpireLeases drops every client with its sessions, opens, locks and delegations, as if its lease had run out and its
// state had been in the way. It returns how many there were. Connections stay.
func (s *Server) ExpireLeases() int { return s.v4.ExpireLeases() }

// RecallDelegations recalls every delegation, and returns how many are held. Unlike another client's change, it does not
// keep the files from being delegated again.
func (s *Server) RecallDelegations() int { return s.v4.RecallDelegations() }

// RecallAny sends CB_RECALL_ANY, which asks for the delegations that a client can spare, and returns how many clients
// have a backchannel.
func (s *Server) RecallAny() int { return s.v4.RecallAny() }

// RevokeDelegations revokes every delegation, as if its recall had been ignored for a lease, and returns how many there
// were. Their stateids get DELEG_REVOKED, and SEQUENCE raises RECALLABLE_STATE_REVOKED, until they are freed.
func (s *Server) RevokeDelegations() int { return s.v4.RevokeDelegations() }

// RevokeLocks takes every lock away, as an administrator would, and returns the number of their stateids. Those get
// ADMIN_REVOKED, and SEQUENCE raises ADMIN_STATE_REVOKED, until they are freed or their opens closed. A reboot before
// that lets the client reclaim nothing.
func (s *Server) RevokeLocks() int { return s.v4.RevokeLocks() }

// A Flaw is what is wrong with a callback.
type Flaw uint8

// The flaws. A client can accept the first three without harm, and must refuse the rest.
const (
	// Repeated is the last callback again, with its sequence number. If there has been none, a CB_RECALL_ANY goes first.
	Repeated = Flaw(nfsd4.Repeated)
	// UnknownDelegation recalls one that was never given.
	UnknownDelegation = Flaw(nfsd4.UnknownDelegation)
	// Misordered skips sequence numbers.
	Misordered = Flaw(nfsd4.Misordered)
	// Truncated ends inside the arguments of its second operation.
	Truncated        = Flaw(nfsd4.Truncated)
	UnknownSession   = Flaw(nfsd4.UnknownSession)
	UnknownSlot      = Flaw(nfsd4.UnknownSlot)
	UnknownOperation = Flaw(nfsd4.UnknownOperation)
)

func (f Flaw) String() string {
	return map[Flaw]string{
		Repeated: "repeated", UnknownDelegation: "unknown delegation", Truncated: "truncated", Misordered: "misordered",
		UnknownSession: "unknown session", UnknownSlot: "unknown slot", UnknownOperation: "unknown operation",
	}[f]
}

// SendFlawedCallback sends one to each client, and returns how many have a backchannel. See [Stats.AcceptedFlaws].
func (s *Server) SendFlawedCallback(flaw Flaw) int { return s.v4.SendFlawedCallback(nfsd4.Flaw(flaw)) }
