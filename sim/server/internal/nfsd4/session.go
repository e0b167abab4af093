package nfsd4

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

const (
	// headroom is how much larger than the largest payload a call or reply may be, and maxCached the largest cached reply.
	headroom, maxCached = 4096, 2128
	// sequenceSize is the result of SEQUENCE, after its status.
	sequenceSize = 36
	// minMessage is a message with a SEQUENCE alone.
	minMessage = 80
	// maxSessions bounds the memory of one client.
	maxSessions = 64
	// digested is how much of a call tells it from another. It keeps the data of a large WRITE out of the sum.
	digested = 1024
	// tooSmallForCallbacks is a size of request that Linux refuses for a backchannel.
	tooSmallForCallbacks = 512
)

type session struct {
	id       nfs4.SessionID
	client   *client
	limits   nfs4.Channel
	slots    []slot
	bindings []*binding
	// Callbacks go to this program, in this minor version. lastCallback took callbackSequence, which starts at zero.
	callbackProgram, minor, callbackSequence uint32
	lastCallback                             callback
}

// A slot remembers the last call that took it (RFC 8881 §2.10.6).
type slot struct {
	sequence      uint32
	used, running bool
	call          callShape
	// results is the number of results in the reply, and failed says that the last is an error.
	results uint32
	failed  bool
	// reply is empty unless the call was cached. If bulkAt is not zero, bulk and its pad belong there.
	reply, bulk []byte
	bulkAt      int
}

// A callShape is what a slot keeps of a call, to tell a repeat from another call.
type callShape struct {
	uid, count, digest uint32
	cacheThis          bool
}

// matches is the test of Linux, which does not look at the operations themselves.
func (s *slot) matches(call callShape) bool {
	return call.uid == s.call.uid && call.cacheThis == s.call.cacheThis &&
		(call.count == s.results || call.count > s.results && s.failed)
}

func (x *compound) createSession() nfs4.Status {
	var a nfs4.CreateSessionArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	c := x.clients[a.Client]
	switch {
	case !x.alive(c):
		return nfs4.ErrStaleClientID
	case !c.confirmed && (c.uid != x.user.UID || c.host != x.call.Host):
		return nfs4.ErrClidInUse
	case c.confirmed && a.Sequence == c.created.Sequence:
	case a.Sequence != c.created.Sequence+1:
		return nfs4.ErrSeqMisordered
	case min(a.Fore.MaxRequest, a.Fore.MaxResponse) < minMessage, a.Fore.Slots == 0, a.Fore.MaxOps == 0,
		a.Flags&nfs4.SessionBackchannel != 0 && (a.Back.MaxRequest <= tooSmallForCallbacks || a.Back.MaxOps < 2 || a.Back.Slots == 0):
		return nfs4.ErrTooSmall
	case len(c.sessions) >= maxSessions:
		return nfs4.ErrNoSpc
	default:
		x.addSession(c, &a)
	}
	c.created.Code(&x.out)
	return nfs4.OK
}

func (x *compound) addSession(c *client, a *nfs4.CreateSessionArgs) {
	if earlier := x.findOwner(c.owner, true); earlier != nil && earlier != c {
		x.destroy(earlier)
	}
	size := uint32(x.config.MaxPayload + headroom)
	r := nfs4.CreateSessionRes{Sequence: a.Sequence, Flags: a.Flags & nfs4.SessionBackchannel, Back: a.Back, Fore: nfs4.Channel{
		MaxRequest: min(a.Fore.MaxRequest, size), MaxResponse: min(a.Fore.MaxResponse, size),
		MaxCachedResponse: min(a.Fore.MaxCachedResponse, a.Fore.MaxResponse, maxCached),
		MaxOps:            min(a.Fore.MaxOps, maxOps), Slots: min(a.Fore.Slots, uint32(x.config.Slots)),
	}}
	binary.BigEndian.PutUint64(r.Session[:], uint64(c.id))
	binary.BigEndian.PutUint64(r.Session[8:], x.newID())
	s := &session{
		id: r.Session, client: c, limits: r.Fore, slots: make([]slot, r.Fore.Slots), callbackProgram: a.CallbackProgram, minor: x.minor,
	}
	if b := s.bind(x.call.Conn, nfs4.Fore); r.Flags != 0 {
		b.direction, c.callbackFault = nfs4.ForeOrBoth, false
	}
	x.sessions[s.id], c.sessions = s, append(c.sessions, s)
	c.created, c.confirmed, c.renewed = r, true, time.Now()
}

