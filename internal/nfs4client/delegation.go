package nfs4client

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// maxDelegations bounds those that are held. Beyond it none is asked for: to replace old ones would gain a pass over a
	// larger tree nothing, and cost it a call for each file.
	maxDelegations = 8192
	// delegationIdleTime is how long an unused one is kept.
	delegationIdleTime = 2 * time.Minute
	// maxDelegationUsers bounds the credentials whose rights one delegation keeps.
	maxDelegationUsers = 16
)

// A delegation is the server's promise that no other client changes a file before this one has been told (RFC 8881 §10.4).
// The client's lock guards it.
type delegation struct {
	file       string
	state      *openState
	credential rpc.Credential
	used       time.Duration
	// attrs counts only once there are rights.
	attrs  nfs4.Attrs
	rights map[rpc.Credential]uint32
	// opens are those that the server does not know of. They read under the delegation's stateid.
	opens map[*Open]struct{}
}

// A delegationTable is guarded by the client's lock.
type delegationTable struct {
	held map[string]*delegation
	// returning counts the returns that are under way, for each file and in all.
	returning map[string]int
	returns   int
	// outdated counts, for each hash of a file, the events that void a delegation. So one that overtakes the reply to an
	// OPEN is noticed.
	outdated [256]uint32
	seed     maphash.Seed
}

func newDelegationTable() delegationTable {
	return delegationTable{held: map[string]*delegation{}, returning: map[string]int{}, seed: maphash.MakeSeed()}
}

func (t *delegationTable) outdatedCount(file string) *uint32 {
	return &t.outdated[maphash.String(t.seed, file)%uint64(len(t.outdated))]
}

func (t *delegationTable) hasRoomFor(file string) bool {
	return t.held[file] == nil && t.returning[file] == 0 && len(t.held) < maxDelegations
}

// A delegationWish is the state of a file's delegation when an OPEN for reading was begun.
type delegationWish struct {
	wanted   bool
	outdated uint32
	// covering is the delegation that was held while the Compound ran, if any.
	covering *delegation
}

// OpenForReading is Open of the current file, which must be file. It asks for a delegation if one could be used.
func (x *Compound) OpenForReading(file string) {
	c, t := x.client, &x.client.delegations
	c.mu.Lock()
	s := c.session.Load()
	x.wish = delegationWish{
		wanted:   s != nil && s.hasBackchannel && s.alarms.Load() == 0 && t.hasRoomFor(file),
		outdated: *t.outdatedCount(file), covering: t.held[file],
	}
	c.mu.Unlock()
	x.Open(&nfs4.OpenArgs{Access: nfs4.ShareRead, Claim: nfs4.ClaimFH})
}

// adoptDelegation holds or returns what an OPEN has granted. It is called under the client's lock.
func (x *Compound) adoptDelegation(s *session, file string, res *nfs4.OpenRes) {
	c, t := x.client, &x.client.delegations
	d := newDelegation(file, res.DelegationStateid, s.epoch, x.credential)
	switch {
	case t.held[file].is(d):
	case x.wish.wanted && res.Delegation == nfs4.DelegateRead && !res.Recalled && t.hasRoomFor(file) &&
		*t.outdatedCount(file) == x.wish.outdated && c.session.Load() == s && !c.closing.Load():
		d.used, t.held[file], x.wish.covering = c.now(), d, d
	default:
		c.giveBack(d)
	}
}

func newDelegation(file string, id nfs4.Stateid, epoch uint64, credential rpc.Credential) *delegation {
	return &delegation{file: file, state: &openState{id: latest(id), epoch: epoch, delegated: true}, credential: credential}
}

// is reports whether d, which may be nil, has the stateid of other.
func (d *delegation) is(other *delegation) bool { return d != nil && *d.state == *other.state }

// Describe gives the caller's rights and the attributes that followed the OPEN of OpenForReading. They then hold for as
// long as the delegation does.
func (x *Compound) Describe(rights uint32, attrs *nfs4.Attrs) {
	d := x.wish.covering
	if d == nil {
		return
	}
	x.client.mu.Lock()
	defer x.client.mu.Unlock()
	if d.rights == nil || len(d.rights) == maxDelegationUsers {
		d.rights = map[rpc.Credential]uint32{}
	}
	d.rights[x.credential], d.attrs = rights, *attrs
	d.attrs.Owner, d.attrs.OwnerGroup, d.attrs.FileHandle = bytes.Clone(attrs.Owner), bytes.Clone(attrs.OwnerGroup), nil
}

// Delegated is what a delegation says of a file without a call.
type Delegated struct {
	Attrs nfs4.Attrs
	// Rights are those of ACCESS, if HasRights.
	Rights    uint32
	HasRights bool
}

