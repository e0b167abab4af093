package memfs

import (
	"cmp"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// Rename is RENAME.
func (fs *FS) Rename(u User, a nfs3.RenameArgs) (r nfs3.RenameRes) {
	r.Status, r.FromWcc = fs.change(&a.From.Dir, func(from *inode) nfs3.Status {
		to, status := fs.resolve(&a.To.Dir)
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
	if status == nfs3.OK {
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
