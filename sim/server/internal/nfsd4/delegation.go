package nfsd4

import (
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

// delegate adds a read delegation of the current file to the result of an OPEN, if it can. The caller holds the lock.
func (x *compound) delegate(a *nfs4.OpenArgs, r *nfs4.OpenRes) {
	if a.Access&nfs4.WantNoDelegation != 0 {
		r.Delegation = nfs4.DelegateNoneExt
		return
	}
	c := x.session.client
	if x.config.NoDelegations || a.Access&shareBoth != nfs4.ShareRead || a.Claim == nfs4.ClaimDelegation || c.callbackFlags() != 0 {
		return
	}
	inTheWay := x.files[x.current.file].find(func(st *state) bool {
		return st.client == c && st.kind == delegationState || st.client != c && st.access&nfs4.ShareWrite != 0
	})
	s, st := x.Server, &state{kind: delegationState, stateid: nfs4.Stateid{Seq: 1}}
	st.delegation = memfs.Delegation{Client: c.id, Contested: func() { s.contested(st) }}
	if inTheWay == nil && x.fs.Delegate(x.current.file, &st.delegation) {
		r.Delegation, r.DelegationStateid = nfs4.DelegateRead, x.addState(st).stateid
		x.delegated++
	}
}

// contested is told of a delegation that has kept another client from changing its file.
func (s *Server) contested(st *state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !st.file.states[st]:
	case s.lapsed(st.client):
		s.destroy(st.client)
	default:
		s.recall(st)
	}
}

// recall asks for a delegation once. As on Linux, if there is no backchannel just then, it is never asked for or revoked.
func (s *Server) recall(st *state) {
	if st.recalled {
		return
	}
	st.recalled = true
	args := &nfs4.RecallArgs{Stateid: st.stateid, File: st.file.handle.Bytes()}
	if !s.callBack(st.client, callback{op: nfs4.CallbackRecall, args: args, about: st}) {
		return
	}
	st.overdue = time.AfterFunc(s.config.Lease, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if st.file.states[st] {
			s.revoke(st, nfs4.ErrDelegRevoked)
			s.overdue++
		}
	})
}

func (x *compound) delegReturn() nfs4.Status {
	var id nfs4.Stateid
	if id.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	st, status := x.findState(&x.current, id, delegationState)
	if status == nfs4.OK {
		x.drop(st)
	}
	return status
}

// RecallDelegations recalls every delegation, and returns how many there are.
func (s *Server) RecallDelegations() int { return s.each(delegationState, s.recall) }

// RevokeDelegations revokes every delegation, and returns how many there were.
func (s *Server) RevokeDelegations() int {
	return s.each(delegationState, func(st *state) { s.revoke(st, nfs4.ErrDelegRevoked) })
}

// RecallAny asks each client to keep no read delegation that it can spare, and returns how many it could ask.
func (s *Server) RecallAny() int { return s.callAll(recallAny()) }

func recallAny() callback {
	return callback{op: nfs4.CallbackRecallAny, args: &nfs4.RecallAnyArgs{Kinds: nfs4.BitmapOf(0)}}
}
