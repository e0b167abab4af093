package nfsd4

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

var whole = nfs4.LockRange{Length: nfs4.ToEnd}

func span(offset, length uint64) nfs4.LockRange {
	return nfs4.LockRange{Offset: offset, Length: length}
}

// firstLock is the LOCK of a new owner through an open.
func firstLock(open nfs4.Stateid, owner string, t nfs4.LockType, r nfs4.LockRange, id *nfs4.Stateid) op {
	args := &nfs4.LockArgs{Type: t, Range: r, NewOwner: true, Stateid: open, Owner: nfs4.LockOwner{Owner: []byte(owner)}}
	return op{nfs4.OpLock, args, id}
}

func unlock(id nfs4.Stateid, r nfs4.LockRange) op {
	return op{nfs4.OpLockU, &nfs4.UnlockArgs{Type: nfs4.ReadLock, Stateid: id, Range: r}, new(nfs4.Stateid)}
}

func testLock(owner string, t nfs4.LockType, r nfs4.LockRange) op {
	return op{number: nfs4.OpLockT, args: &nfs4.LockTestArgs{Type: t, Range: r, Owner: nfs4.LockOwner{Owner: []byte(owner)}}}
}

func free(id nfs4.Stateid) op { return op{number: nfs4.OpFreeStateid, args: &id} }

func latest(id nfs4.Stateid) nfs4.Stateid { return nfs4.Stateid{Other: id.Other} }

func (p *peer) test(id nfs4.Stateid) nfs4.Status {
	var r nfs4.TestStateidRes
	p.must(op{nfs4.OpTestStateid, &nfs4.TestStateidArgs{Stateid: id}, &r})
	return r.Status
}

// lockWhole opens "f" and locks all of it.
func (p *peer) lockWhole() (file op, open, lock nfs4.Stateid) {
	file, open = p.open("f", shareBoth)
	p.must(file, firstLock(open, "l", nfs4.WriteLock, whole, &lock))
	return file, open, lock
}

func TestLocksConflictBetweenOwners(t *testing.T) {
	s := newServer()
	a, b := newPeer(t, s, "a"), newPeer(t, s, "b")
	file, openA, lockA := a.lockWhole()
	_, openB := b.open("f", shareBoth)
	a.must(file, testLock("l", nfs4.WriteLock, whole))
	a.expect(nfs4.ErrDenied, file, testLock("other", nfs4.ReadLock, whole))
	a.must(file, unlock(lockA, span(10, 10)))
	a.must(file, op{nfs4.OpLock, &nfs4.LockArgs{Type: nfs4.ReadLock, Range: span(0, 10), Stateid: latest(lockA)}, &lockA})

	var lockB nfs4.Stateid
	b.expect(nfs4.ErrDenied, file, firstLock(openB, "l", nfs4.ReadLock, span(0, 21), &lockB))
	holder := nfs4.LockOwner{Client: a.id, Owner: []byte("l")}
	require.Equal(t, nfs4.LockDenied{Range: span(20, nfs4.ToEnd), Type: nfs4.WriteLock, Owner: holder}, b.denied)
	require.Equal(t, 1, s.Stats().LockStateids, "a denied LOCK leaves no stateid")
	b.must(file, firstLock(openB, "l", nfs4.ReadLock, span(0, 20), &lockB), write(nfs4.CurrentStateid, 20, []byte("advisory")))
	require.Equal(t, 3, s.Stats().Locks)

	a.must(file, closeOp(openA))
	a.expect(nfs4.ErrBadStateid, file, write(lockA, 0, nil))
	b.must(file, testLock("l", nfs4.WriteLock, whole))
	b.must(file, closeOp(openB))
	require.Empty(t, s.files)
}

