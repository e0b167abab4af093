package memfs

import (
	"cmp"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// find looks name up in dir. A good name that is not there gives nil and OK.
func (u User) find(dir *inode, name string) (*inode, nfs3.Status) {
	switch status := u.checkDir(mayExecute, dir); {
	case status != nfs3.OK:
		return nil, status
	case len(name) > maxName:
		return nil, nfs3.ErrNameTooLong
	case name == "", strings.ContainsAny(name, "/\x00"):
		return nil, nfs3.ErrAcces
	}
	return dir.child(name), nfs3.OK
}

// findExisting is find for a name that must be there.
func (u User) findExisting(dir *inode, name string) (*inode, nfs3.Status) {
	n, status := u.find(dir, name)
	if n == nil {
		return nil, cmp.Or(status, nfs3.ErrNoEnt)
	}
	return n, nfs3.OK
}

func isDots(name string) bool { return name == "." || name == ".." }

// link adds an entry for n to dir. An entry that it replaces keeps its cookie, so a listing sees the name once.
func (fs *FS) link(dir *inode, name string, n *inode) {
	if e := dir.dir.byName[name]; e != nil {
		fs.dropLink(dir, e.inode)
		e.inode = n
	} else {
		dir.dir.add(name, n)
		fs.used += uint64(entryCost + len(name))
	}
	if n.attr.Nlink++; n.dir != nil {
		n.dir.parent = dir
		dir.attr.Nlink++
	}
	fs.modified(dir)
	n.attr.Ctime = dir.attr.Ctime
}

func (fs *FS) unlink(dir *inode, name string) {
	fs.dropLink(dir, dir.child(name))
	dir.dir.remove(name)
	fs.used -= uint64(entryCost + len(name))
	fs.modified(dir)
}

func (fs *FS) dropLink(dir, n *inode) {
	n.attr.Nlink--
	n.attr.Ctime = fs.now()
	if n.dir != nil {
		dir.attr.Nlink--
	}
	if n.attr.Nlink == 0 && n.holds == 0 || n.dir != nil && n.attr.Nlink == 1 {
		fs.destroy(n)
	}
}

// Lookup is LOOKUP.
func (fs *FS) Lookup(u User, a nfs3.DirOp) (r nfs3.LookupRes) {
	r.Status, r.DirAttr = fs.inspect(&a.Dir, func(dir *inode) nfs3.Status {
		n, status := u.findExisting(dir, a.Name)
		if status == nfs3.OK {
			r.File, r.Attr = fs.handle(n), n.postOp()
		}
		return status
	})
	return r
}

// Link is LINK.
func (fs *FS) Link(u User, a nfs3.LinkArgs) (r nfs3.LinkRes) {
	r.Status, r.DirWcc = fs.change(&a.Link.Dir, func(dir *inode) nfs3.Status {
		n, status := fs.resolve(&a.File)
		if status = fs.contest(cmp.Or(status, fs.checkLink(u, dir, a.Link.Name, n)), u, n); status == nfs3.OK {
			fs.link(dir, a.Link.Name, n)
		}
		r.Attr = n.postOp()
		return status
	})
	return r
}

func (fs *FS) checkLink(u User, dir *inode, name string, n *inode) nfs3.Status {
	switch taken, status := u.find(dir, name); {
	case status != nfs3.OK, n == nil:
		return status
	case taken != nil:
		return nfs3.ErrExist
	case n.dir != nil:
		return nfs3.ErrIsDir
	case n.attr.Nlink == 0:
		return nfs3.ErrNoEnt
	case n.attr.Nlink >= maxLinks:
		return nfs3.ErrMLink
	}
	return fs.checkNewEntry(u, dir, name, 0)
}

// Remove is REMOVE.
func (fs *FS) Remove(u User, a nfs3.DirOp) nfs3.WccRes { return fs.remove(u, &a, false) }

// Rmdir is RMDIR.
func (fs *FS) Rmdir(u User, a nfs3.DirOp) nfs3.WccRes { return fs.remove(u, &a, true) }

func (fs *FS) remove(u User, a *nfs3.DirOp, wantDir bool) (r nfs3.WccRes) {
	r.Status, r.Wcc = fs.change(&a.Dir, func(dir *inode) nfs3.Status {
		n, status := u.findExisting(dir, a.Name)
		switch {
		case status != nfs3.OK:
			return status
		case wantDir && isDots(a.Name):
			return nfs3.ErrInval
		}
		if status = fs.contest(cmp.Or(u.checkUnlink(dir, n), checkRemovable(n, wantDir)), u, n); status == nfs3.OK {
			fs.unlink(dir, a.Name)
		}
		return status
	})
	return r
}

func (u User) checkUnlink(dir, n *inode) nfs3.Status {
	switch {
	case !u.may(mayWrite, dir):
		return nfs3.ErrAcces
	case dir.attr.Mode&sticky != 0 && !u.owns(dir) && !u.owns(n):
		return nfs3.ErrPerm
	}
	return nfs3.OK
}

// checkRemovable checks that n is of the kind that an operation can remove or replace.
func checkRemovable(n *inode, wantDir bool) nfs3.Status {
	switch {
	case wantDir && n.dir == nil:
		return nfs3.ErrNotDir
	case !wantDir && n.dir != nil:
		return nfs3.ErrIsDir
	case wantDir && len(n.dir.byName) > 0:
		return nfs3.ErrNotEmpty
	}
	return nfs3.OK
}

// Rename is RENAME.
func (fs *FS) Rename(u User, a nfs3.RenameArgs) (r nfs3.RenameRes) {
	r.Status, r.FromWcc = fs.change(&a.From.Dir, func(from *inode) nfs3.Status {
		to, status := fs.resolve(&a.To.Dir)
		if to == fs.pseudo {
			status = nfs3.ErrROFS
		}
		r.ToWcc.Before = to.preOp()
		if status == nfs3.OK {
			status = fs.rename(u, from, a.From.Name, to, a.To.Name)
		}
		r.ToWcc.After = to.postOp()
		return status
	})
	return r
}

func (fs *FS) rename(u User, from *inode, fromName string, to *inode, toName string) nfs3.Status {
	n, fromStatus := u.findExisting(from, fromName)
	replaced, toStatus := u.find(to, toName)
	switch status := cmp.Or(fromStatus, toStatus); {
	case status != nfs3.OK:
		return status
	case isDots(fromName), isDots(toName), n.contains(to):
		return nfs3.ErrInval
	case n == replaced: // Two names of one file: POSIX leaves both.
		return nfs3.OK
	// Moving a directory to another parent changes its "..", which needs the right to write to it.
	case n.dir != nil && from != to && !u.may(mayWrite, n):
		return nfs3.ErrAcces
	}
	status := u.checkUnlink(from, n)
	if replaced != nil {
		status = cmp.Or(status, u.checkUnlink(to, replaced), checkRemovable(replaced, n.dir != nil))
	} else {
		// The old entry makes room for the new one, so that a full file system can still rename.
		status = cmp.Or(status, fs.checkNewEntry(u, to, toName, -entryCost-min(len(fromName), len(toName))))
	}
	if status = fs.contest(status, u, n, replaced); status == nfs3.OK {
		fs.link(to, toName, n)
		fs.unlink(from, fromName)
	}
	return status
}

// contains reports whether n is dir or one of its ancestors.
func (n *inode) contains(dir *inode) bool {
	for dir != n && dir.dir.parent != dir {
		dir = dir.dir.parent
	}
	return dir == n
}
