package nfs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const defaultSlots, maxSlots = 128, 1024

// v4 is NFS version 4.1 or 4.2. Package nfs4client keeps its state on the server, and this builds the COMPOUNDs.
type v4 struct {
	*v4State
	observers
	// open is the one whose stateid goes with the view's calls, or nil for the anonymous stateid.
	open *nfs4client.Open
}

// v4State is what all views of a v4 share.
type v4State struct {
	client   *Client
	session  *nfs4client.Client
	counters opCounters
	owners   ownerNames
	missing  missingOps
	// takesUmask is whether the root's file system has the attribute mode_umask (RFC 8275).
	takesUmask atomic.Bool
}

// newV4 makes a session. It gives a client with no root the server's.
func newV4(ctx context.Context, c *Client, minors ...uint32) (_ protocol, err error) {
	v := v4{v4State: &v4State{client: c, counters: opCounters{monitor: &c.monitor}}}
	slots := min(c.config.Slots, maxSlots)
	if slots <= 0 {
		slots = defaultSlots
	}
	v.session, err = nfs4client.Connect(ctx, c.transport, nfs4client.Config{
		Minors: minors, Credential: c.config.Credential, Slots: slots, Counter: &v.counters, Logger: c.config.Logger,
		Backchannel: c.config.Callbacks.v4(),
	})
	if err != nil {
		return nil, fmt.Errorf("make a session: %w", errorOf(err))
	}
	if c.root == (Handle{}) {
		if c.root, err = v.serverRoot(ctx); err != nil {
			v.close()
			return nil, fmt.Errorf("the server's root: %w", err)
		}
	}
	return v, nil
}

func (v v4) serverRoot(ctx context.Context) (Handle, error) {
	x := v.begin(ctx, Handle{})
	defer x.End()
	x.getFH()
	if err := x.do(ctx); err != nil {
		return Handle{}, err
	}
	return x.handle()
}

func (v v4) version() Version {
	if v.session.Minor() == 1 {
		return Version41
	}
	return Version42
}

func (v v4) close() { v.session.Close(v.client.flushing) }

func (v v4) observed(o observers) protocol {
	v.observers = o
	return v
}

func (v v4) through(state openState) protocol {
	v.open, _ = state.(*nfs4client.Open)
	return v
}

// A compound is a COMPOUND in this package's types. Its methods that add operations each have a partner that reads
// their results.
type compound struct {
	*nfs4client.Compound
	v v4
	// asked is when it was begun, if an observer wants to know.
	asked time.Time
}

// begin starts a COMPOUND on file, which the caller must End.
func (v v4) begin(ctx context.Context, file Handle) compound {
	x := compound{Compound: v.session.Begin(v.client.Credential(ctx)), v: v, asked: v.askedAt()}
	x.PutFH(file.id)
	return x
}

func (x compound) do(ctx context.Context) error {
	switch c := x.v.client; {
	case c.config.ReadOnly && x.Modifies():
		return syscall.EROFS
	case c.background.Err() != nil:
		return errClientClosed
	}
	return errorOf(x.Do(ctx))
}

// run is do and then result.
func (x compound) run(ctx context.Context, op nfs4.Op, result nfs4client.CodeFunc) error {
	if err := x.do(ctx); err != nil {
		return err
	}
	return x.result(op, result)
}

func (x compound) result(op nfs4.Op, result nfs4client.CodeFunc) error {
	return errorOf(x.Result(op, result))
}

func (x compound) direct(to destination) { x.Direct(to.server, to.affinity) }

func (x compound) getFH() {
	x.Op(nfs4.OpGetFH, nil)
	x.Room(nfs4client.HandleResult)
}

// handle is the partner of getFH. If x changes files, it takes this for one of them.
func (x compound) handle() (Handle, error) {
	var h nfs4.Handle
	err := x.result(nfs4.OpGetFH, h.Code)
	file := Handle{string(h)}
	if err == nil && x.Changes() {
		x.v.session.ReturnDelegation(file.id)
	}
	return file, err
}

// getattr asks for the attributes in mask.
func (x compound) getattr(mask nfs4.Bitmap) {
	x.Op(nfs4.OpGetattr, mask.Code)
	x.Room(attrsRoom)
}

func (x compound) attr() (Attr, error) {
	var attrs nfs4.Attrs
	if err := x.result(nfs4.OpGetattr, attrs.Code); err != nil {
		return Attr{}, err
	}
	return x.v.attrOf(&attrs)
}

// getattrIf asks for a file's attributes if an observer wants them.
func (x compound) getattrIf(observed bool) {
	if observed {
		x.getattr(fileAttrs)
	}
}

// see is the partner of getattrIf for the observer seen. The call stands without them.
func (x compound) see(file Handle) {
	if x.v.seen != nil {
		if attrs := new(nfs4.Attrs); x.Result(nfs4.OpGetattr, attrs.Code) == nil {
			x.v.seeAttrs(file, attrs, x.asked)
		}
	}
}

func (v v4) seeAttrs(file Handle, attrs *nfs4.Attrs, asked time.Time) {
	if v.seen != nil {
		if attr, err := v.attrOf(attrs); err == nil {
			v.seen(Node{file, attr}, asked)
		}
	}
}

// notify is the partner of getattrIf for the observer changed. change may be nil.
func (x compound) notify(file Handle, change *nfs4.ChangeInfo) {
	if x.v.changed != nil {
		after, err := x.attr()
		x.v.changed(updateOf(file, change, after, err == nil))
	}
}

// updateOf says what a file was like before only if nothing else changed it, from then until its attributes were read.
func updateOf(file Handle, change *nfs4.ChangeInfo, after Attr, hasAfter bool) Update {
	u := Update{File: file, After: after, HasAfter: hasAfter}
	if hasAfter && change != nil && change.Atomic && change.After == after.Change {
		u.Before, u.HasBefore = Stamp{Change: change.Before}, true
	}
	return u
}

// errorOf turns a status of the codec into a [Status].
func errorOf(err error) error {
	if err == nil {
		return nil
	}
	if status, ok := errors.AsType[nfs4.Status](err); ok {
		return Status(status)
	}
	return err
}

func (v v4) ping(ctx context.Context) error {
	call := rpc.Call{
		Head:  rpc.AppendCall(nil, rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version}, v.client.Credential(ctx)),
		Reply: make([]byte, rpc.MaxReplyHeaderSize),
	}
	t := v.client.monitor.begin("NULL")
	used, err := v.client.transport.RoundTrip(ctx, &call)
	noReply := err
	if err == nil {
		_, err = rpc.ParseReply(call.Reply[:used.ReplyLen])
	}
	v.client.monitor.finish(t, outcome{onWire: used.OnWire, noReply: noReply, failed: err != nil}, &v.counters.null)
	return err
}
