package nfsd4

import (
	"cmp"
	"math"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

const (
	shareBoth = nfs4.ShareRead | nfs4.ShareWrite
	// openFlags are LOCKTYPE_POSIX and MAY_NOTIFY_LOCK.
	openFlags = 0x24
)

// invalidStateid is what CLOSE returns (RFC 8881 §8.2.3).
var invalidStateid = nfs4.Stateid{Seq: math.MaxUint32}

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
	status := x.admitOpen(&a)
	r := nfs4.OpenRes{Flags: openFlags}
	switch {
	case status != nfs4.OK:
	case a.Create:
		status = x.openOrCreate(&a, &r)
	default:
		status = x.openExisting(&a, &r)
	}
	if status == nfs4.OK {
		status = x.addOpen(&a, &r)
	}
	r.Code(&x.out)
	return status
}

// admitOpen checks the claim of an OPEN.
func (x *compound) admitOpen(a *nfs4.OpenArgs) nfs4.Status {
	x.mu.Lock()
	defer x.mu.Unlock()
	status := x.checkClaim(a.Claim == nfs4.ClaimPrevious)
	if status == nfs4.OK && a.Claim == nfs4.ClaimDelegation {
		_, status = x.findState(&x.current, a.Delegation, delegationState)
	}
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
	user := x.user
	if a.Claim == nfs4.ClaimDelegation && x.fs.Getattr(x.current.file).Attr.UID == user.UID {
		user.UID = 0 // As on Linux, the owner keeps what it opened, whatever the mode has become.
	}
	return nfs4.Status(x.fs.Open(user, x.current.file, a.Access))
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
func (x *compound) addOpen(a *nfs4.OpenArgs, r *nfs4.OpenRes) nfs4.Status {
	x.mu.Lock()
	defer x.mu.Unlock()
	c, h, owner := x.session.client, x.current.file, string(a.Owner)
	o := x.files[h].find(func(st *state) bool { return st.kind == openState && st.client == c && st.owner == owner })
	switch {
	case x.clients[c.id] != c:
		x.fs.Release(h)
		return nfs4.ErrExpired
	case o != nil:
		x.fs.Release(h)
	default:
		o = x.addState(&state{kind: openState, owner: owner})
	}
	o.access |= a.Access & shareBoth
	x.advance(o)
	r.Stateid = o.stateid
	x.delegate(a, r)
	return nfs4.OK
}

// close, as on Linux, drops the locks that were taken through the open.
func (x *compound) close() nfs4.Status {
	var a nfs4.CloseArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	o, status := x.findState(&x.current, a.Stateid, openState)
	if status != nfs4.OK {
		return status
	}
	for st := range o.client.revoked {
		if st.open == o {
			x.drop(st)
		}
	}
	x.drop(o)
	x.current.stateid = invalidStateid
	x.current.stateid.Code(&x.out)
	return nfs4.OK
}