func TestLockArgumentsAreChecked(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	file, open, lock := p.lockWhole()
	readOnly, reading := p.open("r", nfs4.ShareRead)
	writeOnly, writing := p.open("w", nfs4.ShareWrite)
	p.expect(nfs4.ErrOpenMode, readOnly, firstLock(reading, "l", nfs4.WriteLock, whole, nil))
	p.expect(nfs4.ErrOpenMode, writeOnly, firstLock(writing, "l", nfs4.ReadLock, whole, nil))
	p.expect(nfs4.ErrInval, file, firstLock(open, "l", nfs4.ReadLock, span(0, 0), nil))
	p.expect(nfs4.ErrInval, file, unlock(lock, span(5, nfs4.ToEnd-1)))
	p.expect(nfs4.ErrIsDir, p.putExport(), testLock("l", nfs4.ReadLock, whole))
	for _, wrong := range []op{firstLock(lock, "l", nfs4.ReadLock, whole, nil), unlock(open, whole), closeOp(lock), delegReturn(open)} {
		p.expect(nfs4.ErrBadStateid, file, wrong)
	}
	p.expect(nfs4.ErrBadStateid, writeOnly, write(lock, 0, nil))

	p.must(file, unlock(lock, span(0, 1)))
	p.expect(nfs4.ErrOldStateid, file, write(lock, 0, nil))
	p.expect(nfs4.ErrLocksHeld, free(latest(lock)))
	p.must(file, unlock(latest(lock), whole), free(nfs4.CurrentStateid))
	require.Equal(t, []nfs4.Status{nfs4.OK, nfs4.ErrBadStateid}, []nfs4.Status{p.test(open), p.test(latest(lock))})
}

func TestSilentClientKeepsItsLockUntilAConflict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		a := newPeer(t, s, "a")
		file, _, lock := a.lockWhole()
		time.Sleep(3 * testLease)
		b := newPeer(t, s, "b")
		_, open := b.open("f", shareBoth)
		a.must(file, write(lock, 0, nil))

		take := firstLock(open, "l", nfs4.WriteLock, whole, new(nfs4.Stateid))
		time.Sleep(testLease)
		b.expect(nfs4.ErrDenied, file, take)
		time.Sleep(time.Nanosecond)
		b.must(file, take)
		a.expect(nfs4.ErrBadSession)
		a.expectRaw(nfs4.ErrStaleClientID, createSession(a.id, 2, nil))
	})
}

func TestLockIsReclaimedOnlyInGrace(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	file, _, _ := p.lockWhole()
	s.Reboot()
	require.Zero(t, s.Stats().Locks)
	p.connect()
	reclaim := op{nfs4.OpLock, &nfs4.LockArgs{
		Type: nfs4.WriteLock, Reclaim: true, Range: whole, NewOwner: true, Stateid: nfs4.CurrentStateid,
	}, new(nfs4.Stateid)}
	p.expect(nfs4.ErrGrace, file, testLock("l", nfs4.ReadLock, whole))
	p.expect(nfs4.ErrGrace, file, claim(nfs4.ClaimPrevious), firstLock(nfs4.CurrentStateid, "l", nfs4.ReadLock, whole, nil))
	p.must(file, claim(nfs4.ClaimPrevious), reclaim, reclaimComplete)
	p.expect(nfs4.ErrNoGrace, file, claim(nfs4.ClaimFH), reclaim)
	p.expect(nfs4.ErrDenied, file, testLock("l", nfs4.ReadLock, whole))
}

func TestRevokedLockIsToldOfUntilItIsFreed(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	file, open, lock := p.lockWhole()
	require.Equal(t, 1, s.RevokeLocks())
	p.expect(nfs4.ErrAdminRevoked, file, write(lock, 0, nil))
	p.expect(nfs4.ErrAdminRevoked, file, unlock(lock, whole))
	require.Equal(t, nfs4.ErrAdminRevoked, p.test(lock))
	require.NotZero(t, p.flags&nfs4.AdminStateRevoked)
	p.must(file, testLock("other", nfs4.WriteLock, whole), write(open, 0, nil), free(lock))
	p.must()
	require.Zero(t, p.flags&nfs4.AdminStateRevoked)

	p.lockWhole()
	s.RevokeLocks()
	newPeer(t, s, "b")
	s.Reboot()
	p.connect()
	p.expect(nfs4.ErrReclaimBad, file, claim(nfs4.ClaimPrevious))
}

func TestWaiterIsToldOnceWhenItsRangeIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		a, b := newPeer(t, s, "a"), newPeer(t, s, "b").bound()
		file, _, lock := a.lockWhole()
		_, open := b.open("f", shareBoth)
		b.expect(nfs4.ErrDenied, file, firstLock(open, "impatient", nfs4.WriteLock, span(0, 10), nil))
		b.expect(nfs4.ErrDenied, file, firstLock(open, "l", nfs4.WriteLockWait, span(0, 10), nil))
		a.must(file, unlock(latest(lock), span(0, 5)))
		require.Empty(t, b.conn.heard())
		a.must(file, unlock(latest(lock), span(5, 5)), unlock(latest(lock), whole))
		require.Equal(t, []string{"1 CB_NOTIFY_LOCK"}, b.conn.heard())
	})
}
