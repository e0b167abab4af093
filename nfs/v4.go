package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func (v v4) getattr(ctx context.Context, file Handle) (Attr, error) {
	if attr, held := v.delegated(ctx, file); held {
		return attr, nil
	}
	x := v.begin(ctx, file)
	defer x.End()
	x.getattr(fileAttrs)
	if err := x.do(ctx); err != nil {
		return Attr{}, err
	}
	return x.attr()
}

func (v v4) setattr(ctx context.Context, file Handle, change Change) (err error) {
	var args nfs4.SetattrArgs
	if args.Attrs, err = change.v4(); err != nil {
		return err
	}
	x := v.begin(ctx, file)
	defer x.End()
	if change.Size != nil {
		x.OpWith(nfs4.OpSetattr, args.Code, v.open)
	} else {
		x.Op(nfs4.OpSetattr, args.Code)
	}
	x.getattrIf(v.changed != nil)
	if err = x.run(ctx, nfs4.OpSetattr, new(nfs4.Bitmap).Code); err == nil {
		x.notify(file, nil)
	}
	return err
}

func (v v4) access(ctx context.Context, file Handle, want Rights) (Rights, error) {
	if rights, known := v.delegatedRights(ctx, file); known {
		return rights & want, nil
	}
	x := v.begin(ctx, file)
	defer x.End()
	x.access(want)
	x.getattrIf(v.seen != nil)
	if err := x.do(ctx); err != nil {
		return 0, err
	}
	granted, err := x.rights(want)
	if err == nil {
		x.see(file)
	}
	return granted, err
}

func (x compound) access(want Rights) {
	x.Op(nfs4.OpAccess, (&nfs4.AccessArgs{Access: uint32(want)}).Code)
}

func (x compound) rights(want Rights) (Rights, error) {
	var res nfs4.AccessRes
	err := x.result(nfs4.OpAccess, res.Code)
	return Rights(res.Access) & want, err
}

// Version 4 has ACLs of its own kind, and no POSIX ones.
func (v4) acls(context.Context, Handle) (ACLs, error) { return ACLs{}, Status(nfs4.ErrNotSupp) }
func (v4) setACLs(context.Context, Node, ACLs) error  { return Status(nfs4.ErrNotSupp) }

// readlink takes the target in the reply itself, because Linux corrupts one that goes by Write chunk.
func (v v4) readlink(ctx context.Context, link Handle) (string, error) {
	x := v.begin(ctx, link)
	defer x.End()
	x.Op(nfs4.OpReadlink, nil)
	x.Room(nfs4.MaxPath)
	x.getattrIf(v.seen != nil)
	var target nfs4.Name
	err := x.run(ctx, nfs4.OpReadlink, target.Code)
	if err == nil {
		x.see(link)
	}
	return string(target), err
}

var sizeAttr = nfs4.BitmapOf(nfs4.AttrSize)

// If a server fills a READ's Write chunk and calls it empty, the start of the next result is taken for the data, and the
// rest does not decode. maxShiftedData is more than that result can hold. Longer data stands whatever follows, because some
// releases of Linux spoil a result that begins in the last word of a page.
const maxShiftedData = 1024

// read asks only for the size beside the data. A reply that might not fit inline would need a Reply chunk, and a copy.
func (v v4) read(ctx context.Context, file Handle, p []byte, offset int64, to destination) (ReadResult, error) {
	x := v.begin(ctx, file)
	defer x.End()
	x.direct(to)
	x.read(p, offset)
	x.Op(nfs4.OpGetattr, sizeAttr.Code)
	if err := x.do(ctx); err != nil {
		return ReadResult{}, err
	}
	result, err := x.readResult(p)
	if err != nil {
		return ReadResult{}, err
	}
	var attrs nfs4.Attrs
	switch err := x.Result(nfs4.OpGetattr, attrs.Code); {
	case errors.Is(err, rpc.ErrProtocol) && result.N <= maxShiftedData:
		return ReadResult{}, err
	case err == nil && attrs.Mask.Has(nfs4.AttrSize):
		result.Size = sizeOf(attrs.Size)
	}
	return result, nil
}

func (x compound) read(p []byte, offset int64) {
	x.OpWith(nfs4.OpRead, (&nfs4.ReadArgs{Offset: uint64(offset), Count: uint32(len(p))}).Code, x.v.open)
	if len(p) > 0 {
		x.Sink(p)
	}
}

func (x compound) readResult(p []byte) (ReadResult, error) {
	var res nfs4.ReadRes
	if err := x.result(nfs4.OpRead, res.Code); err != nil {
		return ReadResult{}, err
	}
	if placed := x.Used().SinkLen; uint64(res.Count) != uint64(placed) || placed > len(p) {
		return ReadResult{}, protocolError("READ", fmt.Sprintf("asked for %d bytes, got %d with a count of %d", len(p), placed, res.Count))
	}
	x.v.client.monitor.readBytes.Add(uint64(res.Count))
	return ReadResult{N: int(res.Count), EOF: res.EOF, Size: -1}, nil
}

