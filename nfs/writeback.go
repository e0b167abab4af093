package nfs

import (
	"fmt"
	"time"
)

// This file moves an inode's queue to the server. Each WRITE and each COMMIT has a goroutine, which runs to its end
// on the client's own context, and every event ends in dispatch.

const (
	// After so many COMMITs in a row that show data lost, WRITEs ask for FILE_SYNC; and after so many, they fail.
	mismatchesBeforeFileSync, mismatchesBeforeFailure = 2, 5
	// Unstable WRITEs are tried again when the queue is empty, or after so many with FILE_SYNC.
	fileSyncsBeforeRetry = 256

	// writeBackDelay is how long data waits for more, or for a flush, before it is made stable anyway.
	writeBackDelay = 5 * time.Second
)

// writeWindow is the most WRITEs in flight for one file, and also how many unstable extents start a COMMIT.
// A third of the pool lets one batch be sent, and a second gather, while a third is being committed.
func (c *Client) writeWindow() int { return c.writePool.capacity() / 3 }

// reclaim flushes every file, since any of them may be sitting on buffers.
func (c *Client) reclaim() {
	for _, ino := range c.inodes.all() {
		ino.startFlush()
	}
}

// dispatch starts whatever the queue allows and wakes those who wait. The caller holds ino.mu.
func (ino *inode) dispatch() {
	c, q := ino.handles.client, &ino.queue
	if q.empty() {
		return
	}
	q.retire(c.writePool.put)
	if c.writePool.hasWaiters() {
		q.makeDue()
	}
	// spawn cannot refuse here: Close fails every queue before it stops the client.
	for range c.writeWindow() - q.count()[sending] {
		e := q.nextWrite()
		if e == nil {
			break
		}
		e.state = sending
		fileSync := q.isLoneFlush() || ino.mismatches >= mismatchesBeforeFileSync
		c.spawn(func() { ino.send(e, fileSync) })
	}
	if !ino.committing && q.startCommit(c.writeWindow()) {
		ino.committing = true
		by := q.committer()
		c.spawn(func() { ino.commit(by) })
	}
	if q.empty() {
		ino.becomeIdle()
	}
	if ino.progress != nil {
		close(ino.progress)
		ino.progress = nil
	}
}

// becomeBusy keeps the inode in the table, where Close finds it, for as long as it has data.
func (ino *inode) becomeBusy() {
	ino.handles.client.inodes.refer(ino, +1)
	ino.timer = time.AfterFunc(writeBackDelay, func() {
		ino.mu.Lock()
		defer ino.mu.Unlock()
		if !ino.queue.empty() {
			ino.timer.Reset(writeBackDelay)
			ino.queue.makeDue()
			ino.dispatch()
		}
	})
}

func (ino *inode) becomeIdle() {
	ino.timer.Stop()
	ino.end = 0
	ino.retryUnstable()
	ino.handles.client.inodes.noteDrain(ino.handle)
	ino.handles.client.inodes.refer(ino, -1)
}

// retryUnstable ends the fallback to FILE_SYNC, under which no COMMIT could show that the server has recovered.
// If it has not, the next COMMIT brings the fallback back.
func (ino *inode) retryUnstable() { ino.mismatches = min(ino.mismatches, mismatchesBeforeFileSync-1) }

// send writes one extent, in as many WRITEs as the server needs.
func (ino *inode) send(e *extent, fileSync bool) {
	state, verifier, mixedVerifiers := stable, uint64(0), false
	var err error
	for sent := 0; sent < len(e.data); {
		var res WriteResult
		res, err = e.handles.Write(e.background, ino.handle, e.data[sent:], e.offset+int64(sent), fileSync)
		if err != nil {
			break
		}
		if sent += res.N; !res.Stable {
			mixedVerifiers = mixedVerifiers || state == unstable && res.Verifier != verifier
			state, verifier = unstable, res.Verifier
		}
	}

	ino.mu.Lock()
	defer ino.mu.Unlock()
	e.finishWrite(state, verifier, mixedVerifiers)
	if err != nil {
		ino.fail(e.writeFailure, err)
	} else if state == stable {
		if ino.fileSyncs++; ino.fileSyncs >= fileSyncsBeforeRetry {
			ino.retryUnstable()
		}
	}
	ino.dispatch()
}

func (ino *inode) commit(by *writer) {
	verifier, err := by.handles.Commit(by.background, ino.handle)

	ino.mu.Lock()
	defer ino.mu.Unlock()
	ino.committing = false
	switch {
	case err != nil:
		ino.fail(by.writeFailure, err)
		ino.queue.failCommit()
	case !ino.queue.finishCommit(verifier):
		ino.mismatches = 0
	case ino.mismatches+1 == mismatchesBeforeFailure:
		ino.fail(by.writeFailure, protocolError("COMMIT", "the server keeps losing data, even with FILE_SYNC"))
	default:
		ino.mismatches, ino.fileSyncs = ino.mismatches+1, 0
	}
	ino.dispatch()
}

// fail records a failure, unless there has been one already. The caller holds ino.mu, and calls dispatch next.
func (ino *inode) fail(e *writeFailure, err error) {
	if e.err == nil {
		e.err = fmt.Errorf("written data was not stored: %w", err)
		ino.unreported, ino.end = append(ino.unreported, e.err), 0
	}
}
