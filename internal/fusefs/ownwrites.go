package fusefs

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// This file tells the changes that this mount's writes make to a file's attributes from those of another client.

// maxEarlyReplies is more than the WRITEs that a file has in flight.
const maxEarlyReplies = 64

// ownWrites is what this mount has written to a file.
type ownWrites struct {
	unflushed bool    // Some data may not have reached the server.
	last      instant // when the last write was accepted
	end       int64   // the least length of the file, where its attributes may not show that yet
	// early holds the replies that do not follow from the attributes. Each has overtaken another reply, or else
	// another client has changed the file, which the next GETATTR then shows.
	early []nfs.Update

	// change is the last change of attributes that may have overtaken writes from a mapping, and changeID the number
	// of its request.
	change   nfs.Change
	changeID uint64
}

// size returns the length of the file, with all that this mount has written. The caller holds fs.mu.
func (n *node) size() int64 { return max(n.attr.Size, n.writes.end) }

// wrote notes a write to n that reaches end. cached says that the kernel's pages hold it too.
func (fs *fileSystem) wrote(n *node, end int64, cached bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	before := n.size()
	n.writes.unflushed, n.writes.last, n.writes.end = true, fs.now(), max(n.writes.end, end)
	n.pages.filled = n.pages.filled || cached
	if n.pages.size >= before {
		n.pages.size = n.size()
	}
}

// settle notes it if all that was written to n has reached the server. The caller holds fs.mu.
func (fs *fileSystem) settle(n *node) {
	if n.writes.unflushed && fs.handles.UnflushedEnd(n.handle) == 0 {
		n.writes.unflushed, n.writes.early = false, nil
		fs.expire(n)
	}
}

// absorbWrite takes in the reply to a WRITE or a COMMIT.
func (fs *fileSystem) absorbWrite(n *node, u nfs.Update) {
	n.answered.Store(int64(fs.now()))
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch {
	case !u.HasAfter:
	case u.HasBefore:
		n.followReplies(u)
	default:
		// Linux does not say what the file was like before a WRITE, so the reply may include another client's change.
		// Like the kernel's client we take it for ours, but only until the next open.
		if n.pages.filled {
			n.pages.staleAt = fs.now()
		}
		if order := u.After.Ctime.Compare(n.attr.Ctime); order > 0 || order == 0 && u.After.Size >= n.attr.Size {
			n.takeRights(&u.After)
			n.attr = u.After
		}
	}
}

// followReplies moves the attributes of n on through each reply that starts where they stand.
func (n *node) followReplies(u nfs.Update) {
	early := appendBounded(n.writes.early, u, maxEarlyReplies)
	for {
		i := slices.IndexFunc(early, func(u nfs.Update) bool { return sameStamp(u.Before, stampOf(&n.attr)) })
		if i < 0 {
			n.writes.early = early
			return
		}
		n.takeRights(&early[i].After)
		n.attr = early[i].After
		early = slices.Delete(early, i, i+1)
	}
}
