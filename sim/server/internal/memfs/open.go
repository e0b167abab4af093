package memfs

import (
	"cmp"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// Statuses that only version 4 has.
const (
	errSymlink   = nfs3.Status(nfs4.ErrSymlink)
	errWrongType = nfs3.Status(nfs4.ErrWrongType)
	errNoXattr   = nfs3.Status(nfs4.ErrNoXattr)
)

// Open checks that u may open the file of h, and holds it until [FS.Release].
func (fs *FS) Open(u User, h nfs3.Handle, access nfs4.Share) nfs3.Status {
	fs.mu.Lock()
	defer fs.unlock()
	n, status := fs.resolve(&h)
	if status != nfs3.OK {
		return status
	}
	if status = fs.admit(u, n, access); status == nfs3.OK {
		n.holds++
	}
	return status
}

// admit checks an open. One for writing counts as a change.
func (fs *FS) admit(u User, n *inode, access nfs4.Share) nfs3.Status {
	status := u.checkOpen(n, access)
	if access&nfs4.ShareWrite != 0 {
		status = fs.contest(status, u, n)
	}
	return status
}

// checkOpen, unlike checkFile, makes no exception for the owner.
func (u User) checkOpen(n *inode, access nfs4.Share) nfs3.Status {
	switch {
	case n.dir != nil:
		return nfs3.ErrIsDir
	case n.attr.Type == nfs3.TypeLnk:
		return errSymlink
	case n.attr.Type != nfs3.TypeReg:
		return errWrongType
	case access&nfs4.ShareRead != 0 && !u.may(mayRead, n) && !u.may(mayExecute, n),
		access&nfs4.ShareWrite != 0 && !u.may(mayWrite, n):
		return nfs3.ErrAcces
	}
	return nfs3.OK
}

// OpenOrCreate is [FS.Open] for a name that is created if it is free. An exclusive create takes attributes too.
func (fs *FS) OpenOrCreate(u User, a nfs3.CreateArgs, access nfs4.Share) nfs3.CreateRes {
	b := fileSpec{kind: nfs3.TypeReg, attr: a.Attr, exclusive: a.Mode == nfs3.Exclusive, verifier: a.Verifier, hold: true}
	b.reuse = func(n *inode) (status nfs3.Status) {
		switch truncate := a.Attr.SetSize && a.Attr.Size == 0; {
		case b.exclusive && n.exclusive && n.verifier == a.Verifier:
		case a.Mode != nfs3.Unchecked:
			status = nfs3.ErrExist
		case truncate && access&nfs4.ShareWrite == 0:
			status = cmp.Or(fs.admit(u, n, access), nfs3.ErrInval)
		default:
			if status = fs.admit(u, n, access); status == nfs3.OK && truncate {
				fs.apply(u, n, &nfs3.SetAttr{SetSize: true})
			}
		}
		if status == nfs3.OK {
			n.holds++
		}
		return status
	}
	return fs.create(u, &a.Where, &b)
}

// Release ends one hold on the file of h.
func (fs *FS) Release(h nfs3.Handle) {
	fs.change(&h, func(n *inode) nfs3.Status {
		fs.release(n)
		return nfs3.OK
	})
}

func (fs *FS) release(n *inode) {
	if n.holds--; n.holds == 0 && n.attr.Nlink == 0 {
		fs.destroy(n)
	}
}
