package nfsd4

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

// A kind says what a stateid stands for. Kinds can be joined into a set.
type kind uint8

const (
	openState kind = 1 << iota
	lockState
	delegationState
	anyState = openState | lockState | delegationState
)

// A state is what a stateid names (RFC 8881 §8.2): what one open owner has of one file, the way from one such open to the
// locks of one lock owner, or a read delegation.
type state struct {
	kind    kind
	stateid nfs4.Stateid
	client  *client
	file    *file
	// revoked, unless it is OK, is the answer to any use of the stateid but FREE_STATEID.
	revoked nfs4.Status
	// owner is the open owner or the lock owner.
	owner string
	// access is that of an open, and open is what a lock state came from.
	access nfs4.Share
	open   *state
	// recalled says that the recall of a delegation has fallen due. If it was sent, overdue revokes it.
	delegation memfs.Delegation
	recalled   bool
	overdue    *time.Timer
}

// A file is all the state of one file. It exists while it has any that is not revoked.
type file struct {
	handle nfs3.Handle
	states map[*state]bool
	locks  map[lockOwner]rangelock.Set
	// waiters holds what each owner was last denied, and is to be told of.
	waiters map[lockOwner]rangelock.Lock
}

// find returns the first state of f that matches, or nil. f may be nil.
func (f *file) find(matches func(*state) bool) *state {
	if f != nil {
		for st := range f.states {
			if matches(st) {
				return st
			}
		}
	}
	return nil
}

// addState gives st a stateid, and records it for the session's client and the current file.
func (x *compound) addState(st *state) *state {
	h := x.current.file
	if x.files[h] == nil {
		x.files[h] = &file{h, map[*state]bool{}, map[lockOwner]rangelock.Set{}, map[lockOwner]rangelock.Lock{}}
	}
	st.client, st.file = x.session.client, x.files[h]
	binary.BigEndian.PutUint64(st.stateid.Other[4:], x.newID())
	st.client.states[st.stateid.Other], st.file.states[st] = st, true
	return st
}

// advance counts a change to st, and makes its stateid the current one.
func (x *compound) advance(st *state) {
	st.stateid.Seq++
	x.current.stateid = st.stateid
}

// release gives up what st holds. Its stateid stays known.
func (s *Server) release(st *state) {
	f := st.file
	if !f.states[st] {
		return
	}
	delete(f.states, st)
	switch st.kind {
	case openState:
		for other := range f.states {
			if other.open == st {
				s.drop(other)
			}
		}
		s.fs.Release(f.handle)
	case lockState:
		s.setLocks(f, st.lockOwner(), nil)
	default:
		if st.overdue != nil {
			st.overdue.Stop()
		}
		s.fs.Return(f.handle, &st.delegation)
	}
	if len(f.states) == 0 {
		delete(s.files, f.handle)
	}
}

// drop releases st, and forgets its stateid.
func (s *Server) drop(st *state) {
	s.release(st)
	delete(st.client.states, st.stateid.Other)
	delete(st.client.revoked, st)
}

// revoke releases st, and keeps its stateid until the client frees it.
func (s *Server) revoke(st *state, why nfs4.Status) {
	s.release(st)
	st.revoked, st.client.revoked[st] = why, true
}

// each calls do for every state of a kind that is not revoked, and returns how many there were.
func (s *Server) each(k kind, do func(*state)) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		for _, st := range c.states {
			if st.kind == k && st.revoked == nfs4.OK {
				do(st)
				n++
			}
		}
	}
	return n
}

// lookUp returns the client's state that id names, even if it has been revoked. The caller holds the lock.
func (x *compound) lookUp(id nfs4.Stateid) (*state, nfs4.Status) {
	c := x.session.client
	switch st := c.states[id.Other]; {
	case x.clients[c.id] != c:
		return nil, nfs4.ErrExpired
	case st == nil, id.Seq > st.stateid.Seq:
		return nil, nfs4.ErrBadStateid
	default:
		return st, refuseIf(id.Seq != 0 && id.Seq < st.stateid.Seq, nfs4.ErrOldStateid)
	}
}

func (c *cursor) resolve(id nfs4.Stateid) nfs4.Stateid {
	if id == nfs4.CurrentStateid {
		return c.stateid
	}
	return id
}

// findState returns the state that id names, which must be of the cursor's file and one of kinds. The caller holds the lock.
func (x *compound) findState(at *cursor, id nfs4.Stateid, kinds kind) (*state, nfs4.Status) {
	st, status := x.lookUp(at.resolve(id))
	if st == nil {
		return nil, status
	}
	return st, cmp.Or(refuseIf(st.kind&kinds == 0 || st.file.handle != at.file, nfs4.ErrBadStateid), st.revoked, status)
}

// checkStateid checks that id allows access to the cursor's file. As on Linux, any state allows reading.
func (x *compound) checkStateid(at *cursor, id nfs4.Stateid, access nfs4.Share) nfs4.Status {
	if id == (nfs4.Stateid{}) {
		return x.checkGrace()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	st, status := x.findState(at, id, anyState)
	if status != nfs4.OK {
		return status
	}
	return refuseIf(access&nfs4.ShareWrite&^cmp.Or(st.open, st).access != 0, nfs4.ErrOpenMode)
}

func (x *compound) testStateid() nfs4.Status {
	var a nfs4.TestStateidArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	st, status := x.lookUp(a.Stateid)
	if status == nfs4.OK {
		status = st.revoked
	}
	(&nfs4.TestStateidRes{Status: status}).Code(&x.out)
	return nfs4.OK
}

// freeStateid takes a stateid that has been revoked, or that of a lock owner who holds nothing.
func (x *compound) freeStateid() nfs4.Status {
	var id nfs4.Stateid
	if id.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	st, status := x.lookUp(x.current.resolve(id))
	switch {
	case status != nfs4.OK:
		return status
	case st.revoked == nfs4.OK && (st.kind != lockState || len(st.file.locks[st.lockOwner()]) > 0):
		return nfs4.ErrLocksHeld
	}
	x.drop(st)
	return nfs4.OK
}
