package nfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
)

// maxEmptyPages is how often a server may answer with neither a name nor the end.
const maxEmptyPages = 3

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
		page, err := h.protocol.readDir(ctx, dir, from, h.client.dirPage)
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
	return DirPage{}, protocolError("READDIR", "the server sends empty pages before the end of the directory")
}

// check makes sure that the names are harmless, and that the page leads somewhere.
func (p *DirPage) check(from Cursor) error {
	for i := range p.Entries {
		if name := p.Entries[i].Name; !isBase(name) {
			return protocolError("READDIR", fmt.Sprintf("%.80q is not a file name", name))
		}
	}
	if len(p.Entries) > 0 && !p.EOF && (p.next().Cookie == 0 || p.next().Cookie == from.Cookie) {
		return metacache.ErrCircle
	}
	return nil
}

// next returns the position after the page.
func (p *DirPage) next() Cursor {
	if len(p.Entries) == 0 {
		return Cursor{}
	}
	return p.Entries[len(p.Entries)-1].Next
}

func isDots(name string) bool { return name == "." || name == ".." }

const (
	// maxRelistings is how often ReadDir starts again when the server disowns its cookies.
	maxRelistings = 3
	// maxEntries bounds the memory of a listing that is returned whole, should the directory never end.
	maxEntries = 1 << 22
)

// ReadDir returns the entries of a directory, sorted by name and without "." and "..". Their Info makes no call.
// A directory of over four million entries must be read in parts, with [Client.Entries].
func (c *Client) ReadDir(ctx context.Context, name string) (entries []fs.DirEntry, err error) {
	err = c.inDir(ctx, name, func(dir Handle) (err error) {
		for range maxRelistings {
			l := listing{handles: c.Handles(), dir: dir}
			if entries, err = l.read(ctx, 0); !errors.Is(err, ErrBadCookie) {
				break
			}
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		entries = nil // They may be those of the directory that had the name.
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	// A name that is removed and made again during the listing can come twice.
	return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), err
}

// Entries yields the entries of a directory in the server's order, without "." and "..", and holds only a page of
// them at a time. Their Info makes no call. An error is yielded last, with a nil entry.
func (c *Client) Entries(ctx context.Context, name string) iter.Seq2[fs.DirEntry, error] {
	return func(yield func(fs.DirEntry, error) bool) {
		var l listing
		var next []fs.DirEntry
		// Only the first read is inside inDir, which may run it twice.
		err := c.inDir(ctx, name, func(dir Handle) (err error) {
			l = listing{handles: c.Handles(), dir: dir}
			next, err = l.read(ctx, 1)
			return err
		})
		for err == nil && len(next) > 0 && yield(next[0], nil) {
			next, err = l.read(ctx, 1)
			err = pathError("readdir", name, err)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// inDir calls do, which reads a listing, with the named directory. If the cached directory turns out to have been
// renamed, it calls do again with the one that has the name now.
func (c *Client) inDir(ctx context.Context, name string, do func(dir Handle) error) error {
	var listed Node
	list := func(at place) (err error) {
		if !at.Attr.Mode.IsDir() {
			return syscall.ENOTDIR
		}
		if at.Handle != listed.Handle {
			if err = do(at.Handle); err == nil {
				listed = at.Node
			}
		}
		return err
	}
	err := c.atTrusting(ctx, "readdir", name, followLast, trustLastDir, list)
	if err == nil && c.cache != nil && c.cache.mayHaveMoved(listed) {
		err = c.atTrusting(ctx, "readdir", name, followLast, trustDirs, list)
	}
	return err
}

// A listing goes through a directory once, and holds one page of it at a time.
type listing struct {
	handles Handles
	dir     Handle

	page []Entry // not yet returned
	metacache.Scan
}

// read returns the next n entries, or fewer at the end. If n is not positive it returns all.
func (l *listing) read(ctx context.Context, n int) (entries []fs.DirEntry, err error) {
	for n <= 0 || len(entries) < n {
		switch {
		case len(l.page) == 0 && l.EOF:
			return entries, nil
		case len(l.page) == 0:
			err = l.nextPage(ctx)
		case isDots(l.page[0].Name):
			l.page = l.page[1:]
		default:
			if err = metacache.CheckEntries(len(entries)+1, l.handles.client.maxEntries); err == nil {
				entries, err = l.take(ctx, entries)
			}
		}
		if err != nil {
			break
		}
	}
	return entries, err
}

// take moves the first entry of the page to entries, unless it has been removed.
func (l *listing) take(ctx context.Context, entries []fs.DirEntry) ([]fs.DirEntry, error) {
	switch e := &l.page[0]; {
	case e.HasAttr:
		entries = append(entries, l.entry(e.Name, e.Node))
	default:
		mark := l.handles.client.inodes.mark()
		node, err := l.handles.Lookup(ctx, Name{l.dir, e.Name})
		if err == nil {
			err = l.includeWrites(ctx, &node, mark)
		}
		switch {
		case err == nil:
			entries = append(entries, l.entry(e.Name, node))
		case !refused(err):
			return entries, err
		case !errors.Is(err, syscall.ENOENT):
			entries = append(entries, bareEntry{e.Name, err})
		}
	}
	l.page = l.page[1:]
	return entries, nil
}

// nextPage gets the next page.
func (l *listing) nextPage(ctx context.Context) error {
	mark := l.handles.client.inodes.mark()
	p, err := l.handles.ReadDir(ctx, l.dir, Cursor(l.Next))
	for i := 0; err == nil && i < len(p.Entries); i++ {
		err = l.includeWrites(ctx, &p.Entries[i].Node, mark)
	}
	if err == nil {
		err = l.Advance(metacache.Cursor(p.next()), p.EOF)
	}
	if err == nil {
		l.page = p.Entries
	}
	return err
}

// includeWrites renews attributes that were asked for at the mark, if they may lack what this client has written.
func (l *listing) includeWrites(ctx context.Context, node *Node, mark *drain) error {
	if !l.handles.client.writtenSince(mark, node.Handle) {
		return nil
	}
	switch attr, err := l.handles.Stat(ctx, node.Handle); {
	case err == nil:
		node.Attr = attr
	case !refused(err): // A file that has been removed since is listed as it was.
		return err
	}
	return nil
}

// A listedEntry is a name with its attributes. It records where it was listed, for [Client.OpenEntry].
type listedEntry struct {
	fileInfo
	client *clientState
	dir    Handle
}

func (l *listing) entry(name string, node Node) *listedEntry {
	return &listedEntry{fileInfo{name, node}, l.handles.client.clientState, l.dir}
}

func (e *listedEntry) Type() fs.FileMode          { return e.Mode().Type() }
func (e *listedEntry) Info() (fs.FileInfo, error) { return &e.fileInfo, nil }
func (e *listedEntry) String() string             { return fs.FormatDirEntry(e) }

// A bareEntry is a name whose attributes the server refused, as in a directory that may be read but not searched.
type bareEntry struct {
	name string
	err  error
}

func (e bareEntry) Name() string               { return e.name }
func (bareEntry) IsDir() bool                  { return false }
func (bareEntry) Type() fs.FileMode            { return fs.ModeIrregular }
func (e bareEntry) Info() (fs.FileInfo, error) { return nil, pathError("lstat", e.name, e.err) }
