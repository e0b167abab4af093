package nfsd4

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

func TestSlotAnswersARepeatAsLinuxDoes(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	p.must(p.putExport(), mkdir("d"))
	require.Equal(t, 2, p.again(nfs4.ErrRetryUncachedRep, p.putExport(), mkdir("d")))

	p.last.CacheThis = true
	p.must(p.putExport(), remove("d"))
	p.again(nfs4.OK, p.putExport(), remove("d"))
	p.again(nfs4.ErrSeqFalseRetry)
	stats := s.Stats()
	require.Equal(t, []uint64{1, 1, 2, 0}, []uint64{stats.Operations["CREATE"], stats.Operations["REMOVE"], stats.Replays, stats.ReusedSlots})

	p.again(nfs4.OK, p.putExport(), remove("another"))
	require.EqualValues(t, 1, s.Stats().ReusedSlots, "a different call got the old reply")
	p.uid = 7
	p.again(nfs4.ErrSeqFalseRetry, p.putExport(), remove("d"))
	p.uid = 0

	s.sessions[p.last.Session].slots[0].running = true
	p.again(nfs4.ErrDelay)
	p.expect(nfs4.ErrSeqMisordered)
	p.expectRaw(nfs4.ErrDelay, op{number: nfs4.OpDestroySession, args: &p.last.Session})
	s.sessions[p.last.Session].slots[0].running = false
	p.again(nfs4.OK)
	p.last.Sequence++
	p.expect(nfs4.ErrSeqMisordered)
	p.last.Slot, p.last.Sequence = 1, 0
	p.again(nfs4.ErrSeqMisordered)
	p.last.Slot = p.granted.Slots
	p.expect(nfs4.ErrBadSlot)
}

func TestSessionLimitsHold(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	const size = testPayload + 4096
	require.Equal(t, nfs4.Channel{MaxRequest: size, MaxResponse: size, MaxCachedResponse: 1024, MaxOps: 50, Slots: 4}, p.granted)
	require.Equal(t, 50, p.expect(nfs4.OK, slices.Repeat([]op{putRoot}, 60)...))

	file, id := p.open("f", shareBoth)
	p.expect(nfs4.ErrReqTooBig, file, write(id, 0, make([]byte, size)))
	p.again(nfs4.OK, file, write(id, 0, slices.Repeat([]byte("abcdefgh"), testPayload/8)))

	p.last.CacheThis = true
	var first, second []byte
	p.must(file, read(id, 8192, &first))
	require.Len(t, first, 1024-104)
	p.must(file, read(id, 5, &first), read(id, 3, &second))
	first, second = nil, nil
	p.again(nfs4.OK, file, read(id, 5, &first), read(id, 3, &second))
	require.Equal(t, "abcde abc", string(first)+" "+string(second))
	p.expect(nfs4.ErrRepTooBigToCache, file, read(id, 900, &first), p.putExport(), remove("f"))
	p.must(p.putExport(), lookup("f"))
}

func TestOperationsNeedTheirPlaceAndVersion(t *testing.T) {
	p := newPeer(t, newServer(func(c *Config) { c.Unsupported = []string{"SEEK"} }), "a")
	seek := op{number: nfs4.OpSeek, args: &nfs4.SeekArgs{}}
	p.expectRaw(nfs4.ErrOpNotInSession, putRoot)
	p.expectRaw(nfs4.ErrNotOnlyOp, op{number: nfs4.OpDestroyClientID, args: &p.id}, putRoot)
	p.expect(nfs4.ErrSequencePos, op{number: nfs4.OpSequence, args: &p.last})
	p.expect(nfs4.ErrNoFileHandle, lookup("export"))
	p.expect(nfs4.ErrBadXDR, op{number: nfs4.OpPutFH})
	p.expect(nfs4.ErrNotSupp, putRoot, seek)
	p.minor = 1
	p.expect(nfs4.ErrOpIllegal, putRoot, seek)
	for _, p.minor = range []uint32{0, 3} {
		require.Zero(t, p.expect(nfs4.ErrMinorVersMismatch))
	}
	for number := range nfs4.NumOps {
		require.Equal(t, number.Known(), operations[number] != nil, number)
	}
}

