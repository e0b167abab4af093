package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// Always is the Times of a fault that never stops.
const Always = -1

// A Trigger says when a fault fires. The zero value means at the first chance, once.
type Trigger struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Procedure narrows a fault at the server to one NFS procedure, by the RFC's name: "READ", "WRITE" and so on.
	// In version 4 it names an operation, and takes each COMPOUND that has it. Without it the fault takes calls of any
	// program, except for NULL.
	Procedure string
	// RPC narrows it to one procedure of any program, by the three numbers, in place of Procedure.
	RPC rpc.Procedure
	// Path narrows it to the calls of NFS that act on one file or directory, given by its path in the export: those with
	// its handle, and those with its name in its parent. It need not exist yet, and symbolic links are not followed.
	Path string
	// Node narrows a fault at the server or at a handshake to one of [Harness.Nodes].
	Node *Node
	// Op narrows a fault at a work request to one kind.
	Op verbs.Opcode
	// Skip is how many chances to let pass first.
	Skip int
	// Times is how many chances in a row to take, or Always. Zero means one.
	Times int
}

// A faultPoint is one chance to inject a fault: a particular call, work request, registration, dial or handshake.
type faultPoint struct {
	site     site
	exchange *server.Exchange // At siteCall.
	compound *compound        // At siteCall.
	node     *Node            // At siteCall and siteHandshake.
	op       verbs.Opcode     // At siteRequest.
}

// namesOf returns the name of a call's procedure, or those of its operations.
func namesOf(x *server.Exchange) []string {
	switch p := x.Procedure; {
	case p == compoundProcedure:
		c := compoundOf(x)
		return c.names()
	case p.Program != nfs3.Program && p.Number != 0:
		return []string{fmt.Sprintf("procedure %d of program %d", p.Number, p.Program)}
	default:
		return []string{nfs3.Proc(p.Number).String()}
	}
}

func (o faultPoint) String() string {
	if o.node != nil && len(o.node.harness.Nodes) > 1 {
		return o.what() + " on " + o.node.Address
	}
	return o.what()
}

func (o faultPoint) what() string {
	switch o.site {
	case siteCall:
		return fmt.Sprintf("%s with XID %#x", strings.Join(namesOf(o.exchange), " "), o.exchange.Call.XID)
	case siteRequest:
		return o.op.String()
	case siteRegistration:
		return "a registration"
	case siteHandshake:
		return "a handshake"
	default:
		return "a dial"
	}
}

func (t Trigger) matches(o faultPoint) bool {
	switch {
	case t.Node != nil && t.Node != o.node:
		return false
	case o.site == siteRequest:
		return t.Op == 0 || t.Op == o.op
	case o.site != siteCall:
		return true
	}
	switch x := o.exchange; {
	case t.RPC != rpc.Procedure{} && t.RPC != x.Procedure:
		return false
	case t.Procedure == "" && t.Path == "":
		// A client that mounts over TCP should get as far as NFS.
		return t.RPC != rpc.Procedure{} || x.Procedure.Number != 0 && (!x.TCP || x.Procedure.Program != mount3.Program)
	case isCompound(x):
		return len(t.matchingOps(o)) > 0
	default:
		return (t.Procedure == "" || namesOf(x)[0] == t.Procedure) &&
			(t.Path == "" || sharePlace(placesOfCall(x), placesOfPath(o.node.Server, t.Path)))
	}
}

// matchingOps returns the indexes of the operations of a COMPOUND that have the trigger's Procedure and Path.
func (t Trigger) matchingOps(o faultPoint) (indexes []int) {
	var places []place
	if t.Path != "" {
		places = placesOfPath(o.node.Server, t.Path)
	}
	for i, op := range o.compound.ops {
		if (t.Procedure == "" || t.Procedure == op.String()) && (t.Path == "" || sharePlace(o.compound.places[i], places)) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// preamble is the operations that only prepare for others.
var preamble = []nfs4.Op{nfs4.OpSequence, nfs4.OpPutFH, nfs4.OpPutRootFH, nfs4.OpSaveFH, nfs4.OpRestoreFH}

// aim returns f as it would fire at o under the trigger, and false if it would not.
func (t Trigger) aim(f Fault, o faultPoint) (Fault, bool) {
	if !f.suits(o) || !t.matches(o) {
		return f, false
	}
	if !f.failsOp || !isCompound(o.exchange) {
		return f, true
	}
	for _, f.op = range t.matchingOps(o) {
		if ops := o.compound.ops; t.Procedure != "" || ops[0] == nfs4.OpSequence && !slices.Contains(preamble, ops[f.op]) {
			return f, true
		}
	}
	return f, false
}
