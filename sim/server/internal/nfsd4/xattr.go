package nfsd4

import (
	"cmp"
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

func (x *compound) getXattr() nfs4.Status {
	var name nfs4.Name
	if name.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	value, status := x.fs.GetXattr(x.user, x.current.file, string(name))
	x.out.Out = xdr.AppendOpaque(x.out.Out, value)
	return nfs4.Status(status)
}

func (x *compound) setXattr() nfs4.Status {
	var a nfs4.SetXattrArgs
	switch a.Code(&x.in); {
	case errors.Is(x.decoder.Err(), xdr.ErrTooLong):
		return nfs4.ErrXattrTooBig
	case x.malformed():
		return nfs4.ErrBadXDR
	}
	if status := x.checkGrace(); status != nfs4.OK {
		return status
	}
	r := x.fs.SetXattr(x.user, x.current.file, &a)
	return x.changed(r.Status, &r.Wcc)
}

func (x *compound) removeXattr() nfs4.Status {
	var name nfs4.Name
	if name.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := x.checkGrace(); status != nfs4.OK {
		return status
	}
	r := x.fs.RemoveXattr(x.user, x.current.file, string(name))
	return x.changed(r.Status, &r.Wcc)
}

// listXattrs uses the number of names that the client has seen as its cookie.
func (x *compound) listXattrs() nfs4.Status {
	const emptySize = 16
	var a nfs4.ListXattrsArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	names, status := x.fs.ListXattrs(x.current.file)
	if status := cmp.Or(nfs4.Status(status), refuseIf(a.Cookie > uint64(len(names)), nfs4.ErrBadCookie)); status != nfs4.OK {
		return status
	}
	r := nfs4.ListXattrsRes{Cookie: a.Cookie}
	room := min(int64(a.MaxCount), int64(x.room())) - emptySize
	for _, name := range names[a.Cookie:] {
		if room -= int64(4 + xdr.RoundUp(len(name))); room < 0 {
			break
		}
		r.Names = append(r.Names, nfs4.Name(name))
		r.Cookie++
	}
	r.EOF = r.Cookie == uint64(len(names))
	r.Code(&x.out)
	return refuseIf(room < 0 && len(r.Names) == 0, nfs4.ErrTooSmall)
}
