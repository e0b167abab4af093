package nfs4

import "strconv"

// A Status is a value of nfsstat4 (RFC 8881 §15). Those that version 3 has too have the same numbers there.
type Status uint32

// The statuses.
const (
	OK                   Status = 0
	ErrPerm              Status = 1
	ErrNoEnt             Status = 2
	ErrIO                Status = 5
	ErrNXIO              Status = 6
	ErrAccess            Status = 13
	ErrExist             Status = 17
	ErrXDev              Status = 18
	ErrNotDir            Status = 20
	ErrIsDir             Status = 21
	ErrInval             Status = 22
	ErrFBig              Status = 27
	ErrNoSpc             Status = 28
	ErrROFS              Status = 30
	ErrNameTooLong       Status = 63
	ErrNotEmpty          Status = 66
	ErrStale             Status = 70
	ErrBadHandle         Status = 10001
	ErrBadCookie         Status = 10003
	ErrNotSupp           Status = 10004
	ErrTooSmall          Status = 10005
	ErrServerFault       Status = 10006
	ErrBadType           Status = 10007
	ErrDelay             Status = 10008
	ErrSame              Status = 10009
	ErrDenied            Status = 10010
	ErrExpired           Status = 10011
	ErrLocked            Status = 10012
	ErrGrace             Status = 10013
	ErrFHExpired         Status = 10014
	ErrShareDenied       Status = 10015
	ErrWrongSec          Status = 10016
	ErrClidInUse         Status = 10017
	ErrResource          Status = 10018
	ErrMoved             Status = 10019
	ErrNoFileHandle      Status = 10020
	ErrMinorVersMismatch Status = 10021
	ErrStaleClientID     Status = 10022
	ErrStaleStateid      Status = 10023
	ErrOldStateid        Status = 10024
	ErrBadStateid        Status = 10025
	ErrNotSame           Status = 10027
	ErrLockRange         Status = 10028
	ErrSymlink           Status = 10029
	ErrRestoreFH         Status = 10030
	ErrAttrNotSupp       Status = 10032
	ErrNoGrace           Status = 10033
	ErrReclaimBad        Status = 10034
	ErrReclaimConflict   Status = 10035
	ErrBadXDR            Status = 10036
	ErrLocksHeld         Status = 10037
	ErrOpenMode          Status = 10038
	ErrBadOwner          Status = 10039
	ErrBadChar           Status = 10040
	ErrBadName           Status = 10041
	ErrBadRange          Status = 10042
	ErrLockNotSupp       Status = 10043
	ErrOpIllegal         Status = 10044
	ErrDeadlock          Status = 10045
	ErrFileOpen          Status = 10046
	ErrAdminRevoked      Status = 10047
	ErrBadSession        Status = 10052
	ErrBadSlot           Status = 10053
	ErrCompleteAlready   Status = 10054
	ErrSeqMisordered     Status = 10063
	ErrSequencePos       Status = 10064
	ErrReqTooBig         Status = 10065
	ErrRepTooBig         Status = 10066
	ErrRepTooBigToCache  Status = 10067
	ErrRetryUncachedRep  Status = 10068
	ErrTooManyOps        Status = 10070
	ErrOpNotInSession    Status = 10071
	ErrClientIDBusy      Status = 10074
	ErrSeqFalseRetry     Status = 10076
	ErrDeadSession       Status = 10078
	ErrNotOnlyOp         Status = 10081
	ErrWrongType         Status = 10083
	ErrDelegRevoked      Status = 10087
	ErrOffloadNoReqs     Status = 10094
	ErrNoXattr           Status = 10095
	ErrXattrTooBig       Status = 10096
)

var statusTexts = map[Status]string{
	ErrDenied:            "another owner's lock is in the way",
	ErrLockRange:         "the server cannot split or join locks",
	ErrBadRange:          "the server cannot lock this range",
	ErrLockNotSupp:       "the server cannot change the kind of a lock",
	ErrDeadlock:          "waiting for the lock would deadlock",
	ErrExpired:           "the lease has expired",
	ErrLocked:            "the file is locked",
	ErrGrace:             "the server is in its grace period",
	ErrFHExpired:         "the file handle has expired",
	ErrShareDenied:       "another client has the file open, and denies others that",
	ErrWrongSec:          "the export does not take this security flavor",
	ErrClidInUse:         "another client has this client's name",
	ErrMoved:             "the file system is on another server (a referral)",
	ErrMinorVersMismatch: "the server does not speak this minor version of NFS 4",
	ErrStaleClientID:     "the server does not know this client",
	ErrBadStateid:        "the server does not know this open",
	ErrSymlink:           "too many levels of symbolic links",
	ErrAttrNotSupp:       "the server does not support this attribute",
	ErrOpenMode:          "the file is not open for that",
	ErrBadOwner:          "the server does not know this owner or group",
	ErrBadChar:           "the name has a character that the server refuses",
	ErrBadName:           "the server refuses this name",
	ErrFileOpen:          "the file is open",
	ErrAdminRevoked:      "the server's administrator has revoked this open",
	ErrBadSession:        "the server does not know this session",
	ErrReqTooBig:         "the call is too large for the session",
	ErrRepTooBig:         "the reply is too large for the session",
	ErrWrongType:         "the file is of the wrong type",
	ErrNoXattr:           "no such extended attribute",
	ErrXattrTooBig:       "the extended attribute is too large",
}

// Text describes a status that version 3 lacks and that a user may meet. It is empty for any other.
func (s Status) Text() string { return statusTexts[s] }

// Error lets a refusal be returned as it is.
func (s Status) Error() string {
	if text := s.Text(); text != "" {
		return text
	}
	return "NFS status " + strconv.FormatUint(uint64(s), 10)
}
