package nfs

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/internal/rangelock"
)

// CacheConfig turns on a client's cache of attributes, names, link targets and rights. The package documentation says
// what the cache may answer.
type CacheConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// The attributes of files and of directories are kept for the least time at first, and for up to the most while
	// they do not change. Zero keeps nothing.
	FileMin, FileMax, DirMin, DirMax time.Duration
	// NoCloseToOpen lets an open trust the cache, so that it may miss what another client has done.
	NoCloseToOpen bool
	// NoNames keeps no names, and NoMissingNames none of those that do not exist.
	NoNames, NoMissingNames bool
}

const (
	// maxCachedFiles bounds the memory of the cache.
	maxCachedFiles = 1 << 17
	// maxCachedTarget keeps long link targets from multiplying that bound.
	maxCachedTarget = 255
)

// A trust says which calls the cache may answer. Each level includes those before it.
type trust int

const (
	trustNothing   trust = iota
	trustDelegated       // the name of a file that is delegated
	trustDirs            // the directories and links on the way to a path's last name, and rights
	trustLastDir         // the last name too, if it is one of those
	trustAttrs           // every name, present or missing, and attributes within their lifetime
	trustNames           // names whose attributes have expired too, for a caller that checks them against a reply
)

type cachedFile = metacache.File[Handle]

// A cache is what all views of a cachingProtocol share.
type cache struct {
	config CacheConfig
	client *Client
	clock  metacache.Clock
	views  [trustNames + 1]protocol
	// expiries counts the times that a handle was found stale, and everything was expired.
	expiries atomic.Uint64

	mu    sync.Mutex
	files *metacache.Cache[Handle]
}

func newCache(client *Client, server protocol, config CacheConfig) *cache {
	c := &cache{config: config, client: client, clock: metacache.NewClock()}
	c.files = metacache.New(metacache.Config[Handle]{
		FileMin: config.FileMin, FileMax: config.FileMax, DirMin: config.DirMin, DirMax: config.DirMax,
		KeepMissing: !config.NoMissingNames, MaxFiles: maxCachedFiles, Now: c.clock.Now,
		// The client keeps no file data, and its paths ask the write queue themselves.
		UnflushedEnd: func(Handle) int64 { return 0 }, Changed: func(*cachedFile, bool) {},
	})
	for t := range c.views {
		c.views[t] = cachingProtocol{server, c, trust(t)}.observed(observers{})
	}
	return c
}

// trusting returns the handles of c, with the calls that t allows answered from the cache if there is one.
func (c *Client) trusting(t trust) Handles {
	if c.cache == nil {
		return c.Handles()
	}
	return Handles{client: c, protocol: c.cache.views[t]}
}

// retryStale runs do, and once more if it failed because the cache led it to a file that is gone. The cache has
// expired by then, so the second walk asks the server.
func (c *Client) retryStale(do func() error) error {
	if c.cache == nil {
		return do()
	}
	before := c.cache.expiries.Load()
	err := do()
	if c.cache.expiries.Load() != before && (errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ENOENT)) {
		return do()
	}
	return err
}

// update runs absorb under the lock, after a call that returned err.
func (c *cache) update(err error, absorb func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if absorb(); errors.Is(err, syscall.ESTALE) {
		c.expireAll()
	}
}

// staleIfMissing is for a call whose ENOENT can only mean that its directory has been removed.
func staleIfMissing(err error) error {
	if errors.Is(err, errNotFound) {
		return syscall.ESTALE
	}
	return err
}

func (c *cache) expireAll() {
	c.files.ExpireAll()
	c.expiries.Add(1)
}

// mayHaveMoved reports whether a reply has since shown another ctime than was has, which a rename would cause.
func (c *cache) mayHaveMoved(was Node) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.files.Get(was.Handle)
	return f == nil || !f.Attr.Ctime.Equal(was.Attr.Ctime)
}

// add takes in a file's attributes. The caller holds the lock.
func (c *cache) add(node Node, asked metacache.Instant) *cachedFile {
	f := c.files.Add(node.Handle, metacache.Attr(node.Attr), asked)
	if node.Attr.Nlink == 0 { // A server still answers for a removed file that one of its own programs has open.
		if c.files.Remove(f); node.Attr.Mode.IsDir() {
			c.expireAll()
		}
	}
	return f
}

