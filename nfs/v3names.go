package nfs

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func (v v3) lookup(ctx context.Context, name Name) (Node, error) {
	var res nfs3.LookupRes
	var whole bool // A refusal that is cut short is still a refusal, but its attributes are of no use.
	asked := v.askedAt()
	err := v.call(ctx, nfs3.ProcLookup, name.v3().Append, func(d *xdr.Decoder) {
		res.Parse(d)
		whole = d.Err() == nil
	})
	if whole {
		v.see(name.Dir, &res.DirAttr, asked)
	}
	if err != nil {
		return Node{}, err
	}
	if res.File.IsZero() {
		return Node{}, protocolError("LOOKUP", "the file handle is empty")
	}
	return v.complete(ctx, name, handleOf(&res.File), &res.Attr)
}

// complete asks for the handle or the attributes of name, if a result left them out.
func (v v3) complete(ctx context.Context, name Name, file Handle, attr *nfs3.PostOpAttr) (Node, error) {
	switch {
	case file == Handle{}:
		return v.lookup(ctx, name)
	case attr.Present:
		return Node{file, attrOf(&attr.Attr)}, nil
	}
	fetched, err := v.getattr(ctx, file)
	return Node{file, fetched}, err
}

func (v v3) create(ctx context.Context, name Name, file newFile) (Node, openState, error) {
	file.mode &^= file.umask
	node, err := v.makeFile(ctx, name, file)
	return node, nil, err
}

func (v v3) makeFile(ctx context.Context, name Name, file newFile) (Node, error) {
	where, attr := name.v3(), withMode(file.mode)
	switch kind := nfs3.FileType(typeNumber(file.mode)); {
	case file.exclusive:
		return v.createExclusive(ctx, name, file.mode)
	case kind == nfs3.TypeReg:
		return v.callCreate(ctx, nfs3.ProcCreate, name, nfs3.CreateArgs{Where: where, Mode: nfs3.Guarded, Attr: attr}.Append, nil)
	case kind == nfs3.TypeDir:
		return v.callCreate(ctx, nfs3.ProcMkdir, name, nfs3.MkdirArgs{Where: where, Attr: attr}.Append, nil)
	case kind == nfs3.TypeLnk:
		args := nfs3.SymlinkArgs{Where: where, Attr: attr, PathLen: uint32(len(file.target))}
		return v.callCreate(ctx, nfs3.ProcSymlink, name, args.Append, []byte(file.target))
	default:
		args := nfs3.MknodArgs{Where: where, Type: kind, Attr: attr, Rdev: nfs3.Device{Major: file.major, Minor: file.minor}}
		return v.callCreate(ctx, nfs3.ProcMknod, name, args.Append, nil)
	}
}

// callCreate makes one of the calls that make a file.
func (v v3) callCreate(ctx context.Context, proc nfs3.Proc, name Name, args encodeFunc, payload []byte) (Node, error) {
	var res nfs3.CreateRes
	if _, err := v.callBulk(ctx, proc, args, res.Parse, bulk{payload: payload}); err != nil {
		return Node{}, err
	}
	v.notify(name.Dir, &res.DirWcc)
	return v.complete(ctx, name, handleOf(&res.File), &res.Attr)
}

func (v v3) createExclusive(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	create := nfs3.CreateArgs{Where: name.v3(), Mode: nfs3.Exclusive, Verifier: rand.Uint64()}
	node, err := v.callCreate(ctx, nfs3.ProcCreate, name, create.Append, nil)
	if errors.Is(err, syscall.ENOTSUP) {
		return v.makeFile(ctx, name, newFile{mode: perm})
	}
	if err != nil {
		return Node{}, err
	}
	// The server keeps the verifier in the times, until they are set (RFC 1813 §3.3.8).
	args := nfs3.SetattrArgs{File: node.Handle.v3(), Attr: withMode(perm)}
	args.Attr.Atime.How, args.Attr.Mtime.How = nfs3.SetToServerTime, nfs3.SetToServerTime
	wcc, err := v.callWcc(ctx, nfs3.ProcSetattr, node.Handle, args.Append)
	if err != nil {
		return Node{}, err
	}
	return v.complete(ctx, name, node.Handle, &wcc.After)
}

