package fusefs

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
)

// This file manages the names that the kernel caches, which it calls dentries.

const (
	// These bound a request's wait for dentries to expire. The brief one is for a request whose own caller may hold
	// the lock that the expiry needs.
	briefExpiryWait, longExpiryWait = 20 * time.Millisecond, time.Second
	// maxRefused bounds the threads that a node remembers to have refused.
	maxRefused = 16
	// searchBits are the x bits of a mode.
	searchBits = 0o111
)

// dentries is what the kernel caches of a directory's names.
type dentries struct {
	cached   metacache.Table[string, struct{}] // those that it may use without asking
	expiring chan struct{}                     // closed once the last expiry is done; nil if there was none
}

// guardsNames reports whether each use of a name in dir has to come to us, because the kernel's own check of the right
// to search it is not enough: it lets root through, whom the server may squash, and it may not see the ACL.
// The caller holds fs.mu.
func (fs *fileSystem) guardsNames(dir *node) bool {
	keepsRootOut := dir.Attr.Mode&searchBits != searchBits && !fs.rootIsRoot
	return fs.shared && (keepsRootOut || fs.mayHideACL(dir) || fs.config.LookupCache == LookupNone)
}

// cacheDentry returns for how long the kernel may keep a name of n, which is as long as the attributes of its
// directory last, and for a symbolic link no longer than its own. The caller holds fs.mu.
func (fs *fileSystem) cacheDentry(dir *node, base string, n *node) time.Duration {
	lifetime := dir.Lifetime()
	if n.Attr.Mode&os.ModeSymlink != 0 { // The kernel follows a link without asking, so only this lookup checks it.
		lifetime = min(lifetime, n.TimeLeft())
	}
	if lifetime == 0 || fs.guardsNames(dir) || fs.config.LookupCache == LookupNone || fs.hasOwnerViews(n) {
		return 0
	}
	dir.dentries.cached.Put(base, struct{}{})
	return lifetime
}

// moveDentry notes that the kernel is about to move an entry to dir, with the time that it has left.
// The caller holds fs.mu.
func (fs *fileSystem) moveDentry(dir *node, base string) {
	if dir.dentries.cached.Put(base, struct{}{}); fs.guardsNames(dir) {
		fs.expireDentries(dir)
	}
}

// expireDentries starts to make the kernel look up again all that it knows in dir. The caller holds fs.mu.
func (fs *fileSystem) expireDentries(dir *node) {
	names := dir.dentries.cached.Map()
	if len(names) == 0 {
		return
	}
	if !fs.kernel.expiresEntries() {
		for base := range names {
			if n := fs.lastChild(dir, base); n != nil && (n.Attr.Mode.IsDir() || n.opens > 0) {
				delete(names, base)
			}
		}
	}
	earlier, done := dir.dentries.expiring, make(chan struct{})
	dir.dentries = dentries{expiring: done}
	go func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		for base := range names {
			fs.kernel.expireEntry(dir.id, base)
		}
	}()
}

// awaitDentries keeps a program that is about to learn of a change to dir from then using a name that was there before.
func (fs *fileSystem) awaitDentries(ctx context.Context, dir *node, limit time.Duration) {
	fs.mu.Lock()
	done := dir.dentries.expiring
	fs.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-time.After(limit):
		case <-ctx.Done():
		}
	}
}

// publishDir passes on to the kernel a change that the open of a directory has found.
func (fs *fileSystem) publishDir(ctx context.Context, dir *node) {
	fs.mu.Lock()
	stale := dir.pages.staleAt > dir.pages.droppedAt
	dir.pages.droppedAt = fs.now()
	fs.mu.Unlock()
	if stale {
		fs.kernel.dropAttributes(dir.id) // The reply to an open has none.
	}
	fs.awaitDentries(ctx, dir, longExpiryWait)
}

// deferRefusal answers a lookup that the server has refused, if the name is that of a known directory. Linux 6.12 takes
// a failed lookup to mean that the name is gone for everyone: it detaches the mounts below it, and getcwd fails there.
// So the lookup succeeds. The directory is guarded, which means that the kernel never caches its attributes, so the
// thread has to ask for them before it can use it. That request is refused.
func (fs *fileSystem) deferRefusal(e entry, pid uint32) (deferred bool) {
	if !fs.shared {
		return false
	}
	fs.kernel.dropAttributes(e.dir.id) // If the mode has changed, the kernel then refuses the next walk itself.
	fs.mu.Lock()
	defer fs.mu.Unlock()
	e.dir.Expire()
	n := fs.lastChild(e.dir, e.base)
	if n == nil || !n.Attr.Mode.IsDir() {
		return false
	}
	if !slices.Contains(n.refused, pid) {
		n.refused = metacache.AppendBounded(n.refused, pid, maxRefused)
	}
	n.lookups++
	n.guarded = true
	e.out.NodeId = n.id
	e.out.Attr, _ = fs.describe(n)
	return true
}

// takeRefusal reports whether a refusal was deferred to this request.
func (fs *fileSystem) takeRefusal(n *node, pid uint32) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return takeThread(&n.refused, pid)
}

// takeThread removes pid from threads, and reports whether it was there.
func takeThread(threads *[]uint32, pid uint32) bool {
	i := slices.Index(*threads, pid)
	if i >= 0 {
		*threads = slices.Delete(*threads, i, i+1)
	}
	return i >= 0
}