func TestClientIsDestroyedOnlyWithoutState(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	var replayed nfs4.CreateSessionRes
	p.expectRaw(nfs4.OK, createSession(p.id, 1, &replayed))
	require.Equal(t, p.last.Session, replayed.Session)
	p.expectRaw(nfs4.ErrSeqMisordered, createSession(p.id, 3, &replayed))
	p.expect(nfs4.ErrCompleteAlready, reclaimComplete)

	file, id := p.open("f", shareBoth)
	destroySession, destroyClient := op{number: nfs4.OpDestroySession, args: &p.last.Session}, op{number: nfs4.OpDestroyClientID, args: &p.id}
	p.expectRaw(nfs4.OK, destroySession)
	p.expect(nfs4.ErrBadSession)
	p.expectRaw(nfs4.ErrClientIDBusy, destroyClient)
	p.connect()
	require.Equal(t, [3]int{1, 1, 1}, held(s))
	p.must(file, closeOp(id))
	p.expectRaw(nfs4.ErrClientIDBusy, destroyClient)
	p.expectRaw(nfs4.OK, destroySession)
	p.expectRaw(nfs4.OK, destroyClient)
	require.Zero(t, held(s))

	s.Reboot()
	newPeer(t, s, "b").open("f", shareBoth) // Nobody is on record, so there is no grace period.
}

func TestSecondRunOfAClientReplacesTheFirst(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	p.open("f", shareBoth)
	var r nfs4.ExchangeIDRes
	exchange := op{nfs4.OpExchangeID, &nfs4.ExchangeIDArgs{Owner: []byte("a"), Verifier: 1}, &r}
	(&peer{TB: t, server: s, minor: 2, uid: 7}).expectRaw(nfs4.ErrClidInUse, exchange)
	p.expectRaw(nfs4.OK, exchange)
	p.must()
	p.expectRaw(nfs4.OK, createSession(r.Client, r.Sequence, new(nfs4.CreateSessionRes)))
	p.expect(nfs4.ErrBadSession)
	require.Equal(t, [3]int{1, 1, 0}, held(s))
}

func TestSilentClientStaysOnlyIfItHasState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		p := newPeer(t, s, "a")
		file, id := p.open("f", shareBoth)
		time.Sleep(3 * testLease)
		p.must(file, closeOp(id))
		for range 3 {
			time.Sleep(testLease)
			p.must()
		}
		time.Sleep(testLease + 1)
		p.expect(nfs4.ErrBadSession)
		p.expectRaw(nfs4.ErrStaleClientID, createSession(p.id, 2, nil))
		require.Zero(t, held(s))
		p.connect()
		p.expect(nfs4.ErrNoGrace, file, claim(nfs4.ClaimPrevious))
		p.expect(nfs4.ErrGrace, file, claim(nfs4.ClaimFH))
		p.expect(nfs4.ErrBadStateid, reclaimComplete, file, write(id, 0, nil))
		p.must(file, claim(nfs4.ClaimFH))
		require.Equal(t, 1, s.ExpireLeases())
		p.expect(nfs4.ErrBadSession)
	})
}

func TestGraceEndsWhenAllHaveReclaimed(t *testing.T) {
	s := newServer()
	a, b := newPeer(t, s, "a"), newPeer(t, s, "b")
	file, id := a.open("f", shareBoth)
	s.Reboot()
	a.expect(nfs4.ErrBadSession)
	a.connect()
	a.expect(nfs4.ErrBadStateid, file, write(id, 0, nil))
	a.must(file, claim(nfs4.ClaimPrevious), write(nfs4.CurrentStateid, 0, []byte("x")), reclaimComplete)
	a.expect(nfs4.ErrNoGrace, file, claim(nfs4.ClaimPrevious))
	a.expect(nfs4.ErrGrace, file, claim(nfs4.ClaimFH))
	a.expect(nfs4.ErrGrace, file, read(nfs4.Stateid{}, 1, nil))
	a.expect(nfs4.ErrGrace, a.putExport(), mkdir("d"), a.putExport(), remove("d"))

	stranger := &peer{TB: t, server: s, owner: "c", minor: 2}
	stranger.connect()
	stranger.expect(nfs4.ErrReclaimBad, file, claim(nfs4.ClaimPrevious))
	b.connect()
	b.must(reclaimComplete, b.putExport(), remove("d"))
}

func TestGraceEndsInTime(t *testing.T) {
	for _, full := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(func(c *Config) { c.FullGrace = full })
			a := newPeer(t, s, "a")
			file, _ := a.open("f", shareBoth)
			if !full {
				newPeer(t, s, "late")
			}
			s.Reboot()
			a = newPeer(t, s, "a")
			time.Sleep(testGrace - 1)
			a.expect(nfs4.ErrGrace, file, claim(nfs4.ClaimFH))
			time.Sleep(time.Nanosecond)
			a.must(file, claim(nfs4.ClaimFH))

			s.Reboot()
			late := &peer{TB: t, server: s, owner: "late", minor: 2}
			late.connect()
			late.expect(nfs4.ErrReclaimBad, file, claim(nfs4.ClaimPrevious))
		})
	}
}
