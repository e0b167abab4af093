package nfs4client

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// resultHeader is the operation and the status that begin each result.
	resultHeader = 8
	// sequenceResult is the size of an [nfs4.SequenceRes].
	sequenceResult = 36
	// smallResult is room for any result that has no attributes, handle or list.
	smallResult = 32
	// HandleResult is room for the result of GETFH.
	HandleResult = 4 + nfs4.MaxHandle
	openResult   = 128 + nfs4.MaxOpaque
)

// A CodeFunc encodes arguments, or decodes a result. It is the Code method of a type of package nfs4.
type CodeFunc func(*nfs4.Coder)

// A Compound is one call: operations are added, then Do sends them, then their results are read in the same order.
// One goroutine uses it, from [Client.Begin] to End. It is pooled, so that a steady call allocates nothing.
type Compound struct {
	client     *Client
	credential rpc.Credential
	call       rpc.Call
	coder      nfs4.Coder

	// ops begins with SEQUENCE.
	ops []nfs4.Op
	// countAt is the offset in the call's Head of the number of operations, and sequenceAt that of SEQUENCE's arguments.
	countAt, sequenceAt int
	// afterPayload is whether the coder is writing the call's Tail.
	afterPayload bool
	room         int
	// firstChange is the index of the first operation that must not run twice, or 0 if there is none.
	firstChange int
	stateids    []stateidUse
	// open is what the OPEN among the operations opens, if there is one. kept is whether it outlives the Compound.
	open   *Open
	kept   bool
	access nfs4.Share
	// closeAt is the index of the CLOSE that ends open again, or 0.
	closeAt int
	// own marks a call of the client itself, which goes on during Close.
	own bool
	// urgent lets it take the slot that is kept for the lease, and reportsDelay leaves GRACE and DELAY to the caller.
	urgent, reportsDelay bool
	// changes is whether it may change a file, and files are those that it names by handle.
	changes bool
	files   []string
	wish    delegationWish
	// began is when Do did.
	began time.Duration
	tally tally

	used    rpc.Result
	reply   nfs4.CompoundRes
	results xdr.Decoder
	// next is the index of the result that results is at.
	next int
}

// A stateidUse is a place in the call's Head for the stateid of an open, which may change from one try to the next.
type stateidUse struct {
	at, op int
	open   *Open
	sent   *openState
	// owner is set if sent is the stateid of its locks.
	owner *LockOwner
}

var compounds = sync.Pool{New: func() any { return new(Compound) }}

var compoundProcedure = rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Number: nfs4.ProcCompound}

// Begin returns a Compound that holds only SEQUENCE.
func (c *Client) Begin(credential rpc.Credential) *Compound {
	x := c.beginAlone(credential)
	x.sequenceAt = len(x.coder.Out) + 4
	x.Op(nfs4.OpSequence, new(nfs4.SequenceArgs).Code)
	x.room += sequenceResult - smallResult
	return x
}

// beginAlone returns an empty Compound, for an operation that goes without a session.
func (c *Client) beginAlone(credential rpc.Credential) *Compound {
	c.active.Add(1)
	x := compounds.Get().(*Compound)
	x.client, x.credential, x.room = c, credential, rpc.MaxReplyHeaderSize+12
	x.coder.Out = rpc.AppendCall(x.call.Head, compoundProcedure, credential)
	(&nfs4.CompoundArgs{Minor: c.minor}).Code(&x.coder)
	x.countAt = len(x.coder.Out) - 4
	return x
}

func (c *Client) beginOwn(credential rpc.Credential) *Compound {
	x := c.Begin(credential)
	x.own = true
	return x
}

// End frees x, and with it the views that its results have given. It closes what x has opened, unless Keep has taken that.
func (x *Compound) End() {
	if x.open != nil && !x.kept {
		x.open.Release()
	}
	x.client.active.Add(-1)
	clear(x.stateids)
	clear(x.files)
	*x = Compound{
		call: rpc.Call{Head: x.call.Head[:0], Tail: x.call.Tail[:0], Reply: x.call.Reply},
		ops:  x.ops[:0], stateids: x.stateids[:0], files: x.files[:0],
	}
	compounds.Put(x)
}

// Op adds an operation. args is nil if it has none.
func (x *Compound) Op(op nfs4.Op, args CodeFunc) {
	if x.firstChange == 0 && (op.Modifies() || op == nfs4.OpOpen || op == nfs4.OpClose || op == nfs4.OpLock || op == nfs4.OpLockU) {
		x.firstChange = len(x.ops)
	}
	x.changes = x.changes || op.Modifies()
	x.ops, x.coder.Out = append(x.ops, op), xdr.AppendUint32(x.coder.Out, uint32(op))
	if x.room += resultHeader; op.HasResult() {
		x.room += smallResult
	}
	if args != nil {
		args(&x.coder)
	}
}

// OpWith adds an operation whose arguments begin with a stateid for each of opens. Do fills those in. A nil open stands
// for the anonymous stateid.
func (x *Compound) OpWith(op nfs4.Op, args CodeFunc, opens ...*Open) {
	const stateidSize = 16
	for i, o := range opens {
		if o != nil {
			x.stateids = append(x.stateids, stateidUse{at: len(x.coder.Out) + 4 + i*stateidSize, op: len(x.ops), open: o})
		}
	}
	x.Op(op, args)
}

