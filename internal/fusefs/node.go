package fusefs

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// A node is a file that the kernel knows. There is one for each handle, so hard links share theirs, and a new file
// with an old fileid gets its own.
type node struct {
	id       uint64
	handle   nfs.Handle
	answered atomic.Int64 // the instant of the last reply to a WRITE or COMMIT

	// The rest is guarded by fileSystem.mu.
	lookups uint64 // the kernel's references

	attr      nfs.Attr      // as the server has them
	asOf      instant       // A reply to a call made before this is older than attr.
	lifetime  time.Duration // for how long from asOf attr may be used
	changedAt instant       // when another client was last found to have changed the file
	setAt     instant       // when this mount last set an attribute or an ACL
	grants    []grant
	acls      *nfs.ACLs // nil if not cached

	// extraRights holds the users to whom the server gives more than the mode and the ACL do.
	extraRights []nfs.ACLEntry
	// guarded marks a directory whose parent's names are not cached: see guardsNames.
	guarded bool
	// refused lists the threads whose next request is to fail: see deferRefusal.
	refused []uint32

	name     nameKey // the last name under which it was found, if that still holds
	namedAt  instant // when it was asked for
	editedAt instant // when this mount last changed a name in the directory
	dentries dentries

	writes ownWrites
	pages  pageCache

	files       []*file
	opens       int           // files, and lookups that hold it as if it were open
	hiddenLinks uint32        // of attr.Nlink
	removed     bool          // This mount took its last name.
	busy        chan struct{} // see claim
}

func (fs *fileSystem) node(id uint64) (*node, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := fs.nodes.get(id); n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// intern returns the node for the result of a call made at asked, with one more reference. The caller holds fs.mu.
func (fs *fileSystem) intern(found nfs.Node, asked instant) *node {
	n := fs.byHandle.get(found.Handle)
	// Some servers give the handle of a dead file to a new one.
	if n == nil || n.attr.Mode.Type() != found.Attr.Mode.Type() || n.attr.FileID != found.Attr.FileID {
		n = &node{id: fs.newID(), handle: found.Handle, attr: found.Attr}
		n.pages.size = found.Attr.Size
		fs.nodes.put(n.id, n)
		fs.byHandle.put(n.handle, n)
	}
	fs.absorb(n, found.Attr, asked)
	n.lookups++
	return n
}

func (fs *fileSystem) Forget(id, count uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n := fs.nodes.get(id)
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(count, n.lookups); n.lookups > 0 {
		return
	}
	if dir := fs.nodes.get(n.name.dir); dir != nil {
		dir.dentries.cached.remove(n.name.base)
	}
	fs.unname(n.name)
	fs.nodes.remove(id)
	if fs.byHandle.get(n.handle) == n {
		fs.byHandle.remove(n.handle)
	}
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
