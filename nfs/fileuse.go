package nfs

import (
	"context"
	"io/fs"
	"sync"
)

// This file orders the methods of a File against each other and against Close. No method waits for another except
// in a way that its own context can end.

// A usage counts the methods that are under way on an open file. Its mutex is never held while waiting.
type usage struct {
	mu      sync.Mutex
	closed  bool
	methods int // Whichever of them returns last on a closed file releases it.
	writes  int // Close waits for these methods, so that it covers their data.
	// written is made by Close if there are writes, and closed when the last of them returns.
	written chan struct{}
	// closing ends with Close, and with it the waits for locks. The first of those makes it.
	closing  context.Context
	endWaits context.CancelFunc
}

// A method is a kind of method of File.
type method int

const (
	plainMethod method = iota
	writeMethod        // It adds data, so Close waits for it.
	closeMethod        // No other method can start after it.
)

// enter starts a method, unless f is closed. If it returns nil, the caller must call leave.
func (f *File) enter(m method) error {
	f.use.mu.Lock()
	defer f.use.mu.Unlock()
	if f.use.closed {
		return fs.ErrClosed
	}
	f.use.methods++
	if m == writeMethod {
		f.use.writes++
	}
	if f.use.closed = m == closeMethod; f.use.closed && f.use.writes > 0 {
		f.use.written = make(chan struct{})
	}
	if f.use.closed && f.use.closing != nil {
		f.use.endWaits()
	}
	return nil
}

// whenClosed returns a context that ends when Close begins.
func (f *File) whenClosed() context.Context {
	f.use.mu.Lock()
	defer f.use.mu.Unlock()
	if f.use.closing == nil {
		f.use.closing, f.use.endWaits = context.WithCancel(context.Background())
	}
	if f.use.closed {
		f.use.endWaits()
	}
	return f.use.closing
}

func (f *File) leave(m method) {
	f.use.mu.Lock()
	if m == writeMethod {
		if f.use.writes--; f.use.writes == 0 && f.use.written != nil {
			close(f.use.written)
		}
	}
	f.use.methods--
	last := f.use.closed && f.use.methods == 0
	f.use.mu.Unlock()
	if last {
		f.ahead.close()
		f.inode.releaseWhenIdle(f.state)
		f.inode.handles.client.inodes.refer(f.inode, -1)
	}
}

// awaitWrites waits for the writes that were under way when Close began.
func (f *File) awaitWrites() error {
	if f.use.written == nil {
		return nil
	}
	select {
	case <-f.use.written:
		return nil
	case <-f.ctx.Done():
		return f.ctx.Err()
	}
}

// usable says why f can no longer be used.
func (f *File) usable() error {
	f.use.mu.Lock()
	closed := f.use.closed
	f.use.mu.Unlock()
	switch {
	case closed:
		return fs.ErrClosed
	case f.inode.handles.client.closing.Load():
		return errClientClosed
	}
	return f.ctx.Err()
}

// lockOffset is enter for a method that uses the file's offset, which one method at a time may do.
// If it returns nil, the caller must call unlockOffset.
func (f *File) lockOffset() error {
	if err := f.enter(plainMethod); err != nil {
		return err
	}
	select {
	case f.offsetLock <- struct{}{}:
		f.offset = max(f.offset-f.undelivered.Swap(0), 0)
		return nil
	case <-f.ctx.Done():
		f.leave(plainMethod)
		return f.usable()
	}
}

func (f *File) unlockOffset() {
	<-f.offsetLock
	f.leave(plainMethod)
}