func (x *compound) destroySession() nfs4.Status {
	var id nfs4.SessionID
	if id.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.sessions[id]
	if s == nil || !x.alive(s.client) {
		return nfs4.ErrBadSession
	}
	for i := range s.slots {
		if s.slots[i].running && &s.slots[i] != x.slot {
			return nfs4.ErrDelay
		}
	}
	delete(x.sessions, id)
	s.client.sessions = slices.DeleteFunc(s.client.sessions, func(other *session) bool { return other == s })
	return nfs4.OK
}

func (x *compound) sequence() nfs4.Status {
	var a nfs4.SequenceArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	rest := x.decoder.Rest()
	shape := callShape{x.user.UID, x.count, crc32.ChecksumIEEE(rest[:min(len(rest), digested)]), a.CacheThis}
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.sessions[a.Session]
	switch {
	case s == nil || !x.alive(s.client):
		return nfs4.ErrBadSession
	case x.count > s.limits.MaxOps:
		return nfs4.ErrTooManyOps
	case x.call.Size > int(s.limits.MaxRequest):
		return nfs4.ErrReqTooBig
	case a.Slot >= s.limits.Slots:
		return nfs4.ErrBadSlot
	}
	var status nfs4.Status
	switch slot := &s.slots[a.Slot]; {
	case slot.used && a.Sequence == slot.sequence:
		status = x.repeat(slot, shape)
	case slot.running, a.Sequence != slot.sequence+1:
		status = nfs4.ErrSeqMisordered
	default:
		status = x.takeSlot(s, slot, shape)
	}
	if status != nfs4.OK {
		return status
	}
	s.bind(x.call.Conn, nfs4.Fore)
	if s.client.renewed = time.Now(); !x.replayed {
		highest := s.limits.Slots - 1
		r := nfs4.SequenceRes{
			Session: a.Session, Sequence: a.Sequence, Slot: a.Slot, HighestSlot: highest, TargetHighestSlot: highest,
			Flags: s.client.callbackFlags() | s.client.revocationFlags(),
		}
		r.Code(&x.out)
	}
	return nfs4.OK
}

func (x *compound) takeSlot(s *session, slot *slot, shape callShape) nfs4.Status {
	x.limit, x.tooBig = int(s.limits.MaxResponse), nfs4.ErrRepTooBig
	if shape.cacheThis {
		x.limit, x.tooBig = int(s.limits.MaxCachedResponse), nfs4.ErrRepTooBigToCache
	}
	if x.room() < sequenceSize {
		return x.tooBig
	}
	slot.sequence++
	slot.used, slot.running, slot.call = true, true, shape
	x.session, x.slot, x.user.Client = s, slot, s.client.id
	return nfs4.OK
}

// repeat answers a call that has the number of the slot's last.
func (x *compound) repeat(slot *slot, shape callShape) nfs4.Status {
	if shape != slot.call && shape.count > 1 && slot.call.count > 1 {
		x.reusedSlots.Add(1)
	}
	switch {
	case slot.running:
		return nfs4.ErrDelay
	case !slot.matches(shape):
		return nfs4.ErrSeqFalseRetry
	}
	x.replays.Add(1)
	if x.uncached = len(slot.reply) == 0; x.uncached {
		return nfs4.OK
	}
	x.replayed, x.out.Out = true, append(x.out.Out[:x.start], slot.reply[:slot.bulkAt]...)
	if slot.bulkAt > 0 {
		x.call.Bulk = append(x.call.Bulk, block.Span{Data: bytes.Clone(slot.bulk)})
		x.placeBulk()
	}
	x.out.Out = append(x.out.Out, slot.reply[slot.bulkAt:]...)
	return nfs4.OK
}

// releaseSlot ends the call's use of its slot, and leaves the reply there if the call asked for that.
func (x *compound) releaseSlot(r nfs4.CompoundRes) {
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.slot
	s.running, s.results, s.failed = false, r.Count, r.Status != nfs4.OK
	s.reply, s.bulk, s.bulkAt = s.reply[:0], s.bulk[:0], 0
	if !s.call.cacheThis {
		return
	}
	s.reply = append(s.reply, x.out.Out[x.start:]...)
	if x.bulkAt > 0 {
		for _, span := range x.call.Bulk {
			s.bulk = append(s.bulk, span.Data...)
		}
		s.bulkAt = x.bulkAt - x.start
		s.reply = slices.Delete(s.reply, s.bulkAt, s.bulkAt+xdr.Pad(len(s.bulk)))
	}
}