func (v v4) write(ctx context.Context, file Handle, p []byte, offset int64, stable bool, to destination) (written, error) {
	args := nfs4.WriteArgs{Offset: uint64(offset), Count: uint32(len(p))}
	if stable {
		args.Stable = nfs4.FileSync
	}
	x := v.begin(ctx, file)
	defer x.End()
	x.direct(to)
	x.OpWith(nfs4.OpWrite, args.Code, v.open)
	x.Payload(p)
	x.getattrIf(v.changed != nil)
	if err := x.do(ctx); err != nil {
		return written{}, err
	}
	result, err := x.written(p)
	if err == nil {
		x.notify(file, nil)
	}
	return result, err
}

func (x compound) written(p []byte) (written, error) {
	var res nfs4.WriteRes
	if err := x.result(nfs4.OpWrite, res.Code); err != nil {
		return written{}, err
	}
	if err := checkWriteCount(res.Count, p); err != nil {
		return written{}, err
	}
	x.v.client.monitor.writtenBytes.Add(uint64(res.Count))
	return written{n: int(res.Count), stable: res.Committed == nfs4.FileSync, verifier: verifier{x.Used().Server, uint64(res.Verifier)}}, nil
}

func (v v4) commit(ctx context.Context, file Handle, to destination) (verifier, error) {
	x := v.begin(ctx, file)
	defer x.End()
	x.direct(to)
	x.Op(nfs4.OpCommit, new(nfs4.CommitArgs).Code)
	x.getattrIf(v.changed != nil)
	var res nfs4.Verifier
	if err := x.run(ctx, nfs4.OpCommit, res.Code); err != nil {
		return verifier{}, err
	}
	x.notify(file, nil)
	return verifier{x.Used().Server, uint64(res)}, nil
}

// describeFS returns attributes of the file system that holds file. They hold no views of the reply.
func (v v4) describeFS(ctx context.Context, file Handle, wanted ...nfs4.Attr) (attrs nfs4.Attrs, err error) {
	x := v.begin(ctx, file)
	defer x.End()
	x.getattr(nfs4.BitmapOf(wanted...))
	err = x.run(ctx, nfs4.OpGetattr, attrs.Code)
	attrs.Owner, attrs.OwnerGroup, attrs.FileHandle = nil, nil, nil
	return attrs, err
}

func (v v4) statFS(ctx context.Context, file Handle) (FSStat, error) {
	a, err := v.describeFS(ctx, file, nfs4.AttrSpaceTotal, nfs4.AttrSpaceFree, nfs4.AttrSpaceAvail,
		nfs4.AttrFilesTotal, nfs4.AttrFilesFree, nfs4.AttrFilesAvail)
	return FSStat{a.SpaceTotal, a.SpaceFree, a.SpaceAvail, a.FilesTotal, a.FilesFree, a.FilesAvail}, err
}

// fsInfo also learns the lease, and what the root's file system supports.
func (v v4) fsInfo(ctx context.Context, file Handle) (FSInfo, error) {
	a, err := v.describeFS(ctx, file, nfs4.AttrSupported, nfs4.AttrLeaseTime, nfs4.AttrMaxRead, nfs4.AttrMaxWrite,
		nfs4.AttrMaxFileSize, nfs4.AttrTimeDelta, nfs4.AttrLinkSupport, nfs4.AttrSymlinkSupport, nfs4.AttrCanSetTime,
		nfs4.AttrHomogeneous)
	if err != nil {
		return FSInfo{}, err
	}
	if file == v.client.root {
		v.session.SetLease(time.Duration(a.LeaseTime) * time.Second)
		v.takesUmask.Store(v.version() == Version42 && a.Supported.Has(nfs4.AttrModeUmask))
	}
	read, write := v.session.MaxPayload()
	read = uint32(min(uint64(read), cmp.Or(a.MaxRead, math.MaxUint64)))
	write = uint32(min(uint64(write), cmp.Or(a.MaxWrite, math.MaxUint64)))
	return FSInfo{
		ReadMax: read, ReadPref: read, ReadMult: pageSize, WriteMax: write, WritePref: write, WriteMult: pageSize,
		DirPref: min(read, maxDirPage), MaxFileSize: a.MaxFileSize,
		TimeDelta: time.Duration(a.TimeDelta.Sec)*time.Second + time.Duration(a.TimeDelta.Nsec),
		Links:     a.LinkSupport, Symlinks: a.SymlinkSupport, CanSetTime: a.CanSetTime, Homogeneous: a.Homogeneous,
	}, nil
}

func (v v4) pathConf(ctx context.Context, file Handle) (PathConf, error) {
	a, err := v.describeFS(ctx, file, nfs4.AttrMaxLink, nfs4.AttrMaxName, nfs4.AttrNoTrunc, nfs4.AttrChownRestricted,
		nfs4.AttrCaseInsensitive, nfs4.AttrCasePreserving)
	return PathConf{a.MaxLink, a.MaxName, a.NoTrunc, a.ChownRestricted, a.CaseInsensitive, a.CasePreserving}, err
}
