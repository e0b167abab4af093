package harness

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/statusname"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// unplayable names the statuses that need more than a status in their reply, such as the other owner's lock for DENIED.
var unplayable = strings.Fields("DENIED CLID_INUSE LAYOUTTRYLATER OFFLOAD_NO_REQS OP_ILLEGAL MINOR_VERS_MISMATCH")

// statusNamed returns a status's number in each version, or zero in one that lacks it. Either version's name will do.
func statusNamed(name string) (v3, v4 uint32) {
	for _, names := range []map[uint32]string{statusname.Version3, statusname.Version4} {
		for status := range names {
			if names[status] != name || slices.Contains(unplayable, name) {
				continue
			}
			if statusname.Version3[status] != "" {
				v3 = status
			}
			if statusname.Version4[status] != "" {
				v4 = status
			}
		}
	}
	return v3, v4
}

// FailWith has the server answer a call of NFS with an error instead of carrying it out. The status is the RFC's name,
// such as "STALE", "DQUOT", "ACCES" or "JUKEBOX", with or without NFS3ERR_, NFS4ERR_ or errno's E before it. One that only
// one version has leaves the calls of the other alone. A resent call that has run gets its first reply, as ever.
//
// In version 4 the operation that the [Trigger] names fails, or else the first that does more than pick a slot or a file
// handle. Those before it run, so the slot moves on unless SEQUENCE itself fails.
func FailWith(status string) Fault {
	var v3, v4 uint32
	for _, prefix := range []string{"", "E", "NFS3ERR_", "NFS4ERR_"} {
		if name, ok := strings.CutPrefix(status, prefix); ok && v3|v4 == 0 {
			v3, v4 = statusNamed(name)
		}
	}
	f := AtServer("fail with "+status, func(x *Exchange) {
		x.FailWith(max(v3, v4), x.op)
		x.failed = true
		x.Serve()
	}).needing(func(x *server.Exchange) bool {
		return v3 != 0 && isVersion3(x) && x.Procedure.Number != 0 || v4 != 0 && isCompound(x)
	}).requiring(func(*Harness) error {
		if v3|v4 != 0 {
			return nil
		}
		return fmt.Errorf("the status is none of %s, nor one of version 4 other than %s",
			strings.Join(slices.Sorted(maps.Values(statusname.Version3)), ", "), strings.Join(unplayable, ", "))
	})
	f.failsOp = true
	return f
}
