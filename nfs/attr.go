package nfs

import (
	"io/fs"
	"math"
	"time"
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

func sizeOf(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

// A Change is a change to the attributes of a file. What is nil or zero stays as it is.
type Change struct {
	Mode         *fs.FileMode
	UID, GID     *uint32
	Size         *int64
	Atime, Mtime time.Time
	// AtimeNow and MtimeNow set a time from the server's clock instead. Doing both needs only the right to write.
	AtimeNow, MtimeNow bool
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
