package nfs4client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// A recovery makes a new session while all calls wait.
type recovery struct {
	done chan struct{}
	err  error
}

// currentSession returns the session, and if it has been lost, waits for another. The recovery has its own goroutine, so
// that one caller's cancellation cannot fail another's wait. If it fails, the next caller starts it again.
func (c *Client) currentSession(ctx context.Context) (*session, error) {
	for {
		if s := c.session.Load(); s != nil {
			return s, nil
		}
		r := c.startRecovery()
		select {
		case <-r.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.background.Done():
			return nil, errClosed
		}
		if r.err != nil {
			return nil, r.err
		}
	}
}

func (c *Client) startRecovery() *recovery {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recovery != nil {
		return c.recovery
	}
	r := &recovery{done: make(chan struct{})}
	if c.session.Load() != nil { // One has just ended.
		close(r.done)
		return r
	}
	c.recovery = r
	c.spawnLocked(func() {
		s, err := c.establish(c.background)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.session.Store(s)
		c.recovery, r.err = nil, err
		close(r.done)
	})
	return r
}

// establish returns a new session in which calls can be made. A restart and an expired lease look alike, so it treats
// them alike: it tries to reclaim each open and its locks. An open that is refused is made afresh when it is next used,
// and a lock is lost.
func (c *Client) establish(ctx context.Context) (*session, error) {
	for pause := (backoff{}); ; {
		s, err := c.createSession(ctx)
		if err == nil && !c.registration.reclaimed {
			err = c.reclaim(ctx, s)
		}
		if err == nil {
			c.registration.reclaimed = true
			return s, nil
		}
		if !slices.ContainsFunc(passing, func(cause error) bool { return errors.Is(err, cause) }) {
			return nil, err
		}
		if pause.wait(ctx) != nil {
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

// passing lists the failures after which establishing a session starts again.
var passing = []error{
	errSessionLost, errAddressChanged, nfs4.ErrStaleClientID, nfs4.ErrExpired, nfs4.ErrSeqMisordered, nfs4.ErrDelay, nfs4.ErrGrace,
}

func (c *Client) reclaim(ctx context.Context, s *session) error {
	c.mu.Lock()
	opens := slices.Collect(maps.Keys(c.opens))
	c.mu.Unlock()
	var lost atomic.Int64
	var reclaims errgroup.Group
	reclaims.SetLimit(int(s.limits.Slots))
	for _, o := range opens {
		reclaims.Go(func() error {
			reclaimed, err := o.reclaimIn(ctx, s)
			if !reclaimed {
				lost.Add(1)
			}
			return err
		})
	}
	if err := reclaims.Wait(); err != nil {
		return err
	}
	// A first session needs this too: until then the server refuses new opens.
	x := c.beginOwn(c.config.Credential)
	defer x.End()
	x.Op(nfs4.OpReclaimComplete, new(nfs4.ReclaimCompleteArgs).Code)
	if err := x.run(ctx, s, nfs4.OpReclaimComplete, nil); err != nil && !errors.Is(err, nfs4.ErrCompleteAlready) {
		return err
	}
	if s.epoch > 1 {
		c.config.Logger.Info("recovered from a server restart or an expired lease", "opens", len(opens), "not_reclaimed", lost.Load())
	}
	return nil
}

// reclaimIn reclaims o and then its locks. It fails only for want of an answer: one user's refusal must not stop the others.
// An open that has been released counts too: a reclaim in an earlier session may have run, and only this can learn of it.
func (o *Open) reclaimIn(ctx context.Context, s *session) (reclaimed bool, _ error) {
	if o.state.Load().epoch != s.epoch {
		if err := o.reopen(ctx, s, nfs4.OpenArgs{Claim: nfs4.ClaimPrevious}); mustRepeat(err) {
			o.doubtfulEpoch.Store(s.epoch)
			return false, err
		}
	}
	o.client.mu.Lock()
	owners := o.anchored()
	o.client.mu.Unlock()
	for _, w := range owners {
		if err := w.reclaimIn(s); err != nil {
			return false, err
		}
	}
	return o.state.Load().epoch == s.epoch, nil
}
