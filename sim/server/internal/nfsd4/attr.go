package nfsd4

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

var (
	ofFile = nfs4.BitmapOf(
		nfs4.AttrType, nfs4.AttrChange, nfs4.AttrSize, nfs4.AttrFSID, nfs4.AttrRdattrError, nfs4.AttrFileHandle,
		nfs4.AttrFileID, nfs4.AttrMode, nfs4.AttrNumLinks, nfs4.AttrOwner, nfs4.AttrOwnerGroup, nfs4.AttrRawDev,
		nfs4.AttrSpaceUsed, nfs4.AttrTimeAccess, nfs4.AttrTimeMetadata, nfs4.AttrTimeModify)
	supported41 = ofFile.With(
		nfs4.AttrSupported, nfs4.AttrLinkSupport, nfs4.AttrSymlinkSupport, nfs4.AttrLeaseTime, nfs4.AttrCanSetTime,
		nfs4.AttrCaseInsensitive, nfs4.AttrCasePreserving, nfs4.AttrChownRestricted, nfs4.AttrFilesAvail,
		nfs4.AttrFilesFree, nfs4.AttrFilesTotal, nfs4.AttrHomogeneous, nfs4.AttrMaxFileSize, nfs4.AttrMaxLink,
		nfs4.AttrMaxName, nfs4.AttrMaxRead, nfs4.AttrMaxWrite, nfs4.AttrNoTrunc, nfs4.AttrSpaceAvail, nfs4.AttrSpaceFree,
		nfs4.AttrSpaceTotal, nfs4.AttrTimeDelta, nfs4.AttrTimeAccessSet, nfs4.AttrTimeModifySet)
	supported42 = supported41.With(nfs4.AttrModeUmask, nfs4.AttrXattrSupport)

	writeOnly = nfs4.BitmapOf(nfs4.AttrTimeAccessSet, nfs4.AttrTimeModifySet, nfs4.AttrModeUmask)
	writable  = writeOnly.With(nfs4.AttrSize, nfs4.AttrMode, nfs4.AttrOwner, nfs4.AttrOwnerGroup)
)

func (x *compound) supported() nfs4.Bitmap {
	if x.minor == 1 {
		return supported41
	}
	return supported42
}

func within(m, set nfs4.Bitmap) bool { return m.Intersect(set) == m }

// change returns the change attribute of a file. The file system never gives the same ctime twice.
func change(ctime nfs3.Time) uint64 { return uint64(ctime.Sec)*1e9 + uint64(ctime.Nsec) }

func changeInfo(wcc *nfs3.Wcc) nfs4.ChangeInfo {
	return nfs4.ChangeInfo{Atomic: true, Before: change(wcc.Before.Ctime), After: change(wcc.After.Ctime)}
}

func toTime(t nfs3.Time) nfs4.Time { return nfs4.Time{Sec: int64(t.Sec), Nsec: t.Nsec} }

// describeFS returns the attributes of mask that the server has, with those of the file system filled in.
func (x *compound) describeFS(mask nfs4.Bitmap) nfs4.Attrs {
	if mask = mask.Intersect(x.supported()); within(mask, ofFile) {
		return nfs4.Attrs{Mask: mask}
	}
	root := x.fs.Root()
	stat, info, conf := x.fs.Fsstat(root), x.fs.Fsinfo(root, uint32(x.config.MaxPayload)), x.fs.Pathconf(root)
	return nfs4.Attrs{
		Mask: mask, Supported: x.supported(), LeaseTime: uint32(x.config.Lease / time.Second),
		FilesAvail: stat.AvailFiles, FilesFree: stat.FreeFiles, FilesTotal: stat.TotalFiles,
		SpaceAvail: stat.AvailBytes, SpaceFree: stat.FreeBytes, SpaceTotal: stat.TotalBytes,
		MaxFileSize: info.MaxFileSize, MaxRead: uint64(info.RtMax), MaxWrite: uint64(info.WtMax), TimeDelta: toTime(info.TimeDelta),
		MaxLink: conf.LinkMax, MaxName: conf.NameMax, NoTrunc: conf.NoTrunc, ChownRestricted: conf.ChownRestricted,
		CaseInsensitive: conf.CaseInsensitive, CasePreserving: conf.CasePreserving,
		LinkSupport: true, SymlinkSupport: true, CanSetTime: true, Homogeneous: true,
		XattrSupport: !x.unsupported[nfs4.OpGetXattr],
	}
}

// describe fills in the attributes of one file. They are good until the next is described.
func (x *compound) describe(a *nfs4.Attrs, h *nfs3.Handle, file *nfs3.Attr) {
	a.Type, a.Change, a.Size, a.SpaceUsed = nfs4.FileType(file.Type), change(file.Ctime), file.Size, file.Used
	a.FSID, a.FileID, a.FileHandle = [2]uint64{file.FSID}, file.FileID, append(x.handle[:0], h.Bytes()...)
	a.Mode, a.NumLinks, a.RawDev = file.Mode, file.Nlink, nfs4.Device(file.Rdev)
	a.Owner = strconv.AppendUint(x.uid[:0], uint64(file.UID), 10)
	a.OwnerGroup = strconv.AppendUint(x.gid[:0], uint64(file.GID), 10)
	a.TimeAccess, a.TimeMetadata, a.TimeModify = toTime(file.Atime), toTime(file.Ctime), toTime(file.Mtime)
}

