package fusefs

import (
	"context"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// This file keeps a directory's listing for as long as each open finds the directory unchanged. The kernel could keep
// it too, but it would mix the entries of opens that began before and after a change, since our offsets are indexes.

const (
	// serverTick is more than the step of a server's clock. A second change within one step leaves no trace in a
	// directory's times, so the listing of a directory that has just changed is not kept.
	serverTick = 50 * time.Millisecond
	// entriesPerMiss is about how many entries READDIRPLUS renews for the cost of one GETATTR.
	entriesPerMiss = 32
)

// A cachedListing is what the mount knows of a listing beside its entries, which metacache has.
type cachedListing struct {
	credential rpc.Credential // A server may show each user other names.
	entries    int
	misses     int // how often the attributes of an entry were found expired since
}

// cacheListing keeps l, if it is whole and came from the server. The caller holds fs.mu.
func (fs *fileSystem) cacheListing(l *listing) {
	whole := l.scan.EOF && l.seen == nil && len(l.files) == len(l.entries)-dotEntries
	settled := (time.Since(l.dir.Attr.Ctime) - (fs.now() - l.began)).Abs() > serverTick
	if whole && settled && !l.cached && fs.config.LookupCache != LookupNone && fs.config.DirMax > 0 {
		l.dir.SetListing(l.files, l.began)
		l.dir.listed, l.cached = cachedListing{credential: l.credential, entries: len(l.files)}, true
	}
}

// useCachedListing fills l from the cache, if that can be done.
func (fs *fileSystem) useCachedListing(l *listing) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	files, cached := l.dir.Listing()
	if !cached || l.dir.listed.credential != l.credential {
		return
	}
	for _, e := range files {
		attr := &e.File.Attr
		l.entries = append(l.entries, fuse.DirEntry{
			Name: e.Name, Mode: unixMode(attr.Mode), Ino: inodeNumber(fs.fsid, attr.FSID, attr.FileID),
		})
	}
	l.files, l.asked, l.scan.EOF, l.cached = files, l.began, true, true
}

// refreshSiblings renews the attributes of all files in the directory of n, once a program has asked for enough expired
// ones that a listing costs less than going on one by one. It reports whether that has renewed those of n.
func (fs *fileSystem) refreshSiblings(ctx context.Context, n *node) bool {
	fs.mu.Lock()
	dir, _ := fs.parent(n)
	var entries int
	if dir != nil && n.TimeLeft() == 0 && n.Lifetime() > 0 {
		if dir.listed.misses++; dir.listed.misses > 1+dir.listed.entries/entriesPerMiss {
			files, _ := dir.Listing()
			entries, dir.listed.misses = len(files), 0
		}
	}
	fs.mu.Unlock()
	if entries == 0 {
		return false
	}
	// It reads no more than the directory had, in case that has grown.
	for next, eof := (nfs.Cursor{}), false; entries > 0 && !eof; {
		asked := fs.now()
		page, err := fs.handles.ReadDir(ctx, dir.Handle, next)
		if err != nil {
			return false
		}
		fs.mu.Lock()
		for _, e := range page.Entries {
			if next = e.Next; e.HasAttr {
				fs.absorb(e.Node, asked)
			}
		}
		fs.mu.Unlock()
		entries, eof = entries-len(page.Entries), page.EOF
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return n.TimeLeft() > 0
}
