package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A node is a file that the kernel knows. There is one for each handle, so hard links share theirs, and a new file
// with an old fileid gets its own.
type node struct {
	id       uint64
	answered atomic.Int64 // the instant of the last reply to a WRITE or COMMIT
	// mappedWrites is held for reading by each write from a mapping, so that a lock can wait for those under way.
	mappedWrites sync.RWMutex

	// The rest is guarded by fileSystem.mu, except for the handle, which never changes.
	lookups uint64 // the kernel's references

	*cachedFile
	pages    pageCache
	dentries dentries
	acl      aclCache
	listed   cachedListing
	locks    lockTable

	namedAt instant // when its last name was asked for
	// mayHaveMoved is set when another client changes the file, as a rename does, until it is found by name again.
	mayHaveMoved bool
	// movedFrom is the directory of a name that it may have lost, until the kernel is known to have expired that name.
	movedFrom *node
	// rewalking lists the threads whose open was sent back to walk its path again: see checkName.
	rewalking []uint32
	// guarded marks a directory whose parent's names the kernel does not cache: see guardsNames.
	guarded bool
	// refused lists the threads whose next request is to fail: see deferRefusal.
	refused []uint32

	files       []*file
	opens       int           // files, and lookups that hold it as if it were open
	hiddenLinks uint32        // how many of its links are hidden names
	removed     bool          // This mount took its last name.
	busy        chan struct{} // see claim
}

func (fs *fileSystem) node(id uint64) (*node, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := fs.nodes.Get(id); n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// intern returns the node for the result of a call made at asked, with one more reference. The caller holds fs.mu.
func (fs *fileSystem) intern(found nfs.Node, asked instant) *node {
	f := fs.cache.Add(found.Handle, metacache.Attr(found.Attr), asked)
	n := fs.byFile.Get(f)
	if n == nil {
		n = &node{id: fs.newID(), cachedFile: f, pages: pageCache{size: found.Attr.Size}}
		fs.nodes.Put(n.id, n)
		fs.byFile.Put(f, n)
	}
	n.lookups++
	return n
}

func (fs *fileSystem) Forget(id, count uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n := fs.nodes.Get(id)
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(count, n.lookups); n.lookups > 0 {
		return
	}
	if dir, base := fs.parent(n); dir != nil {
		dir.dentries.cached.Remove(base)
	}
	fs.nodes.Remove(id)
	fs.byFile.Remove(n.cachedFile)
	fs.cache.Remove(n.cachedFile)
}

// parent returns the directory and the name under which n was last found, or nil. The caller holds fs.mu.
func (fs *fileSystem) parent(n *node) (*node, string) {
	dir, base := n.Name()
	return fs.byFile.Get(dir), base
}

// lastChild returns the node that was last found under a name, or nil. The caller holds fs.mu.
func (fs *fileSystem) lastChild(dir *node, base string) *node {
	child, _ := dir.LastChild(base)
	return fs.byFile.Get(child)
}

// claim waits until nobody else is opening n, closing it or taking a name from it, and keeps them out until
// release. Otherwise a file could be opened between the finding that it is not open and its removal.
func (fs *fileSystem) claim(ctx context.Context, n *node) (release func(), err error) {
	mine := make(chan struct{})
	for {
		fs.mu.Lock()
		theirs := n.busy
		if theirs == nil {
			n.busy = mine
		}
		fs.mu.Unlock()
		if theirs == nil {
			break
		}
		select {
		case <-theirs:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		n.busy = nil
		close(mine)
	}, nil
}

type (
	cachedFile = metacache.File[nfs.Handle]
	instant    = metacache.Instant
)

func (fs *fileSystem) newCache() *metacache.Cache[nfs.Handle] {
	c := &fs.config
	return metacache.New(metacache.Config[nfs.Handle]{
		FileMin: c.FileMin, FileMax: c.FileMax, DirMin: c.DirMin, DirMax: c.DirMax,
		KeepMissing: c.LookupCache == LookupAll && c.DirMax > 0,
		Now:         fs.now, UnflushedEnd: fs.handles.UnflushedEnd, Changed: fs.changed,
	})
}

// changed drops what the kernel and the read-ahead hold of a file that another client has changed. If that is not
// certain, only the next open does. The caller holds fs.mu.
func (fs *fileSystem) changed(f *cachedFile, certain bool) {
	n := fs.byFile.Get(f)
	if n == nil { // The kernel has forgotten it during a request.
		return
	}
	if n.pages.staleAt = fs.now(); certain {
		n.pages.mtime, n.pages.size = n.Attr.Mtime, min(n.pages.size, n.Attr.Size)
		n.mayHaveMoved = true
		fs.handles.DropReadAhead(n.Handle)
		fs.expireDentries(n)
	}
}

// absorbSeen takes in attributes that a reply has carried beside its result.
func (fs *fileSystem) absorbSeen(seen nfs.Node, asked time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.absorb(seen, fs.clock.At(asked))
}

// absorb takes in the attributes of a file, if the kernel knows it. The caller holds fs.mu.
func (fs *fileSystem) absorb(seen nfs.Node, asked instant) {
	if f := fs.cache.Get(seen.Handle); f != nil && f.Attr.FileID == seen.Attr.FileID && f.Attr.Mode.Type() == seen.Attr.Mode.Type() {
		f.Absorb(metacache.Attr(seen.Attr), asked)
	}
}

// A timing says when a call was made. If its reply has itself shown a change to the file that it was about, the rest of
// that reply is not outdated by the change, so validAt is then the moment after it.
type timing struct{ asked, validAt instant }

// ask makes a call about n whose reply may carry the attributes of n, and reports whether it did.
func (fs *fileSystem) ask(n *node, call func(nfs.Handles) error) (_ timing, refreshed bool, _ error) {
	var seen *nfs.Node
	asked := fs.now()
	err := call(fs.handles.ObserveAttrs(func(file nfs.Node, _ time.Time) { seen = &file }))
	if seen == nil {
		return timing{asked, asked}, false, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	validAt, undisturbed := asked, n.NamesHoldSince(asked) && asked > n.RightsChangedAt
	if n.Absorb(metacache.Attr(seen.Attr), asked); undisturbed && n.ChangedAt > asked {
		validAt = fs.now()
	}
	return timing{asked, validAt}, true, err
}

func updateOf(u nfs.Update) (update metacache.Update) {
	if u.HasBefore {
		update.Before = (*metacache.Stamp)(&u.Before)
	}
	if u.HasAfter {
		update.After = (*metacache.Attr)(&u.After)
	}
	return update
}

// refresh asks the server for the attributes of n.
func (fs *fileSystem) refresh(ctx context.Context, n *node) error {
	fs.mu.Lock()
	n.NoteFlush()
	fs.mu.Unlock()
	asked := fs.now()
	attr, err := fs.handles.Getattr(ctx, n.Handle)
	if err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.Absorb(metacache.Attr(attr), asked)
	return nil
}

// revalidate refreshes the attributes of n if they have expired.
func (fs *fileSystem) revalidate(ctx context.Context, n *node) error {
	fs.mu.Lock()
	fresh := n.TimeLeft() > 0
	fs.mu.Unlock()
	if fresh {
		return nil
	}
	return fs.refresh(ctx, n)
}

// dirEdited takes in what a reply says about a directory in which this mount has changed a name.
func (fs *fileSystem) dirEdited(u nfs.Update) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if dir := fs.cache.Get(u.File); dir != nil {
		dir.AbsorbEdit(updateOf(u))
	}
}
