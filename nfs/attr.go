package nfs

import (
	"io/fs"
	"math"
	"slices"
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
	// Change is different after each change to the file, however coarse the server's clock. Version 3 leaves it zero.
	Change uint64
}

// specialBits pairs the Unix mode bits above the permissions with their names in package fs.
var specialBits = [...]struct {
	unix uint32
	mode fs.FileMode
}{{0o4000, fs.ModeSetuid}, {0o2000, fs.ModeSetgid}, {0o1000, fs.ModeSticky}}

// typeModes has the types of file, by the numbers that all versions give them.
var typeModes = [...]fs.FileMode{
	fs.ModeIrregular, 0, fs.ModeDir, fs.ModeDevice, fs.ModeDevice | fs.ModeCharDevice, fs.ModeSymlink, fs.ModeSocket, fs.ModeNamedPipe,
}

func typeNumber(mode fs.FileMode) int { return slices.Index(typeModes[:], mode.Type()) }

func modeOf(typeNumber, unix uint32) fs.FileMode {
	mode := fs.ModeIrregular
	if typeNumber < uint32(len(typeModes)) {
		mode = typeModes[typeNumber]
	}
	mode |= fs.FileMode(unix) & fs.ModePerm
	for _, bit := range specialBits {
		if unix&bit.unix != 0 {
			mode |= bit.mode
		}
	}
	return mode
}

// unixMode returns the permissions and the special bits.
func unixMode(mode fs.FileMode) uint32 {
	unix := uint32(mode.Perm())
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			unix |= bit.unix
		}
	}
	return unix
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
	node Node
}

// NodeOf returns the handle and the attributes of a file that this package has described, such as by the Info of a
// directory entry. [Handles] can then work on the file without looking it up. It reports false for any other
// FileInfo, and for an entry that the server listed without its handle.
func NodeOf(info fs.FileInfo) (Node, bool) {
	own, ok := info.(*fileInfo)
	if !ok {
		return Node{}, false
	}
	return own.node, own.node.Handle != Handle{}
}

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.node.Attr.Size }
func (i *fileInfo) Mode() fs.FileMode  { return i.node.Attr.Mode }
func (i *fileInfo) ModTime() time.Time { return i.node.Attr.Mtime }
func (i *fileInfo) IsDir() bool        { return i.node.Attr.Mode.IsDir() }
func (i *fileInfo) Sys() any           { return &i.node.Attr }
func (i *fileInfo) String() string     { return fs.FormatFileInfo(i) }
