package nfs

import (
	"context"
	"fmt"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

func (v v3) ping(ctx context.Context) error {
	return v.call(ctx, nfs3.ProcNull, func(b []byte) []byte { return b }, nil)
}

func (v v3) getattr(ctx context.Context, file Handle) (Attr, error) {
	var res nfs3.GetattrRes
	if err := v.call(ctx, nfs3.ProcGetattr, file.v3().Append, res.Parse); err != nil {
		return Attr{}, err
	}
	return attrOf(&res.Attr), nil
}

func (v v3) setattr(ctx context.Context, file Handle, change Change) error {
	attr, err := change.v3()
	if err == nil {
		_, err = v.callWcc(ctx, nfs3.ProcSetattr, file, nfs3.SetattrArgs{File: file.v3(), Attr: attr}.Append)
	}
	return err
}

// callWcc makes a call whose only result is how it changed file.
func (v v3) callWcc(ctx context.Context, proc nfs3.Proc, file Handle, args encodeFunc) (nfs3.Wcc, error) {
	var res nfs3.WccRes
	err := v.call(ctx, proc, args, res.Parse)
	if err == nil {
		v.notify(file, &res.Wcc)
	}
	return res.Wcc, err
}

func (v v3) notify(file Handle, wcc *nfs3.Wcc) {
	if v.changed == nil {
		return
	}
	u := Update{File: file, HasBefore: wcc.Before.Present, HasAfter: wcc.After.Present}
	if u.HasBefore {
		u.Before = Stamp{Size: sizeOf(wcc.Before.Size), Mtime: timeOf(wcc.Before.Mtime), Ctime: timeOf(wcc.Before.Ctime)}
	}
	if u.HasAfter {
		u.After = attrOf(&wcc.After.Attr)
	}
	v.changed(u)
}

func (v v3) access(ctx context.Context, file Handle, want Rights) (Rights, error) {
	var res nfs3.AccessRes
	asked := v.askedAt()
	err := v.call(ctx, nfs3.ProcAccess, nfs3.AccessArgs{File: file.v3(), Access: uint32(want)}.Append, res.Parse)
	if err != nil {
		return 0, err
	}
	v.see(file, &res.Attr, asked)
	return Rights(res.Access) & want, nil
}

func (v v3) openFile(ctx context.Context, file Handle, _ int) (Rights, openState, error) {
	rights, err := v.access(ctx, file, allRights)
	return rights, nil, err
}

func (v v3) readlink(ctx context.Context, link Handle) (target string, err error) {
	var res nfs3.ReadlinkRes
	asked := v.askedAt()
	_, err = v.callBulk(ctx, nfs3.ProcReadlink, link.v3().Append, func(d *xdr.Decoder) {
		res.Parse(d)
		target = string(d.Fixed(int(res.PathLen)))
	}, bulk{room: nfs3.MaxPath})
	if err == nil {
		v.see(link, &res.Attr, asked)
	}
	return target, err
}

func (v v3) read(ctx context.Context, file Handle, p []byte, offset int64, to destination) (ReadResult, error) {
	args := nfs3.RangeArgs{File: file.v3(), Offset: uint64(offset), Count: uint32(len(p))}
	var res nfs3.ReadRes
	asked := v.askedAt()
	used, err := v.callBulk(ctx, nfs3.ProcRead, args.Append, res.Parse, bulk{sink: p, to: to})
	if err != nil {
		return ReadResult{}, err
	}
	placed := used.SinkLen
	if res.Count > args.Count || int(res.Count) != placed {
		problem := fmt.Sprintf("asked for %d bytes, got %d with a count of %d", len(p), placed, res.Count)
		return ReadResult{}, protocolError("READ", problem)
	}
	v.client.monitor.readBytes.Add(uint64(placed))
	v.see(file, &res.Attr, asked)
	result := ReadResult{N: placed, EOF: res.EOF, Size: -1}
	if res.Attr.Present {
		result.Size = sizeOf(res.Attr.Size)
	}
	return result, nil
}

func (v v3) write(ctx context.Context, file Handle, p []byte, offset int64, stable bool, to destination) (written, error) {
	args := nfs3.WriteArgs{File: file.v3(), Offset: uint64(offset), Count: uint32(len(p))}
	if stable {
		args.Stable = nfs3.FileSync
	}
	var res nfs3.WriteRes
	used, err := v.callBulk(ctx, nfs3.ProcWrite, args.Append, res.Parse, bulk{payload: p, to: to})
	if err != nil {
		return written{}, err
	}
	if err := checkWriteCount(res.Count, p); err != nil {
		return written{}, err
	}
	v.client.monitor.writtenBytes.Add(uint64(res.Count))
	v.notify(file, &res.Wcc)
	return written{n: int(res.Count), stable: res.Committed == nfs3.FileSync, verifier: verifier{used.Server, res.Verifier}}, nil
}

func (v v3) commit(ctx context.Context, file Handle, to destination) (verifier, error) {
	var res nfs3.CommitRes
	used, err := v.callBulk(ctx, nfs3.ProcCommit, nfs3.RangeArgs{File: file.v3()}.Append, res.Parse, bulk{to: to})
	if err != nil {
		return verifier{}, err
	}
	v.notify(file, &res.Wcc)
	return verifier{used.Server, res.Verifier}, nil
}

func (v v3) statFS(ctx context.Context, file Handle) (FSStat, error) {
	var res nfs3.FsstatRes
	if err := v.call(ctx, nfs3.ProcFsstat, file.v3().Append, res.Parse); err != nil {
		return FSStat{}, err
	}
	return FSStat{res.TotalBytes, res.FreeBytes, res.AvailBytes, res.TotalFiles, res.FreeFiles, res.AvailFiles}, nil
}

func (v v3) fsInfo(ctx context.Context, file Handle) (FSInfo, error) {
	var res nfs3.FsinfoRes
	if err := v.call(ctx, nfs3.ProcFsinfo, file.v3().Append, res.Parse); err != nil {
		return FSInfo{}, err
	}
	has := func(property uint32) bool { return res.Properties&property != 0 }
	return FSInfo{
		ReadMax: res.RtMax, ReadPref: res.RtPref, ReadMult: res.RtMult,
		WriteMax: res.WtMax, WritePref: res.WtPref, WriteMult: res.WtMult,
		DirPref: res.DtPref, MaxFileSize: res.MaxFileSize,
		TimeDelta: time.Duration(res.TimeDelta.Sec)*time.Second + time.Duration(res.TimeDelta.Nsec),
		Links:     has(nfs3.FSFLink), Symlinks: has(nfs3.FSFSymlink),
		CanSetTime: has(nfs3.FSFCanSetTime), Homogeneous: has(nfs3.FSFHomogeneous),
	}, nil
}

func (v v3) pathConf(ctx context.Context, file Handle) (PathConf, error) {
	var res nfs3.PathconfRes
	if err := v.call(ctx, nfs3.ProcPathconf, file.v3().Append, res.Parse); err != nil {
		return PathConf{}, err
	}
	return PathConf{
		res.LinkMax, res.NameMax, res.NoTrunc, res.ChownRestricted, res.CaseInsensitive, res.CasePreserving,
	}, nil
}
