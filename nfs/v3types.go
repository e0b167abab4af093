package nfs

import (
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// This file converts between the types of this package and those of version 3.

func (h Handle) v3() nfs3.Handle {
	fh, _ := nfs3.NewHandle(h.id) // A Handle is never too long.
	return fh
}

func handleOf(fh *nfs3.Handle) Handle { return Handle{string(fh.Bytes())} }

func (n Name) v3() nfs3.DirOp { return nfs3.DirOp{Dir: n.Dir.v3(), Name: n.Base} }

func attrOf(a *nfs3.Attr) Attr {
	return Attr{
		Mode: modeOf(uint32(a.Type), a.Mode), Nlink: a.Nlink, UID: a.UID, GID: a.GID,
		Size: sizeOf(a.Size), Used: sizeOf(a.Used),
		Major: a.Rdev.Major, Minor: a.Rdev.Minor,
		FSID: a.FSID, FileID: a.FileID,
		Atime: timeOf(a.Atime), Mtime: timeOf(a.Mtime), Ctime: timeOf(a.Ctime),
	}
}

func timeOf(t nfs3.Time) time.Time { return time.Unix(int64(t.Sec), int64(t.Nsec)) }

func (c Change) v3() (s nfs3.SetAttr, err error) {
	if c.Mode != nil {
		s = withMode(*c.Mode)
	}
	if c.UID != nil {
		s.SetUID, s.UID = true, *c.UID
	}
	if c.GID != nil {
		s.SetGID, s.GID = true, *c.GID
	}
	if c.Size != nil {
		if *c.Size < 0 {
			return s, syscall.EINVAL
		}
		s.SetSize, s.Size = true, uint64(*c.Size)
	}
	if s.Atime, err = setTime(c.Atime, c.AtimeNow); err != nil {
		return s, err
	}
	s.Mtime, err = setTime(c.Mtime, c.MtimeNow)
	return s, err
}

func withMode(mode fs.FileMode) nfs3.SetAttr {
	return nfs3.SetAttr{SetMode: true, Mode: unixMode(mode)}
}

func setTime(t time.Time, now bool) (nfs3.SetTime, error) {
	switch sec := t.Unix(); {
	case now:
		return nfs3.SetTime{How: nfs3.SetToServerTime}, nil
	case t.IsZero():
		return nfs3.SetTime{}, nil
	case sec < 0 || sec > math.MaxUint32:
		return nfs3.SetTime{}, fmt.Errorf("%w: NFSv3 has times only from 1970 to 2106", syscall.EINVAL)
	default:
		return nfs3.SetTime{How: nfs3.SetToClientTime, Time: nfs3.Time{Sec: uint32(sec), Nsec: uint32(t.Nanosecond())}}, nil
	}
}

// ErrBadCookie means that the server no longer accepts a [Cursor], so that the listing has to start again.
const ErrBadCookie = Status(nfs3.ErrBadCookie)

// statusText and statusErrno are here because they need the codecs.
func statusText(s Status) string { return cmp.Or(statusTextV4(s), nfs3.Status(s).String()) }

func statusErrno(s Status) syscall.Errno {
	return cmp.Or(errnos[nfs3.Status(s)], statusErrnoV4(s), syscall.EIO)
}

var errnos = map[nfs3.Status]syscall.Errno{
	nfs3.ErrPerm:        syscall.EPERM,
	nfs3.ErrNoEnt:       syscall.ENOENT,
	nfs3.ErrNXIO:        syscall.ENXIO,
	nfs3.ErrAcces:       syscall.EACCES,
	nfs3.ErrExist:       syscall.EEXIST,
	nfs3.ErrXDev:        syscall.EXDEV,
	nfs3.ErrNoDev:       syscall.ENODEV,
	nfs3.ErrNotDir:      syscall.ENOTDIR,
	nfs3.ErrIsDir:       syscall.EISDIR,
	nfs3.ErrInval:       syscall.EINVAL,
	nfs3.ErrFBig:        syscall.EFBIG,
	nfs3.ErrNoSpc:       syscall.ENOSPC,
	nfs3.ErrROFS:        syscall.EROFS,
	nfs3.ErrMLink:       syscall.EMLINK,
	nfs3.ErrNameTooLong: syscall.ENAMETOOLONG,
	nfs3.ErrNotEmpty:    syscall.ENOTEMPTY,
	nfs3.ErrDQuot:       syscall.EDQUOT,
	nfs3.ErrStale:       syscall.ESTALE,
	nfs3.ErrRemote:      syscall.EREMOTE,
	nfs3.ErrBadHandle:   syscall.ESTALE,
	nfs3.ErrNotSupp:     syscall.ENOTSUP,
	nfs3.ErrBadType:     syscall.ENOTSUP,
}