// A cachingProtocol wraps a protocol. It keeps the cache right through every call, and answers from it those that its
// trust allows. It keeps only the rights that a server has granted, so a refusal is always the server's.
type cachingProtocol struct {
	protocol
	*cache
	trust trust
}

func (p cachingProtocol) observed(o observers) protocol {
	p.protocol = p.protocol.observed(observers{
		changed: func(u Update) {
			p.update(nil, func() { p.absorbEdit(u) })
			if o.changed != nil {
				o.changed(u)
			}
		},
		seen: func(node Node, asked time.Time) {
			p.update(nil, func() { p.add(node, p.clock.At(asked)) })
			if o.seen != nil {
				o.seen(node, asked)
			}
		},
	})
	return p
}

// absorbEdit takes in an update of a directory. Any other file is expired by the call that changes it.
func (c *cache) absorbEdit(u Update) {
	dir := c.files.Changing(u.File)
	if dir == nil || !dir.Attr.Mode.IsDir() {
		return
	}
	var edit metacache.Update
	if u.HasBefore && u.HasAfter {
		edit = metacache.Update{Before: (*metacache.Stamp)(&u.Before), After: (*metacache.Attr)(&u.After)}
	}
	dir.AbsorbEdit(edit)
}

// granted reports whether the server is known to grant the caller the wanted rights on f, which may be nil.
func (c *cache) granted(ctx context.Context, f *cachedFile, want Rights) bool {
	if f == nil {
		return false
	}
	rights, cached := f.Rights(c.client.Credential(ctx))
	return cached && Rights(rights)&want == want
}

// describes reports whether the attributes of f may be returned. Those of a file with several names may not, because
// the reply to the removal of one name does not say which file has lost a link.
func describes(f *cachedFile) bool {
	return f != nil && f.TimeLeft() > 0 && (f.Attr.Nlink == 1 || f.Attr.Mode.IsDir())
}

func (p cachingProtocol) getattr(ctx context.Context, file Handle) (attr Attr, err error) {
	p.mu.Lock()
	f := p.files.Get(file)
	if p.trust >= trustAttrs && describes(f) {
		defer p.mu.Unlock()
		return Attr(f.Attr), nil
	}
	p.mu.Unlock()
	asked := p.clock.Now()
	attr, err = p.protocol.getattr(ctx, file)
	p.update(err, func() {
		if err == nil {
			p.add(Node{file, attr}, asked)
		}
	})
	return attr, err
}

func (p cachingProtocol) access(ctx context.Context, file Handle, want Rights) (Rights, error) {
	p.mu.Lock()
	known := p.trust >= trustDirs && p.granted(ctx, p.files.Get(file), want)
	p.mu.Unlock()
	if known {
		return want, nil
	}
	asked := p.clock.Now()
	rights, err := p.protocol.access(ctx, file, want)
	p.update(err, func() {
		if f := p.files.Get(file); f != nil && err == nil {
			f.UpdateRights(p.client.Credential(ctx), uint32(want), uint32(rights), asked)
		}
	})
	return rights, err
}

func (p cachingProtocol) readlink(ctx context.Context, link Handle) (target string, err error) {
	p.mu.Lock()
	if f := p.files.Get(link); f != nil && p.trust >= trustDirs && f.TimeLeft() > 0 {
		target = f.Target
	}
	p.mu.Unlock()
	if target != "" {
		return target, nil
	}
	target, err = p.protocol.readlink(ctx, link)
	p.update(err, func() {
		if f := p.files.Get(link); f != nil && err == nil && len(target) <= maxCachedTarget {
			f.Target = target
		}
	})
	return target, err
}

// cachedName answers a lookup if it can. A name that is known and has no handle does not exist.
func (p cachingProtocol) cachedName(ctx context.Context, name Name) (node Node, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	dir := p.files.Get(name.Dir)
	if p.trust == trustNothing || p.config.NoNames || !p.granted(ctx, dir, MayLookup) {
		return Node{}, false
	}
	child, known := dir.Child(name.Base, p.config.DirMax)
	if child == nil {
		return Node{}, known && p.trust >= trustAttrs
	}
	// A delegation vouches for a file's name too, since a rename or a removal recalls it.
	switch attr, held := p.delegated(ctx, child.Handle); {
	case held && child.KeepsName() && attr.Change == child.Attr.Change && attr.Nlink == 1:
		return Node{child.Handle, attr}, true
	case p.trust == trustDelegated, !child.KeepsName(), p.trust < trustNames && !describes(child),
		p.trust < trustAttrs && child.Attr.Mode&(fs.ModeDir|fs.ModeSymlink) == 0:
		return Node{}, false
	}
	return Node{child.Handle, Attr(child.Attr)}, true
}

