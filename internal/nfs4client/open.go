package nfs4client

import (
	"context"
	"encoding/binary"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// An Open is a file that the server holds open for this client. Each has an open owner of its own. So no two share a
// stateid, and an OPEN never races with the CLOSE of another.
type Open struct {
	client     *Client
	credential rpc.Credential
	owner      uint64
	access     nfs4.Share
	state      atomic.Pointer[openState]

	// The client's lock guards these.
	handle string
	// released means that the open is no longer wanted, and closer that a goroutine is closing it.
	released, closer bool
}

// An openState is a stateid and the epoch in which it holds. Epoch 0 is none.
type openState struct {
	id    nfs4.Stateid
	epoch uint64
}

// Open adds an OPEN and then GETFH, whose results the caller reads as usual. The operations before it must have no results.
// It fills in the owner.
func (x *Compound) Open(args *nfs4.OpenArgs) {
	c := x.client
	o := &Open{client: c, credential: x.credential, owner: c.owners.Add(1), access: args.Access}
	o.state.Store(new(openState))
	x.addOpen(o, args)
}

func (x *Compound) addOpen(o *Open, args *nfs4.OpenArgs) {
	args.Access, args.Owner = o.access|nfs4.WantNoDelegation, binary.BigEndian.AppendUint64(nil, o.owner)
	x.open = o
	x.Op(nfs4.OpOpen, args.Code)
	x.Op(nfs4.OpGetFH, nil)
	x.Room(openResult + HandleResult)
}

// CloseOpened adds a CLOSE of what x opens. Its result need not be read: if it does not run, End closes the file.
func (x *Compound) CloseOpened() {
	x.closeAt = len(x.ops)
	x.Op(nfs4.OpClose, (&nfs4.CloseArgs{Stateid: nfs4.CurrentStateid}).Code)
}

// Keep returns what x has opened, which the caller must release.
func (x *Compound) Keep() *Open {
	x.kept = true
	return x.open
}

// adoptOpen records what the OPEN in a reply has granted, so that it is closed whatever the caller makes of the rest.
func (x *Compound) adoptOpen(s *session) {
	if x.open == nil {
		return
	}
	results, next := x.results, x.next
	defer func() { x.results, x.next = results, next }()
	var res nfs4.OpenRes
	var handle nfs4.Handle
	if x.Result(nfs4.OpOpen, res.Code) != nil {
		return
	}
	c, o := x.client, x.open
	c.mu.Lock()
	defer c.mu.Unlock()
	file := o.handle // A file that is opened again has it already.
	if x.Result(nfs4.OpGetFH, handle.Code) == nil {
		file = string(handle)
	}
	if res.Delegation == nfs4.DelegateRead || res.Delegation == nfs4.DelegateWrite {
		delegation := res.DelegationStateid
		c.spawnLocked(func() { _ = c.giveUp(o.credential, file, nfs4.OpDelegReturn, delegation.Code) })
	}
	if last := o.state.Load(); x.closeAt > 0 && x.failedAt() > x.closeAt || last.epoch > s.epoch {
		return
	}
	// With no sequence number a stateid always means the latest state, however OPENs of one owner overtake each other.
	o.state.Store(&openState{nfs4.Stateid{Other: res.Stateid.Other}, s.epoch})
	o.hold(file)
}

// hold adds o to the client's opens, if its file is known. It is called under the client's lock.
func (o *Open) hold(file string) {
	if file != "" {
		o.handle, o.client.opens[o] = file, struct{}{}
		o.closeIfReleased()
	}
}

// Opened names the file that x has opened, if the server has refused its GETFH. Without that it could not be closed.
func (x *Compound) Opened(file string) {
	x.client.mu.Lock()
	defer x.client.mu.Unlock()
	if x.open != nil && x.open.handle == "" && x.open.state.Load().epoch > 0 {
		x.open.hold(file)
	}
}

// Release closes o in the background. Calls that still use it go on without it.
func (o *Open) Release() {
	o.client.mu.Lock()
	defer o.client.mu.Unlock()
	o.released = true
	o.closeIfReleased()
}

// releaseOpens releases every open, and returns how many are not closed yet.
func (c *Client) releaseOpens() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for o := range c.opens {
		o.released = true
		o.closeIfReleased()
	}
	return len(c.opens)
}

