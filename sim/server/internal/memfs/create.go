package memfs

import (
	"bytes"
	"cmp"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// A fileSpec describes a file to be made.
type fileSpec struct {
	kind   nfs3.FileType
	attr   nfs3.SetAttr
	rdev   nfs3.Device
	target []byte
	// exclusive and verifier are as in inode.
	exclusive bool
	verifier  uint64
	// refusal, unless it is OK, is why the file cannot be made even if its name is free.
	refusal nfs3.Status
	// reuse, if set, is called when the name exists already, and returns the status of the call. Without it the status
	// is ErrExist.
	reuse func(*inode) nfs3.Status
	// hold makes an open hold the file, if it is new.
	hold bool
}

// Create is CREATE.
func (fs *FS) Create(u User, a nfs3.CreateArgs) nfs3.CreateRes {
	b := fileSpec{kind: nfs3.TypeReg, attr: a.Attr, exclusive: a.Mode == nfs3.Exclusive, verifier: a.Verifier}
	b.reuse = func(n *inode) nfs3.Status {
		switch {
		case a.Mode == nfs3.Exclusive && n.exclusive && n.verifier == a.Verifier:
			return nfs3.OK
		case a.Mode != nfs3.Unchecked, n.attr.Type != nfs3.TypeReg:
			return nfs3.ErrExist
		case a.Attr.SetSize: // As with open(2), only truncation applies to a file that exists.
			return fs.setattr(u, n, &nfs3.SetAttr{SetSize: true, Size: a.Attr.Size})
		}
		return nfs3.OK
	}
	return fs.create(u, &a.Where, &b)
}

// Mkdir is MKDIR.
func (fs *FS) Mkdir(u User, a nfs3.MkdirArgs) nfs3.CreateRes {
	return fs.create(u, &a.Where, &fileSpec{kind: nfs3.TypeDir, attr: a.Attr})
}

// Symlink is SYMLINK.
func (fs *FS) Symlink(u User, a nfs3.SymlinkArgs, target []byte) nfs3.CreateRes {
	b := fileSpec{kind: nfs3.TypeLnk, attr: a.Attr, target: target}
	switch {
	case len(target) > nfs3.MaxPath:
		b.refusal = nfs3.ErrNameTooLong
	case len(target) == 0, bytes.IndexByte(target, 0) >= 0:
		b.refusal = nfs3.ErrInval
	}
	return fs.create(u, &a.Where, &b)
}

// Mknod is MKNOD.
func (fs *FS) Mknod(u User, a nfs3.MknodArgs) nfs3.CreateRes {
	b := fileSpec{kind: a.Type, attr: a.Attr, rdev: a.Rdev}
	switch a.Type {
	case nfs3.TypeSock, nfs3.TypeFIFO:
	case nfs3.TypeBlk, nfs3.TypeChr:
		if !u.root() {
			b.refusal = nfs3.ErrPerm
		}
	default:
		b.refusal = nfs3.ErrBadType
	}
	return fs.create(u, &a.Where, &b)
}

func (fs *FS) create(u User, where *nfs3.DirOp, b *fileSpec) (r nfs3.CreateRes) {
	r.Status, r.DirWcc = fs.change(&where.Dir, func(dir *inode) nfs3.Status {
		n, status := u.find(dir, where.Name)
		switch {
		case status != nfs3.OK:
		case n != nil && b.reuse == nil:
			status = nfs3.ErrExist
		case n != nil:
			status = b.reuse(n)
		default:
			status = cmp.Or(fs.checkNewEntry(u, dir, where.Name, inodeCost+len(b.target)), b.refusal, checkValues(&b.attr))
			if status == nfs3.OK {
				n = fs.build(u, dir, b)
				fs.link(dir, where.Name, n)
			}
		}
		if status == nfs3.OK {
			r.File, r.Attr = fs.handle(n), n.postOp()
		}
		return status
	})
	return r
}

// checkNewEntry checks that u may add name to dir, and that there is room for it and for extra bytes.
func (fs *FS) checkNewEntry(u User, dir *inode, name string, extra int) nfs3.Status {
	switch {
	case !u.may(mayWrite, dir):
		return nfs3.ErrAcces
	case uint64(entryCost+len(name)+extra) > fs.free():
		return nfs3.ErrNoSpc
	}
	return nfs3.OK
}

// build makes the inode of a new entry of dir.
func (fs *FS) build(u User, dir *inode, b *fileSpec) *inode {
	n := fs.newInode(b.kind)
	n.attr.UID, n.attr.GID, n.attr.Rdev = u.UID, u.GID, b.rdev
	inherit := dir.attr.Mode & setGID
	if inherit != 0 {
		n.attr.GID = dir.attr.GID
	}
	attr := b.attr
	attr.SetUID, attr.SetGID = attr.SetUID && u.root(), attr.SetGID && u.root()
	attr.SetSize = attr.SetSize && b.kind == nfs3.TypeReg
	fs.apply(u, n, &attr)
	switch b.kind {
	case nfs3.TypeDir:
		n.attr.Mode, n.attr.Nlink = n.attr.Mode|inherit, 1 // Its own ".".
	case nfs3.TypeLnk:
		n.target, n.attr.Mode, n.attr.Size = bytes.Clone(b.target), 0o777, uint64(len(b.target))
		fs.used += n.attr.Size
	default:
		n.exclusive, n.verifier = b.exclusive, b.verifier
	}
	if b.hold {
		n.holds++
	}
	return n
}