func (p cachingProtocol) lookup(ctx context.Context, name Name) (Node, error) {
	if node, known := p.cachedName(ctx, name); known && node.Handle == (Handle{}) {
		return Node{}, errNotFound
	} else if known {
		return node, nil
	}
	asked := p.clock.Now()
	node, err := p.protocol.lookup(ctx, name)
	p.update(err, func() {
		var child *cachedFile
		if err == nil {
			child = p.add(node, asked)
		}
		switch dir := p.files.Get(name.Dir); {
		case dir == nil || isDots(name.Base):
		case err == nil || errors.Is(err, errNotFound):
			setChild(dir, name.Base, child, node, asked)
			dir.UpdateRights(p.client.Credential(ctx), uint32(MayLookup), uint32(MayLookup), asked)
		case errors.Is(err, syscall.EACCES):
			dir.UpdateRights(p.client.Credential(ctx), uint32(MayLookup), 0, asked)
		}
	})
	return node, err
}

// setChild notes a name, unless a later reply has shown another ctime than found has: the file may have moved since.
func setChild(dir *cachedFile, base string, child *cachedFile, found Node, asked metacache.Instant) {
	if child != nil && !child.Attr.Mode.IsDir() && !child.Attr.Ctime.Equal(found.Attr.Ctime) {
		dir.ForgetChild(base)
		return
	}
	dir.SetChild(base, child, asked)
}

// readDir always asks the server. Under close-to-open a cached listing would cost a GETATTR, and one READDIRPLUS
// renews the names and the attributes of a whole page.
func (p cachingProtocol) readDir(ctx context.Context, handle Handle, from Cursor, size int) (DirPage, error) {
	asked := p.clock.Now()
	page, err := p.protocol.readDir(ctx, handle, from, size)
	p.update(staleIfMissing(err), func() {
		for _, e := range page.Entries {
			if err != nil || !e.HasAttr || e.Handle == (Handle{}) || (Name{handle, e.Name}).check() != nil {
				continue
			}
			child := p.add(e.Node, asked)
			if dir := p.files.Get(handle); dir != nil {
				if setChild(dir, e.Name, child, e.Node, asked); listingProvesSearch(dir.Attr.Mode) {
					dir.UpdateRights(p.client.Credential(ctx), uint32(MayLookup), uint32(MayLookup), asked)
				}
			}
		}
	})
	return page, err
}

// listingProvesSearch reports whether a user who is given the handles in a directory with this mode may look them up
// too. Linux gives none to a user who may not, but other servers do.
func listingProvesSearch(mode fs.FileMode) bool {
	return mode&0o100 != 0 && (mode&0o044>>2)&^mode == 0
}

// edited drops a name that a call has changed, or has tried to change, and expires the file that had it.
func (c *cache) edited(name Name, err error) {
	c.update(err, func() {
		dir := c.files.Changing(name.Dir)
		if dir == nil {
			return
		}
		if child, _ := dir.LastChild(name.Base); child != nil {
			child.Expire()
		}
		// A call that got no answer may have changed the directory.
		if dir.ForgetChild(name.Base); err != nil && !refused(err) {
			dir.InvalidateNames()
		}
	})
}

// modified expires a file whose data or links a call may have changed.
func (c *cache) modified(file Handle, err error) {
	c.update(err, func() {
		if f := c.files.Changing(file); f != nil {
			f.Expire()
		}
	})
}

// attrsSet is like modified, but drops the rights on the file too.
func (c *cache) attrsSet(file Handle, err error) {
	c.update(err, func() {
		if f := c.files.Changing(file); f != nil {
			f.AbsorbSet(metacache.Update{}, nil)
		}
	})
}

func (p cachingProtocol) create(ctx context.Context, name Name, file newFile) (Node, openState, error) {
	asked := p.clock.Now()
	node, state, err := p.protocol.create(ctx, name, file)
	if p.edited(name, staleIfMissing(err)); err == nil {
		p.update(nil, func() { p.add(node, asked) })
	}
	return node, state, err
}

