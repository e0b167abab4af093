// Package memfs is a file system in memory whose operations are the procedures of NFSv3, and what version 4 adds.
//
// Where RFC 1813 leaves a choice, it answers as a Linux export with no_root_squash and noatime does. Every change
// is stable at once, except the data and size that an UNSTABLE WRITE gives a file: [Node.Crash] takes those back.
package memfs

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

const (
	maxName     = 255
	maxLinks    = 65000
	maxFileSize = math.MaxInt64
	pageSize    = 4096

	// inodeCost is the bytes that an inode counts against the capacity, and entryCost those of a directory entry
	// besides its name.
	inodeCost, entryCost = 384, 128

	handleSize = 16
	// pseudoID is the file ID of the pseudo root, which no other file reaches.
	pseudoID = math.MaxInt64
)

// An FS is one file system. Its methods may be called concurrently.
type FS struct {
	// id keeps the handles of one FS from working on another.
	id       uint64
	capacity uint64
	root     *inode
	pseudo   *inode

	mu     sync.RWMutex
	inodes map[uint64]*inode
	lastID uint64 // File IDs are never reused, so a stale handle stays stale.
	used   uint64
	clock  int64
	nodes  int
	// inTheWay holds the delegations that the running change has met.
	inTheWay []*Delegation
}

type inode struct {
	// attr is complete, except for a regular file's Size and Used, which its content knows.
	attr nfs3.Attr

	content content
	dir     *directory
	target  []byte
	// exclusive is set from an exclusive CREATE with this verifier until the file first changes. Until then a repeat of
	// that CREATE succeeds.
	exclusive bool
	verifier  uint64
	// holds counts the opens and delegations, which keep a file that has lost its last name.
	holds  int
	xattrs map[string][]byte
	// contested is when one of the delegations was last in the way of a change.
	delegations []*Delegation
	contested   time.Time
}

// New returns a file system of at most capacity bytes, with an empty root directory that anyone may write.
func New(capacity uint64) *FS {
	fs := &FS{id: rand.Uint64(), capacity: capacity, inodes: map[uint64]*inode{}}
	fs.root = fs.newInode(nfs3.TypeDir)
	fs.root.attr.Mode, fs.root.attr.Nlink, fs.root.dir.parent = 0o777, 2, fs.root
	fs.pseudo = &inode{attr: fs.root.attr, dir: newDirectory()}
	fs.pseudo.attr.FSID, fs.pseudo.attr.FileID, fs.pseudo.attr.Mode, fs.pseudo.attr.Nlink = ^fs.id, pseudoID, 0o755, 3
	fs.pseudo.dir.parent = fs.pseudo
	fs.pseudo.dir.add(RootName, fs.root)
	return fs
}

// RootName is the name of the root directory in the pseudo root.
const RootName = "export"

// PseudoRoot returns the handle of the directory at which version 4 starts. It is a read-only file system of its own.
func (fs *FS) PseudoRoot() nfs3.Handle { return fs.handle(fs.pseudo) }

// Root returns the handle of the root directory.
func (fs *FS) Root() nfs3.Handle { return fs.handle(fs.root) }

func (fs *FS) handle(n *inode) nfs3.Handle {
	var b [handleSize]byte
	binary.BigEndian.PutUint64(b[:], fs.id)
	binary.BigEndian.PutUint64(b[8:], n.attr.FileID)
	h, _ := nfs3.NewHandle(b[:])
	return h
}

func (fs *FS) resolve(h *nfs3.Handle) (*inode, nfs3.Status) {
	b := h.Bytes()
	if len(b) != handleSize {
		return nil, nfs3.ErrBadHandle
	}
	id := binary.BigEndian.Uint64(b[8:])
	n := fs.inodes[id]
	if id == pseudoID {
		n = fs.pseudo
	}
	if n == nil || binary.BigEndian.Uint64(b) != fs.id {
		return nil, nfs3.ErrStale
	}
	return n, nfs3.OK
}

// now never gives the same time twice, so that a client can see every change in a file's times.
func (fs *FS) now() nfs3.Time {
	fs.clock = max(fs.clock+1, time.Now().UnixNano())
	return nfs3.Time{Sec: uint32(fs.clock / 1e9), Nsec: uint32(fs.clock % 1e9)}
}

func (fs *FS) modified(n *inode) {
	n.attr.Mtime = fs.now()
	n.attr.Ctime, n.exclusive = n.attr.Mtime, false
}

