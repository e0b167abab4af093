package nfs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// The weights with which inode.endLock is held.
const shareOfEnd, allOfEnd = 1, 1 << 30

// An inode is what all Files that are open on one handle share, so that they see each other's writes and those
// reach the server in order. Its mutex comes before those of the table and of the pools.
type inode struct {
	handles Handles
	handle  Handle
	name    string // as first opened, for errors; guarded by the table
	refs    int    // one for each File, and one while queue is not empty; guarded by the table

	// size is the last known length of the file. It only steers how much is read at once, so it may be out of date.
	size atomic.Int64
	// version counts this client's changes to the file, each of which outdates read-ahead.
	version atomic.Uint64

	// An append holds allOfEnd from finding the end of the file until its data is queued there.
	// Other writes and truncations hold a shareOfEnd, since they may move it.
	endLock *semaphore.Weighted

	mu         sync.Mutex
	queue      writeQueue
	committing bool
	mismatches int           // COMMITs in a row that showed data lost
	fileSyncs  int           // extents that FILE_SYNC has made stable since the last of those
	end        int64         // the length of the file once queue is written, or 0 if unknown
	unreported []error       // the failures that no File has returned yet
	timer      *time.Timer   // flushes data that has waited for writeBackDelay
	closed     []closedOpen  // those of closed Files, which the queue may still need
	progress   chan struct{} // closed at the next change of queue; nil if nobody waits

	// failures has, for each credential, the one that Files opened from now on share. They are kept apart because the
	// refusal of one user, as over quota, must not cost another's data.
	failures map[rpc.Credential]*writeFailure
}

// A writeFailure is shared by Files and their queued data. Once a write has failed it holds the error, which fails
// all of them for good. Files that are opened later get a new one.
type writeFailure struct{ err error }

func (ino *inode) currentFailure(credential rpc.Credential) *writeFailure {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if ino.failures == nil {
		ino.failures = map[rpc.Credential]*writeFailure{}
	}
	if e := ino.failures[credential]; e == nil || e.err != nil {
		ino.failures[credential] = new(writeFailure)
	}
	return ino.failures[credential]
}

// releaseWhenIdle ends an open, which may be nil, once no data could be sent under it any more.
func (ino *inode) releaseWhenIdle(state openState) {
	if state == nil {
		return
	}
	ino.mu.Lock()
	defer ino.mu.Unlock()
	ino.closed = append(ino.closed, closedOpen{state, ino.queue.lastSeq})
	ino.releaseClosed()
}

// A closedOpen is the open of a closed File, and the last extent that can be that File's.
type closedOpen struct {
	openState
	lastSeq uint64
}

// releaseClosed ends the opens whose extents have left the queue. The caller holds ino.mu.
func (ino *inode) releaseClosed() {
	for len(ino.closed) > 0 && !ino.queue.holds(ino.closed[0].lastSeq) {
		ino.closed[0].Release()
		ino.closed = ino.closed[1:]
	}
}

// changed notes a change of attributes, which may have been a truncation.
func (ino *inode) changed() {
	ino.version.Add(1)
	ino.mu.Lock()
	defer ino.mu.Unlock()
	ino.end = 0
}

// getattr returns the attributes as they are after all writes so far.
func (ino *inode) getattr(ctx context.Context) (Attr, error) {
	if err := ino.flush(ctx); err != nil {
		return Attr{}, err
	}
	attr, err := ino.handles.Getattr(ctx, ino.handle)
	if err == nil {
		ino.size.Store(attr.Size)
	}
	return attr, err
}

// appendOffset returns the end of the file. It asks the server only when an append is not under way already.
func (ino *inode) appendOffset(ctx context.Context) (int64, error) {
	ino.mu.Lock()
	end := ino.end
	ino.mu.Unlock()
	if end > 0 {
		return end, nil
	}
	attr, err := ino.getattr(ctx)
	return attr.Size, err
}

// appended notes that the file now ends at end.
func (ino *inode) appended(end int64) {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if !ino.queue.empty() {
		ino.end = max(ino.end, end)
	}
}

// An inodeTable holds the inodes that are in use. The zero value is empty.
type inodeTable struct {
	mu     sync.Mutex
	inodes map[Handle]*inode
	lost   error // the first failure that left the table with no File having returned it

	lastDrain *drain
}

// acquire returns the inode of handle, with one more reference.
func (t *inodeTable) acquire(handles Handles, handle Handle, name string) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	ino := t.inodes[handle]
	if ino == nil {
		if t.inodes == nil {
			t.inodes = map[Handle]*inode{}
		}
		ino = &inode{handles: handles, handle: handle, endLock: semaphore.NewWeighted(allOfEnd)}
		t.inodes[handle] = ino
	}
	ino.name = cmp.Or(ino.name, name)
	ino.refs++
	return ino
}

// refer changes the references to ino, which must have one already.
func (t *inodeTable) refer(ino *inode, delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ino.refs += delta; ino.refs == 0 {
		delete(t.inodes, ino.handle)
		// With no File, no running method of one and no data left, nothing can change unreported.
		t.lost = cmp.Or(t.lost, pathError("close", ino.name, errors.Join(ino.unreported...)))
	}
}

// nameOf returns the name with which ino was first opened.
func (t *inodeTable) nameOf(ino *inode) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return ino.name
}

// find returns the inode of handle, or nil.
func (t *inodeTable) find(handle Handle) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inodes[handle]
}

// snapshot returns the inodes in use, and the loss of any that has left before.
func (t *inodeTable) snapshot() (inodes []*inode, lost error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.inodes)), t.lost
}

// A drain records that the write queue of a file became empty. Each drain points to the next, and the inode table
// keeps only the latest, so the list is only as long as some caller still needs it.
//
// A caller that learns a file's handle and attributes from one reply cannot flush that file beforehand. The list
// tells it whether data reached the server while the reply was on its way, even if the file has been closed since.
type drain struct {
	file Handle
	next *drain // guarded by the table
}

// mark returns the present end of the list, for writtenSince.
func (t *inodeTable) mark() *drain {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastDrain == nil {
		t.lastDrain = new(drain)
	}
	return t.lastDrain
}

func (t *inodeTable) noteDrain(file Handle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastDrain != nil {
		t.lastDrain.next = &drain{file: file}
		t.lastDrain = t.lastDrain.next
	}
}

// writtenSince reports whether file has had data in its queue at any time since the mark.
func (c *Client) writtenSince(mark *drain, file Handle) bool {
	if c.Handles().UnflushedEnd(file) > 0 {
		return true
	}
	c.inodes.mu.Lock()
	defer c.inodes.mu.Unlock()
	for d := mark.next; d != nil; d = d.next {
		if d.file == file {
			return true
		}
	}
	return false
}