func (p cachingProtocol) openFile(ctx context.Context, file Handle, flag int) (Rights, openState, error) {
	rights, state, err := p.protocol.openFile(ctx, file, flag)
	p.update(err, func() {})
	return rights, state, err
}

func (p cachingProtocol) lock(ctx context.Context, file Handle, owner *LockOwner, l rangelock.Lock, wait bool) error {
	err := p.protocol.lock(ctx, file, owner, l, wait)
	p.modified(file, err) // The last holder may have written.
	return err
}

func (p cachingProtocol) through(state openState) protocol {
	p.protocol = p.protocol.through(state)
	return p
}

func (p cachingProtocol) link(ctx context.Context, file Handle, name Name) error {
	err := p.protocol.link(ctx, file, name)
	p.modified(file, err)
	p.edited(name, err)
	return err
}

func (p cachingProtocol) rename(ctx context.Context, from, to Name) error {
	err := p.protocol.rename(ctx, from, to)
	p.edited(from, err)
	p.edited(to, err)
	return err
}

func (p cachingProtocol) remove(ctx context.Context, name Name, isDir bool) error {
	err := p.protocol.remove(ctx, name, isDir)
	p.edited(name, err)
	return err
}

func (p cachingProtocol) setattr(ctx context.Context, file Handle, change Change) error {
	err := p.protocol.setattr(ctx, file, change)
	p.attrsSet(file, err)
	return err
}

func (p cachingProtocol) setACLs(ctx context.Context, file Node, acls ACLs) error {
	err := p.protocol.setACLs(ctx, file, acls)
	p.attrsSet(file.Handle, err)
	return err
}

// read drops a file that is gone, so that no open is led to it again. The path to it may still be good.
func (p cachingProtocol) read(
	ctx context.Context, file Handle, data []byte, offset int64, to destination,
) (ReadResult, error) {
	result, err := p.protocol.read(ctx, file, data, offset, to)
	if errors.Is(err, syscall.ESTALE) {
		p.update(nil, func() {
			if f := p.files.Get(file); f != nil {
				p.files.Remove(f)
			}
			p.expiries.Add(1)
		})
	}
	return result, err
}

func (p cachingProtocol) write(
	ctx context.Context, file Handle, data []byte, offset int64, stable bool, to destination,
) (written, error) {
	result, err := p.protocol.write(ctx, file, data, offset, stable, to)
	p.modified(file, err)
	return result, err
}

func (p cachingProtocol) commit(ctx context.Context, file Handle, to destination) (verifier, error) {
	result, err := p.protocol.commit(ctx, file, to)
	p.modified(file, err)
	return result, err
}

func (p cachingProtocol) statFS(ctx context.Context, file Handle) (FSStat, error) {
	stat, err := p.protocol.statFS(ctx, file)
	p.update(err, func() {})
	return stat, err
}

func (p cachingProtocol) copyRange(ctx context.Context, file Handle, r copyRange, to destination) (written, error) {
	result, err := p.protocol.copyRange(ctx, file, r, to)
	p.modified(file, err)
	return result, err
}

func (p cachingProtocol) allocate(ctx context.Context, file Handle, offset, length int64, punch bool) error {
	err := p.protocol.allocate(ctx, file, offset, length, punch)
	p.modified(file, err)
	return err
}

func (p cachingProtocol) getXattr(ctx context.Context, file Handle, name string) ([]byte, error) {
	value, err := p.protocol.getXattr(ctx, file, name)
	p.update(err, func() {})
	return value, err
}

func (p cachingProtocol) listXattrs(ctx context.Context, file Handle, cookie uint64) (xattrPage, error) {
	page, err := p.protocol.listXattrs(ctx, file, cookie)
	p.update(err, func() {})
	return page, err
}

func (p cachingProtocol) setXattr(ctx context.Context, file Handle, name string, value []byte, flag XattrFlag) error {
	err := p.protocol.setXattr(ctx, file, name, value, flag)
	p.modified(file, err)
	return err
}

func (p cachingProtocol) removeXattr(ctx context.Context, file Handle, name string) error {
	err := p.protocol.removeXattr(ctx, file, name)
	p.modified(file, err)
	return err
}