func (fs *FS) free() uint64 { return fs.capacity - min(fs.used, fs.capacity) }

func (fs *FS) newInode(kind nfs3.FileType) *inode {
	fs.lastID++
	now := fs.now()
	n := &inode{attr: nfs3.Attr{Type: kind, FSID: fs.id, FileID: fs.lastID, Atime: now, Mtime: now, Ctime: now}}
	if kind == nfs3.TypeDir {
		n.dir, n.attr.Size, n.attr.Used = newDirectory(), pageSize, pageSize
	}
	fs.inodes[fs.lastID] = n
	fs.used += inodeCost
	return n
}

func (fs *FS) destroy(n *inode) {
	fs.used -= inodeCost + uint64(len(n.target)) + n.content.used
	for name, value := range n.xattrs {
		fs.used -= xattrCost(name, value)
	}
	n.content.truncate(0)
	delete(fs.inodes, n.attr.FileID)
}

// postOp returns the attributes of n, which are absent if n is nil.
func (n *inode) postOp() nfs3.PostOpAttr {
	if n == nil {
		return nfs3.PostOpAttr{}
	}
	a := nfs3.PostOpAttr{Present: true, Attr: n.attr}
	if a.Type == nfs3.TypeReg {
		a.Size, a.Used = n.content.size, (n.content.used+pageSize-1)&^(pageSize-1)
	}
	return a
}

// preOp returns the attributes of n that wcc data reports from before an operation.
func (n *inode) preOp() nfs3.PreOpAttr {
	a := n.postOp()
	return nfs3.PreOpAttr{Present: a.Present, Size: a.Size, Mtime: a.Mtime, Ctime: a.Ctime}
}

// change runs do on the file of h, under the lock, and returns its status with the file's wcc data.
func (fs *FS) change(h *nfs3.Handle, do func(*inode) nfs3.Status) (nfs3.Status, nfs3.Wcc) {
	fs.mu.Lock()
	defer fs.unlock()
	n, status := fs.resolve(h)
	if n == fs.pseudo {
		status = nfs3.ErrROFS
	}
	before := n.preOp()
	if status == nfs3.OK {
		status = do(n)
	}
	return status, nfs3.Wcc{Before: before, After: n.postOp()}
}

// inspect runs do, unless it is nil, on the file of h under the read lock, and returns its status with the file's
// attributes.
func (fs *FS) inspect(h *nfs3.Handle, do func(*inode) nfs3.Status) (nfs3.Status, nfs3.PostOpAttr) {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	n, status := fs.resolve(h)
	if status == nfs3.OK && do != nil {
		status = do(n)
	}
	return status, n.postOp()
}

// Fsstat is FSSTAT. Files and bytes share one capacity, so the number of free files follows from the free bytes.
func (fs *FS) Fsstat(h nfs3.Handle) (r nfs3.FsstatRes) {
	r.Status, r.Attr = fs.inspect(&h, func(*inode) nfs3.Status {
		r.FreeBytes, r.FreeFiles = fs.free(), fs.free()/(inodeCost+entryCost)
		r.TotalBytes, r.TotalFiles = fs.capacity, r.FreeFiles+uint64(len(fs.inodes))
		return nfs3.OK
	})
	r.AvailBytes, r.AvailFiles = r.FreeBytes, r.FreeFiles
	return r
}

// Fsinfo is FSINFO, for a server that moves up to maxPayload bytes in a call.
func (fs *FS) Fsinfo(h nfs3.Handle, maxPayload uint32) nfs3.FsinfoRes {
	r := nfs3.FsinfoRes{
		RtMax: maxPayload, RtPref: maxPayload, RtMult: pageSize,
		WtMax: maxPayload, WtPref: maxPayload, WtMult: pageSize,
		DtPref: maxPayload, MaxFileSize: maxFileSize, TimeDelta: nfs3.Time{Nsec: 1},
		Properties: nfs3.FSFLink | nfs3.FSFSymlink | nfs3.FSFHomogeneous | nfs3.FSFCanSetTime,
	}
	r.Status, r.Attr = fs.inspect(&h, nil)
	return r
}

// Pathconf is PATHCONF.
func (fs *FS) Pathconf(h nfs3.Handle) nfs3.PathconfRes {
	r := nfs3.PathconfRes{LinkMax: maxLinks, NameMax: maxName, NoTrunc: true, ChownRestricted: true, CasePreserving: true}
	r.Status, r.Attr = fs.inspect(&h, nil)
	return r
}
