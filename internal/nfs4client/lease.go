package nfs4client

import (
	"context"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// minLease is taken for the lease until the server has said, and bounds what it can say.
const minLease = time.Second

// The flags of SEQUENCE that call for action.
const (
	backchannelAlarms = nfs4.CallbackPathDown | nfs4.CallbackPathDownSession | nfs4.BackchannelFault
	lockAlarms        = nfs4.AllStateRevoked | nfs4.SomeStateRevoked | nfs4.AdminStateRevoked
	stateAlarms       = lockAlarms | nfs4.RecallableStateRevoked
)

// SetLease says for how long the server keeps the state of a silent client.
func (c *Client) SetLease(lease time.Duration) { c.lease.Store(int64(max(lease, minLease))) }

func (c *Client) renewalInterval() time.Duration { return time.Duration(c.lease.Load()) / 4 }

// now reads one clock, where time.Now reads two.
func (c *Client) now() time.Duration { return time.Since(c.started) }

// renewed takes in a SEQUENCE that has succeeded, and that was sent no earlier than at.
func (c *Client) renewed(s *session, at time.Duration, flags uint32) {
	c.replies.Add(1)
	alarms := flags & stateAlarms
	if s.hasBackchannel { // Without one, Linux always says that it is down.
		alarms |= flags & backchannelAlarms
	}
	if s.alarms.Store(alarms); alarms != 0 {
		c.ReturnDelegations()
		c.alarms.Or(alarms)
		select {
		case c.alarmed <- struct{}{}:
		default:
		}
	}
	for last := s.renewedAt.Load(); int64(at) > last && !s.renewedAt.CompareAndSwap(last, int64(at)); {
		last = s.renewedAt.Load()
	}
}

// leaseHolds reports whether the server is still bound to keep the client's state, with a quarter of the lease to spare.
func (c *Client) leaseHolds() bool {
	s := c.session.Load()
	return s != nil && c.now()-time.Duration(s.renewedAt.Load()) < 3*c.renewalInterval()
}

// confirmLease renews the lease unless it holds. If it had run out, the recovery is over on return.
func (c *Client) confirmLease(ctx context.Context) error {
	if c.leaseHolds() {
		return nil
	}
	return c.renew(ctx)
}

func (c *Client) renew(ctx context.Context) error {
	x := c.Begin(c.config.Credential)
	defer x.End()
	return x.Do(ctx)
}

// renewLease sends SEQUENCE alone after a quarter of the lease without a reply. That is also how an idle client learns of a
// restart in time to reclaim.
func (c *Client) renewLease() {
	for seen := c.replies.Load(); ; seen = c.replies.Load() {
		interval := c.renewalInterval()
		if sleep(c.background, interval) != nil {
			return
		}
		if c.returnIdleDelegations(); c.replies.Load() == seen {
			// A reply that is lost must not hold up the next renewal until timeo.
			ctx, cancel := context.WithTimeout(c.background, interval)
			_ = c.renew(ctx) // The next one tries again.
			cancel()
		}
	}
}

// answerAlarms acts on the flags of SEQUENCE. A server repeats them in every reply, so it pauses in between.
func (c *Client) answerAlarms() {
	for {
		select {
		case <-c.alarmed:
		case <-c.background.Done():
			return
		}
		alarms := c.alarms.Swap(0)
		if alarms&backchannelAlarms != 0 {
			c.rebind()
		}
		if alarms&lockAlarms != 0 {
			c.testLocks()
		}
		_ = sleep(c.background, minLease)
	}
}