// closeIfReleased is called under the client's lock.
func (o *Open) closeIfReleased() {
	if _, held := o.client.opens[o]; held && o.released && !o.closer {
		o.closer = true
		o.client.spawnLocked(o.close)
	}
}

// close sends CLOSE until the state that it has closed is the latest, since a recovery may reclaim the open meanwhile.
func (o *Open) close() {
	c := o.client
	for pause := (backoff{}); ; {
		s, err := c.currentSession(c.background)
		state, handle, _ := o.snapshot()
		if err == nil && state.epoch == s.epoch && state.id != (nfs4.Stateid{}) {
			if err = c.giveUp(o.credential, handle, nfs4.OpClose, (&nfs4.CloseArgs{Stateid: state.id}).Code); refused(err) {
				c.freeStateid(state.id)
			}
		}
		if s != nil && !unanswered(err) {
			if o.forget(state) {
				return
			}
		} else if pause.wait(c.background) != nil {
			return
		}
	}
}

// forget drops o from the client's opens, unless its state is no longer the one given.
func (o *Open) forget(closed *openState) bool {
	o.client.mu.Lock()
	defer o.client.mu.Unlock()
	if !o.state.CompareAndSwap(closed, new(openState)) {
		return false
	}
	delete(o.client.opens, o)
	o.closer = false
	return true
}

func (o *Open) snapshot() (_ *openState, handle string, released bool) {
	o.client.mu.Lock()
	defer o.client.mu.Unlock()
	return o.state.Load(), o.handle, o.released
}

// giveUp sends an operation that ends some state on a file.
func (c *Client) giveUp(credential rpc.Credential, handle string, op nfs4.Op, args CodeFunc) error {
	x := c.beginOwn(credential)
	defer x.End()
	x.PutFH(handle)
	x.Op(op, args)
	if err := x.Do(c.background); err != nil {
		return err
	}
	return x.Result(op, nil)
}

// freeStateid acknowledges that state is gone. A server that has revoked it keeps a record until then.
func (c *Client) freeStateid(id nfs4.Stateid) {
	x := c.beginOwn(c.config.Credential)
	defer x.End()
	x.Op(nfs4.OpFreeStateid, id.Code)
	_ = x.Do(c.background) // The server may have no such record.
}

// stateIn returns the stateid of o in s. If the server has lost the open, it opens the file afresh. If that is refused it
// gives the anonymous stateid, with which the server judges each READ and WRITE by itself.
func (o *Open) stateIn(ctx context.Context, s *session) (*openState, error) {
	if state := o.state.Load(); state.epoch >= s.epoch {
		return state, nil
	}
	lost, _, released := o.snapshot()
	if lost.epoch >= s.epoch {
		return lost, nil
	}
	if !released {
		if err := o.reopen(ctx, nil, nfs4.ClaimFH); err != nil && !refused(err) {
			return nil, err
		}
	}
	o.state.CompareAndSwap(lost, &openState{epoch: s.epoch})
	return o.state.Load(), nil
}

func (o *Open) reopen(ctx context.Context, pinned *session, claim nfs4.Claim) error {
	x := o.client.beginOwn(o.credential)
	defer x.End()
	_, handle, _ := o.snapshot()
	x.PutFH(handle)
	x.addOpen(o, &nfs4.OpenArgs{Claim: claim})
	x.Keep()
	if err := x.doOn(ctx, pinned); err != nil {
		return err
	}
	return x.Result(nfs4.OpOpen, nil)
}

// voidStateids reports whether x has failed because the server disowns a stateid of an open, which it then marks as lost.
func (x *Compound) voidStateids() (voided bool) {
	switch x.reply.Status {
	case nfs4.ErrBadStateid, nfs4.ErrStaleStateid, nfs4.ErrExpired, nfs4.ErrAdminRevoked:
	default:
		return false
	}
	for _, use := range x.stateids {
		if use.op != x.failedAt() {
			continue
		}
		c, id, revoked := x.client, use.sent.id, x.reply.Status == nfs4.ErrExpired || x.reply.Status == nfs4.ErrAdminRevoked
		if voided = true; use.open.state.CompareAndSwap(use.sent, new(openState)) && revoked {
			c.spawn(func() { c.freeStateid(id) })
		}
	}
	return voided
}
