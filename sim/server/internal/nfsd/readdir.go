package nfsd

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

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
