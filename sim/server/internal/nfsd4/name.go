package nfsd4

import (
	"cmp"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

func (c *cursor) entry(name nfs4.Name) nfs3.DirOp { return nfs3.DirOp{Dir: c.file, Name: string(name)} }

func checkName(name nfs4.Name) nfs4.Status {
	if name == "" {
		return nfs4.ErrInval
	}
	return refuseIf(name == "." || name == ".." || strings.ContainsAny(string(name), "/\x00"), nfs4.ErrBadName)
}

// dirStatus converts the status of an operation in dir. Version 4 tells a symbolic link from other files.
func dirStatus(status nfs3.Status, dir *nfs3.PostOpAttr) nfs4.Status {
	if status == nfs3.ErrNotDir && dir.Type == nfs3.TypeLnk {
		return nfs4.ErrSymlink
	}
	return nfs4.Status(status)
}

// changed appends the result of an operation that has changed a file or directory, and returns its status.
func (x *compound) changed(status nfs3.Status, wcc *nfs3.Wcc) nfs4.Status {
	info := changeInfo(wcc)
	info.Code(&x.out)
	return dirStatus(status, &wcc.After)
}

func (x *compound) putFH() nfs4.Status {
	var h nfs4.Handle
	if h.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	file, _ := nfs3.NewHandle([]byte(h)) // One that is too long comes out empty, which is as bad.
	x.current = cursor{file: file}
	return nfs4.Status(x.fs.Getattr(file).Status)
}

func (x *compound) putRootFH() nfs4.Status {
	x.current = cursor{file: x.fs.PseudoRoot()}
	return nfs4.OK
}

func (x *compound) getFH() nfs4.Status {
	x.out.Out = x.current.file.Append(x.out.Out)
	return nfs4.OK
}

func (x *compound) saveFH() nfs4.Status {
	x.saved = x.current
	return nfs4.OK
}

func (x *compound) restoreFH() nfs4.Status {
	x.current = x.saved
	return refuseIf(x.saved.file.IsZero(), nfs4.ErrRestoreFH)
}

func (x *compound) lookup() nfs4.Status {
	var name nfs4.Name
	if name.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	_, status := x.descend(name)
	return status
}

// descend makes a file of the current directory the current one, and returns the directory's attributes.
func (x *compound) descend(name nfs4.Name) (nfs3.Attr, nfs4.Status) {
	if status := checkName(name); status != nfs4.OK {
		return nfs3.Attr{}, status
	}
	r := x.fs.Lookup(x.user, x.current.entry(name))
	x.current = cursor{file: r.File}
	return r.DirAttr.Attr, dirStatus(r.Status, &r.DirAttr)
}

// lookupParent climbs out of the export, as on Linux.
func (x *compound) lookupParent() nfs4.Status {
	switch x.current.file {
	case x.fs.PseudoRoot():
		return nfs4.ErrNoEnt
	case x.fs.Root():
		return x.putRootFH()
	}
	r := x.fs.Lookup(x.user, x.current.entry(".."))
	x.current = cursor{file: r.File}
	return dirStatus(r.Status, &r.DirAttr)
}

func (x *compound) create() nfs4.Status {
	var a nfs4.CreateArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	attr, status := x.toSetAttr(&a.Attrs, true)
	if status = cmp.Or(checkName(a.Name), status); status != nfs4.OK {
		return status
	}
	var made nfs3.CreateRes
	switch where := x.current.entry(a.Name); a.Type {
	case nfs4.TypeDir:
		made = x.fs.Mkdir(x.user, nfs3.MkdirArgs{Where: where, Attr: attr})
	case nfs4.TypeLnk:
		made = x.fs.Symlink(x.user, nfs3.SymlinkArgs{Where: where, Attr: attr}, []byte(a.Target))
	default:
		made = x.fs.Mknod(x.user, nfs3.MknodArgs{Where: where, Type: nfs3.FileType(a.Type), Attr: attr, Rdev: nfs3.Device(a.Device)})
	}
	x.current = cursor{file: made.File}
	status = x.changed(made.Status, &made.DirWcc)
	a.Attrs.Mask.Code(&x.out)
	return status
}

func (x *compound) link() nfs4.Status {
	var name nfs4.Name
	if name.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := cmp.Or(x.checkSaved(), checkName(name)); status != nfs4.OK {
		return status
	}
	r := x.fs.Link(x.user, nfs3.LinkArgs{File: x.saved.file, Link: x.current.entry(name)})
	return x.changed(r.Status, &r.DirWcc)
}

func (x *compound) checkSaved() nfs4.Status {
	return refuseIf(x.saved.file.IsZero(), nfs4.ErrNoFileHandle)
}

// remove takes a file of any type.
func (x *compound) remove() nfs4.Status {
	var name nfs4.Name
	if name.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := cmp.Or(checkName(name), x.checkGrace()); status != nfs4.OK {
		return status
	}
	r := x.fs.Remove(x.user, x.current.entry(name))
	if r.Status == nfs3.ErrIsDir {
		r = x.fs.Rmdir(x.user, x.current.entry(name))
	}
	return x.changed(r.Status, &r.Wcc)
}

func (x *compound) rename() nfs4.Status {
	var a nfs4.RenameArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := cmp.Or(x.checkSaved(), checkName(a.From), checkName(a.To), x.checkGrace()); status != nfs4.OK {
		return status
	}
	r := x.fs.Rename(x.user, nfs3.RenameArgs{From: x.saved.entry(a.From), To: x.current.entry(a.To)})
	return cmp.Or(x.changed(r.Status, &r.FromWcc), x.changed(r.Status, &r.ToWcc))
}

// readlink never uses a Write chunk, which Linux would corrupt.
// readlink lets the target go by Write chunk, as the data of a READ does (RFC 8267 §6.4.1).
func (x *compound) readlink() nfs4.Status {
	r, target := x.fs.Readlink(x.current.file)
	// A target that is too large for the session goes inline, where step can take it back.
	const lengthSize = 4
	if r.Status == nfs3.OK && x.bulkAt == 0 && lengthSize+xdr.RoundUp(len(target)) <= x.room() {
		x.out.Out = xdr.AppendUint32(x.out.Out, uint32(len(target)))
		x.call.Bulk = append(x.call.Bulk, block.Span{Data: target})
		x.placeBulk()
		return nfs4.OK
	}
	x.out.Out = xdr.AppendOpaque(x.out.Out, target)
	return fileStatus(r.Status, &r.Attr, nfs3.TypeLnk)
}

// readdir obeys both counts, of which DirCount covers the cookies and names, and may be zero.
func (x *compound) readdir() nfs4.Status {
	const lastReservedCookie, endSize = 2, 8
	var a nfs4.ReaddirArgs
	switch a.Code(&x.in); {
	case x.malformed():
		return nfs4.ErrBadXDR
	case a.Cookie != 0 && a.Cookie <= lastReservedCookie:
		return nfs4.ErrBadCookie
	case a.Attrs.Intersect(writeOnly) != nfs4.Bitmap{}:
		return nfs4.ErrInval
	}
	template := x.describeFS(a.Attrs)
	limit := len(x.out.Out) + min(int(min(a.MaxCount, uint32(x.config.MaxPayload))), x.room()) - endSize
	new(nfs4.Verifier).Code(&x.out)
	first, names, eof, status := len(x.out.Out), 0, true, nfs4.OK
	r := x.fs.Readdir(x.user, x.current.file, max(a.Cookie, lastReservedCookie), func(e nfs3.EntryPlus) bool {
		entry := nfs4.Entry{Cookie: e.Cookie, Name: nfs4.Name(e.Name), Attrs: template}
		if status = x.describeEntry(&entry.Attrs, &e); status != nfs4.OK {
			return false
		}
		before := len(x.out.Out)
		entry.Code(&x.out)
		names += 12 + xdr.RoundUp(len(e.Name))
		if len(x.out.Out) > limit || before > first && a.DirCount != 0 && uint32(names) > a.DirCount {
			x.out.Out, eof = x.out.Out[:before], false
		}
		return eof
	})
	tooSmall := len(x.out.Out) == first && (!eof || first > limit)
	(&nfs4.Entry{End: true, EOF: eof}).Code(&x.out)
	return cmp.Or(dirStatus(r.Status, &r.Attr), status, refuseIf(tooSmall, nfs4.ErrTooSmall))
}

// describeEntry fills in the attributes of an entry. In a directory that the caller may not search there are none, and
// unless the caller has asked for rdattr_error, that fails the whole listing.
func (x *compound) describeEntry(a *nfs4.Attrs, e *nfs3.EntryPlus) nfs4.Status {
	switch {
	case e.Attr.Present:
		x.describe(a, &e.File, &e.Attr.Attr)
	case a.Mask.Has(nfs4.AttrRdattrError):
		a.Mask, a.RdattrError = nfs4.BitmapOf(nfs4.AttrRdattrError), nfs4.ErrAccess
	default:
		return nfs4.ErrAccess
	}
	return nfs4.OK
}
