package nfs

import (
	"fmt"
	"io/fs"
	"math"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// Attr is the attributes of a file. The Sys method of every [fs.FileInfo] from this package returns an *Attr.
type Attr struct {
	Mode            fs.FileMode
	Nlink, UID, GID uint32
	// Size is the length of the file, and Used the storage that it takes, both in bytes.
	Size, Used int64
	// Major and Minor are the number of a device.
	Major, Minor uint32
	// FSID and FileID together identify the file on its server.
	FSID, FileID        uint64
	Atime, Mtime, Ctime time.Time
}

// specialBits pairs the Unix mode bits above the permissions with their names in package fs.
var specialBits = [...]struct {
	unix uint32
	mode fs.FileMode
}{{0o4000, fs.ModeSetuid}, {0o2000, fs.ModeSetgid}, {0o1000, fs.ModeSticky}}

var typeModes = [...]fs.FileMode{
	0:             fs.ModeIrregular,
	nfs3.TypeReg:  0,
	nfs3.TypeDir:  fs.ModeDir,
	nfs3.TypeBlk:  fs.ModeDevice,
	nfs3.TypeChr:  fs.ModeDevice | fs.ModeCharDevice,
	nfs3.TypeLnk:  fs.ModeSymlink,
	nfs3.TypeSock: fs.ModeSocket,
	nfs3.TypeFIFO: fs.ModeNamedPipe,
}

func attrOf(a *nfs3.Attr) Attr {
	mode := fs.ModeIrregular
	if a.Type <= nfs3.TypeFIFO {
		mode = typeModes[a.Type]
	}
	mode |= fs.FileMode(a.Mode) & fs.ModePerm
	for _, bit := range specialBits {
		if a.Mode&bit.unix != 0 {
			mode |= bit.mode
		}
	}
	return Attr{
		Mode: mode, Nlink: a.Nlink, UID: a.UID, GID: a.GID,
		Size: sizeOf(a.Size), Used: sizeOf(a.Used),
		Major: a.Rdev.Major, Minor: a.Rdev.Minor,
		FSID: a.FSID, FileID: a.FileID,
		Atime: timeOf(a.Atime), Mtime: timeOf(a.Mtime), Ctime: timeOf(a.Ctime),
	}
}

func sizeOf(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

func timeOf(t nfs3.Time) time.Time { return time.Unix(int64(t.Sec), int64(t.Nsec)) }

// A Change is a change to the attributes of a file. What is nil or zero stays as it is.
type Change struct {
	Mode         *fs.FileMode
	UID, GID     *uint32
	Size         *int64
	Atime, Mtime time.Time
	// AtimeNow and MtimeNow set a time from the server's clock instead. Doing both needs only the right to write.
	AtimeNow, MtimeNow bool
}

func (c Change) encode() (s nfs3.SetAttr, err error) {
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
	s := nfs3.SetAttr{SetMode: true, Mode: uint32(mode.Perm())}
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			s.Mode |= bit.unix
		}
	}
	return s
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

type fileInfo struct {
	name string
	attr Attr
}

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.attr.Size }
func (i *fileInfo) Mode() fs.FileMode  { return i.attr.Mode }
func (i *fileInfo) ModTime() time.Time { return i.attr.Mtime }
func (i *fileInfo) IsDir() bool        { return i.attr.Mode.IsDir() }
func (i *fileInfo) Sys() any           { return &i.attr }
func (i *fileInfo) String() string     { return fs.FormatFileInfo(i) }
