package nfsd4

import (
	"cmp"
	"math"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

// maxCopy is the most that one COPY moves, as on Linux.
const maxCopy = 4 << 20

// fileStatus converts the status of an operation that needs a file of one type. Version 4 says more about another.
func fileStatus(status nfs3.Status, file *nfs3.PostOpAttr, want nfs3.FileType) nfs4.Status {
	switch {
	case status != nfs3.ErrInval, file.Type == want:
		return nfs4.Status(status)
	case file.Type == nfs3.TypeDir:
		return nfs4.ErrIsDir
	case file.Type == nfs3.TypeLnk:
		return nfs4.ErrSymlink
	}
	return nfs4.ErrWrongType
}

// read returns no more than the reply has room for. Only the first READ of a call can go by Write chunk.
func (x *compound) read() nfs4.Status {
	const resultSize = 8
	var a nfs4.ReadArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	room := (x.room() - resultSize) &^ 3
	if status := cmp.Or(x.checkStateid(&x.current, a.Stateid, nfs4.ShareRead), refuseIf(room < 0, x.tooBig)); status != nfs4.OK {
		return status
	}
	args := nfs3.RangeArgs{File: x.current.file, Offset: a.Offset, Count: min(a.Count, uint32(min(room, x.config.MaxPayload)))}
	earlier := len(x.call.Bulk)
	r, spans := x.fs.Read(x.user, args, x.call.Bulk)
	if r.Status != nfs3.OK {
		return fileStatus(r.Status, &r.Attr, nfs3.TypeReg)
	}
	(&nfs4.ReadRes{EOF: r.EOF, Count: r.Count}).Code(&x.out)
	if x.bulkAt == 0 {
		x.call.Bulk = spans
		x.placeBulk()
		return nfs4.OK
	}
	for _, span := range spans[earlier:] {
		x.out.Out = append(x.out.Out, span.Data...)
	}
	block.ReleaseAll(spans[earlier:])
	x.out.Out = xdr.AppendPad(x.out.Out, int(r.Count))
	return nfs4.OK
}

func (x *compound) write() nfs4.Status {
	var a nfs4.WriteArgs
	a.Code(&x.in)
	data := x.decoder.Fixed(int(min(a.Count, math.MaxInt32-3)))
	if x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := x.checkStateid(&x.current, a.Stateid, nfs4.ShareWrite); status != nfs4.OK {
		return status
	}
	span := block.Span{Data: data[:min(len(data), x.config.MaxPayload)], Block: x.backing}
	x.backing = nil
	r := x.fs.Write(x.user, nfs3.WriteArgs{File: x.current.file, Offset: a.Offset, Stable: nfs3.Stability(a.Stable)}, span)
	(&nfs4.WriteRes{Count: r.Count, Committed: a.Stable, Verifier: nfs4.Verifier(r.Verifier)}).Code(&x.out)
	return fileStatus(r.Status, &r.Wcc.After, nfs3.TypeReg)
}

func (x *compound) commit() nfs4.Status {
	var a nfs4.CommitArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	r := x.fs.Commit(x.user, nfs3.RangeArgs{File: x.current.file})
	x.out.Uint64(&r.Verifier)
	return fileStatus(r.Status, &r.Wcc.After, nfs3.TypeReg)
}

func (x *compound) allocate() nfs4.Status { return x.changeRange((*memfs.FS).Allocate) }

func (x *compound) deallocate() nfs4.Status { return x.changeRange((*memfs.FS).Deallocate) }

func (x *compound) changeRange(do func(*memfs.FS, memfs.User, nfs3.Handle, uint64, uint64) nfs3.Status) nfs4.Status {
	var a nfs4.RangeArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := x.checkStateid(&x.current, a.Stateid, nfs4.ShareWrite); status != nfs4.OK {
		return status
	}
	return nfs4.Status(do(x.fs.FS, x.user, x.current.file, a.Offset, a.Length))
}

func (x *compound) seek() nfs4.Status {
	var a nfs4.SeekArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if status := x.checkStateid(&x.current, a.Stateid, nfs4.ShareRead); status != nfs4.OK {
		return status
	}
	offset, eof, status := x.fs.Seek(x.user, x.current.file, a.Offset, a.Hole)
	(&nfs4.SeekRes{EOF: eof, Offset: offset}).Code(&x.out)
	return nfs4.Status(status)
}

// copy is synchronous, short and unstable, and fills holes, as on Linux.
func (x *compound) copy() nfs4.Status {
	var a nfs4.CopyArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	status := cmp.Or(x.checkSaved(), x.checkStateid(&x.saved, a.From, nfs4.ShareRead), x.checkStateid(&x.current, a.To, nfs4.ShareWrite))
	if status != nfs4.OK {
		return status
	}
	count := uint32(min(cmp.Or(a.Count, maxCopy), maxCopy))
	source, spans := x.fs.Read(x.user, nfs3.RangeArgs{File: x.saved.file, Offset: a.FromOffset, Count: count}, nil)
	defer block.ReleaseAll(spans)
	switch distance := max(a.FromOffset, a.ToOffset) - min(a.FromOffset, a.ToOffset); {
	case source.Status != nfs3.OK:
		return fileStatus(source.Status, &source.Attr, nfs3.TypeReg)
	case x.saved.file == x.current.file && distance < uint64(source.Count):
		return nfs4.ErrInval
	}
	r := nfs4.CopyRes{Consecutive: true, Synchronous: true}
	for _, span := range append(spans, block.Span{}) { // The empty one gets the verifier when there is nothing to copy.
		written := x.fs.Write(x.user, nfs3.WriteArgs{File: x.current.file, Offset: a.ToOffset + r.Count}, block.Span{Data: span.Data})
		if written.Status != nfs3.OK && r.Count == 0 {
			return fileStatus(written.Status, &written.Wcc.After, nfs3.TypeReg)
		}
		if written.Status != nfs3.OK {
			break
		}
		r.Count, r.Verifier = r.Count+uint64(written.Count), nfs4.Verifier(written.Verifier)
	}
	r.Code(&x.out)
	return nfs4.OK
}
