package nfsd4

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

const shareBoth = nfs4.ShareRead | nfs4.ShareWrite

// invalidStateid is what CLOSE returns (RFC 8881 §8.2.3).
var invalidStateid = nfs4.Stateid{Seq: math.MaxUint32}

type openKey struct {
	owner string
	file  nfs3.Handle
}

// An open is what one open owner has of one file. It has one hold on the file.
type open struct {
	openKey
	stateid nfs4.Stateid
	access  nfs4.Share
}

func (s *Server) dropOpen(c *client, o *open) {
	delete(c.opens, o.stateid.Other)
	delete(c.byOwner, o.openKey)
	s.fs.Release(o.file)
}

func (x *compound) open() nfs4.Status {
	var a nfs4.OpenArgs
	switch a.Code(&x.in); {
	case x.malformed():
		return nfs4.ErrBadXDR
	case a.Access&shareBoth == 0, a.Deny > shareBoth, a.Create && a.Claim != nfs4.ClaimNull:
		return nfs4.ErrInval
	case a.Deny != 0:
		return nfs4.ErrNotSupp
	}
	status := x.checkClaim(a.Claim == nfs4.ClaimPrevious)
	var r nfs4.OpenRes
	switch {
	case status != nfs4.OK:
	case a.Create:
		status = x.openOrCreate(&a, &r)
	default:
		status = x.openExisting(&a, &r)
	}
	if status == nfs4.OK {
		status = x.addOpen(&a)
	}
	if r.Stateid = x.current.stateid; a.Access&nfs4.WantNoDelegation != 0 {
		r.Delegation = nfs4.DelegateNoneExt
	}
	r.Code(&x.out)
	return status
}

func (x *compound) openExisting(a *nfs4.OpenArgs, r *nfs4.OpenRes) nfs4.Status {
	if a.Claim == nfs4.ClaimNull {
		dir, status := x.descend(a.Name)
		if status != nfs4.OK {
			return status
		}
		r.Dir = nfs4.ChangeInfo{Atomic: true, Before: change(dir.Ctime), After: change(dir.Ctime)}
	}
	return nfs4.Status(x.fs.Open(x.user, x.current.file, a.Access))
}

func (x *compound) openOrCreate(a *nfs4.OpenArgs, r *nfs4.OpenRes) nfs4.Status {
	attr, status := x.toSetAttr(&a.Attrs, true)
	if status = cmp.Or(checkName(a.Name), status); status != nfs4.OK {
		return status
	}
	args := nfs3.CreateArgs{Where: x.current.entry(a.Name), Mode: nfs3.CreateMode(a.Mode), Attr: attr, Verifier: a.Verifier}
	r.AttrsSet = a.Attrs.Mask
	if a.Mode == nfs4.Exclusive {
		if attr.Atime.How != nfs3.DontChange || attr.Mtime.How != nfs3.DontChange {
			return nfs4.ErrInval
		}
		// Linux keeps the verifier in the times, which the client must set afterwards.
		args.Mode = nfs3.Exclusive
		args.Attr.Atime = nfs3.SetTime{How: nfs3.SetToClientTime, Time: nfs3.Time{Sec: uint32(a.Verifier) & math.MaxInt32}}
		args.Attr.Mtime = nfs3.SetTime{How: nfs3.SetToClientTime, Time: nfs3.Time{Sec: uint32(a.Verifier>>32) & math.MaxInt32}}
		r.AttrsSet = r.AttrsSet.With(nfs4.AttrTimeAccess, nfs4.AttrTimeModify)
	}
	made := x.fs.OpenOrCreate(x.user, args, a.Access)
	x.current, r.Dir = cursor{file: made.File}, changeInfo(&made.DirWcc)
	return dirStatus(made.Status, &made.DirWcc.After)
}

// addOpen turns a new hold on the current file into an open, or a wider one, whose stateid becomes the current one.
func (x *compound) addOpen(a *nfs4.OpenArgs) nfs4.Status {
	x.mu.Lock()
	defer x.mu.Unlock()
	c, key := x.session.client, openKey{string(a.Owner), x.current.file}
	o := c.byOwner[key]
	switch {
	case x.clients[c.id] != c:
		x.fs.Release(key.file)
		return nfs4.ErrExpired
	case o != nil:
		x.fs.Release(key.file)
	default:
		o = &open{openKey: key}
		binary.BigEndian.PutUint64(o.stateid.Other[4:], x.newID())
		c.opens[o.stateid.Other], c.byOwner[key] = o, o
	}
	o.stateid.Seq++
	o.access |= a.Access & shareBoth
	x.current.stateid = o.stateid
	return nfs4.OK
}

// findOpen returns the open of the cursor's file that id names. The caller holds the lock.
func (x *compound) findOpen(at *cursor, id nfs4.Stateid) (*open, nfs4.Status) {
	if id == nfs4.CurrentStateid {
		id = at.stateid
	}
	c := x.session.client
	switch o := c.opens[id.Other]; {
	case x.clients[c.id] != c:
		return nil, nfs4.ErrExpired
	case o == nil, o.file != at.file, id.Seq > o.stateid.Seq:
		return nil, nfs4.ErrBadStateid
	default:
		return o, refuseIf(id.Seq != 0 && id.Seq < o.stateid.Seq, nfs4.ErrOldStateid)
	}
}

// checkStateid checks that id allows access to the cursor's file. As on Linux, any open allows reading.
func (x *compound) checkStateid(at *cursor, id nfs4.Stateid, access nfs4.Share) nfs4.Status {
	if id == (nfs4.Stateid{}) {
		return x.checkGrace()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	o, status := x.findOpen(at, id)
	if status != nfs4.OK {
		return status
	}
	return refuseIf(access&nfs4.ShareWrite&^o.access != 0, nfs4.ErrOpenMode)
}

func (x *compound) close() nfs4.Status {
	var a nfs4.CloseArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	o, status := x.findOpen(&x.current, a.Stateid)
	if status == nfs4.OK {
		x.dropOpen(x.session.client, o)
		x.current.stateid = invalidStateid
		x.current.stateid.Code(&x.out)
	}
	return status
}

// freeStateid always fails, because the server revokes no open without its client.
func (x *compound) freeStateid() nfs4.Status {
	var id nfs4.Stateid
	if id.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return cmp.Or(refuseIf(x.session.client.opens[id.Other] == nil, nfs4.ErrBadStateid), nfs4.ErrLocksHeld)
}

// delegReturn always fails, because the server grants no delegation.
func (x *compound) delegReturn() nfs4.Status { return nfs4.ErrBadStateid }
