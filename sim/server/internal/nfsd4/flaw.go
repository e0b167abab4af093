package nfsd4

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A Flaw is what is wrong with a callback. See server.Flaw.
type Flaw uint8

// The flaws.
const (
	Repeated Flaw = iota + 1
	UnknownDelegation
	Misordered
	Truncated
	UnknownSession
	UnknownSlot
	UnknownOperation
)

// SendFlawedCallback sends one to each client, and returns how many have a backchannel.
func (s *Server) SendFlawedCallback(flaw Flaw) int {
	if flaw < Repeated || flaw > UnknownOperation {
		return 0
	}
	return s.callAll(callback{flaw: flaw})
}

// misbehave sends a flawed callback once, and counts it if the client should have refused it and did not.
func (s *Server) misbehave(session *session, conn svc.Conn, flaw Flaw) {
	cb, sequence := recallAny(), session.nextSequence()
	switch flaw {
	case Repeated:
		if session.callbackSequence == 0 {
			s.deliver(session.client, cb)
		}
		if session.callbackSequence == 0 {
			return
		}
		cb, sequence.Sequence = session.lastCallback, session.callbackSequence
	case UnknownDelegation:
		root := s.fs.Root()
		cb = callback{op: nfs4.CallbackRecall, args: &nfs4.RecallArgs{Stateid: nfs4.Stateid{Seq: 1, Other: [12]byte{1}}, File: root.Bytes()}}
	case Misordered:
		sequence.Sequence += 1 << 16
	case UnknownSession:
		sequence.Session[0]++
	case UnknownSlot:
		sequence.Slot = 1 << 16
	case UnknownOperation:
		cb.op = 1 << 16
	case Truncated:
	}
	args := session.encode(sequence, cb)
	if flaw == Truncated {
		args = args[:len(args)-4]
	}
	s.callbacks["flawed"]++
	got, err := s.exchange(conn, session.callHeader(), args)
	if got.sequenced && sequence == session.nextSequence() {
		session.answered(cb)
	}
	if err == nil && got.status == nfs4.OK && flaw >= Truncated {
		s.acceptedFlaws++
	}
}
