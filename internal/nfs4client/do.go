package nfs4client

import (
	"context"
	"errors"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// maxStateidRenewals bounds how often a call is repeated in one session because the server disowns its state.
const maxStateidRenewals = 3

// closeWait is how long a call is repeated that the server refuses because a file is open. Its CLOSE may be on its way.
const closeWait = 500 * time.Millisecond

// Do sends x, and again for as long as the server asks for that or has lost state that can be recovered. It returns nil
// once the results can be read, whatever they are.
func (x *Compound) Do(ctx context.Context) error {
	c, size := x.client, len(x.call.Sink)
	if size < minWindowedRead || !c.HoldsDelegations() {
		return x.doOn(ctx, nil)
	}
	x.startCount()
	x.waits(ForSlot)
	c.reads.enter(ctx, size)
	x.waits(ForTransport)
	err := x.doOn(ctx, nil)
	c.reads.leave(size, c.now()-x.began, err == nil)
	return err
}

// doOn is Do on the given session, or with nil on whichever is current.
func (x *Compound) doOn(ctx context.Context, pinned *session) error {
	c := x.client
	x.seal()
	if !x.tally.counted {
		x.startCount()
	}
	x.began = c.now()
	err := x.sendUntilAnswered(ctx, pinned)
	x.endCount(err)
	if x.changes {
		for _, file := range x.files {
			c.ReturnDelegation(file)
		}
	}
	return err
}

// run is doOn and then Result.
func (x *Compound) run(ctx context.Context, pinned *session, op nfs4.Op, result CodeFunc) error {
	if err := x.doOn(ctx, pinned); err != nil {
		return err
	}
	return x.Result(op, result)
}

// untilAnswered runs step on the current session, and again until the server has answered it or the client stops. Each time
// that a soft transport gives up, it offers that error to timeouts, which may be nil.
func (c *Client) untilAnswered(timeouts chan<- error, step func(*session) error) error {
	for pause := (backoff{}); ; {
		s, err := c.currentSession(c.background)
		if err == nil {
			if err = step(s); !mustRepeat(err) {
				return err
			}
		}
		if !errors.Is(err, errSessionLost) {
			select {
			case timeouts <- err:
			default:
			}
		}
		if pause.wait(c.background) != nil {
			return errClosed
		}
	}
}

func mustRepeat(err error) bool { return unanswered(err) || errors.Is(err, errSessionLost) }

func (x *Compound) sendUntilAnswered(ctx context.Context, pinned *session) (err error) {
	// A call may have run on a session that was then lost, since the transport resends unseen.
	mayHaveRun := false
	var pause backoff
	for renewals := 0; ; {
		s := pinned
		if s == nil {
			if s, err = x.prepare(ctx); err != nil {
				return withOutcome(err, mayHaveRun)
			}
		}
		switch err = x.sendOn(ctx, s); {
		case errors.Is(err, errSessionLost) && pinned == nil:
			if renewals = 0; !mayHaveRun {
				mayHaveRun = true
				continue
			}
		case err != nil && mayHaveRun && unanswered(err):
			return withOutcome(err, true)
		case err != nil:
			return err
		case x.firstChange > 0 && x.failedAt() > x.firstChange, x.reply.Status == nfs4.OK,
			x.reportsDelay && mayPass(x.reply.Status):
			return nil
		case x.reply.Status == nfs4.ErrDelay, x.reply.Status == nfs4.ErrGrace,
			x.reply.Status == nfs4.ErrFileOpen && pause.last < closeWait:
			x.client.config.Counter.Delayed(x.ops[x.failedAt()])
		case x.reply.Status == nfs4.ErrRetryUncachedRep && x.firstChange == 0:
			// This was a resend of a call whose reply was not kept. It is safe to repeat, under the next number.
		case x.reply.Status == nfs4.ErrRetryUncachedRep:
			return withOutcome(errors.New("the server did not keep the reply to a change"), true)
		case x.sentOldStateid():
			continue
		case renewals < maxStateidRenewals && (x.voidStateids() || x.reply.Status == nfs4.ErrExpired):
			// If the lease has run out during the call, the next SEQUENCE shows that.
			renewals++
		default:
			return nil
		}
		if err := x.pause(ctx, &pause); err != nil {
			return withOutcome(err, mayHaveRun)
		}
	}
}

func (x *Compound) pause(ctx context.Context, b *backoff) error {
	x.waits(ForRetry)
	defer x.waits(ForTransport)
	return b.wait(ctx)
}

// prepare returns the session for the next try, and fills in the stateids that hold in it.
func (x *Compound) prepare(ctx context.Context) (*session, error) {
	c := x.client
	if c.closing.Load() && !x.own {
		return nil, errClosed
	}
	if c.session.Load() == nil {
		x.waits(ForRecovery)
		defer x.waits(ForTransport)
	}
	s, err := c.currentSession(ctx)
	for i := 0; err == nil && i < len(x.stateids); i++ {
		use := &x.stateids[i]
		if use.sent, use.owner, err = use.open.stateForIO(ctx, s); err == nil {
			head := x.overwrite(use.at)
			use.sent.id.Code(&head)
		}
	}
	return s, err
}
