package nfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// This file has the operations that version 4.2 adds (RFC 7862 §15, RFC 8276 §8).

// missingOps marks the operations that a server has shown to lack, which are not sent again.
type missingOps [nfs4.NumOps]atomic.Bool

func (v v4) lacks(op nfs4.Op) bool { return v.session.Minor() < 2 || v.missing[op].Load() }

// runOptional is run for an operation that a server may lack, for which it returns errNotSupported.
//
// NOTSUPP may hold for only one of the server's file systems. So it is remembered only for COPY and SEEK, whose callers
// have another way to a right answer.
func (x compound) runOptional(ctx context.Context, op nfs4.Op, result nfs4client.CodeFunc) error {
	if x.v.lacks(op) {
		return errNotSupported
	}
	err := x.run(ctx, op, result)
	switch status, _ := errors.AsType[Status](err); nfs4.Status(status) {
	case nfs4.ErrOpIllegal, nfs4.ErrOffloadNoReqs:
		x.v.missing[op].Store(true)
		return errNotSupported
	case nfs4.ErrNotSupp:
		if op == nfs4.OpCopy || op == nfs4.OpSeek {
			x.v.missing[op].Store(true)
		}
		return errNotSupported
	default:
		return err
	}
}

func (v v4) mayCopy() bool { return !v.lacks(nfs4.OpCopy) }

func (v v4) copyRange(ctx context.Context, file Handle, r copyRange, to destination) (written, error) {
	args := nfs4.CopyArgs{
		FromOffset: uint64(r.sourceOffset), ToOffset: uint64(r.offset), Count: uint64(r.length),
		Consecutive: true, Synchronous: true,
	}
	sourceOpen, _ := r.sourceState.(*nfs4client.Open)
	x := v.begin(ctx, r.source)
	defer x.End()
	x.direct(to)
	x.Op(nfs4.OpSaveFH, nil)
	x.PutFH(file.id)
	x.OpWith(nfs4.OpCopy, args.Code, sourceOpen, v.open)
	x.getattrIf(v.changed != nil)
	var res nfs4.CopyRes
	if err := x.runOptional(ctx, nfs4.OpCopy, res.Code); err != nil {
		return written{}, err
	}
	// Unless the bytes are consecutive, a short count does not say which of them have been copied.
	if res.Count > args.Count || res.Count < args.Count && res.Count > 0 && !res.Consecutive {
		return written{}, protocolError("COPY", fmt.Sprintf("the server copied %d of %d bytes, consecutive: %t", res.Count, args.Count, res.Consecutive))
	}
	x.notify(file, nil)
	return written{n: int(res.Count), stable: res.Committed == nfs4.FileSync, verifier: verifier{x.Used().Server, uint64(res.Verifier)}}, nil
}

func (v v4) allocate(ctx context.Context, file Handle, offset, length int64, punch bool) error {
	op := nfs4.OpAllocate
	if punch {
		op = nfs4.OpDeallocate
	}
	x := v.begin(ctx, file)
	defer x.End()
	x.direct(destinationOf(file, false))
	x.OpWith(op, (&nfs4.RangeArgs{Offset: uint64(offset), Length: uint64(length)}).Code, v.open)
	x.getattrIf(v.changed != nil)
	err := x.runOptional(ctx, op, nil)
	if err == nil {
		x.notify(file, nil)
	}
	return err
}

// seek asks for the size too, because servers differ in what they mean by the flag sr_eof.
func (v v4) seek(ctx context.Context, file Handle, offset int64, hole bool) (int64, error) {
	x := v.begin(ctx, file)
	defer x.End()
	x.direct(destinationOf(file, false))
	x.OpWith(nfs4.OpSeek, (&nfs4.SeekArgs{Offset: uint64(offset), Hole: hole}).Code, v.open)
	x.getattr(sizeAttr)
	var res nfs4.SeekRes
	if err := x.runOptional(ctx, nfs4.OpSeek, res.Code); err != nil {
		return 0, err
	}
	var attrs nfs4.Attrs
	if err := x.result(nfs4.OpGetattr, attrs.Code); err != nil {
		return 0, err
	}
	if !attrs.Mask.Has(nfs4.AttrSize) {
		return 0, protocolError("GETATTR", "the reply has no size")
	}
	return seekResult(res, offset, sizeOf(attrs.Size), hole)
}

func seekResult(res nfs4.SeekRes, offset, size int64, hole bool) (int64, error) {
	switch valid := res.Offset >= uint64(offset) && res.Offset <= math.MaxInt64; {
	case offset >= size:
		return 0, errPastEnd
	case !valid && !res.EOF:
		return 0, protocolError("SEEK", fmt.Sprintf("a search from offset %d ended at %d", offset, res.Offset))
	case valid && int64(res.Offset) < size:
		return int64(res.Offset), nil
	case hole:
		return size, nil
	}
	return 0, errPastEnd
}

func (v v4) getXattr(ctx context.Context, file Handle, name string) ([]byte, error) {
	x := v.begin(ctx, file)
	defer x.End()
	x.OpNamed(nfs4.OpGetXattr, name)
	x.Room(nfs4.MaxXattr) // The call cannot limit the size of its result.
	var value nfs4.XattrValue
	if err := x.runOptional(ctx, nfs4.OpGetXattr, value.Code); err != nil {
		return nil, err
	}
	return bytes.Clone(value), nil
}

var setXattrOptions = map[XattrFlag]nfs4.SetXattrOption{XattrCreate: nfs4.SetXattrCreate, XattrReplace: nfs4.SetXattrReplace}

func (v v4) setXattr(ctx context.Context, file Handle, name string, value []byte, flag XattrFlag) error {
	args := nfs4.SetXattrArgs{Option: setXattrOptions[flag], Name: nfs4.Name(name), Value: value}
	return v.changeXattr(ctx, file, nfs4.OpSetXattr, args.Code)
}

func (v v4) removeXattr(ctx context.Context, file Handle, name string) error {
	return v.changeXattr(ctx, file, nfs4.OpRemoveXattr, new(nfs4.Name(name)).Code)
}

func (v v4) changeXattr(ctx context.Context, file Handle, op nfs4.Op, args nfs4client.CodeFunc) error {
	x := v.begin(ctx, file)
	defer x.End()
	x.Op(op, args)
	x.getattrIf(v.changed != nil)
	var change nfs4.ChangeInfo
	err := x.runOptional(ctx, op, change.Code)
	if err == nil {
		x.notify(file, &change)
	}
	return err
}

func (v v4) listXattrs(ctx context.Context, file Handle, cookie uint64) (xattrPage, error) {
	x := v.begin(ctx, file)
	defer x.End()
	x.Op(nfs4.OpListXattrs, (&nfs4.ListXattrsArgs{Cookie: cookie, MaxCount: nfs4.MaxXattr}).Code)
	x.Room(nfs4.MaxXattr)
	var res nfs4.ListXattrsRes
	if err := x.runOptional(ctx, nfs4.OpListXattrs, res.Code); err != nil {
		return xattrPage{}, err
	}
	page := xattrPage{cookie: res.Cookie, last: res.EOF}
	for _, name := range res.Names {
		page.names = append(page.names, string(name))
	}
	return page, nil
}
