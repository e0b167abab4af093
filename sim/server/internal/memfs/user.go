package memfs

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// Mode bits.
const (
	mayExecute, mayWrite, mayRead = 1, 2, 4

	setUID, setGID, sticky = 0o4000, 0o2000, 0o1000
	groupExecute           = 0o010
	anyExecute             = 0o111
	modeBits               = 0o7777
)

// A User is who an operation runs as.
type User struct {
	UID, GID uint32
	Groups   []uint32
	// Client is who calls in version 4, and otherwise zero.
	Client nfs4.ClientID
}

func (u User) root() bool { return u.UID == 0 }

func (u User) owns(n *inode) bool { return u.root() || u.UID == n.attr.UID }

func (u User) inGroup(gid uint32) bool { return u.GID == gid || slices.Contains(u.Groups, gid) }

// may reports whether n's mode gives u all of rights.
func (u User) may(rights uint32, n *inode) bool {
	mode := n.attr.Mode
	switch {
	case u.root():
		return rights&mayExecute == 0 || n.dir != nil || mode&anyExecute != 0
	case u.UID == n.attr.UID:
		mode >>= 6
	case u.inGroup(n.attr.GID):
		mode >>= 3
	}
	return mode&rights == rights
}

// checkFile checks that n is a regular file whose data u may read or write. The owner always may, because the server
// cannot know what the mode was when the client opened the file; and to execute a file is to read it (RFC 1813 §4.4).
func (u User) checkFile(right uint32, n *inode) nfs3.Status {
	switch {
	case n.dir != nil:
		return nfs3.ErrIsDir
	case n.attr.Type != nfs3.TypeReg:
		return nfs3.ErrInval
	case u.owns(n), u.may(right, n), right == mayRead && u.may(mayExecute, n):
		return nfs3.OK
	}
	return nfs3.ErrAcces
}

// checkDir checks that n is a directory on which u has rights.
func (u User) checkDir(rights uint32, n *inode) nfs3.Status {
	switch {
	case n.dir == nil:
		return nfs3.ErrNotDir
	case !u.may(rights, n):
		return nfs3.ErrAcces
	}
	return nfs3.OK
}

// limitMode returns the part of mode that u may give to a file of group gid.
func (u User) limitMode(mode, gid uint32) uint32 {
	if !u.root() && !u.inGroup(gid) {
		mode &^= setGID
	}
	return mode & modeBits
}

// dropPrivilege clears the bits that must not outlive a change to a file's data or owner.
func (n *inode) dropPrivilege() {
	if n.attr.Mode &^= setUID; n.attr.Mode&groupExecute != 0 {
		n.attr.Mode &^= setGID
	}
}

// Access is ACCESS.
func (fs *FS) Access(u User, a nfs3.AccessArgs) (r nfs3.AccessRes) {
	r.Status, r.Attr = fs.inspect(&a.File, func(n *inode) nfs3.Status {
		allow := func(access, rights uint32) {
			if u.may(rights, n) {
				r.Access |= access & a.Access
			}
		}
		allow(nfs3.AccessRead, mayRead)
		if n.dir != nil {
			allow(nfs3.AccessLookup, mayExecute)
			if n != fs.pseudo { // That is read-only, even to root.
				allow(nfs3.AccessModify|nfs3.AccessExtend|nfs3.AccessDelete, mayWrite|mayExecute)
			}
		} else {
			allow(nfs3.AccessExecute, mayExecute)
			allow(nfs3.AccessModify|nfs3.AccessExtend, mayWrite)
		}
		return nfs3.OK
	})
	return r
}
