package nfs

import (
	"bytes"
	"io/fs"
	"math/bits"
	"os/user"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// This file converts between the types of this package and those of version 4.

// attrsRoom holds the result of any GETATTR, with up to 256 bytes for each of the owner and the group. Room for the
// longest that the protocol allows would cost most calls a Reply chunk.
const attrsRoom = 160 + 2*256

var fileAttrs = nfs4.BitmapOf(
	nfs4.AttrType, nfs4.AttrChange, nfs4.AttrSize, nfs4.AttrFSID, nfs4.AttrFileID, nfs4.AttrMode, nfs4.AttrNumLinks,
	nfs4.AttrOwner, nfs4.AttrOwnerGroup, nfs4.AttrRawDev, nfs4.AttrSpaceUsed,
	nfs4.AttrTimeAccess, nfs4.AttrTimeMetadata, nfs4.AttrTimeModify,
)

func (v v4) attrOf(a *nfs4.Attrs) (Attr, error) {
	if !a.Mask.Has(nfs4.AttrType) || !a.Mask.Has(nfs4.AttrSize) {
		return Attr{}, protocolError("GETATTR", "the type or the size is missing")
	}
	attr := Attr{
		Mode: modeOf(uint32(a.Type), a.Mode), Nlink: a.NumLinks,
		UID: v.owners.id(a.Owner, false), GID: v.owners.id(a.OwnerGroup, true),
		Size: sizeOf(a.Size), Used: sizeOf(a.SpaceUsed), Major: a.RawDev.Major, Minor: a.RawDev.Minor,
		FSID: a.FSID[0] ^ bits.RotateLeft64(a.FSID[1], 32), FileID: a.FileID, Change: a.Change,
		Atime: timeOfV4(a.TimeAccess), Mtime: timeOfV4(a.TimeModify), Ctime: timeOfV4(a.TimeMetadata),
	}
	if !a.Mask.Has(nfs4.AttrNumLinks) {
		attr.Nlink = 1 // Zero would mean that the file has been removed.
	}
	return attr, nil
}

func timeOfV4(t nfs4.Time) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

func (c Change) v4() (a nfs4.Attrs, _ error) {
	if c.Mode != nil {
		a.Mask, a.Mode = a.Mask.With(nfs4.AttrMode), unixMode(*c.Mode)
	}
	if c.UID != nil {
		a.Mask, a.Owner = a.Mask.With(nfs4.AttrOwner), strconv.AppendUint(nil, uint64(*c.UID), 10)
	}
	if c.GID != nil {
		a.Mask, a.OwnerGroup = a.Mask.With(nfs4.AttrOwnerGroup), strconv.AppendUint(nil, uint64(*c.GID), 10)
	}
	if c.Size != nil {
		if *c.Size < 0 {
			return a, syscall.EINVAL
		}
		a.Mask, a.Size = a.Mask.With(nfs4.AttrSize), uint64(*c.Size)
	}
	if c.AtimeNow || !c.Atime.IsZero() {
		a.Mask, a.TimeAccessSet = a.Mask.With(nfs4.AttrTimeAccessSet), setTimeV4(c.Atime, c.AtimeNow)
	}
	if c.MtimeNow || !c.Mtime.IsZero() {
		a.Mask, a.TimeModifySet = a.Mask.With(nfs4.AttrTimeModifySet), setTimeV4(c.Mtime, c.MtimeNow)
	}
	return a, nil
}

func setTimeV4(t time.Time, now bool) nfs4.SetTime {
	return nfs4.SetTime{FromClient: !now, Time: nfs4.Time{Sec: t.Unix(), Nsec: uint32(t.Nanosecond())}}
}

// newAttrs returns the attributes of a new file. A server that is given the umask can ignore it under a default ACL.
func (v v4) newAttrs(mode, umask fs.FileMode) nfs4.Attrs {
	if umask != 0 && v.takesUmask.Load() {
		return nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrModeUmask), Mode: unixMode(mode), Umask: uint32(umask)}
	}
	return nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrMode), Mode: unixMode(mode &^ umask)}
}

const (
	nobody = 65534
	// maxOwnerNames bounds what a server can make the client remember.
	maxOwnerNames = 4096
)

// ownerNames remembers what the local user database has said. The zero value is empty.
type ownerNames struct {
	mu  sync.Mutex
	ids map[ownerName]uint32
}

type ownerName struct {
	name    string
	isGroup bool
}

// id returns the number of an owner or a group, which a server gives as a number or as name@domain.
func (o *ownerNames) id(text []byte, isGroup bool) uint32 {
	if len(text) > 0 && text[0] >= '0' && text[0] <= '9' {
		if id, err := strconv.ParseUint(string(text), 10, 32); err == nil {
			return uint32(id)
		}
	}
	name, _, _ := bytes.Cut(text, []byte("@"))
	key := ownerName{string(name), isGroup}
	o.mu.Lock()
	defer o.mu.Unlock()
	id, known := o.ids[key]
	if !known {
		if id = key.lookUp(); o.ids == nil || len(o.ids) == maxOwnerNames {
			o.ids = map[ownerName]uint32{}
		}
		o.ids[key] = id
	}
	return id
}

func (n ownerName) lookUp() uint32 {
	var number string
	if !isBase(n.name) { // The C library would stop at a NUL, and so find another name.
		return nobody
	}
	if n.isGroup {
		if found, err := user.LookupGroup(n.name); err == nil {
			number = found.Gid
		}
	} else if found, err := user.Lookup(n.name); err == nil {
		number = found.Uid
	}
	id, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return nobody
	}
	return uint32(id)
}

func statusTextV4(s Status) string { return nfs4.Status(s).Text() }

func statusErrnoV4(s Status) syscall.Errno { return errnosV4[nfs4.Status(s)] }

// errnosV4 has the statuses that version 3 lacks, with the errors that Linux gives for them.
var errnosV4 = map[nfs4.Status]syscall.Errno{
	nfs4.ErrDenied:            syscall.EAGAIN,
	nfs4.ErrDeadlock:          syscall.EDEADLK,
	nfs4.ErrBadRange:          syscall.EINVAL,
	nfs4.ErrLockRange:         syscall.ENOTSUP,
	nfs4.ErrLockNotSupp:       syscall.ENOTSUP,
	nfs4.ErrLocked:            syscall.EAGAIN,
	nfs4.ErrFHExpired:         syscall.ESTALE,
	nfs4.ErrShareDenied:       syscall.EACCES,
	nfs4.ErrWrongSec:          syscall.EPERM,
	nfs4.ErrMoved:             syscall.EREMOTE,
	nfs4.ErrMinorVersMismatch: syscall.EPROTONOSUPPORT,
	nfs4.ErrSymlink:           syscall.ELOOP,
	nfs4.ErrAttrNotSupp:       syscall.ENOTSUP,
	nfs4.ErrOpenMode:          syscall.EBADF,
	nfs4.ErrBadOwner:          syscall.EINVAL,
	nfs4.ErrBadChar:           syscall.EINVAL,
	nfs4.ErrBadName:           syscall.EINVAL,
	nfs4.ErrOpIllegal:         syscall.ENOTSUP,
	nfs4.ErrFileOpen:          syscall.EBUSY,
	nfs4.ErrWrongType:         syscall.EINVAL,
	nfs4.ErrNoXattr:           syscall.ENODATA,
	nfs4.ErrXattrTooBig:       syscall.E2BIG,
}
