package nfs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// The first half of this file is the callers' side of write-back: adding data to an inode's queue, and waiting for it
// to become stable.

// A writer is the credential and the error state of a File. Queued data keeps them, since it may go out long after the
// File has been closed.
type writer struct {
	*writeFailure
	handles    Handles
	credential rpc.Credential
	background context.Context // the client's, with credential
}

// mayCarryFor reports whether the WRITEs of w may hold bytes of other. Those of an open must fail if its lock is lost.
func (w *writer) mayCarryFor(other *writer) bool {
	return w == other || w.credential == other.credential && w.handles.state == nil && other.handles.state == nil
}

// write copies p into the queue.
func (ino *inode) write(ctx context.Context, of *writer, p []byte, offset int64) (n int, err error) {
	for err == nil && n < len(p) {
		var added int
		if added, err = ino.extend(of, p[n:], offset+int64(n)); added == 0 && err == nil {
			added, err = ino.writeFresh(ctx, of, p[n:], offset+int64(n))
		}
		n += added
	}
	return n, err
}

// extend adds what it can of p to the extent that is filling, if p continues that one.
// An extent that outgrows a small buffer moves to a full one.
func (ino *inode) extend(of *writer, p []byte, offset int64) (int, error) {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if err := ino.admit(of, offset, len(p)); err != nil {
		return 0, err
	}
	e := ino.queue.filling()
	if e == nil || e.end() != offset || !e.mayCarryFor(of) || !e.mayAppend(p) {
		return 0, nil
	}
	if pool := ino.handles.client.writePool; len(e.data)+len(p) > cap(e.data) && cap(e.data) < pool.size {
		full := pool.tryGet(pool.size)
		if full == nil {
			return 0, nil
		}
		small := e.data
		e.data = full[:copy(full, small)]
		pool.put(small)
	}
	n := min(len(p), cap(e.data)-len(e.data))
	e.data = append(e.data, p[:n]...)
	ino.grew(e)
	return n, nil
}

// writeFresh starts a new extent with what fits of p.
func (ino *inode) writeFresh(ctx context.Context, of *writer, p []byte, offset int64) (int, error) {
	size := len(p)
	ino.mu.Lock()
	if ino.queue.endsAt(offset) { // A writer that has filled one buffer is likely to fill the next.
		size = ino.handles.client.writePool.size
	}
	ino.mu.Unlock()
	buf, err := ino.buffer(ctx, size)
	if err != nil {
		return 0, err
	}
	return ino.enqueue(&extent{offset: offset, data: buf[:copy(buf, p)], writer: of})
}

// buffer borrows room for size bytes from the write pool, once no extent of this file waits to be sent.
// A backlog would only take buffers from others.
func (ino *inode) buffer(ctx context.Context, size int) ([]byte, error) {
	ino.mu.Lock()
	err := ino.await(ctx, func() bool { return ino.queue.count()[queued] == 0 })
	ino.mu.Unlock()
	if err != nil {
		return nil, err
	}
	c := ino.handles.client
	return c.writePool.get(ctx, size, c.reclaim)
}

// enqueue adds e, whose data came from buffer, to the queue. It takes over the buffer even if it fails.
func (ino *inode) enqueue(e *extent) (int, error) {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if err := ino.admit(e.writer, e.offset, len(e.data)); err != nil {
		e.release(ino.handles.client.writePool.put)
		return 0, err
	}
	if ino.queue.empty() {
		ino.becomeBusy()
	}
	ino.queue.push(e)
	ino.handles.client.unflushed.add(ino)
	ino.grew(e)
	ino.dispatch()
	return len(e.data), nil
}

// endLoan notes that no source reads into the buffer of e any more, and frees the buffer unless the queue needs it.
func (ino *inode) endLoan(e *extent) {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if e.lent = false; !slices.Contains(ino.queue.extents, e) {
		e.release(ino.handles.client.writePool.put)
	}
}

// admit says why n bytes may not be written at offset. The caller holds ino.mu.
func (ino *inode) admit(of *writer, offset int64, n int) error {
	switch c := ino.handles.client; {
	case of.err != nil:
		return ino.report(of)
	case c.closing.Load():
		return errClientClosed
	case offset > c.maxFileSize-int64(n):
		return syscall.EFBIG
	}
	return nil
}

// grew notes new bytes in e, and sends e off if it is full. The caller holds ino.mu.
func (ino *inode) grew(e *extent) {
	ino.version.Add(1)
	if ino.end > 0 {
		ino.end = max(ino.end, e.end())
	}
	if len(e.data) == ino.handles.client.writePool.size {
		ino.queue.seal()
		ino.dispatch()
	}
}

// report returns the writeFailure of a File, if there has been one. The caller holds ino.mu.
func (ino *inode) report(of *writer) error {
	//nolint:errorlint // It looks for this very error value.
	ino.unreported = slices.DeleteFunc(ino.unreported, func(err error) bool { return err == of.err })
	return of.err
}

