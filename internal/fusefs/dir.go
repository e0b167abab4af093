package fusefs

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	dotEntries  = 2
	maxEntries  = 1 << 24 // in one listing, so that a server cannot fill the memory
	maxRestarts = 16      // in a row that find no new name
)

// A listing is one open of a directory. The kernel's offsets are indexes into its entries, since a server's cookies
// can be too large for lseek and can expire.
type listing struct {
	dir        *node
	credential rpc.Credential

	mu sync.Mutex
	listed
}

// listed is what has been read since the last rewind.
type listed struct {
	entries []fuse.DirEntry
	scan    metacache.Scan
	seen    map[string]bool // the names of entries, once the server has made the listing start again

	// The last of the entries came as page, from a call made at asked.
	page  []nfs.Entry
	asked instant

	// files has the file of each entry after the dots, as far as the kernel has been given them all since began.
	// If the listing comes from the cache, it is whole from the start.
	files  []metacache.Entry[nfs.Handle]
	began  instant
	cached bool // The cache has this listing.
}

func (fs *fileSystem) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, dir *node) error {
		if err := fs.validateOpen(ctx, dir, in.Pid, nfs.MayRead); err != nil {
			return err
		}
		fs.publishDir(ctx, dir)
		fs.readSearchBits(ctx, dir)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		out.Fh = fs.newID()
		fs.listings[out.Fh] = &listing{dir: dir, credential: fs.client.Credential(ctx)}
		return nil
	})
}

func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.listings, in.Fh)
}

// FsyncDir has nothing to do: a server makes each change to a directory stable before it answers.
func (fs *fileSystem) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }

// ReadDirPlus is the only way in which the kernel lists, as it is not offered a choice.
func (fs *fileSystem) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	fs.mu.Lock()
	l := fs.listings[in.Fh]
	fs.mu.Unlock()
	if l == nil {
		return fuse.EBADF
	}
	return fs.run(cancel, &in.InHeader, l.dir, func(ctx context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if in.Offset == 0 || l.entries == nil {
			first := l.entries == nil // A program that rewinds expects to see what has changed since the open.
			if l.listed = (listed{entries: fs.dots(l.dir), began: fs.now()}); first {
				fs.useCachedListing(l)
			}
		}
		// The dots go out with the first page, which saves a request.
		if err := fs.readUpTo(nfs.WithCredential(ctx, l.credential), l, max(in.Offset, dotEntries)); err != nil {
			return err
		}
		fs.emit(l, in, out)
		return nil
	})
}

// dots returns "." and "..", which not every server lists.
func (fs *fileSystem) dots(dir *node) []fuse.DirEntry {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	parent, _ := fs.parent(dir)
	if parent == nil {
		parent = dir
	}
	return []fuse.DirEntry{
		{Name: ".", Mode: syscall.S_IFDIR, Ino: inodeNumber(fs.fsid, dir.Attr.FSID, dir.Attr.FileID)},
		{Name: "..", Mode: syscall.S_IFDIR, Ino: inodeNumber(fs.fsid, parent.Attr.FSID, parent.Attr.FileID)},
	}
}

// readUpTo reads pages until l has the entry with the given index, or has ended.
func (fs *fileSystem) readUpTo(ctx context.Context, l *listing, index uint64) error {
	for restarts, read := 0, 0; !l.scan.EOF && uint64(len(l.entries)) <= index; {
		asked := fs.now()
		page, err := fs.handles.ReadDir(ctx, l.dir.Handle, nfs.Cursor(l.scan.Next))
		if errors.Is(err, nfs.ErrBadCookie) && restarts < maxRestarts {
			restarts++
			l.restart()
			continue
		}
		read += len(page.Entries)
		if err = cmp.Or(err, metacache.CheckEntries(max(read, len(l.entries)), maxEntries)); err == nil {
			err = fs.addPage(l, page, asked)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *listed) restart() {
	l.scan, l.seen = metacache.Scan{}, map[string]bool{}
	for _, e := range l.entries {
		l.seen[e.Name] = true
	}
}

func (fs *fileSystem) addPage(l *listing, page nfs.DirPage, asked instant) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var next nfs.Cursor
	l.page, l.asked = page.Entries[:0], asked
	for _, e := range page.Entries {
		next = e.Next
		if _, hidden := fs.hidden[l.dir.child(e.Name)]; hidden || e.Name == "." || e.Name == ".." || l.seen[e.Name] {
			continue
		}
		entry := fuse.DirEntry{Name: e.Name, Ino: inodeNumber(fs.fsid, l.dir.Attr.FSID, e.FileID)}
		if e.HasAttr {
			entry.Mode, entry.Ino = unixMode(e.Attr.Mode), inodeNumber(fs.fsid, e.Attr.FSID, e.Attr.FileID)
		}
		l.entries, l.page = append(l.entries, entry), append(l.page, e)
	}
	return l.scan.Advance(metacache.Cursor(next), page.EOF)
}

// emit gives the kernel the entries that it asks for, as far as they fit.
func (fs *fileSystem) emit(l *listing, in *fuse.ReadIn, out *fuse.DirEntryList) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	// A page from before a change could bring a removed name back to life.
	current := l.dir.NamesHoldSince(l.asked)
	pageStart := uint64(len(l.entries) - len(l.page))
	for i := in.Offset; i < uint64(len(l.entries)); i++ {
		listed := l.entries[i]
		listed.Off = i + 1
		slot := out.AddDirLookupEntry(listed)
		if slot == nil {
			return
		}
		if e := (entry{l.dir, listed.Name, in.Uid, slot}); current && i >= dotEntries {
			fs.emitFile(l, e, int(i-dotEntries), int(i)-int(pageStart))
		}
	}
	fs.cacheListing(l)
}

// emitFile gives the kernel the file of an entry, if that is in the last page or in the cache. The indexes are those
// in l.files and in l.page. The caller holds fs.mu.
func (fs *fileSystem) emitFile(l *listing, e entry, index, inPage int) {
	if inPage >= 0 {
		if found := &l.page[inPage]; found.HasAttr && found.Handle != (nfs.Handle{}) {
			if n := fs.enter(e, found.Node, timing{l.asked, l.asked}); index == len(l.files) {
				l.files = append(l.files, metacache.Entry[nfs.Handle]{Name: e.base, File: n.cachedFile})
			}
		}
	} else if l.page == nil && index < len(l.files) {
		if n := fs.byFile.Get(l.files[index].File); n != nil {
			n.lookups++
			n.setName(e.dir, e.base, l.asked)
			fs.replyEntry(e, n)
		}
	}
}
