// Package nfsd offers a memfs.FS as the NFS and MOUNT programs.
package nfsd

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

type nfs struct {
	fs         *memfs.Node
	maxPayload uint32
}

// NFS returns version 3 of the NFS program, as one node serves it.
func NFS(fs *memfs.Node, maxPayload int) svc.Program {
	s := &nfs{fs: fs, maxPayload: uint32(maxPayload)}
	return svc.Program{
		Number: nfs3.Program, Version: nfs3.Version, Serve: s.serve, NonBlocking: true,
		Cached: func(procedure uint32) bool { return nfs3.Proc(procedure).NonIdempotent() },
	}
}

func user(c *svc.Call) memfs.User {
	return memfs.User{UID: c.Credential.UID, GID: c.Credential.GID, Groups: c.Credential.Groups}
}

type result interface{ Append([]byte) []byte }

// run decodes the arguments of c, calls do with them, and appends its result to the reply.
func run[Args any, Result result](
	c *svc.Call, parse func(*Args, *xdr.Decoder), do func(memfs.User, Args) Result,
) rpc.AcceptStat {
	var args Args
	d := xdr.NewDecoder(c.Args)
	if parse(&args, &d); d.Err() != nil {
		return rpc.GarbageArgs
	}
	c.Reply = do(user(c), args).Append(c.Reply)
	return rpc.Success
}

// runOnHandle is run for a procedure that takes only a handle. Unlike run it allocates nothing.
func runOnHandle[Result result](c *svc.Call, do func(nfs3.Handle) Result) rpc.AcceptStat {
	var h nfs3.Handle
	d := xdr.NewDecoder(c.Args)
	if h.Parse(&d); d.Err() != nil {
		return rpc.GarbageArgs
	}
	c.Reply = do(h).Append(c.Reply)
	return rpc.Success
}

func (s *nfs) serve(c *svc.Call) rpc.AcceptStat {
	if c.Failure.Status != 0 {
		return fail(c, nfs3.Status(c.Failure.Status))
	}
	switch nfs3.Proc(c.Procedure.Number) {
	case nfs3.ProcGetattr:
		return runOnHandle(c, s.fs.Getattr)
	case nfs3.ProcSetattr:
		return run(c, (*nfs3.SetattrArgs).Parse, s.fs.Setattr)
	case nfs3.ProcLookup:
		return run(c, (*nfs3.DirOp).Parse, s.fs.Lookup)
	case nfs3.ProcAccess:
		return run(c, (*nfs3.AccessArgs).Parse, s.fs.Access)
	case nfs3.ProcReadlink:
		return s.readlink(c)
	case nfs3.ProcRead:
		return s.read(c)
	case nfs3.ProcWrite:
		return s.write(c)
	case nfs3.ProcCreate:
		return run(c, (*nfs3.CreateArgs).Parse, s.fs.Create)
	case nfs3.ProcMkdir:
		return run(c, (*nfs3.MkdirArgs).Parse, s.fs.Mkdir)
	case nfs3.ProcSymlink:
		return s.symlink(c)
	case nfs3.ProcMknod:
		return run(c, (*nfs3.MknodArgs).Parse, s.fs.Mknod)
	case nfs3.ProcRemove:
		return run(c, (*nfs3.DirOp).Parse, s.fs.Remove)
	case nfs3.ProcRmdir:
		return run(c, (*nfs3.DirOp).Parse, s.fs.Rmdir)
	case nfs3.ProcRename:
		return run(c, (*nfs3.RenameArgs).Parse, s.fs.Rename)
	case nfs3.ProcLink:
		return run(c, (*nfs3.LinkArgs).Parse, s.fs.Link)
	case nfs3.ProcReaddir:
		return s.readdir(c)
	case nfs3.ProcReaddirplus:
		return s.readdirplus(c)
	case nfs3.ProcFsstat:
		return runOnHandle(c, s.fs.Fsstat)
	case nfs3.ProcFsinfo:
		return runOnHandle(c, func(h nfs3.Handle) nfs3.FsinfoRes { return s.fs.Fsinfo(h, s.maxPayload) })
	case nfs3.ProcPathconf:
		return runOnHandle(c, s.fs.Pathconf)
	case nfs3.ProcCommit:
		return run(c, (*nfs3.RangeArgs).Parse, s.fs.Commit)
	default:
		return rpc.ProcUnavail
	}
}

