package fusefs

import (
	"context"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

func stampOf(a *nfs.Attr) nfs.Stamp { return nfs.Stamp{Size: a.Size, Mtime: a.Mtime, Ctime: a.Ctime} }

func sameStamp(a, b nfs.Stamp) bool {
	return a.Size == b.Size && a.Mtime.Equal(b.Mtime) && a.Ctime.Equal(b.Ctime)
}

// sameRights is needed beside sameStamp because a server's clock can be too coarse to show a chmod.
func sameRights(a, b *nfs.Attr) bool { return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID }

// lifetimes returns the least and the most time for which the attributes of n are cached. The caller holds fs.mu.
func (fs *fileSystem) lifetimes(n *node) (least, most time.Duration) {
	least, most = fs.config.FileMin, fs.config.FileMax
	if n.attr.Mode.IsDir() {
		least, most = fs.config.DirMin, fs.config.DirMax
	}
	return min(least, most), most
}

// timeLeft returns for how much longer the attributes of n may be used. The caller holds fs.mu.
func (fs *fileSystem) timeLeft(n *node) time.Duration {
	if fs.settle(n); n.asOf < fs.staleAt {
		return 0
	}
	return max(n.asOf+n.lifetime-fs.now(), 0)
}

// expire notes that this mount has changed n, so that no earlier reply describes it. The caller holds fs.mu.
func (fs *fileSystem) expire(n *node) { n.asOf, n.lifetime = fs.now(), 0 }

// absorb takes in the attributes from a call made at asked. The caller holds fs.mu.
func (fs *fileSystem) absorb(n *node, attr nfs.Attr, asked instant) {
	differs := !sameStamp(stampOf(&attr), stampOf(&n.attr)) || !sameRights(&attr, &n.attr)
	if n.writes.unflushed || asked < n.asOf {
		// The call overlapped a change by this mount, so it cannot show whether another client made one too.
		if differs && (n.writes.unflushed || n.lifetime == 0) {
			n.pages.staleAt = fs.now()
		}
		if asked >= n.asOf {
			n.writes.end = max(n.writes.end, attr.Size)
			n.takeRights(&attr)
		}
		return
	}
	switch least, most := fs.lifetimes(n); {
	case differs:
		n.attr, n.lifetime = attr, least
		fs.changed(n)
	case asked >= n.asOf+n.lifetime:
		// The lifetime grows with the time that has shown no change, not with the number of calls.
		n.lifetime = min(max(2*n.lifetime, least), most)
	}
	n.attr, n.asOf, n.writes.end = attr, asked, 0
}

// changed drops what rests on the attributes of n, since another client has changed the file. The caller holds fs.mu.
func (fs *fileSystem) changed(n *node) {
	n.changedAt = fs.now()
	n.forgetRights()
	n.pages.staleAt, n.pages.mtime, n.pages.size = n.changedAt, n.attr.Mtime, min(n.pages.size, n.attr.Size)
	fs.handles.DropReadAhead(n.handle)
	fs.expireDentries(n)
}

// takeRights takes in the mode and the owners alone.
func (n *node) takeRights(attr *nfs.Attr) {
	if !sameRights(attr, &n.attr) {
		n.attr.Mode, n.attr.UID, n.attr.GID = attr.Mode, attr.UID, attr.GID
		n.forgetRights()
	}
}

func (n *node) forgetRights() { n.grants, n.acls, n.extraRights = nil, nil, nil }

// refresh asks the server for the attributes of n.
func (fs *fileSystem) refresh(ctx context.Context, n *node) error {
	fs.mu.Lock()
	fs.settle(n)
	fs.mu.Unlock()
	asked := fs.now()
	attr, err := fs.handles.Getattr(ctx, n.handle)
	if err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.absorb(n, attr, asked)
	return nil
}

// revalidate refreshes the attributes of n if they have expired.
func (fs *fileSystem) revalidate(ctx context.Context, n *node) error {
	fs.mu.Lock()
	fresh := fs.timeLeft(n) > 0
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
	dir := fs.byHandle.get(u.File)
	if dir == nil {
		return
	}
	if u.HasBefore && u.HasAfter && sameStamp(u.Before, stampOf(&dir.attr)) && sameRights(&u.After, &dir.attr) {
		dir.attr, dir.asOf = u.After, fs.now()
		dir.lifetime, _ = fs.lifetimes(dir)
		dir.editedAt = dir.asOf
		return
	}
	fs.doubt(dir)
	fs.changed(dir)
}

// doubt ends what is cached here about dir and its names. The caller holds fs.mu.
func (fs *fileSystem) doubt(dir *node) {
	fs.expire(dir)
	dir.changedAt, dir.editedAt = dir.asOf, dir.asOf
}
