package check

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// This file has the checks that take two clients: locks and callbacks.

// newClient returns a client that ends with the check.
func (t *trial) newClient(backchannel bool) *client {
	c := &client{t: t, offer: t.usualOffer()}
	t.others = append(t.others, c)
	if backchannel {
		c.callbacks = make(chan callback, 16)
		if c.must(); !c.bound {
			stop(NotOffered, "the server does not take the connection for callbacks")
		}
	}
	return c
}

// A callback is what a CB_COMPOUND held.
type callback struct {
	session nfs4.SessionID
	op      nfs4.CallbackOp
	recall  nfs4.RecallArgs
	notice  nfs4.NotifyLockArgs
	err     error
}

// answer is the backchannel's handler. A session allows one operation after CB_SEQUENCE.
func (c *client) answer(_ context.Context, call rpc.Callback) ([]byte, error) {
	if call.Procedure.Number == 0 {
		return nil, nil
	}
	d := xdr.NewDecoder(bytes.Clone(call.Args))
	in := &nfs4.Coder{In: &d}
	var args nfs4.CallbackArgs
	var sequence nfs4.CallbackSequenceArgs
	args.Code(in)
	first := nfs4.CallbackOp(d.Uint32())
	sequence.Code(in)
	cb, status := callback{session: sequence.Session}, nfs4.OK
	if args.Count > 1 {
		switch cb.op = nfs4.CallbackOp(d.Uint32()); cb.op {
		case nfs4.CallbackRecall:
			cb.recall.Code(in)
		case nfs4.CallbackNotifyLock:
			cb.notice.Code(in)
		default:
			status = nfs4.ErrNotSupp
		}
	}
	if cb.err = d.Err(); call.Procedure.Program != nfs4.CallbackProgram || first != nfs4.CallbackSequence || args.Count > 2 {
		cb.err = errors.New("it has another program, no CB_SEQUENCE or too many operations")
	}
	select {
	case c.callbacks <- cb:
	default:
	}
	if cb.err != nil {
		return nil, &rpc.AcceptError{Stat: rpc.GarbageArgs}
	}
	out := new(nfs4.Coder)
	(&nfs4.CompoundRes{Status: status, Tag: args.Tag, Count: args.Count}).Code(out)
	out.Out = xdr.AppendWords(out.Out, uint32(first), uint32(nfs4.OK))
	(&nfs4.CallbackSequenceRes{Session: sequence.Session, Sequence: sequence.Sequence, Slot: sequence.Slot}).Code(out)
	if args.Count > 1 {
		out.Out = xdr.AppendWords(out.Out, uint32(cb.op), uint32(status))
	}
	return out.Out, nil
}

// await returns the next callback of one kind, or false if none comes in half the time of a check.
func (c *client) await(op nfs4.CallbackOp) (callback, bool) {
	limit := time.After(c.t.options.Timeout / 2)
	for {
		select {
		case cb := <-c.callbacks:
			expect(cb.err == nil, "a callback is malformed: %v", cb.err)
			expect(cb.session == c.session.session, "a callback names another session")
			if cb.op == op {
				return cb, true
			}
		case <-limit:
			return callback{}, false
		case <-c.t.ctx.Done():
			stop(NotTried, "the time ran out")
		}
	}
}

