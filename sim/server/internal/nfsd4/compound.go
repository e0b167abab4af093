package nfsd4

import (
	"encoding/binary"
	"math"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

const (
	// maxOps is the most operations that run. Like Linux, the server drops any more without a word.
	maxOps = 50
	// lastOp41 is the highest operation of version 4.1.
	lastOp41 = nfs4.OpReclaimComplete
	// changeResultSize bounds the result of an operation that changes something, which does not start without that room.
	changeResultSize = 128
)

// A cursor is the current or the saved file handle, with the stateid that goes with it (RFC 8881 §16.2.3.1).
type cursor struct {
	file    nfs3.Handle
	stateid nfs4.Stateid
}

// A compound is one call while it runs.
type compound struct {
	*Server
	call    *svc.Call
	user    memfs.User
	decoder xdr.Decoder
	// in reads the arguments. out holds the reply, which goes back to call at the end.
	in, out nfs4.Coder
	// start is where the results begin in the reply.
	start        int
	minor, count uint32

	// session and slot are set by a SEQUENCE that has taken the slot.
	session *session
	slot    *slot
	// limit is the most that the reply may hold, and tooBig the status of an operation that goes beyond it.
	limit  int
	tooBig nfs4.Status
	// replayed says that the reply is a whole one from a slot, and uncached that the slot has none.
	replayed, uncached bool

	current, saved cursor
	// bulkAt is where the data of the first READ or READLINK belongs in the reply, or zero.
	bulkAt int
	// backing is the call's block, until a WRITE has offered it to a file.
	backing *block.Block
	// uid, gid and handle are room for the attributes of one file.
	uid, gid [10]byte
	handle   [nfs3.MaxHandle]byte
}

var compounds = sync.Pool{New: func() any { return new(compound) }}

func (s *Server) serve(c *svc.Call) rpc.AcceptStat {
	if c.Procedure.Number != nfs4.ProcCompound {
		return rpc.ProcUnavail
	}
	x, _ := compounds.Get().(*compound)
	defer func() {
		*x = compound{}
		compounds.Put(x)
	}()
	x.Server, x.call, x.backing, x.limit = s, c, c.Backing, math.MaxInt32
	x.user = memfs.User{UID: c.Credential.UID, GID: c.Credential.GID, Groups: c.Credential.Groups}
	x.decoder, x.in.In, x.out.Out, x.start = xdr.NewDecoder(c.Args), &x.decoder, c.Reply, len(c.Reply)

	var a nfs4.CompoundArgs
	if a.Code(&x.in); x.malformed() {
		return rpc.GarbageArgs
	}
	s.compounds.Add(1)
	x.minor, x.count = a.Minor, min(a.Count, maxOps)
	x.run(a.Tag)
	c.Reply = x.out.Out
	return rpc.Success
}

func (x *compound) run(tag []byte) {
	r := nfs4.CompoundRes{Tag: tag}
	r.Code(&x.out)
	countAt := len(x.out.Out) - 4
	served := x.minor == 1 && x.config.Minor1 || x.minor == 2 && x.config.Minor2
	r.Status = refuseIf(!served, nfs4.ErrMinorVersMismatch)
	for ; r.Status == nfs4.OK && r.Count < x.count; r.Count++ {
		if r.Status = x.step(r.Count); x.replayed {
			return
		}
	}
	binary.BigEndian.PutUint32(x.out.Out[x.start:], uint32(r.Status))
	binary.BigEndian.PutUint32(x.out.Out[countAt:], r.Count)
	if x.slot != nil {
		x.releaseSlot(r)
	}
}

// step runs the next operation, and appends its result.
func (x *compound) step(index uint32) nfs4.Status {
	op := nfs4.Op(x.decoder.Uint32())
	if op < nfs4.OpAccess || op >= nfs4.NumOps || x.minor == 1 && op > lastOp41 {
		op = nfs4.OpIllegal
	}
	x.out.Out = xdr.AppendWords(x.out.Out, uint32(op), 0)
	body := len(x.out.Out)
	status := x.admit(op, index)
	if failure := x.call.Failure; status == nfs4.OK && index == failure.Op {
		status = nfs4.Status(failure.Status)
	}
	if status == nfs4.OK {
		status = x.perform(op)
		if x.replayed {
			return status
		}
		if !x.uncached {
			x.operations[op].Add(1)
		}
	}
	// SEQUENCE and READ see to their own room.
	if status == nfs4.OK && op != nfs4.OpSequence && op != nfs4.OpRead && x.room() < 0 {
		status = x.tooBig
	}
	if status != nfs4.OK {
		if status != nfs4.ErrDenied { // That is followed by the lock that is in the way.
			x.out.Out = x.out.Out[:body]
		}
		binary.BigEndian.PutUint32(x.out.Out[body-4:], uint32(status))
		if op == nfs4.OpSetattr {
			new(nfs4.Bitmap).Code(&x.out)
		}
	}
	return status
}

func (x *compound) perform(op nfs4.Op) nfs4.Status {
	if op.Modifies() {
		x.changing.RLock()
		defer x.changing.RUnlock()
	}
	return operations[op](x)
}

// admit checks that op may run at this place in the call.
func (x *compound) admit(op nfs4.Op, index uint32) nfs4.Status {
	switch {
	case x.malformed():
		return nfs4.ErrBadXDR
	case op == nfs4.OpIllegal:
		return nfs4.ErrOpIllegal
	case x.uncached:
		return nfs4.ErrRetryUncachedRep
	case op == nfs4.OpSequence:
		return refuseIf(index > 0, nfs4.ErrSequencePos)
	case index == 0 && needsSession(op):
		return nfs4.ErrOpNotInSession
	case index == 0 && x.count > 1:
		return nfs4.ErrNotOnlyOp
	case x.unsupported[op]:
		return nfs4.ErrNotSupp
	case needsFile(op) && x.current.file.IsZero():
		return nfs4.ErrNoFileHandle
	case (op.Modifies() || op == nfs4.OpOpen || op == nfs4.OpLock || op == nfs4.OpLockU) && x.room() < changeResultSize:
		return x.tooBig
	}
	return nfs4.OK
}

func needsSession(op nfs4.Op) bool {
	switch op {
	case nfs4.OpExchangeID, nfs4.OpCreateSession, nfs4.OpBindConn, nfs4.OpDestroySession, nfs4.OpDestroyClientID:
		return false
	default:
		return true
	}
}

func needsFile(op nfs4.Op) bool {
	switch op {
	case nfs4.OpPutFH, nfs4.OpPutRootFH, nfs4.OpRestoreFH, nfs4.OpFreeStateid, nfs4.OpTestStateid, nfs4.OpReclaimComplete:
		return false
	default:
		return needsSession(op)
	}
}

// operations holds a method for each known operation. It decodes the arguments, and appends what follows a status of OK.
var operations = [nfs4.NumOps]func(*compound) nfs4.Status{
	nfs4.OpExchangeID: (*compound).exchangeID, nfs4.OpDestroyClientID: (*compound).destroyClientID,
	nfs4.OpCreateSession: (*compound).createSession, nfs4.OpDestroySession: (*compound).destroySession,
	nfs4.OpSequence: (*compound).sequence, nfs4.OpReclaimComplete: (*compound).reclaimComplete,
	nfs4.OpBindConn: (*compound).bindConn,

	nfs4.OpOpen: (*compound).open, nfs4.OpClose: (*compound).close, nfs4.OpDelegReturn: (*compound).delegReturn,
	nfs4.OpLock: (*compound).lock, nfs4.OpLockT: (*compound).lockTest, nfs4.OpLockU: (*compound).unlock,
	nfs4.OpFreeStateid: (*compound).freeStateid, nfs4.OpTestStateid: (*compound).testStateid,

	nfs4.OpPutFH: (*compound).putFH, nfs4.OpPutRootFH: (*compound).putRootFH, nfs4.OpGetFH: (*compound).getFH,
	nfs4.OpSaveFH: (*compound).saveFH, nfs4.OpRestoreFH: (*compound).restoreFH,
	nfs4.OpLookup: (*compound).lookup, nfs4.OpLookupP: (*compound).lookupParent,
	nfs4.OpCreate: (*compound).create, nfs4.OpLink: (*compound).link, nfs4.OpRemove: (*compound).remove,
	nfs4.OpRename: (*compound).rename, nfs4.OpReaddir: (*compound).readdir, nfs4.OpReadlink: (*compound).readlink,

	nfs4.OpAccess: (*compound).access, nfs4.OpGetattr: (*compound).getattr, nfs4.OpSetattr: (*compound).setattr,
	nfs4.OpVerify: (*compound).verify, nfs4.OpNVerify: (*compound).nverify,

	nfs4.OpRead: (*compound).read, nfs4.OpWrite: (*compound).write, nfs4.OpCommit: (*compound).commit,
	nfs4.OpAllocate: (*compound).allocate, nfs4.OpDeallocate: (*compound).deallocate,
	nfs4.OpSeek: (*compound).seek, nfs4.OpCopy: (*compound).copy,

	nfs4.OpGetXattr: (*compound).getXattr, nfs4.OpSetXattr: (*compound).setXattr,
	nfs4.OpListXattrs: (*compound).listXattrs, nfs4.OpRemoveXattr: (*compound).removeXattr,
}

func (x *compound) malformed() bool { return x.decoder.Err() != nil }

// room returns how many more bytes the reply may hold.
func (x *compound) room() int { return x.limit - len(x.out.Out) - x.call.BulkLen() }

// placeBulk says that the reply now ends with the length word of the call's Bulk.
func (x *compound) placeBulk() {
	x.bulkAt, x.call.Reply = len(x.out.Out), x.out.Out
	x.call.PlaceBulk()
	x.out.Out = x.call.Reply
}

func refuseIf(refused bool, status nfs4.Status) nfs4.Status {
	if refused {
		return status
	}
	return nfs4.OK
}
