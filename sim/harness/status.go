package harness

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nfsrdma/nfsrdma/sim/server"
)

// The statuses that a call can be failed with, by the names and numbers of RFC 1813 §2.6 and RFC 8881 §15.1. Those that
// carry a result, such as DENIED, are left out.
var (
	commonStatuses = map[string]uint32{
		"PERM": 1, "NOENT": 2, "IO": 5, "NXIO": 6, "ACCES": 13, "ACCESS": 13, "EXIST": 17, "XDEV": 18, "NOTDIR": 20, "ISDIR": 21,
		"INVAL": 22, "FBIG": 27, "NOSPC": 28, "ROFS": 30, "MLINK": 31, "NAMETOOLONG": 63, "NOTEMPTY": 66, "DQUOT": 69, "STALE": 70,
		"BADHANDLE": 10001, "BAD_COOKIE": 10003, "NOTSUPP": 10004, "TOOSMALL": 10005, "SERVERFAULT": 10006, "BADTYPE": 10007,
		"JUKEBOX": 10008, "DELAY": 10008,
	}
	version3Statuses = map[string]uint32{"NODEV": 19, "REMOTE": 71, "NOT_SYNC": 10002}
	version4Statuses = map[string]uint32{
		"EXPIRED": 10011, "LOCKED": 10012, "GRACE": 10013, "FHEXPIRED": 10014, "SHARE_DENIED": 10015, "WRONGSEC": 10016,
		"MOVED": 10019, "STALE_CLIENTID": 10022, "OLD_STATEID": 10024, "BAD_STATEID": 10025, "NO_GRACE": 10033,
		"OPENMODE": 10038, "DEADLOCK": 10045, "FILE_OPEN": 10046, "ADMIN_REVOKED": 10047, "BADSESSION": 10052, "BADSLOT": 10053,
		"SEQ_MISORDERED": 10063, "DEADSESSION": 10078, "DELEG_REVOKED": 10087,
	}
)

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
			v3, v4 = cmp.Or(commonStatuses[name], version3Statuses[name]), cmp.Or(commonStatuses[name], version4Statuses[name])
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
		var names []string
		for _, statuses := range []map[string]uint32{commonStatuses, version3Statuses, version4Statuses} {
			names = append(names, slices.Sorted(maps.Keys(statuses))...)
		}
		return fmt.Errorf("the status is none of %s", strings.Join(names, ", "))
	})
	f.failsOp = true
	return f
}