// PutFH makes handle the current file. The empty one stands for the server's root.
func (x *Compound) PutFH(handle string) {
	if handle == "" {
		x.Op(nfs4.OpPutRootFH, nil)
	} else {
		x.OpNamed(nfs4.OpPutFH, handle)
		x.files = append(x.files, handle)
	}
}

// OpNamed adds an operation whose one argument is a string.
func (x *Compound) OpNamed(op nfs4.Op, name string) {
	x.Op(op, nil)
	x.coder.Out = xdr.AppendOpaque(x.coder.Out, name)
}

// Room makes room in the reply for a result that is not small.
func (x *Compound) Room(bytes int) { x.room += bytes }

// Payload gives the data of the WRITE that has just been added.
func (x *Compound) Payload(p []byte) {
	x.call.Head, x.call.Payload = x.coder.Out, p
	x.coder.Out, x.afterPayload = x.call.Tail, true
}

// Sink gives room for the data of a READ. The operations before that must have no results.
func (x *Compound) Sink(p []byte) { x.call.Sink, x.call.Locate = p, locateReadData }

// Direct says which server address to prefer, as the fields of [rpc.Call] do.
func (x *Compound) Direct(server rpc.ServerID, affinity uint64) {
	x.call.Server, x.call.Affinity = server, affinity
}

// Used returns what the transport said of the reply.
func (x *Compound) Used() rpc.Result { return x.used }

// seal ends the adding of operations.
func (x *Compound) seal() {
	if x.afterPayload {
		x.call.Tail = x.coder.Out
	} else {
		x.call.Head = x.coder.Out
	}
	binary.BigEndian.PutUint32(x.call.Head[x.countAt:], uint32(len(x.ops)))
	x.call.Reply = slices.Grow(x.call.Reply[:0], x.room)[:x.room]
}

// overwrite returns a coder that writes over the call's Head from an offset on.
func (x *Compound) overwrite(at int) nfs4.Coder { return nfs4.Coder{Out: x.call.Head[:at]} }

// takeReply checks the start of a reply, and leaves x at its first result.
func (x *Compound) takeReply(used rpc.Result) error {
	results, err := rpc.ParseReply(x.call.Reply[:used.ReplyLen])
	if err != nil {
		return err
	}
	x.used, x.results, x.next = used, xdr.NewDecoder(results), 0
	x.coder.In = &x.results
	x.reply.Code(&x.coder)
	count, sent := uint64(x.reply.Count), uint64(len(x.ops))
	switch last := x.ops[len(x.ops)-1]; {
	case x.results.Err() != nil:
		return protocolError(last, x.results.Err().Error())
	case count > sent || count < sent && x.reply.Status == nfs4.OK:
		return protocolError(last, fmt.Sprintf("the reply has %d results for %d operations", count, sent))
	}
	return nil
}

// failedAt returns the index of the operation that failed, or the number of operations if none did.
func (x *Compound) failedAt() int {
	if x.reply.Status == nfs4.OK {
		return len(x.ops)
	}
	return max(int(x.reply.Count)-1, 0)
}

// Result moves on to the next operation that is op, and decodes its result unless that is nil. It passes over operations
// that have no result. If that one or an earlier one has failed, it returns the [nfs4.Status].
func (x *Compound) Result(op nfs4.Op, result CodeFunc) error {
	for x.next < x.failedAt() {
		sent := x.ops[x.next]
		x.next++
		got, status := nfs4.Op(x.results.Uint32()), nfs4.Status(x.results.Uint32())
		if x.results.Err() == nil && (got != sent || status != nfs4.OK) {
			x.results.Fail(fmt.Errorf("the result is that of %v, with status %d", got, uint32(status)))
		}
		if sent == op && result != nil {
			result(&x.coder)
		}
		if err := x.results.Err(); err != nil {
			return protocolError(sent, err.Error())
		}
		if sent == op {
			return nil
		}
	}
	// An operation that fails still has a header. If that is cut short, its start may have been taken for the data of a READ.
	if x.reply.Status == nfs4.OK || x.reply.Count > 0 && len(x.results.Rest()) < resultHeader {
		return protocolError(op, "the reply has no such result")
	}
	return x.reply.Status
}

// Succeeded returns the number of added operations that succeeded.
func (x *Compound) Succeeded() int { return x.failedAt() - 1 }

var locateReadData = rpc.LocateInResults(func(results []byte) (offset int, ok bool) {
	d := xdr.NewDecoder(results)
	d.Uint32() // The status of the whole may be that of a later operation.
	d.Opaque(nfs4.MaxOpaque)
	for range d.Uint32() {
		op, status := nfs4.Op(d.Uint32()), nfs4.Status(d.Uint32())
		switch {
		case d.Err() != nil || status != nfs4.OK:
			return 0, false
		case op == nfs4.OpSequence:
			d.Fixed(sequenceResult)
		case op == nfs4.OpRead:
			d.Uint32() // Whether the file ends.
			return len(results) - len(d.Rest()), d.Err() == nil
		case op.HasResult():
			return 0, false
		}
	}
	return 0, false
})

// Modifies reports whether x has an operation that changes the file system, other than an OPEN.
func (x *Compound) Modifies() bool { return slices.ContainsFunc(x.ops, nfs4.Op.Modifies) }

// Changes reports whether x may change a file, as an OPEN that creates does too. Do then returns the delegations of the files
// that x names by handle. The caller must see to any other.
func (x *Compound) Changes() bool { return x.changes }