// appendAttrs encodes the current file's attributes.
func (x *compound) appendAttrs(out *nfs4.Coder, mask nfs4.Bitmap) nfs4.Status {
	if mask.Intersect(writeOnly) != (nfs4.Bitmap{}) {
		return nfs4.ErrInval
	}
	a, r := x.describeFS(mask), x.fs.Getattr(x.current.file)
	x.describe(&a, &x.current.file, &r.Attr)
	a.Code(out)
	return nfs4.Status(r.Status)
}

func (x *compound) getattr() nfs4.Status {
	var mask nfs4.Bitmap
	if mask.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	return x.appendAttrs(&x.out, mask)
}

func (x *compound) verify() nfs4.Status {
	same, status := x.compare()
	return cmp.Or(status, refuseIf(!same, nfs4.ErrNotSame))
}

func (x *compound) nverify() nfs4.Status {
	same, status := x.compare()
	return cmp.Or(status, refuseIf(same, nfs4.ErrSame))
}

func (x *compound) compare() (same bool, _ nfs4.Status) {
	var a nfs4.Attrs
	switch a.Code(&x.in); {
	case x.malformed():
		return false, nfs4.ErrBadXDR
	case !within(a.Mask, x.supported()):
		return false, nfs4.ErrAttrNotSupp
	case a.Mask.Has(nfs4.AttrRdattrError):
		return false, nfs4.ErrInval
	}
	var given, actual nfs4.Coder
	a.Code(&given)
	status := x.appendAttrs(&actual, a.Mask)
	return bytes.Equal(given.Out, actual.Out), status
}

func (x *compound) access() nfs4.Status {
	const known = nfs3.AccessRead | nfs3.AccessLookup | nfs3.AccessModify | nfs3.AccessExtend | nfs3.AccessDelete | nfs3.AccessExecute
	var a nfs4.AccessArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	r := x.fs.Access(x.user, nfs3.AccessArgs{File: x.current.file, Access: a.Access})
	(&nfs4.AccessRes{Supported: a.Access & known, Access: r.Access}).Code(&x.out)
	return nfs4.Status(r.Status)
}

func (x *compound) setattr() nfs4.Status {
	var a nfs4.SetattrArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	attr, status := x.toSetAttr(&a.Attrs, false)
	if status == nfs4.OK && attr.SetSize {
		status = x.checkStateid(&x.current, a.Stateid, nfs4.ShareWrite)
	}
	if status != nfs4.OK {
		return status
	}
	a.Attrs.Mask.Code(&x.out)
	return nfs4.Status(x.fs.Setattr(x.user, nfs3.SetattrArgs{File: x.current.file, Attr: attr}).Status)
}

// toSetAttr converts attributes that are to be set. Only a new file takes a umask.
func (x *compound) toSetAttr(a *nfs4.Attrs, creating bool) (s nfs3.SetAttr, _ nfs4.Status) {
	has := a.Mask.Has
	switch {
	case !within(a.Mask, x.supported()):
		return s, nfs4.ErrAttrNotSupp
	case !within(a.Mask, writable), has(nfs4.AttrModeUmask) && (has(nfs4.AttrMode) || !creating):
		return s, nfs4.ErrInval
	}
	uid, badUID := strconv.ParseUint(string(a.Owner), 10, 32)
	gid, badGID := strconv.ParseUint(string(a.OwnerGroup), 10, 32)
	s = nfs3.SetAttr{
		SetMode: has(nfs4.AttrMode) || has(nfs4.AttrModeUmask), Mode: a.Mode &^ (a.Umask & 0o777),
		SetUID: has(nfs4.AttrOwner), UID: uint32(uid), SetGID: has(nfs4.AttrOwnerGroup), GID: uint32(gid),
		SetSize: has(nfs4.AttrSize), Size: a.Size,
		Atime: toSetTime(has(nfs4.AttrTimeAccessSet), a.TimeAccessSet), Mtime: toSetTime(has(nfs4.AttrTimeModifySet), a.TimeModifySet),
	}
	return s, refuseIf(s.SetUID && badUID != nil || s.SetGID && badGID != nil, nfs4.ErrBadOwner)
}

// toSetTime brings a time into the file system's range, as Linux does.
func toSetTime(set bool, t nfs4.SetTime) nfs3.SetTime {
	switch {
	case !set:
		return nfs3.SetTime{}
	case !t.FromClient:
		return nfs3.SetTime{How: nfs3.SetToServerTime}
	}
	sec := uint32(min(max(t.Time.Sec, 0), math.MaxUint32))
	return nfs3.SetTime{How: nfs3.SetToClientTime, Time: nfs3.Time{Sec: sec, Nsec: t.Time.Nsec}}
}