func (v v3) remove(ctx context.Context, name Name, isDir bool) error {
	proc := nfs3.ProcRemove
	if isDir {
		proc = nfs3.ProcRmdir
	}
	_, err := v.callWcc(ctx, proc, name.Dir, name.v3().Append)
	return err
}

func (v v3) rename(ctx context.Context, from, to Name) error {
	var res nfs3.RenameRes
	if err := v.call(ctx, nfs3.ProcRename, nfs3.RenameArgs{From: from.v3(), To: to.v3()}.Append, res.Parse); err != nil {
		return err
	}
	if v.notify(from.Dir, &res.FromWcc); to.Dir != from.Dir {
		v.notify(to.Dir, &res.ToWcc)
	}
	return nil
}

func (v v3) link(ctx context.Context, file Handle, name Name) error {
	var res nfs3.LinkRes
	if err := v.call(ctx, nfs3.ProcLink, nfs3.LinkArgs{File: file.v3(), Link: name.v3()}.Append, res.Parse); err != nil {
		return err
	}
	v.notify(file, &nfs3.Wcc{After: res.Attr})
	v.notify(name.Dir, &res.DirWcc)
	return nil
}

// readDir calls READDIRPLUS, or READDIR once the server has shown that it lacks that.
func (v v3) readDir(ctx context.Context, dir Handle, from Cursor, size int) (p DirPage, err error) {
	var attr nfs3.PostOpAttr
	defer func(asked time.Time) {
		if err == nil {
			v.see(dir, &attr, asked)
		}
	}(v.askedAt())
	// A cookie may mean nothing to another node of a cluster.
	count, room := uint32(size), bulk{room: size, to: destinationOf(dir, false)}
	if !v.noReaddirplus.Load() {
		args := nfs3.ReaddirplusArgs{
			Dir: dir.v3(), Cookie: from.Cookie, Verifier: from.Verifier, DirCount: count, MaxCount: count,
		}
		_, err = v.callBulk(ctx, nfs3.ProcReaddirplus, args.Append, func(d *xdr.Decoder) { attr = p.parse(d, true) }, room)
		if !unsupported(err) {
			return p, err
		}
		v.noReaddirplus.Store(true)
	}
	args := nfs3.ReaddirArgs{Dir: dir.v3(), Cookie: from.Cookie, Verifier: from.Verifier, Count: count}
	_, err = v.callBulk(ctx, nfs3.ProcReaddir, args.Append, func(d *xdr.Decoder) { attr = p.parse(d, false) }, room)
	return p, err
}

func unsupported(err error) bool {
	refusal, ok := errors.AsType[*rpc.AcceptError](err)
	return ok && refusal.Stat == rpc.ProcUnavail || errors.Is(err, Status(nfs3.ErrNotSupp))
}

// parse decodes the result of READDIR, or with plus of READDIRPLUS, and returns the directory's attributes.
func (p *DirPage) parse(d *xdr.Decoder, plus bool) nfs3.PostOpAttr {
	var res nfs3.ReaddirRes
	if res.Parse(d); res.Status != nfs3.OK {
		return res.Attr
	}
	var e nfs3.EntryPlus
	next := e.Entry.Next
	if plus {
		next = e.Next
	}
	for next(d) {
		entry := Entry{Name: e.Name, FileID: e.FileID, Next: Cursor{e.Cookie, res.Verifier}, HasAttr: e.Attr.Present}
		if entry.HasAttr {
			entry.Attr = attrOf(&e.Attr.Attr)
		}
		if !isDots(e.Name) { // The handle of ".." could lead out of the root.
			entry.Handle = handleOf(&e.File)
		}
		p.Entries = append(p.Entries, entry)
	}
	p.EOF = d.Bool()
	return res.Attr
}
