package nfsd4

import (
	"cmp"

	"github.com/nfsrdma/nfsrdma/internal/rangelock"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// A lockOwner holds locks. As on Linux, it has one set for a file however many opens it goes through, and the CLOSE of any
// of them drops the whole set.
type lockOwner struct {
	client *client
	name   string
}

func (st *state) lockOwner() lockOwner { return lockOwner{st.client, st.owner} }

func (o lockOwner) onWire() nfs4.LockOwner {
	return nfs4.LockOwner{Client: o.client.id, Owner: []byte(o.name)}
}

func toLock(t nfs4.LockType, r nfs4.LockRange) (rangelock.Lock, nfs4.Status) {
	last, valid := r.Last()
	return rangelock.Lock{Range: rangelock.Range{First: r.Offset, Last: last}, Exclusive: t.Exclusive()},
		refuseIf(!valid, nfs4.ErrInval)
}

// conflict returns a lock of another owner that keeps owner from having wanted.
func (f *file) conflict(owner lockOwner, wanted rangelock.Lock) (holder lockOwner, held rangelock.Lock, found bool) {
	for holder, set := range f.locks {
		if held, found := set.Conflict(wanted); found && holder != owner {
			return holder, held, true
		}
	}
	return holder, held, false
}

// deny appends a lock that is in the way of wanted, if there is one. A holder whose lease has run out is dropped instead.
func (x *compound) deny(f *file, owner lockOwner, wanted rangelock.Lock) nfs4.Status {
	for f != nil {
		holder, held, found := f.conflict(owner, wanted)
		if !found {
			break
		}
		if holder.client != owner.client && x.lapsed(holder.client) {
			x.destroy(holder.client)
			continue
		}
		r := nfs4.LockDenied{Range: nfs4.RangeOf(held.First, held.Last), Type: nfs4.ReadLock, Owner: holder.onWire()}
		if held.Exclusive {
			r.Type = nfs4.WriteLock
		}
		r.Code(&x.out)
		return nfs4.ErrDenied
	}
	return nfs4.OK
}

// setLocks replaces the locks of owner, and tells those who wait for a range that is now free.
func (s *Server) setLocks(f *file, owner lockOwner, set rangelock.Set) {
	if f.locks[owner] = set; len(set) == 0 {
		delete(f.locks, owner)
	}
	for waiter, wanted := range f.waiters {
		if _, _, found := f.conflict(waiter, wanted); !found {
			delete(f.waiters, waiter)
			args := &nfs4.NotifyLockArgs{File: f.handle.Bytes(), Owner: waiter.onWire()}
			s.callBack(waiter.client, callback{op: nfs4.CallbackNotifyLock, args: args})
		}
	}
}

func (x *compound) lock() nfs4.Status {
	var a nfs4.LockArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	wanted, status := toLock(a.Type, a.Range)
	if status != nfs4.OK {
		return status
	}
	x.changing.Lock()
	defer x.changing.Unlock()
	x.mu.Lock()
	defer x.mu.Unlock()
	st, status := x.findLockState(&a)
	if status != nfs4.OK {
		return status
	}
	need := nfs4.ShareRead
	if wanted.Exclusive {
		need = nfs4.ShareWrite
	}
	if status = cmp.Or(x.checkClaim(a.Reclaim), refuseIf(st.open.access&need == 0, nfs4.ErrOpenMode)); status != nfs4.OK {
		return status
	}
	f, owner := st.file, st.lockOwner()
	delete(f.waiters, owner)
	if status = x.deny(f, owner, wanted); status != nfs4.OK {
		if a.Type >= nfs4.ReadLockWait {
			f.waiters[owner] = wanted
		}
		return status
	}
	if !f.states[st] {
		x.addState(st)
	}
	x.setLocks(f, owner, f.locks[owner].With(wanted))
	x.advance(st)
	st.stateid.Code(&x.out)
	return nfs4.OK
}

// findLockState returns the state that a LOCK goes by. One that is new is not yet recorded, since the LOCK may fail.
func (x *compound) findLockState(a *nfs4.LockArgs) (*state, nfs4.Status) {
	if !a.NewOwner {
		return x.findState(&x.current, a.Stateid, lockState)
	}
	open, status := x.findState(&x.current, a.Stateid, openState)
	if status != nfs4.OK {
		return nil, status
	}
	fresh := &state{kind: lockState, client: open.client, file: open.file, owner: string(a.Owner.Owner), open: open}
	return cmp.Or(open.file.find(func(st *state) bool { return st.open == open && st.owner == fresh.owner }), fresh), nfs4.OK
}

func (x *compound) lockTest() nfs4.Status {
	var a nfs4.LockTestArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	wanted, status := toLock(a.Type, a.Range)
	if attr := (nfs3.PostOpAttr{Attr: x.fs.Getattr(x.current.file).Attr}); attr.Type != nfs3.TypeReg {
		status = fileStatus(nfs3.ErrInval, &attr, nfs3.TypeReg)
	}
	if status = cmp.Or(x.checkGrace(), status); status != nfs4.OK {
		return status
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.deny(x.files[x.current.file], lockOwner{x.session.client, string(a.Owner.Owner)}, wanted)
}

func (x *compound) unlock() nfs4.Status {
	var a nfs4.UnlockArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	unwanted, invalid := toLock(a.Type, a.Range)
	x.mu.Lock()
	defer x.mu.Unlock()
	st, status := x.findState(&x.current, a.Stateid, lockState)
	if status = cmp.Or(invalid, status); status != nfs4.OK {
		return status
	}
	x.setLocks(st.file, st.lockOwner(), st.file.locks[st.lockOwner()].Without(unwanted.Range))
	x.advance(st)
	st.stateid.Code(&x.out)
	return nfs4.OK
}

// RevokeLocks revokes every lock stateid, and returns how many there were.
func (s *Server) RevokeLocks() int {
	return s.each(lockState, func(st *state) { s.revoke(st, nfs4.ErrAdminRevoked) })
}
