package memfs

import (
	"cmp"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// Getattr is GETATTR.
func (fs *FS) Getattr(h nfs3.Handle) nfs3.GetattrRes {
	status, attr := fs.inspect(&h, nil)
	return nfs3.GetattrRes{Status: status, Attr: attr.Attr}
}

// Setattr is SETATTR. It makes all of the change or none.
func (fs *FS) Setattr(u User, a nfs3.SetattrArgs) (r nfs3.WccRes) {
	r.Status, r.Wcc = fs.change(&a.File, func(n *inode) nfs3.Status {
		if a.Guard && a.Ctime != n.attr.Ctime {
			return nfs3.ErrNotSync
		}
		return fs.setattr(u, n, &a.Attr)
	})
	return r
}

func (fs *FS) setattr(u User, n *inode, s *nfs3.SetAttr) nfs3.Status {
	status := cmp.Or(checkValues(s), u.checkOwner(n, s), u.checkTime(n, s.Atime), u.checkTime(n, s.Mtime))
	if s.SetSize {
		status = cmp.Or(u.checkFile(mayWrite, n), status)
	}
	if status = fs.contest(status, u, n); status == nfs3.OK {
		fs.apply(u, n, s)
	}
	return status
}

func checkValues(s *nfs3.SetAttr) nfs3.Status {
	switch {
	case s.SetSize && s.Size > maxFileSize:
		return nfs3.ErrFBig
	case s.Atime.Time.Nsec >= 1e9, s.Mtime.Time.Nsec >= 1e9:
		return nfs3.ErrInval
	}
	return nfs3.OK
}

func (u User) checkOwner(n *inode, s *nfs3.SetAttr) nfs3.Status {
	switch {
	case u.root():
	case (s.SetMode || s.SetUID || s.SetGID) && !u.owns(n),
		s.SetUID && s.UID != n.attr.UID,
		s.SetGID && s.GID != n.attr.GID && !u.inGroup(s.GID):
		return nfs3.ErrPerm
	}
	return nfs3.OK
}

func (u User) checkTime(n *inode, t nfs3.SetTime) nfs3.Status {
	switch {
	case t.How == nfs3.DontChange, u.owns(n):
	case t.How == nfs3.SetToClientTime:
		return nfs3.ErrPerm
	case !u.may(mayWrite, n):
		return nfs3.ErrAcces
	}
	return nfs3.OK
}

// apply makes a change that has been checked.
func (fs *FS) apply(u User, n *inode, s *nfs3.SetAttr) {
	if s.SetSize {
		fs.editContent(u, n, func() { n.content.truncate(s.Size) })
	}
	if s.SetUID {
		n.attr.UID = s.UID
	}
	if s.SetGID {
		n.attr.GID = s.GID
	}
	if (s.SetUID || s.SetGID) && n.dir == nil {
		n.dropPrivilege()
	}
	if s.SetMode && n.attr.Type != nfs3.TypeLnk {
		n.attr.Mode = u.limitMode(s.Mode, n.attr.GID)
	}
	n.attr.Ctime, n.exclusive = fs.now(), false
	setTime(&n.attr.Atime, s.Atime, n.attr.Ctime)
	setTime(&n.attr.Mtime, s.Mtime, n.attr.Ctime)
}

func setTime(t *nfs3.Time, set nfs3.SetTime, now nfs3.Time) {
	switch set.How {
	case nfs3.SetToServerTime:
		*t = now
	case nfs3.SetToClientTime:
		*t = set.Time
	case nfs3.DontChange:
	}
}
