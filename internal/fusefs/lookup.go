package fusefs

import (
	"context"
	"errors"
	"maps"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// guardedNameLifetime bounds how long the name of a guarded directory is cached here. It is short because the kernel's
// check before it makes a file looks like any other lookup.
const guardedNameLifetime = time.Second

func (n *node) child(base string) nfs.Name { return nfs.Name{Dir: n.Handle, Base: base} }

// record notes what a call made at asked found under a name: n, or with nil nothing. The caller holds fs.mu.
func record(dir *node, base string, n *node, asked instant) {
	if n == nil {
		dir.dentries.cached.Remove(base)
		dir.SetChild(base, nil, asked)
		return
	}
	n.setName(dir, base, asked)
	n.mayHaveMoved = n.mayHaveMoved && asked < dir.EditedAt
	n.removed = n.removed && asked < dir.EditedAt
}

// setName notes that a call made at asked found n under a name. The caller holds fs.mu.
func (n *node) setName(dir *node, base string, asked instant) {
	dir.SetChild(base, n.cachedFile, asked)
	n.namedAt = asked
}

// An entry is the answer to a request that finds or makes a name.
type entry struct {
	dir  *node
	base string
	uid  uint32 // who asked
	out  *fuse.EntryOut
}

// enter gives the kernel a reference to what a call found under a name. The caller holds fs.mu.
func (fs *fileSystem) enter(e entry, found nfs.Node, when timing) *node {
	n := fs.intern(found, when.asked)
	if old, _ := fs.parent(n); n.mayHaveMoved && n.Attr.Mode.IsRegular() && old != nil && old != e.dir {
		n.movedFrom = old
		fs.expireDentries(old)
	}
	record(e.dir, e.base, n, when.validAt)
	if fs.replyEntry(e, n); when.validAt < e.dir.ChangedAt {
		e.out.SetEntryTimeout(0) // The answer may be from before the change.
	}
	return n
}

// replyEntry describes n under its name. The caller holds fs.mu.
func (fs *fileSystem) replyEntry(e entry, n *node) {
	n.guarded = n.Attr.Mode.IsDir() && fs.guardsNames(e.dir)
	attr, left := fs.describeForInode(n, e.uid)
	e.out.NodeId, e.out.Attr = n.id, attr
	e.out.SetAttrTimeout(left)
	e.out.SetEntryTimeout(fs.cacheDentry(e.dir, e.base, n))
}

func (fs *fileSystem) Lookup(cancel <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	return fs.serve(cancel, in, func(ctx context.Context, dir *node) error {
		e := entry{dir, base, in.Uid, out}
		fs.readSearchBits(ctx, dir)
		if fs.retrying(in.Pid) {
			return fs.lookupAndHold(ctx, e)
		}
		n, err := fs.lookupCached(ctx, e)
		if n == nil && err == nil {
			n, err = fs.lookupDelegated(ctx, e)
		}
		if n == nil && err == nil {
			n, err = fs.lookup(ctx, e)
		}
		switch {
		case err == nil:
			fs.awaitDentries(ctx, n, longExpiryWait)
		case errors.Is(err, syscall.EACCES) && fs.deferRefusal(e, in.Pid):
			return nil
		}
		return err
	})
}

func (fs *fileSystem) lookup(ctx context.Context, e entry) (*node, error) {
	var found nfs.Node
	when, _, err := fs.ask(e.dir, func(h nfs.Handles) (err error) {
		found, err = h.Lookup(ctx, e.dir.child(e.base))
		return err
	})
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err == nil {
		return fs.enter(e, found, when), nil
	}
	if errors.Is(err, syscall.ENOENT) {
		record(e.dir, e.base, nil, when.validAt)
	}
	return nil, err
}

// lookupCached answers from the cache, if the directory is unchanged and the caller may search it. It returns neither a
// node nor an error if the server has to be asked.
func (fs *fileSystem) lookupCached(ctx context.Context, e entry) (*node, error) {
	fs.mu.Lock()
	_, known := fs.cachedName(e.dir, e.base)
	fs.mu.Unlock()
	if !known {
		return nil, nil
	}
	if err := fs.permitCachedLookup(ctx, e.dir); err != nil {
		return nil, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n, known := fs.cachedName(e.dir, e.base)
	if n != nil {
		n.lookups++
		fs.replyEntry(e, n)
	} else if known {
		return nil, syscall.ENOENT
	}
	return n, nil
}

// lookupDelegated is lookupCached for a file whose attributes cost no call. To take a name from a file changes them,
// so they show whether the name holds, however old it is.
func (fs *fileSystem) lookupDelegated(ctx context.Context, e entry) (*node, error) {
	if !fs.version4 || fs.config.LookupCache == LookupNone || fs.config.DirMax == 0 {
		return nil, nil
	}
	named := func() *node {
		n := fs.lastChild(e.dir, e.base)
		if n == nil || !n.KeepsName() || n.namedAt <= e.dir.ChangedAt || n.Unflushed() {
			return nil
		}
		return n
	}
	fs.mu.Lock()
	n := named()
	fs.mu.Unlock()
	if n == nil || !fs.handles.Delegated(n.Handle) {
		return nil, nil
	}
	if err := fs.permitCachedLookup(ctx, e.dir); err != nil {
		return nil, err
	}
	err := fs.refresh(ctx, n)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err != nil && !isRefusal(err) {
		return nil, err
	} else if err != nil || named() != n {
		return nil, nil
	}
	n.lookups++
	fs.replyEntry(e, n)
	return n, nil
}

// permitCachedLookup renews the attributes of dir if they have expired, and checks that the caller may search it.
func (fs *fileSystem) permitCachedLookup(ctx context.Context, dir *node) error {
	err := fs.revalidate(ctx, dir)
	if err == nil && fs.config.PerCaller {
		err = fs.permit(ctx, dir, nfs.MayLookup)
	}
	return err
}

// cachedName returns the file that has a name, or nil if it is known that none has. Of names that exist it knows only
// those of guarded directories: the kernel caches most others, and asks when it needs the truth. The caller holds fs.mu.
func (fs *fileSystem) cachedName(dir *node, base string) (_ *node, known bool) {
	child, known := dir.Child(base, guardedNameLifetime)
	n := fs.byFile.Get(child)
	if n != nil && (!n.guarded || fs.config.LookupCache == LookupNone || n.TimeLeft() == 0) {
		return nil, false
	}
	return n, known
}

// nodeNamed returns the node that has a name, or nil if the kernel knows no such file.
func (fs *fileSystem) nodeNamed(ctx context.Context, dir *node, base string) (*node, error) {
	fs.mu.Lock()
	child, known := dir.LastChild(base)
	n := fs.byFile.Get(child)
	fs.mu.Unlock()
	if known {
		return n, nil
	}
	found, err := fs.handles.Lookup(ctx, dir.child(base))
	if errors.Is(err, syscall.ENOENT) {
		return nil, nil
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.byFile.Get(fs.cache.Get(found.Handle)), err
}

// After ESTALE the kernel walks the path once more, and only once. A name that this very mount keeps replacing
// could go stale again between that lookup and its use, so what the second walk finds is held as if it were open.

// retryWindow is for how long after ESTALE a thread's lookups count as its second walk, and their files are held.
const retryWindow = time.Second

func (fs *fileSystem) expectRetry(pid uint32) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	now := fs.now()
	maps.DeleteFunc(fs.retries, func(_ uint32, at instant) bool { return now-at > retryWindow })
	fs.retries[pid] = now
}

func (fs *fileSystem) retrying(pid uint32) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	at, ok := fs.retries[pid]
	return ok && fs.now()-at <= retryWindow
}

// lookupAndHold is lookup for the second walk.
func (fs *fileSystem) lookupAndHold(ctx context.Context, e entry) error {
	for {
		n, err := fs.lookup(ctx, e)
		if err != nil || e.out.IsDir() {
			return err
		}
		held, err := fs.hold(ctx, n)
		if held {
			return nil
		}
		if fs.Forget(n.id, 1); err != nil {
			return err
		}
	}
}

// hold counts n as open for a while, unless this mount has just removed it.
func (fs *fileSystem) hold(ctx context.Context, n *node) (held bool, _ error) {
	release, err := fs.claim(ctx, n)
	if err != nil {
		return false, err
	}
	defer release()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.removed {
		return false, nil
	}
	n.opens++
	time.AfterFunc(retryWindow, func() { fs.endOpen(fs.ctx, n) })
	return true, nil
}
