// Package statusname has the RFCs' names for the errors of NFS, without the NFS3ERR_ or NFS4ERR_ before them.
package statusname

import (
	"maps"
	"strings"
)

// These map each status of a version, other than OK, to its name. They must not be changed.
var (
	Version3 = version3()
	Version4 = version4()
)

// errnoStatuses are those that NFS and MOUNT took from Unix.
var errnoStatuses = map[uint32]string{
	1: "PERM", 2: "NOENT", 5: "IO", 6: "NXIO", 13: "ACCES", 17: "EXIST", 18: "XDEV", 19: "NODEV", 20: "NOTDIR", 21: "ISDIR",
	22: "INVAL", 27: "FBIG", 28: "NOSPC", 30: "ROFS", 31: "MLINK", 63: "NAMETOOLONG", 66: "NOTEMPTY", 69: "DQUOT",
	70: "STALE", 71: "REMOTE",
}

const firstOwnStatus = 10001

// ownStatuses begins at firstOwnStatus, with ten in every two lines (RFC 1813 §2.6, RFC 8881 §15.1, RFC 7862 §11.1,
// RFC 8276 §8.3). Version 3 has only the first eight.
var ownStatuses = strings.Fields(`
	BADHANDLE NOT_SYNC BAD_COOKIE NOTSUPP TOOSMALL
		SERVERFAULT BADTYPE DELAY SAME DENIED
	EXPIRED LOCKED GRACE FHEXPIRED SHARE_DENIED
		WRONGSEC CLID_INUSE RESOURCE MOVED NOFILEHANDLE
	MINOR_VERS_MISMATCH STALE_CLIENTID STALE_STATEID OLD_STATEID BAD_STATEID
		BAD_SEQID NOT_SAME LOCK_RANGE SYMLINK RESTOREFH
	LEASE_MOVED ATTRNOTSUPP NO_GRACE RECLAIM_BAD RECLAIM_CONFLICT
		BADXDR LOCKS_HELD OPENMODE BADOWNER BADCHAR
	BADNAME BAD_RANGE LOCK_NOTSUPP OP_ILLEGAL DEADLOCK
		FILE_OPEN ADMIN_REVOKED CB_PATH_DOWN BADIOMODE BADLAYOUT
	BAD_SESSION_DIGEST BADSESSION BADSLOT COMPLETE_ALREADY CONN_NOT_BOUND_TO_SESSION
		DELEG_ALREADY_WANTED BACK_CHAN_BUSY LAYOUTTRYLATER LAYOUTUNAVAILABLE NOMATCHING_LAYOUT
	RECALLCONFLICT UNKNOWN_LAYOUTTYPE SEQ_MISORDERED SEQUENCE_POS REQ_TOO_BIG
		REP_TOO_BIG REP_TOO_BIG_TO_CACHE RETRY_UNCACHED_REP UNSAFE_COMPOUND TOO_MANY_OPS
	OP_NOT_IN_SESSION HASH_ALG_UNSUPP 10073 CLIENTID_BUSY PNFS_IO_HOLE
		SEQ_FALSE_RETRY BAD_HIGH_SLOT DEADSESSION ENCR_ALG_UNSUPP PNFS_NO_LAYOUT
	NOT_ONLY_OP WRONG_CRED WRONG_TYPE DIRDELEG_UNAVAIL REJECT_DELEG
		RETURNCONFLICT DELEG_REVOKED PARTNER_NOTSUPP PARTNER_NO_AUTH UNION_NOTSUPP
	OFFLOAD_DENIED WRONG_LFS BADLABEL OFFLOAD_NO_REQS NOXATTR
		XATTR2BIG`)

func version3() map[uint32]string {
	const jukebox = 10008
	names := withOwn(ownStatuses[:jukebox-firstOwnStatus])
	names[jukebox] = "JUKEBOX"
	return names
}

func version4() map[uint32]string {
	const access, noDevice, remote, notSync, unassigned = 13, 19, 71, 10002, 10073
	names := withOwn(ownStatuses)
	names[access] = "ACCESS"
	for _, status := range []uint32{noDevice, remote, notSync, unassigned} {
		delete(names, status)
	}
	return names
}

// withOwn returns errnoStatuses, and own from firstOwnStatus on.
func withOwn(own []string) map[uint32]string {
	names := maps.Clone(errnoStatuses)
	for i, name := range own {
		names[firstOwnStatus+uint32(i)] = name
	}
	return names
}
