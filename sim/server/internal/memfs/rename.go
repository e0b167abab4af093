package memfs

import (
	"cmp"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// Rename is RENAME.
func (fs *FS) Rename(u User, a nfs3.RenameArgs) (r nfs3.RenameRes) {
	r.Status, r.FromWcc = fs.change(&a.From.Dir, func(from *inode) nfs3.Status {
		to, status := fs.resolve(&a.To.Dir)
		r.ToWcc.Before = to.pre()
		if status == nfs3.OK {
			status = fs.rename(u, from, a.From.Name, to, a.To.Name)
		}
		r.ToWcc.After = to.post()
		return status
	})
	return r
}

func (fs *FS) rename(u User, from *inode, fromName string, to *inode, toName string) nfs3.Status {
	n, fromStatus := u.findExisting(from, fromName)
	victim, toStatus := u.find(to, toName)
	switch status := cmp.Or(fromStatus, toStatus); {
	case status != nfs3.OK:
		return status
	case isDots(fromName), isDots(toName), n.holds(to):
		return nfs3.ErrInval
	case n == victim: // Two names of one file: POSIX leaves both.
		return nfs3.OK
	case n.dir != nil && from != to && !u.may(mayWrite, n): // Its ".." would change.
		return nfs3.ErrAcces
	}
	status := u.checkUnlink(from, n)
	if victim != nil {
		status = cmp.Or(status, u.checkUnlink(to, victim), checkVictim(victim, n.dir != nil))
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

// holds reports whether n is dir or one of its ancestors.
func (n *inode) holds(dir *inode) bool {
	for dir != n && dir.dir.parent != dir {
		dir = dir.dir.parent
	}
	return dir == n
}
