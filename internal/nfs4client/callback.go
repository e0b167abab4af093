package nfs4client

import (
	"context"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// backLimits is what the client offers for callbacks: CB_SEQUENCE and one more operation, one call at a time. The sizes
// fit inline on any connection.
var backLimits = nfs4.Channel{MaxRequest: 1024, MaxResponse: 1024, MaxOps: 2, Slots: 1}

// answer serves a callback (RFC 8881 §20). It never waits: whatever needs a call goes on in the background.
func (b *Backchannel) answer(_ context.Context, call rpc.Callback) ([]byte, error) {
	switch p := call.Procedure; {
	case p.Program != nfs4.CallbackProgram:
		return nil, &rpc.AcceptError{Stat: rpc.ProgUnavail}
	case p.Version != nfs4.CallbackVersion:
		return nil, &rpc.AcceptError{Stat: rpc.ProgMismatch, Low: nfs4.CallbackVersion, High: nfs4.CallbackVersion}
	case p.Number == 0:
		return nil, nil
	case p.Number != nfs4.ProcCompound:
		return nil, &rpc.AcceptError{Stat: rpc.ProcUnavail}
	}
	args := xdr.NewDecoder(call.Args)
	cb := callback{client: b.client.Load(), in: nfs4.Coder{In: &args}}
	var header nfs4.CallbackArgs
	if header.Code(&cb.in); args.Err() != nil {
		return nil, &rpc.AcceptError{Stat: rpc.GarbageArgs}
	}
	res := nfs4.CompoundRes{Tag: header.Tag}
	if header.Minor != 1 && header.Minor != 2 {
		res.Status = nfs4.ErrMinorVersMismatch
	}
	var results []byte
	for ; res.Status == nfs4.OK && res.Count < header.Count; res.Count++ {
		op := nfs4.CallbackOp(args.Uint32())
		if op < nfs4.CallbackGetattr || op > nfs4.CallbackOffload {
			op = nfs4.CallbackIllegal
		}
		cb.out.Out = nil
		res.Status = cb.run(op, res.Count)
		results = append(xdr.AppendWords(results, uint32(op), uint32(res.Status)), cb.out.Out...)
	}
	var reply nfs4.Coder
	res.Code(&reply)
	return append(reply.Out, results...), nil
}

// A callback is one CB_COMPOUND while it runs.
type callback struct {
	client *Client // nil before there is one
	// session is set by CB_SEQUENCE.
	session *session
	in, out nfs4.Coder
}

func (cb *callback) decode(args CodeFunc) bool {
	args(&cb.in)
	return cb.in.In.Err() == nil
}

func (cb *callback) run(op nfs4.CallbackOp, index uint32) nfs4.Status {
	switch {
	case cb.in.In.Err() != nil:
		return nfs4.ErrBadXDR
	case op == nfs4.CallbackIllegal:
		return nfs4.ErrOpIllegal
	case op == nfs4.CallbackSequence && index > 0:
		return nfs4.ErrSequencePos
	case op != nfs4.CallbackSequence && index == 0:
		return nfs4.ErrOpNotInSession
	case index >= backLimits.MaxOps:
		return nfs4.ErrTooManyOps
	}
	switch op {
	case nfs4.CallbackSequence:
		if a := new(nfs4.CallbackSequenceArgs); cb.decode(a.Code) {
			return cb.sequence(a)
		}
	case nfs4.CallbackRecall:
		if a := new(nfs4.RecallArgs); cb.decode(a.Code) {
			return cb.client.recall(string(a.File), a.Stateid, cb.session.epoch)
		}
	case nfs4.CallbackRecallAny:
		if a := new(nfs4.RecallAnyArgs); cb.decode(a.Code) {
			const readDelegations = 0
			if a.Kinds.Has(readDelegations) {
				cb.client.keepDelegations(a.Keep)
			}
			return nfs4.OK
		}
	case nfs4.CallbackNotifyLock:
		if a := new(nfs4.NotifyLockArgs); cb.decode(a.Code) {
			cb.client.wakeLockWaiters(string(a.File))
			return nfs4.OK
		}
	default:
		return nfs4.ErrNotSupp
	}
	return nfs4.ErrBadXDR
}

// sequence keeps no reply for a repeat, and takes any number, because each operation is safe to run again.
func (cb *callback) sequence(a *nfs4.CallbackSequenceArgs) nfs4.Status {
	if cb.client == nil {
		return nfs4.ErrBadSession
	}
	switch cb.session = cb.client.session.Load(); {
	case cb.session == nil: // The reply to CREATE_SESSION may be on its way.
		return nfs4.ErrDelay
	case cb.session.id != a.Session:
		return nfs4.ErrBadSession
	case a.Slot >= backLimits.Slots:
		return nfs4.ErrBadSlot
	}
	(&nfs4.CallbackSequenceRes{Session: a.Session, Sequence: a.Sequence, Slot: a.Slot}).Code(&cb.out)
	return nfs4.OK
}
