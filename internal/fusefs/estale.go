package fusefs

import (
	"context"
	"maps"
	"time"
)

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