// await waits until done, which it calls under ino.mu. The caller holds ino.mu, as it does again on return.
func (ino *inode) await(ctx context.Context, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if ino.progress == nil {
			ino.progress = make(chan struct{})
		}
		progress := ino.progress
		ino.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		ino.mu.Lock()
	}
	return nil
}

// startFlush sets all that has been written on its way to stable storage, and returns the last extent's number.
func (ino *inode) startFlush() uint64 {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	ino.makeDue()
	ino.dispatch()
	return ino.queue.dueSeq
}

// makeDue asks for all that is in the queue to become stable. The caller holds ino.mu, and dispatches next.
func (ino *inode) makeDue() {
	if ino.queue.dueSeq < ino.queue.lastSeq {
		ino.handles.client.unflushed.remove(ino)
	}
	ino.queue.makeDue()
}

// flush waits until all that has been written is stable or has failed. Its only error is that of ctx.
func (ino *inode) flush(ctx context.Context) error {
	seq := ino.startFlush()
	ino.mu.Lock()
	defer ino.mu.Unlock()
	return ino.await(ctx, func() bool { return !ino.queue.holds(seq) })
}

// sync flushes, and returns nil only if all data that shares the writer's writeFailure is stable.
func (ino *inode) sync(ctx context.Context, of *writer) error {
	err := ino.flush(ctx)
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if of.err != nil {
		return ino.report(of)
	}
	return err
}

// shutDown flushes until ctx ends, and gives up what is left. It returns any loss that no File has reported.
func (ino *inode) shutDown(ctx context.Context) error {
	err := ino.flush(ctx)
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if err != nil {
		for _, e := range ino.queue.extents {
			ino.fail(e.writeFailure, context.Cause(ctx))
		}
		ino.dispatch()
	}
	return errors.Join(ino.unreported...)
}

// The rest of this file moves an inode's queue to the server. Each WRITE and each COMMIT has a goroutine, which runs
// to its end on the client's own context, and every event ends in dispatch.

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
func (c *Client) writeWindow() int { return max(c.writePool.capacity()/3, 1) }

// reclaim flushes the files that are sitting on buffers.
func (c *Client) reclaim() {
	for _, ino := range c.unflushed.appendTo(make([]*inode, 0, maxBuffers)) {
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
	ino.releaseClosed()
	if c.writePool.hasWaiters() {
		ino.makeDue()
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
		by, servers := q.committer(), q.committingAt()
		c.spawn(func() { ino.commit(by, servers) })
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
			ino.makeDue()
			ino.dispatch()
		}
	})
}

func (ino *inode) becomeIdle() {
	ino.timer.Stop()
	ino.handles.client.unflushed.remove(ino)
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
	state, latest, mixedVerifiers := stable, verifier{}, false
	to := destinationOf(ino.handle, ino.handles.client.config.SpreadWrites)
	var err error
	for sent := 0; sent < len(e.data); {
		var res written
		res, err = e.handles.protocol.write(e.background, ino.handle, e.data[sent:], e.offset+int64(sent), fileSync, to)
		if err != nil {
			break
		}
		to.server = res.verifier.server
		if sent += res.n; !res.stable {
			mixedVerifiers = mixedVerifiers || state == unstable && res.verifier != latest
			state, latest = unstable, res.verifier
		}
	}

	ino.mu.Lock()
	defer ino.mu.Unlock()
	e.finishWrite(state, latest, mixedVerifiers)
	if errors.Is(err, ErrLockLost) && e.err == nil { // That says nothing against the user's other Files.
		e.writeFailure = new(writeFailure)
	}
	if err != nil {
		ino.fail(e.writeFailure, err)
	} else if state == stable {
		if ino.fileSyncs++; ino.fileSyncs >= fileSyncsBeforeRetry {
			ino.retryUnstable()
		}
	}
	ino.dispatch()
}

// commit sends a COMMIT to each server address that took data. If an address cannot be reached another answers, whose
// verifier does not match, so that the data is sent again.
func (ino *inode) commit(by *writer, servers []rpc.ServerID) {
	verifiers := make([]verifier, len(servers))
	var commits errgroup.Group
	for i, server := range servers {
		commits.Go(func() (err error) {
			verifiers[i], err = by.handles.protocol.commit(by.background, ino.handle, destination{server: server})
			return err
		})
	}
	err := commits.Wait()
	failedOver := !slices.EqualFunc(servers, verifiers, func(s rpc.ServerID, v verifier) bool { return s == v.server })

	ino.mu.Lock()
	defer ino.mu.Unlock()
	ino.committing = false
	switch {
	case err != nil:
		ino.fail(by.writeFailure, err)
		ino.queue.failCommit()
	case !ino.queue.finishCommit(verifiers...):
		ino.mismatches = 0
	case failedOver && ino.mismatches >= mismatchesBeforeFileSync: // No server is at fault, so this must not fail the file.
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
