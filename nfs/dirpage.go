package nfs

import (
	"context"
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxEmptyPages is how often a server may answer with neither a name nor the end.
const maxEmptyPages = 3

// ErrBadCookie means that the server no longer accepts a [Cursor], so that the listing has to start again.
const ErrBadCookie = Status(nfs3.ErrBadCookie)

// A Cursor is a position in a directory. The zero value is its start.
type Cursor struct{ Cookie, Verifier uint64 }

// An Entry is one name in a [DirPage].
type Entry struct {
	Name   string
	FileID uint64
	// Next is the position after this entry.
	Next Cursor
	// Handle is zero if the server left it out, and always for "." and "..". Attr is valid only with HasAttr.
	Node
	HasAttr bool
}

// A DirPage is a run of entries in the server's order. It is empty only with EOF.
type DirPage struct {
	Entries []Entry
	// EOF reports that the directory ends with this page.
	EOF bool
}

// ReadDir returns the page of dir that starts at from, with "." and ".." if the server lists them.
// It calls READDIRPLUS, or READDIR once the server has shown that it lacks that.
func (h Handles) ReadDir(ctx context.Context, dir Handle, from Cursor) (DirPage, error) {
	for range maxEmptyPages {
		page, err := h.fetchPage(ctx, dir, from)
		if err == nil {
			err = page.check(from)
		}
		if err != nil {
			return DirPage{}, err
		}
		if len(page.Entries) > 0 || page.EOF {
			return page, nil
		}
	}
	return DirPage{}, protocolError(nfs3.ProcReaddir, "the server sends empty pages before the end of the directory")
}

var errCircle = protocolError(nfs3.ProcReaddir, "the listing goes in a circle")

// check makes sure that the names are harmless, and that the page leads somewhere.
func (p *DirPage) check(from Cursor) error {
	for i := range p.Entries {
		if name := p.Entries[i].Name; !isBase(name) {
			return protocolError(nfs3.ProcReaddir, fmt.Sprintf("%.80q is not a file name", name))
		}
	}
	if len(p.Entries) > 0 && !p.EOF && (p.next().Cookie == 0 || p.next().Cookie == from.Cookie) {
		return errCircle
	}
	return nil
}

func (p *DirPage) next() Cursor { return p.Entries[len(p.Entries)-1].Next }

func (h Handles) fetchPage(ctx context.Context, dir Handle, from Cursor) (p DirPage, err error) {
	c := h.client
	count, room := uint32(c.dirPage), bulk{room: c.dirPage}
	if !c.noReaddirplus.Load() {
		args := nfs3.ReaddirplusArgs{
			Dir: dir.fh, Cookie: from.Cookie, Verifier: from.Verifier, DirCount: count, MaxCount: count,
		}
		_, err = h.callBulk(ctx, nfs3.ProcReaddirplus, args.Append, func(d *xdr.Decoder) { p.parse(d, true) }, room)
		if !unsupported(err) {
			return p, err
		}
		c.noReaddirplus.Store(true)
	}
	args := nfs3.ReaddirArgs{Dir: dir.fh, Cookie: from.Cookie, Verifier: from.Verifier, Count: count}
	_, err = h.callBulk(ctx, nfs3.ProcReaddir, args.Append, func(d *xdr.Decoder) { p.parse(d, false) }, room)
	return p, err
}

func unsupported(err error) bool {
	refusal, ok := errors.AsType[*rpc.AcceptError](err)
	return ok && refusal.Stat == rpc.ProcUnavail || errors.Is(err, Status(nfs3.ErrNotSupp))
}

// parse decodes the result of READDIR, or with plus of READDIRPLUS.
func (p *DirPage) parse(d *xdr.Decoder, plus bool) {
	var res nfs3.ReaddirRes
	res.Parse(d)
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
			entry.Handle = Handle{e.File}
		}
		p.Entries = append(p.Entries, entry)
	}
	p.EOF = d.Bool()
}

func isDots(name string) bool { return name == "." || name == ".." }
