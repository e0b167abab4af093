package tracetext

import (
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// maxOperations bounds a line, whatever count a peer sends.
	maxOperations = 256
	// undecoded stands for the operations behind one whose arguments are unknown or malformed.
	undecoded = "..."
)

// callbackNames begins with operation 3 (RFC 8881 §20, RFC 7862 §16).
var callbackNames = strings.Fields(`0 1 2 CB_GETATTR CB_RECALL CB_LAYOUTRECALL CB_NOTIFY CB_PUSH_DELEG CB_RECALL_ANY
	CB_RECALLABLE_OBJ_AVAIL CB_RECALL_SLOT CB_SEQUENCE CB_WANTS_CANCELLED CB_NOTIFY_LOCK CB_NOTIFY_DEVICEID CB_OFFLOAD`)

func operations(t *rpc.Trace) []string {
	d := xdr.NewDecoder(t.Args)
	in, dataApart := &nfs4.Coder{In: &d}, t.PayloadLen > 0
	var header nfs4.CompoundArgs
	header.Code(in)
	return listOperations(&d, header.Count, func(number uint32) string {
		op := nfs4.Op(number)
		if op == nfs4.OpWrite {
			var args nfs4.WriteArgs
			if args.Code(in); !dataApart {
				d.Fixed(int(min(args.Count, uint32(len(t.Args)))))
			}
			dataApart = false
		} else if nfs4.SkipArgs(op, in); !op.Known() {
			return nameOf(nil, number)
		}
		return op.String()
	})
}

func callbackOperations(t *rpc.Trace) []string {
	d := xdr.NewDecoder(t.Args)
	in := &nfs4.Coder{In: &d}
	var header nfs4.CallbackArgs
	header.Code(in)
	return listOperations(&d, header.Count, func(number uint32) string {
		switch nfs4.CallbackOp(number) {
		case nfs4.CallbackSequence:
			new(nfs4.CallbackSequenceArgs).Code(in)
		case nfs4.CallbackRecall:
			new(nfs4.RecallArgs).Code(in)
		case nfs4.CallbackRecallAny:
			new(nfs4.RecallAnyArgs).Code(in)
		case nfs4.CallbackNotifyLock:
			new(nfs4.NotifyLockArgs).Code(in)
		default:
			d.Fail(xdr.ErrBadValue)
		}
		return nameOf(callbackNames, number)
	})
}

// listOperations reads count operations from d. take passes over the arguments of one, and returns its name.
func listOperations(d *xdr.Decoder, count uint32, take func(number uint32) string) (names []string) {
	for i := range count {
		number := d.Uint32()
		if d.Err() != nil || i == maxOperations {
			return append(names, undecoded)
		}
		names = append(names, take(number))
	}
	return names
}

// failedOperation returns the field that names the last operation which has a result, or "" if that is not known.
func failedOperation(results []byte, names []string) string {
	d := xdr.NewDecoder(results)
	var header nfs4.CompoundRes
	if header.Code(&nfs4.Coder{In: &d}); d.Err() != nil || header.Count == 0 || uint64(header.Count) > uint64(len(names)) {
		return ""
	}
	return " at=" + names[header.Count-1]
}
