package nfs4client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// settleTries is how often a slot in doubt is asked about before a malformed reply ends the session. That is a last resort,
// because it also loses the replies to other calls, and with them what their OPENs have granted.
const settleTries = 8

// A session is a table of slots. A call takes a slot and its next sequence number, and the server keeps the slot's latest
// reply, so that a resend is answered and not run again (RFC 8881 §2.10.6).
type session struct {
	id     nfs4.SessionID
	limits nfs4.Channel
	// epoch counts the client IDs that the server has given. Stateids of another epoch are void.
	epoch          uint64
	hasBackchannel bool
	// renewedAt is when the latest call was begun that has renewed the lease, and alarms are the last reply's flags.
	renewedAt atomic.Int64
	alarms    atomic.Uint32
	// free holds the idle slots, and forRenewal the one that is kept for the lease, if there are several.
	free, forRenewal chan *slot

	// timeout is the next time that a soft transport gives up on settling a slot.
	timeout atomic.Pointer[softTimeout]

	lost   chan struct{}
	losing sync.Once
}

// A softTimeout fails the calls that wait for a slot, which never reach the transport and so have no time limit of their own.
type softTimeout struct {
	happened chan struct{}
	err      error
}

func (s *session) timeOut(err error) {
	current := s.timeout.Swap(&softTimeout{happened: make(chan struct{})})
	current.err = err
	close(current.happened)
}

type slot struct {
	id uint32
	// sequence is the number of the slot's next call.
	sequence uint32
	home     chan *slot
}

func (s *slot) put() { s.home <- s }

func newSession(id nfs4.SessionID, limits nfs4.Channel, epoch uint64) *session {
	s := &session{
		id: id, limits: limits, epoch: epoch,
		free: make(chan *slot, limits.Slots), forRenewal: make(chan *slot, 1), lost: make(chan struct{}),
	}
	s.timeout.Store(&softTimeout{happened: make(chan struct{})})
	for i := range limits.Slots {
		each := &slot{id: i, sequence: 1, home: s.free}
		if i == 0 && limits.Slots > 1 {
			each.home = s.forRenewal
		}
		each.put()
	}
	return s
}

func (x *Compound) takeSlot(ctx context.Context, s *session) (*slot, error) {
	var kept chan *slot
	if len(x.ops) == 1 || x.urgent {
		kept = s.forRenewal
	}
	select {
	case taken := <-s.free:
		return taken, nil
	default:
	}
	x.waits(ForSlot)
	defer x.waits(ForTransport)
	timeout := s.timeout.Load()
	select {
	case <-timeout.happened:
		return nil, withOutcome(timeout.err, false)
	case <-x.client.background.Done():
		return nil, errClosed
	case taken := <-s.free:
		return taken, nil
	case taken := <-kept:
		return taken, nil
	case <-s.lost:
		return nil, errSessionLost
	case <-ctx.Done():
		return nil, withOutcome(ctx.Err(), false)
	}
}

// lose notes that the server does not know s, or disagrees about its slots.
func (c *Client) lose(s *session) {
	c.session.CompareAndSwap(s, nil)
	s.losing.Do(func() {
		close(s.lost)
		c.ReturnDelegations()
	})
}

// sendOn sends x on a slot of s. If it returns nil, the server has taken the number, and x is past SEQUENCE.
func (x *Compound) sendOn(ctx context.Context, s *session) error {
	taken, err := x.takeSlot(ctx, s)
	if err != nil {
		return err
	}
	inDoubt, err := x.exchange(ctx, s, taken)
	switch {
	case inDoubt:
		x.settleLater(s, taken)
		return err
	case err == nil:
		taken.sequence++
		x.adoptOpen(s)
	}
	taken.put()
	return err
}

