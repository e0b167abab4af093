package nfs

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// This file is the callers' side of write-back: adding data to an inode's queue, and waiting for it to become stable.

// A writer is a File as its data remembers it, since that may go out long after the call that wrote it.
type writer struct {
	*writeFailure
	handles    Handles
	credential rpc.Credential
	background context.Context // the client's, with credential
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
func (ino *inode) extend(of *writer, p []byte, offset int64) (int, error) {
	ino.mu.Lock()
	defer ino.mu.Unlock()
	if err := ino.admit(of, offset, len(p)); err != nil {
		return 0, err
	}
	e := ino.queue.filling()
	if e == nil || e.end() != offset || e.credential != of.credential || !e.mayAppend(p) {
		return 0, nil
	}
	n := min(len(p), ino.handles.client.writePool.size-len(e.data))
	e.data = append(e.data, p[:n]...)
	ino.grew(e)
	return n, nil
}

// writeFresh starts a new extent with what fits of p.
func (ino *inode) writeFresh(ctx context.Context, of *writer, p []byte, offset int64) (int, error) {
	buf, err := ino.buffer(ctx)
	if err != nil {
		return 0, err
	}
	return ino.enqueue(&extent{offset: offset, data: buf[:copy(buf, p)], writer: of})
}

// buffer borrows from the write pool, once the link has caught up: a backlog would only take buffers from others.
func (ino *inode) buffer(ctx context.Context) ([]byte, error) {
	ino.mu.Lock()
	err := ino.await(ctx, func() bool { return ino.queue.count()[queued] == 0 })
	ino.mu.Unlock()
	if err != nil {
		return nil, err
	}
	c := ino.handles.client
	return c.writePool.get(ctx, c.reclaim)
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
	ino.queue.makeDue()
	ino.dispatch()
	return ino.queue.dueSeq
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
