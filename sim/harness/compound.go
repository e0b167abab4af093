package harness

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

var compoundProcedure = rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Number: nfs4.ProcCompound}

// A compound is what the harness reads from a call of version 4. The zero value stands for any other call.
type compound struct {
	// ops ends with the first operation that cannot be decoded.
	ops []nfs4.Op
	// places holds, for each of ops, the files that it acts on.
	places   [][]place
	sequence nfs4.SequenceArgs
	// body is the encoded operations after SEQUENCE.
	body []byte
	// write is set for a WRITE to a file that the call names by its handle.
	write *writeRange
	// nameChange is the index of the first operation that changes a name, or zero.
	nameChange int
}

// compoundOf reads a call that has reached the server.
func compoundOf(x *server.Exchange) compound {
	if x.Procedure != compoundProcedure {
		return compound{}
	}
	return parseCompound(x.Args, x.Call.Proc == rpcrdma.ProcMsg && len(x.Call.Reads) > 0)
}

// parseCompound reads the arguments of a COMPOUND. dataApart says that they lack the data of the first WRITE.
func parseCompound(args []byte, dataApart bool) (c compound) {
	d := xdr.NewDecoder(args)
	in := &nfs4.Coder{In: &d}
	var header nfs4.CompoundArgs
	header.Code(in)
	var file nfs4.Handle
	var cursor cursor
	for i := 0; uint32(i) < header.Count && len(d.Rest()) > 0; i++ {
		op := nfs4.Op(d.Uint32())
		c.ops = append(c.ops, op)
		changesName := op == nfs4.OpCreate || op == nfs4.OpLink || op == nfs4.OpRemove || op == nfs4.OpRename
		var decoded arguments
		switch op {
		case nfs4.OpSequence:
			c.sequence.Code(in)
			c.body = d.Rest()
		case nfs4.OpPutFH:
			file.Code(in)
			decoded = &file
		case nfs4.OpWrite:
			var a nfs4.WriteArgs
			if a.Code(in); file != nil {
				c.write = &writeRange{string(file), a.Offset, uint64(a.Count)}
			}
			if !dataApart {
				d.Fixed(int(min(a.Count, uint32(len(args)))))
			}
			dataApart = false
		case nfs4.OpOpen:
			var a nfs4.OpenArgs
			a.Code(in)
			file, changesName, decoded = nil, a.Create, &a
		case nfs4.OpLookup, nfs4.OpLookupP, nfs4.OpPutRootFH, nfs4.OpRestoreFH, nfs4.OpCreate:
			file = nil
			fallthrough
		default:
			decoded = decodeArgs(op, in)
		}
		c.places = append(c.places, cursor.advance(op, decoded))
		if changesName && c.nameChange == 0 {
			c.nameChange = i
		}
	}
	return c
}

// arguments are those of an operation.
type arguments interface{ Code(*nfs4.Coder) }

// decodeArgs passes over the arguments of op, and returns them if they name a file.
func decodeArgs(op nfs4.Op, in *nfs4.Coder) (args arguments) {
	switch op {
	case nfs4.OpLink, nfs4.OpLookup, nfs4.OpRemove:
		args = new(nfs4.Name)
	case nfs4.OpCreate:
		args = new(nfs4.CreateArgs)
	case nfs4.OpRename:
		args = new(nfs4.RenameArgs)
	default:
		nfs4.SkipArgs(op, in)
		return nil
	}
	args.Code(in)
	return args
}

func (c *compound) has(op nfs4.Op) bool { return slices.Contains(c.ops, op) }

// names returns the RFC's names of the operations.
func (c *compound) names() (names []string) {
	for _, op := range c.ops {
		names = append(names, op.String())
	}
	return names
}

// outcomeOf returns the status of a COMPOUND's reply and the number of operations that succeeded, or false if it has none.
func outcomeOf(reply []byte) (_ nfs4.Status, succeeded int, ok bool) {
	results, _ := rpc.ParseReply(reply) // A refusal has no results, so they fail to decode.
	d := xdr.NewDecoder(results)
	var r nfs4.CompoundRes
	if r.Code(&nfs4.Coder{In: &d}); r.Status != nfs4.OK {
		r.Count = max(r.Count, 1) - 1
	}
	return r.Status, int(r.Count), d.Err() == nil
}