// fail appends the result of a procedure that has failed and has no attributes to report.
func fail(c *svc.Call, status nfs3.Status) rpc.AcceptStat {
	var r result
	switch nfs3.Proc(c.Procedure.Number) {
	case nfs3.ProcGetattr:
		r = nfs3.GetattrRes{Status: status}
	case nfs3.ProcLookup, nfs3.ProcAccess, nfs3.ProcReadlink, nfs3.ProcRead, nfs3.ProcReaddir, nfs3.ProcReaddirplus,
		nfs3.ProcFsstat, nfs3.ProcFsinfo, nfs3.ProcPathconf:
		r = nfs3.AccessRes{Status: status} // Each has one post_op_attr.
	case nfs3.ProcSetattr, nfs3.ProcWrite, nfs3.ProcCreate, nfs3.ProcMkdir, nfs3.ProcSymlink, nfs3.ProcMknod,
		nfs3.ProcRemove, nfs3.ProcRmdir, nfs3.ProcCommit:
		r = nfs3.WccRes{Status: status}
	case nfs3.ProcRename:
		r = nfs3.RenameRes{Status: status}
	case nfs3.ProcLink:
		r = nfs3.LinkRes{Status: status}
	default:
		return rpc.ProcUnavail
	}
	c.Reply = r.Append(c.Reply)
	return rpc.Success
}

func (s *nfs) read(c *svc.Call) rpc.AcceptStat {
	var args nfs3.RangeArgs
	d := xdr.NewDecoder(c.Args)
	if args.Parse(&d); d.Err() != nil {
		return rpc.GarbageArgs
	}
	args.Count = min(args.Count, s.maxPayload)
	var r nfs3.ReadRes
	r, c.Bulk = s.fs.Read(user(c), args, c.Bulk)
	c.Reply = r.Append(c.Reply)
	c.PlaceBulk()
	return rpc.Success
}

func (s *nfs) write(c *svc.Call) rpc.AcceptStat {
	var args nfs3.WriteArgs
	d := xdr.NewDecoder(c.Args)
	args.Parse(&d)
	data := d.Fixed(int(args.Count))
	if d.Err() != nil {
		return rpc.GarbageArgs
	}
	data = data[:min(args.Count, s.maxPayload)]
	c.Reply = s.fs.Write(user(c), args, block.Span{Data: data, Block: c.Backing}).Append(c.Reply)
	return rpc.Success
}

func (s *nfs) readlink(c *svc.Call) rpc.AcceptStat {
	stat := runOnHandle(c, func(h nfs3.Handle) nfs3.ReadlinkRes {
		r, path := s.fs.Readlink(h)
		c.Bulk = append(c.Bulk, block.Span{Data: path})
		return r
	})
	c.PlaceBulk()
	return stat
}

func (s *nfs) symlink(c *svc.Call) rpc.AcceptStat {
	var target []byte
	parse := func(a *nfs3.SymlinkArgs, d *xdr.Decoder) {
		a.Parse(d)
		target = d.Fixed(int(a.PathLen))
	}
	return run(c, parse, func(u memfs.User, a nfs3.SymlinkArgs) nfs3.CreateRes { return s.fs.Symlink(u, a, target) })
}

func (s *nfs) readdir(c *svc.Call) rpc.AcceptStat {
	var args nfs3.ReaddirArgs
	d := xdr.NewDecoder(c.Args)
	if args.Parse(&d); d.Err() != nil {
		return rpc.GarbageArgs
	}
	s.list(c, args, func(e nfs3.EntryPlus, b []byte) []byte { return e.Entry.Append(b) })
	return rpc.Success
}

// readdirplus ignores DirCount, as Linux does.
func (s *nfs) readdirplus(c *svc.Call) rpc.AcceptStat {
	var args nfs3.ReaddirplusArgs
	d := xdr.NewDecoder(c.Args)
	if args.Parse(&d); d.Err() != nil {
		return rpc.GarbageArgs
	}
	s.list(c, nfs3.ReaddirArgs{Dir: args.Dir, Cookie: args.Cookie, Count: args.MaxCount}, nfs3.EntryPlus.Append)
	return rpc.Success
}

// list appends a result with as many entries as fit in the count, which covers all that follows the status.
func (s *nfs) list(c *svc.Call, args nfs3.ReaddirArgs, encode func(nfs3.EntryPlus, []byte) []byte) {
	const statusSize = 4
	start := len(c.Reply)
	limit := start + statusSize + int(min(args.Count, s.maxPayload)) - nfs3.DirEndSize
	// This placeholder reserves room for the status and attributes, which are known only after the listing.
	b := nfs3.ReaddirRes{Attr: nfs3.PostOpAttr{Present: true}}.Append(c.Reply)
	first, eof := len(b), true
	r := s.fs.Readdir(user(c), args.Dir, args.Cookie, func(e nfs3.EntryPlus) bool {
		before := len(b)
		if b = encode(e, b); len(b) > limit {
			b, eof = b[:before], false
		}
		return eof
	})
	if r.Status == nfs3.OK && len(b) == first && (!eof || first > limit) {
		r.Status = nfs3.ErrTooSmall
	}
	if c.Reply = r.Append(b[:start]); r.Status == nfs3.OK {
		c.Reply = nfs3.AppendDirEnd(b, eof)
	}
}
