package nfs4client

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// An Open is a file that the server holds open for this client. Each has an open owner of its own. So no two share a
// stateid, and an OPEN never races with the CLOSE of another.
type Open struct {
	client     *Client
	credential rpc.Credential
	owner      []byte
	state      atomic.Pointer[openState]
	// doubtfulEpoch is the epoch in which a reclaim got no answer, so that the server may hold the open whatever state says.
	doubtfulEpoch atomic.Uint64
	// locks is nil unless a lock that was taken through the open is held.
	locks atomic.Pointer[lockView]
	own   LockOwner

	// The client's lock guards these.
	handle string
	access nfs4.Share
	// under is the delegation under which it was opened, until the server knows of it.
	under      *delegation
	lockOwners []*LockOwner
	// released means that the open is no longer wanted, and closer that a goroutine is closing it.
	released, closer bool
}

// An openState is a stateid and the epoch in which it holds. Epoch 0 is none.
type openState struct {
	id    nfs4.Stateid
	epoch uint64
	// delegated means that id is that of a delegation.
	delegated bool
}

// isOpen reports whether the stateid is the server's for an open.
func (s *openState) isOpen() bool { return s.id != (nfs4.Stateid{}) && !s.delegated }

// isOpenIn reports whether the stateid is that of an open which the server has in the given epoch.
func (s *openState) isOpenIn(epoch uint64) bool { return s.epoch == epoch && s.isOpen() }

// latest drops the sequence number. A stateid then always means the latest state, however calls overtake each other.
func latest(id nfs4.Stateid) nfs4.Stateid { return nfs4.Stateid{Other: id.Other} }

// Open adds an OPEN and then GETFH, whose results the caller reads as usual. The operations before it must have no results.
// It fills in the owner.
func (x *Compound) Open(args *nfs4.OpenArgs) {
	x.addOpen(x.client.newOpen(x.credential, args.Access), args)
}

func (c *Client) newOpen(credential rpc.Credential, access nfs4.Share) *Open {
	o := &Open{client: c, credential: credential, owner: c.newOwnerName(), access: access}
	o.state.Store(new(openState))
	return o
}

func (x *Compound) addOpen(o *Open, args *nfs4.OpenArgs) {
	x.open, x.access, x.changes, args.Owner = o, args.Access, x.changes || args.Create, o.owner
	if x.wish.wanted {
		args.Access |= nfs4.WantReadDelegation
	} else {
		args.Access |= nfs4.WantNoDelegation
	}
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
		x.adoptDelegation(s, file, &res)
	}
	if last := o.state.Load(); x.closeAt > 0 && x.failedAt() > x.closeAt || last.epoch > s.epoch {
		return
	}
	o.state.Store(&openState{id: latest(res.Stateid), epoch: s.epoch})
	o.access |= x.access
	o.leaveDelegation()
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

// Release ends the locks of o's own owner and closes o, in the background. Calls that still use it go on without it.
func (o *Open) Release() {
	o.client.mu.Lock()
	defer o.client.mu.Unlock()
	o.release()
}

// release is called under the client's lock. Once the client is closing it ends the locks of all owners.
func (o *Open) release() {
	o.released = true
	for _, w := range o.anchored() {
		if w == &o.own || o.client.closing.Load() {
			w.end()
		}
	}
	o.closeIfReleased()
}

// releaseOpens releases every open, and returns how many are not closed yet.
func (c *Client) releaseOpens() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for o := range c.opens {
		o.release()
	}
	return len(c.opens)
}

// closeIfReleased waits for the locks that are tied to o, since a CLOSE would drop them. It is called under the client's lock.
func (o *Open) closeIfReleased() {
	_, held := o.client.opens[o]
	if !held || !o.released || o.closer || len(o.anchored()) > 0 {
		return
	}
	if state := o.state.Load(); !state.delegated || !o.forget(state) {
		o.closer = true
		o.client.spawnLocked(o.close)
	}
}

// close sends CLOSE until the state that it has closed is the latest, since a recovery may reclaim the open meanwhile.
func (o *Open) close() {
	c := o.client
	_ = c.untilAnswered(nil, func(s *session) error {
		if err := o.learnStateid(s); mustRepeat(err) {
			return err
		}
		state := o.state.Load()
		if state.isOpenIn(s.epoch) {
			if err := c.giveUp(s, o.credential, o.file(), state.id, nfs4.OpClose, (&nfs4.CloseArgs{Stateid: state.id}).Code); mustRepeat(err) {
				return err
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if state.epoch > s.epoch || !o.forget(state) {
			return errSessionLost
		}
		return nil
	})
}

// learnStateid opens the file again if an unanswered reclaim may have left it open. The owner is the same, so the
// server gives the stateid of that open, and one CLOSE ends both.
func (o *Open) learnStateid(s *session) error {
	if o.doubtfulEpoch.Load() != s.epoch || o.state.Load().isOpenIn(s.epoch) {
		return nil
	}
	return o.reopen(o.client.background, s, nfs4.OpenArgs{Claim: nfs4.ClaimFH})
}

// forget drops o from the client's opens, unless its state is no longer the one given. It is called under the client's lock.
func (o *Open) forget(closed *openState) bool {
	if !o.state.CompareAndSwap(closed, new(openState)) {
		return false
	}
	delete(o.client.opens, o)
	o.leaveDelegation()
	o.closer = false
	return true
}

func (o *Open) file() string {
	o.client.mu.Lock()
	defer o.client.mu.Unlock()
	return o.handle
}

// begin starts a call of the client itself on the file of o.
func (o *Open) begin() *Compound {
	x := o.client.beginOwn(o.credential)
	x.PutFH(o.file())
	return x
}

// giveUp sends an operation that ends the state id on a file.
func (c *Client) giveUp(s *session, credential rpc.Credential, file string, id nfs4.Stateid, op nfs4.Op, args CodeFunc) error {
	x := c.beginOwn(credential)
	defer x.End()
	x.urgent = op == nfs4.OpDelegReturn // Another client is waiting.
	x.PutFH(file)
	x.Op(op, args)
	err := x.run(c.background, s, op, nil)
	if refused(err) && !errors.Is(err, nfs4.ErrBadStateid) {
		c.freeStateid(id)
	}
	return err
}

// freeStateid acknowledges that state is gone. A server that has revoked it keeps a record until then.
func (c *Client) freeStateid(id nfs4.Stateid) {
	x := c.beginOwn(c.config.Credential)
	defer x.End()
	x.Op(nfs4.OpFreeStateid, id.Code)
	_ = x.Do(c.background) // The server may have no such record.
}

// reopen sends OPEN for the file and owner of o. It asks for the access that o has, beside any in args.
func (o *Open) reopen(ctx context.Context, pinned *session, args nfs4.OpenArgs) error {
	x := o.begin()
	defer x.End()
	o.client.mu.Lock()
	args.Access |= o.access
	o.client.mu.Unlock()
	x.urgent = args.Claim == nfs4.ClaimDelegation
	x.addOpen(o, &args)
	x.Keep()
	return x.run(ctx, pinned, nfs4.OpOpen, nil)
}
