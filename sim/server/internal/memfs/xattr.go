package memfs

import (
	"bytes"
	"maps"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// maxXattrName leaves room for the prefix, which is not stored.
const maxXattrName = maxName - len("user.")

func xattrCost(name string, value []byte) uint64 { return uint64(entryCost + len(name) + len(value)) }

// checkXattr follows Linux, where only regular files and directories have attributes in the user namespace.
func (u User) checkXattr(right uint32, n *inode, name string) nfs3.Status {
	switch plain := n.dir != nil || n.attr.Type == nfs3.TypeReg; {
	case name == "":
		return nfs3.ErrInval
	case len(name) > maxXattrName:
		return nfs3.ErrNameTooLong
	case right == mayRead && !plain:
		return errNoXattr
	case !plain, right == mayWrite && n.dir != nil && n.attr.Mode&sticky != 0 && !u.owns(n):
		return nfs3.ErrPerm
	case !u.may(right, n):
		return nfs3.ErrAcces
	}
	return nfs3.OK
}

// GetXattr returns the value of an extended attribute, which never changes.
func (fs *FS) GetXattr(u User, h nfs3.Handle, name string) (value []byte, status nfs3.Status) {
	status, _ = fs.inspect(&h, func(n *inode) nfs3.Status {
		if status := u.checkXattr(mayRead, n, name); status != nfs3.OK {
			return status
		}
		var found bool
		if value, found = n.xattrs[name]; !found {
			return errNoXattr
		}
		return nfs3.OK
	})
	return value, status
}

// ListXattrs returns the names of a file's extended attributes, in order.
func (fs *FS) ListXattrs(h nfs3.Handle) (names []string, status nfs3.Status) {
	status, _ = fs.inspect(&h, func(n *inode) nfs3.Status {
		names = slices.Sorted(maps.Keys(n.xattrs))
		return nfs3.OK
	})
	return names, status
}

// SetXattr is SETXATTR.
func (fs *FS) SetXattr(u User, h nfs3.Handle, a *nfs4.SetXattrArgs) (r nfs3.WccRes) {
	name := string(a.Name)
	r.Status, r.Wcc = fs.change(&h, func(n *inode) nfs3.Status {
		old, found := n.xattrs[name]
		var freed uint64
		if found {
			freed = xattrCost(name, old)
		}
		switch status := fs.contest(u.checkXattr(mayWrite, n, name), u, n); {
		case status != nfs3.OK:
			return status
		case found && a.Option == nfs4.SetXattrCreate:
			return nfs3.ErrExist
		case !found && a.Option == nfs4.SetXattrReplace:
			return errNoXattr
		case xattrCost(name, a.Value) > fs.free()+freed:
			return nfs3.ErrNoSpc
		case n.xattrs == nil:
			n.xattrs = map[string][]byte{}
		}
		n.xattrs[name], n.attr.Ctime = bytes.Clone(a.Value), fs.now()
		fs.used += xattrCost(name, a.Value) - freed
		return nfs3.OK
	})
	return r
}

// RemoveXattr is REMOVEXATTR.
func (fs *FS) RemoveXattr(u User, h nfs3.Handle, name string) (r nfs3.WccRes) {
	r.Status, r.Wcc = fs.change(&h, func(n *inode) nfs3.Status {
		old, found := n.xattrs[name]
		switch status := fs.contest(u.checkXattr(mayWrite, n, name), u, n); {
		case status != nfs3.OK:
			return status
		case !found:
			return errNoXattr
		}
		delete(n.xattrs, name)
		n.attr.Ctime = fs.now()
		fs.used -= xattrCost(name, old)
		return nfs3.OK
	})
	return r
}