// exchange sends x with the slot's number until SEQUENCE has a verdict. inDoubt means that the server may or may not have
// taken that number.
func (x *Compound) exchange(ctx context.Context, s *session, on *slot) (inDoubt bool, _ error) {
	args := nfs4.SequenceArgs{
		Session: s.id, Sequence: on.sequence, Slot: on.id, HighestSlot: s.limits.Slots - 1, CacheThis: x.firstChange > 0,
	}
	head := x.overwrite(x.sequenceAt)
	args.Code(&head)
	for pause := (backoff{}); ; inDoubt = true {
		used, err := x.client.transport.RoundTrip(ctx, &x.call)
		switch x.tally.tried(used.OnWire, err); {
		case errors.Is(err, rpc.ErrNotSent) && inDoubt:
			return true, withOutcome(err, true)
		case err != nil:
			return !errors.Is(err, rpc.ErrNotSent), err
		}
		if err = x.takeReply(used); err == nil {
			err = x.checkSequence(s, &args)
		}
		switch status, _ := errors.AsType[nfs4.Status](err); status {
		case nfs4.ErrDelay: // An earlier send of this call is still running.
			if err := x.pause(ctx, &pause); err != nil {
				return true, withOutcome(err, true)
			}
		case nfs4.ErrBadSession, nfs4.ErrDeadSession, nfs4.ErrBadSlot, nfs4.ErrSeqMisordered,
			nfs4.ErrExpired, nfs4.ErrStaleClientID: // Ganesha reports an expired lease in this way.
			x.client.lose(s)
			return false, errSessionLost
		case nfs4.ErrRetryUncachedRep: // Ganesha says of SEQUENCE itself what Linux says of the operation after it.
			return false, nil
		default:
			// Only a refused credential is sure to have left the number alone.
			_, unwelcome := errors.AsType[*rpc.AuthError](err)
			return err != nil && (inDoubt || !unwelcome), err
		}
	}
}

func (x *Compound) checkSequence(s *session, args *nfs4.SequenceArgs) error {
	var res nfs4.SequenceRes
	if err := x.Result(nfs4.OpSequence, res.Code); err != nil {
		return err
	}
	if res.Session != args.Session || res.Slot != args.Slot || res.Sequence != args.Sequence {
		return protocolError(nfs4.OpSequence, "the reply is for another slot or call")
	}
	x.client.renewed(s, x.began, res.Flags)
	return nil
}

// settleLater finds out in the background what became of the number that x had, and only then frees the slot. To reuse the
// number blindly could draw the reply to x, and to skip it could be refused.
func (x *Compound) settleLater(s *session, doubtful *slot) {
	c, changes := x.client, x.changes
	var replay *Compound
	if x.open != nil {
		replay = x.clone()
	}
	c.spawn(func() {
		if replay != nil {
			defer replay.End()
		}
		for pause, try := (backoff{}), 1; !c.settle(s, doubtful, replay, try >= settleTries); try++ {
			if pause.wait(c.background) != nil {
				return
			}
		}
		if changes { // It may have run until now, and on files that only its reply would have named.
			c.ReturnDelegations()
		}
		doubtful.sequence++
		doubtful.put()
	})
}

// settle uses the slot's number for SEQUENCE alone, after which the given-up call can no longer run. If that call has run
// and had an OPEN, replay draws its reply from the server's cache, so that the open can be closed. Unless it is
// final, a malformed reply counts as none.
func (c *Client) settle(s *session, doubtful *slot, replay *Compound, final bool) (settled bool) {
	answered := func(err error) bool { return !unanswered(err) && (final || !errors.Is(err, rpc.ErrProtocol)) }
	alone := c.beginOwn(c.config.Credential)
	defer alone.End()
	alone.Room(2 * cachedResponse) // A server need not notice that this is another call, and may send the other's reply.
	alone.seal()
	_, err := alone.exchange(c.background, s, doubtful)
	ran := errors.Is(err, nfs4.ErrSeqFalseRetry) || alone.reply.Count > 1
	switch {
	case errors.Is(err, errSessionLost):
		return true
	case ran && replay != nil:
		if _, err = replay.exchange(c.background, s, doubtful); err == nil {
			replay.adoptOpen(s)
		}
		return answered(err)
	case ran || err == nil:
		return true
	case answered(err):
		c.lose(s) // The server gives no usable answer about this slot.
		return true
	case errors.Is(err, syscall.EIO):
		s.timeOut(err)
	}
	return false
}

func unanswered(err error) bool {
	return errors.Is(err, rpc.ErrNotSent) || errors.Is(err, rpc.ErrMayHaveRun)
}

// clone returns a copy of x that shares none of its caller's memory, and leaves it to x to release the open.
func (x *Compound) clone() *Compound {
	x.client.active.Add(1)
	copied := *x
	copied.call = rpc.Call{
		Head: slices.Clone(x.call.Head), Payload: slices.Clone(x.call.Payload), Tail: slices.Clone(x.call.Tail),
		Reply: make([]byte, x.room),
	}
	copied.ops, copied.stateids, copied.files, copied.kept, copied.wish = slices.Clone(x.ops), nil, nil, true, delegationWish{}
	copied.tally = tally{}
	return &copied
}
