package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// maxMissing bounds the names that are remembered not to exist.
const maxMissing = 4096

// A nameKey is a name in a directory.
type nameKey struct {
	dir  uint64
	base string
}

func (n *node) child(base string) nfs.Name { return nfs.Name{Dir: n.handle, Base: base} }

// unname drops what is known of a name. The caller holds fs.mu.
func (fs *fileSystem) unname(key nameKey) {
	delete(fs.missing, key)
	if n := fs.names.get(key); n != nil {
		n.name = nameKey{}
		fs.names.remove(key)
	}
}

// record notes what a call made at asked found under a name: n, or with nil nothing. The caller holds fs.mu.
func (fs *fileSystem) record(dir *node, base string, n *node, asked instant) {
	key := nameKey{dir.id, base}
	if fs.unname(key); n == nil {
		dir.dentries.cached.remove(base)
	}
	switch {
	case asked < dir.editedAt: // The answer may be from before the edit.
	case n != nil && fs.nodes.get(n.id) == n:
		fs.unname(n.name)
		n.name, n.removed = key, false
		fs.names.put(key, n)
	case n == nil && fs.config.LookupCache == LookupAll && fs.config.DirMax > 0:
		if len(fs.missing) >= maxMissing {
			clear(fs.missing)
		}
		fs.missing[key] = asked
	}
}

// An entry is the answer to a request that finds or makes a name.
type entry struct {
	dir  *node
	base string
	uid  uint32 // who asked
	out  *fuse.EntryOut
}

// enter gives the kernel a reference to what a call made at asked found under a name. The caller holds fs.mu.
func (fs *fileSystem) enter(e entry, found nfs.Node, asked instant) *node {
	n := fs.intern(found, asked)
	fs.record(e.dir, e.base, n, asked)
	if fs.replyEntry(e, n); asked < e.dir.changedAt {
		e.out.SetEntryTimeout(0) // The answer may be from before the change.
	}
	return n
}

// replyEntry describes n under its name. The caller holds fs.mu.
func (fs *fileSystem) replyEntry(e entry, n *node) {
	attr, left := fs.describeForInode(n, e.uid)
	e.out.NodeId, e.out.Attr = n.id, attr
	e.out.SetAttrTimeout(left)
	e.out.SetEntryTimeout(fs.cacheDentry(e.dir, e.base, n))
}

func (fs *fileSystem) Lookup(cancel <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	return fs.serve(cancel, in, func(ctx context.Context, dir *node) error {
		e := entry{dir, base, in.Uid, out}
		if fs.retrying(in.Pid) {
			return fs.lookupAndHold(ctx, e)
		}
		if err := fs.checkMissing(ctx, dir, base); err != nil {
			return err
		}
		n, err := fs.lookup(ctx, e)
		switch {
		case err == nil:
			fs.awaitDentries(ctx, n)
		case errors.Is(err, syscall.EACCES) && fs.deferRefusal(e, in.Pid):
			return nil
		}
		return err
	})
}

func (fs *fileSystem) lookup(ctx context.Context, e entry) (*node, error) {
	asked := fs.now()
	found, err := fs.handles.Lookup(ctx, e.dir.child(e.base))
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err == nil {
		return fs.enter(e, found, asked), nil
	}
	if errors.Is(err, syscall.ENOENT) {
		fs.record(e.dir, e.base, nil, asked)
	}
	return nil, err
}

// checkMissing returns ENOENT if the name was missing, its directory is unchanged, and the caller may search that.
// Names that exist are cached only by the kernel, which asks when it needs the truth.
func (fs *fileSystem) checkMissing(ctx context.Context, dir *node, base string) error {
	if !fs.knownMissing(dir, base) {
		return nil
	}
	err := fs.revalidate(ctx, dir)
	if err == nil && fs.config.PerCaller {
		err = fs.permit(ctx, dir, nfs.MayLookup)
	}
	if err == nil && fs.knownMissing(dir, base) {
		return syscall.ENOENT
	}
	return err
}

func (fs *fileSystem) knownMissing(dir *node, base string) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	asked := fs.missing[nameKey{dir.id, base}]
	return asked > max(dir.changedAt, fs.staleAt) && fs.now()-asked < fs.config.DirMax
}

// occupant returns the node that has a name, or nil if the kernel knows no such file.
func (fs *fileSystem) occupant(ctx context.Context, dir *node, base string) (*node, error) {
	fs.mu.Lock()
	n := fs.names.get(nameKey{dir.id, base})
	_, missing := fs.missing[nameKey{dir.id, base}]
	fs.mu.Unlock()
	if n != nil || missing {
		return n, nil
	}
	found, err := fs.handles.Lookup(ctx, dir.child(base))
	if errors.Is(err, syscall.ENOENT) {
		return nil, nil
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.byHandle.get(found.Handle), err
}
