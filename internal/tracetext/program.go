package tracetext

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/internal/wire/statusname"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const nfs3Prefix, nfs4Prefix = "NFS3ERR_", "NFS4ERR_"

// A program is what is known of one version of an RPC program.
type program struct {
	name string
	// procedures holds their names, by number.
	procedures []string
	// statusPrefix begins the names of the statuses. It is empty if the results do not begin with a status.
	statusPrefix string
	// operations lists those of a COMPOUND. It is nil for a program without them.
	operations func(*rpc.Trace) []string
}

var (
	nfs3Procedures = func() (names []string) {
		for p := range nfs3.Proc(nfs3.NumProcs) {
			names = append(names, p.String())
		}
		return names
	}()
	aclProcedures     = strings.Fields("NULL GETACL SETACL")
	nfs4Procedures    = strings.Fields("NULL COMPOUND")
	mountProcedures   = strings.Fields("NULL MNT DUMP UMNT UMNTALL EXPORT")
	portmapProcedures = strings.Fields("NULL SET UNSET GETPORT")
	rpcbindProcedures = strings.Fields("NULL SET UNSET GETADDR")
	acceptStats       = strings.Fields("SUCCESS PROG_UNAVAIL PROG_MISMATCH PROC_UNAVAIL GARBAGE_ARGS SYSTEM_ERR")
)

func programOf(t *rpc.Trace) program {
	p := t.Procedure
	is := func(program, version uint32) bool { return p.Program == program && p.Version == version }
	switch {
	case is(nfs3.Program, nfs3.Version):
		return program{"NFS3", nfs3Procedures, nfs3Prefix, nil}
	case is(nfs3.ACLProgram, nfs3.Version):
		return program{"NFSACL", aclProcedures, nfs3Prefix, nil}
	case is(nfs4.Program, nfs4.Version):
		return program{"NFS4", nfs4Procedures, nfs4Prefix, operations}
	case is(nfs4.CallbackProgram, nfs4.CallbackVersion):
		return program{"CB", nfs4Procedures, nfs4Prefix, callbackOperations}
	case is(mount3.Program, mount3.Version) && p.Number == mount3.ProcMnt:
		return program{"MOUNT", mountProcedures, "MNT3ERR_", nil}
	case is(mount3.Program, mount3.Version):
		return program{name: "MOUNT", procedures: mountProcedures}
	case is(portmap.Program, portmap.Version):
		return program{name: "PORTMAP", procedures: portmapProcedures}
	case is(portmap.Program, portmap.VersionRpcbind):
		return program{name: "RPCBIND", procedures: rpcbindProcedures}
	}
	return program{name: fmt.Sprintf("%d.%d", p.Program, p.Version)}
}

// nameOf returns names[n], or n in decimal if there is no such name.
func nameOf(names []string, n uint32) string {
	if uint64(n) < uint64(len(names)) {
		return names[n]
	}
	return strconv.FormatUint(uint64(n), 10)
}

// status names the outcome of a call in the lowest layer that failed: the transport, RPC or the program.
func (p program) status(t *rpc.Trace) string {
	switch {
	case t.Err != nil && t.Sends == 0:
		return "NOT_SENT"
	case t.Err != nil || len(t.Reply) == 0:
		return "FAILED"
	}
	results, err := rpc.ParseReply(t.Reply)
	if err != nil {
		return refusal(err)
	}
	if p.statusPrefix == "" || t.Procedure.Number == 0 {
		return "OK"
	}
	d := xdr.NewDecoder(results)
	switch status := d.Uint32(); {
	case d.Err() != nil:
		return "MALFORMED"
	case status == 0:
		return "OK"
	case p.operations != nil:
		return statusName(p.statusPrefix, status) + failedOperation(results, p.operations(t))
	default:
		return statusName(p.statusPrefix, status)
	}
}

// statusName returns the RFC's name of a status other than OK, or prefix and its number. MOUNT numbers them as version 3 does.
func statusName(prefix string, status uint32) string {
	names := statusname.Version3
	if prefix == nfs4Prefix {
		names = statusname.Version4
	}
	return prefix + cmp.Or(names[status], nameOf(nil, status))
}

// refusal names an error of [rpc.ParseReply] as RFC 5531 §9 does.
func refusal(err error) string {
	if e, ok := errors.AsType[*rpc.AcceptError](err); ok {
		return "RPC_" + nameOf(acceptStats, uint32(e.Stat))
	}
	if e, ok := errors.AsType[*rpc.AuthError](err); ok {
		return "RPC_AUTH_ERROR_" + nameOf(nil, uint32(e.Stat))
	}
	if _, ok := errors.AsType[*rpc.VersionError](err); ok {
		return "RPC_MISMATCH"
	}
	return "MALFORMED"
}