func checkRecall(t *trial) {
	name := t.newName()
	created, _ := t.main.open(name, readWrite, true)
	t.main.close(created)
	holder := t.newClient(true)
	var f file
	var res nfs4.OpenRes
	for tries := 0; res.Delegation != nfs4.DelegateRead && res.Delegation != nfs4.DelegateWrite; tries++ {
		if tries == 4 {
			stop(NotOffered, "the server gives no delegation")
		}
		time.Sleep(time.Duration(tries) * 50 * time.Millisecond) // A server may try the backchannel first.
		f, res = holder.open(name, nfs4.ShareRead|nfs4.WantReadDelegation, false)
	}
	// A server may hold the conflicting OPEN until the delegation is back, so that runs beside the wait.
	writer := t.newClient(false)
	writer.must()
	opened := make(chan outcome, 1)
	go func() { opened <- attempt(func() { writer.open(name, readWrite, false) }) }()
	recalled := attempt(func() {
		cb, came := holder.await(nfs4.CallbackRecall)
		expect(came, "no CB_RECALL comes when another client opens the file for writing")
		expect(cb.recall.Stateid.Other == res.DelegationStateid.Other && bytes.Equal(cb.recall.File, f.handle),
			"CB_RECALL names another delegation or file")
	})
	returned := attempt(func() { holder.must(putfh(f.handle), do(nfs4.OpDelegReturn, &res.DelegationStateid, nil)) })
	for _, o := range []outcome{recalled, returned, <-opened} {
		if o.verdict != OK {
			panic(o)
		}
	}
}

var lockedRange = nfs4.LockRange{Offset: 10, Length: 20}

func (c *client) lockOwner() nfs4.LockOwner {
	return nfs4.LockOwner{Client: c.id, Owner: fmt.Append(nil, "owner of ", c.owner)}
}

// lock returns the file with the stateid of its lock.
func (c *client) lock(f file, kind nfs4.LockType, want nfs4.Status) file {
	args := nfs4.LockArgs{Type: kind, Range: lockedRange, NewOwner: true, Stateid: f.stateid, Owner: c.lockOwner()}
	c.want(want, shape{}, putfh(f.handle), do(nfs4.OpLock, &args, &f.stateid))
	return f
}

func (c *client) unlock(f *file) {
	c.must(putfh(f.handle), do(nfs4.OpLockU, &nfs4.UnlockArgs{Type: nfs4.WriteLock, Stateid: f.stateid, Range: lockedRange}, &f.stateid))
}

// holdLock makes a file, which a new client locks.
func (t *trial) holdLock() (holder *client, name string, locked file) {
	holder, name = t.newClient(false), t.newName()
	f, _ := holder.open(name, readWrite, true)
	return holder, name, holder.lock(f, nfs4.WriteLock, nfs4.OK)
}

func checkLocks(t *trial) {
	holder, name, locked := t.holdLock()
	other := t.newClient(false)
	f, _ := other.open(name, readWrite, false)
	test := do(nfs4.OpLockT, &nfs4.LockTestArgs{Type: nfs4.WriteLock, Range: lockedRange, Owner: other.lockOwner()}, nil)
	other.want(nfs4.ErrDenied, shape{}, putfh(f.handle), test)
	other.lock(f, nfs4.WriteLock, nfs4.ErrDenied)
	holder.unlock(&locked)
	other.must(putfh(f.handle), test)
}

func checkStateids(t *trial) {
	holder, _, locked := t.holdLock()
	test := func() nfs4.Status {
		var res nfs4.TestStateidRes
		holder.must(do(nfs4.OpTestStateid, &nfs4.TestStateidArgs{Stateid: locked.stateid}, &res))
		return res.Status
	}
	expect(test() == nfs4.OK, "the stateid of a lock that is held is not valid")
	holder.unlock(&locked)
	holder.must(do(nfs4.OpFreeStateid, &locked.stateid, nil))
	expect(test() != nfs4.OK, "a stateid that was freed is still valid")
}

func checkLockNotice(t *trial) {
	const mayNotifyLock = 0x20
	holder, name, locked := t.holdLock()
	waiter := t.newClient(true)
	f, res := waiter.open(name, readWrite, false)
	if res.Flags&mayNotifyLock == 0 {
		stop(NotOffered, "OPEN does not announce it")
	}
	waiter.lock(f, nfs4.WriteLockWait, nfs4.ErrDenied)
	holder.unlock(&locked)
	cb, came := waiter.await(nfs4.CallbackNotifyLock)
	if !came {
		stop(NotOffered, "none comes when the lock is free")
	}
	expect(bytes.Equal(cb.notice.File, f.handle) && bytes.Equal(cb.notice.Owner.Owner, waiter.lockOwner().Owner),
		"CB_NOTIFY_LOCK names another file or owner")
}