// Delegated returns what is known of file, if a delegation vouches for it.
func (c *Client) Delegated(credential rpc.Credential, file string) (_ Delegated, held bool) {
	if c.config.Backchannel == nil {
		return Delegated{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.useDelegation(file)
	if d == nil {
		return Delegated{}, false
	}
	rights, hasRights := d.rights[credential]
	return Delegated{d.attrs, rights, hasRights}, true
}

// useDelegation returns nil once the lease may have run out, since a server that cannot reach the client revokes
// without a word. It is called under the client's lock.
func (c *Client) useDelegation(file string) *delegation {
	d := c.delegations.held[file]
	if d == nil || d.rights == nil || !c.leaseHolds() {
		return nil
	}
	d.used = c.now()
	return d
}

// OpenDelegated opens file for reading without a call. It returns nil unless a delegation shows that the caller has one of
// the given rights.
func (c *Client) OpenDelegated(credential rpc.Credential, file string, anyOf uint32) (*Open, Delegated) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.useDelegation(file)
	if d == nil || d.rights[credential]&anyOf == 0 {
		return nil, Delegated{}
	}
	o := c.newOpen(credential, nfs4.ShareRead)
	if d.opens == nil {
		d.opens = map[*Open]struct{}{}
	}
	o.state.Store(d.state)
	o.under, d.opens[o] = d, struct{}{}
	o.hold(file)
	return o, Delegated{d.attrs, d.rights[credential], true}
}

// leaveDelegation is called under the client's lock.
func (o *Open) leaveDelegation() {
	if o.under != nil {
		delete(o.under.opens, o)
		o.under = nil
	}
}

// HoldsDelegations reports whether any file is delegated.
func (c *Client) HoldsDelegations() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.delegations.held) > 0
}

// ReturnDelegation stops trusting a file's delegation, and returns it in the background. A server does not recall one for
// the holder's own change, so that must follow each.
func (c *Client) ReturnDelegation(file string) {
	if c.config.Backchannel == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	*c.delegations.outdatedCount(file)++
	if d := c.delegations.held[file]; d != nil {
		c.giveBack(d)
	}
}

// ReturnDelegations does that for all files.
func (c *Client) ReturnDelegations() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.delegations.outdated {
		c.delegations.outdated[i]++
	}
	for _, d := range c.delegations.held {
		c.giveBack(d)
	}
}

func (c *Client) returnIdleDelegations() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.delegations.held {
		if len(d.opens) == 0 && c.now()-d.used > delegationIdleTime {
			c.giveBack(d)
		}
	}
}

// keepDelegations returns all but the n that were used last.
func (c *Client) keepDelegations(n uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := slices.SortedFunc(maps.Values(c.delegations.held), func(a, b *delegation) int { return cmp.Compare(b.used, a.used) })
	for _, d := range held[min(n, uint32(len(held))):] {
		c.giveBack(d)
	}
}

// recall returns a delegation even if it is unknown, since the recall may have overtaken the reply that grants it.
func (c *Client) recall(file string, id nfs4.Stateid, epoch uint64) nfs4.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, d := &c.delegations, newDelegation(file, id, epoch, c.config.Credential)
	switch held := t.held[file]; {
	case held.is(d):
		c.giveBack(held)
	case t.returning[file] > 0: // A second return could overtake the OPENs that belong before the first.
		*t.outdatedCount(file)++
	case t.returns > maxDelegations:
		return nfs4.ErrDelay
	default:
		c.giveBack(d)
	}
	return nfs4.OK
}

// giveBack is called under the client's lock.
func (c *Client) giveBack(d *delegation) {
	t := &c.delegations
	if t.held[d.file] == d {
		delete(t.held, d.file)
	}
	t.returning[d.file]++
	t.returns++
	c.spawnLocked(func() {
		_ = c.untilAnswered(nil, func(s *session) error { return c.returnIn(s, d) }) // A refusal means that it is gone.
		c.mu.Lock()
		defer c.mu.Unlock()
		*t.outdatedCount(d.file)++
		t.returns--
		if t.returning[d.file]--; t.returning[d.file] == 0 {
			delete(t.returning, d.file)
		}
	})
}

// returnIn first tells the server of the opens that it does not know. After a restart they have been reclaimed instead.
func (c *Client) returnIn(s *session, d *delegation) error {
	if s.epoch != d.state.epoch {
		return nil
	}
	c.mu.Lock()
	opens := slices.Collect(maps.Keys(d.opens))
	c.mu.Unlock()
	for _, o := range opens {
		if err := o.reopen(c.background, s, nfs4.OpenArgs{Claim: nfs4.ClaimDelegation, Delegation: d.state.id}); mustRepeat(err) {
			return err
		}
		o.state.CompareAndSwap(d.state, new(openState)) // If that was refused, its next use opens it afresh.
	}
	return c.giveUp(s, d.credential, d.file, d.state.id, nfs4.OpDelegReturn, d.state.id.Code)
}
