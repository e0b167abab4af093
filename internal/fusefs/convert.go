package fusefs

import (
	"math"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
)

type modeBits struct {
	unix uint32
	mode os.FileMode
}

var (
	fileTypes = []modeBits{
		{syscall.S_IFDIR, os.ModeDir}, {syscall.S_IFLNK, os.ModeSymlink}, {syscall.S_IFIFO, os.ModeNamedPipe},
		{syscall.S_IFSOCK, os.ModeSocket}, {syscall.S_IFBLK, os.ModeDevice},
		{syscall.S_IFCHR, os.ModeDevice | os.ModeCharDevice},
	}
	specialBits = []modeBits{
		{syscall.S_ISUID, os.ModeSetuid}, {syscall.S_ISGID, os.ModeSetgid}, {syscall.S_ISVTX, os.ModeSticky},
	}
)

func unixMode(mode os.FileMode) uint32 {
	unix := uint32(syscall.S_IFREG)
	for _, t := range fileTypes {
		if mode.Type() == t.mode {
			unix = t.unix
		}
	}
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			unix |= bit.unix
		}
	}
	return unix | uint32(mode.Perm())
}

func fileMode(unix uint32) os.FileMode {
	mode := os.FileMode(unix).Perm()
	for _, t := range fileTypes {
		if unix&syscall.S_IFMT == t.unix {
			mode |= t.mode
		}
	}
	for _, bit := range specialBits {
		if unix&bit.unix != 0 {
			mode |= bit.mode
		}
	}
	return mode
}

// FUSE packs a device number as Linux does: the low 8 bits of the minor, 12 bits of major, the rest of the minor.
func packDevice(major, minor uint32) uint32 { return minor&0xff | major&0xfff<<8 | minor>>8<<20 }

func unpackDevice(rdev uint32) (major, minor uint32) {
	return rdev >> 8 & 0xfff, rdev&0xff | rdev>>20<<8
}

// inodeNumber is the fileid, which outlives the mount. Other file systems below the export share our device number
// and may repeat its fileids, so theirs are scattered.
func inodeNumber(rootFSID, fsid, fileID uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return fileID ^ (fsid^rootFSID)*odd
}

func kernelAttr(a *metacache.Attr, rootFSID uint64) fuse.Attr {
	out := fuse.Attr{
		Ino:  inodeNumber(rootFSID, a.FSID, a.FileID),
		Size: uint64(a.Size), Blocks: (uint64(a.Used) + 511) / 512,
		Mode: unixMode(a.Mode), Nlink: a.Nlink, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Rdev: packDevice(a.Major, a.Minor),
	}
	out.SetTimes(&a.Atime, &a.Mtime, &a.Ctime)
	return out
}

func (fs *fileSystem) changeOf(in *fuse.SetAttrIn) (c nfs.Change) {
	if unix, ok := in.GetMode(); ok {
		c.Mode = new(fileMode(unix))
	}
	if uid, ok := in.GetUID(); ok {
		c.UID = &uid
	}
	if gid, ok := in.GetGID(); ok {
		c.GID = &gid
	}
	if size, ok := in.GetSize(); ok {
		c.Size = new(int64(size))
		return c // The server stamps a truncation itself, and would let only the owner ask for that.
	}
	if in.Valid&fuse.FATTR_ATIME != 0 {
		c.Atime = fs.nearestTime(int64(in.Atime), in.Atimensec)
	}
	if in.Valid&fuse.FATTR_MTIME != 0 {
		c.Mtime = fs.nearestTime(int64(in.Mtime), in.Mtimensec)
	}
	c.AtimeNow, c.MtimeNow = in.Valid&fuse.FATTR_ATIME_NOW != 0, in.Valid&fuse.FATTR_MTIME_NOW != 0
	return c
}

// nearestTime returns the nearest time that the protocol has.
func (fs *fileSystem) nearestTime(sec int64, nsec uint32) time.Time {
	t := time.Unix(sec, int64(nsec))
	switch {
	case !fs.version4 && (sec < 0 || sec > math.MaxUint32):
		return time.Unix(min(max(sec, 0), math.MaxUint32), 0)
	case t.IsZero(): // That would mean no change.
		return t.Add(time.Nanosecond)
	}
	return t
}
