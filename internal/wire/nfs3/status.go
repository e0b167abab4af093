package nfs3

import (
	"strconv"
	"time"
)

// A Status is the outcome of a procedure (nfsstat3).
type Status uint32

// The statuses of RFC 1813 §2.6.
const (
	OK             Status = 0
	ErrPerm        Status = 1
	ErrNoEnt       Status = 2
	ErrIO          Status = 5
	ErrNXIO        Status = 6
	ErrAcces       Status = 13
	ErrExist       Status = 17
	ErrXDev        Status = 18
	ErrNoDev       Status = 19
	ErrNotDir      Status = 20
	ErrIsDir       Status = 21
	ErrInval       Status = 22
	ErrFBig        Status = 27
	ErrNoSpc       Status = 28
	ErrROFS        Status = 30
	ErrMLink       Status = 31
	ErrNameTooLong Status = 63
	ErrNotEmpty    Status = 66
	ErrDQuot       Status = 69
	ErrStale       Status = 70
	ErrRemote      Status = 71
	ErrBadHandle   Status = 10001
	ErrNotSync     Status = 10002
	ErrBadCookie   Status = 10003
	ErrNotSupp     Status = 10004
	ErrTooSmall    Status = 10005
	ErrServerFault Status = 10006
	ErrBadType     Status = 10007
	ErrJukebox     Status = 10008
)

var statusText = map[Status]string{
	OK:             "success",
	ErrPerm:        "operation not permitted",
	ErrNoEnt:       "no such file or directory",
	ErrIO:          "input/output error",
	ErrNXIO:        "no such device or address",
	ErrAcces:       "permission denied",
	ErrExist:       "file exists",
	ErrXDev:        "invalid cross-device link",
	ErrNoDev:       "no such device",
	ErrNotDir:      "not a directory",
	ErrIsDir:       "is a directory",
	ErrInval:       "invalid argument",
	ErrFBig:        "file too large",
	ErrNoSpc:       "no space left on device",
	ErrROFS:        "read-only file system",
	ErrMLink:       "too many links",
	ErrNameTooLong: "file name too long",
	ErrNotEmpty:    "directory not empty",
	ErrDQuot:       "disk quota exceeded",
	ErrStale:       "stale file handle",
	ErrRemote:      "object is remote",
	ErrBadHandle:   "illegal file handle",
	ErrNotSync:     "file changed before the update",
	ErrBadCookie:   "stale directory cookie",
	ErrNotSupp:     "operation not supported",
	ErrTooSmall:    "request is too small for the result",
	ErrServerFault: "server fault",
	ErrBadType:     "type of file not supported",
	ErrJukebox:     "server is busy, try later",
}

// String describes s in the words of the matching errno, where there is one.
func (s Status) String() string {
	if text, ok := statusText[s]; ok {
		return text
	}
	return "NFS status " + strconv.FormatUint(uint64(s), 10)
}

// JukeboxDelay returns the wait before a call that met ErrJukebox is made again, given the last wait or zero.
func JukeboxDelay(last time.Duration) time.Duration {
	return min(max(2*last, 50*time.Millisecond), 5*time.Second)
}
