package fusefs

import (
	"context"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// A request waits for the server whatever signals its caller handles, since a call that has been sent may still run.
// It ends early only if the caller is being killed. The kernel reports only the first signal, and not which it was,
// so from then on the caller is watched through /proc.

const (
	// minSilence is how long the server must be silent before a request is given up. While it answers, the request ends
	// soon enough, and a cancelled call can cost the connection.
	minSilence = 500 * time.Millisecond
	// watchInterval is how often a waiting caller is checked.
	watchInterval = 100 * time.Millisecond
)

// Opcodes of FUSE, which go-fuse does not export.
const (
	opLookup, opGetattr, opReadlink, opOpen, opRead, opStatfs = 1, 3, 5, 14, 15, 17
	opGetxattr, opListxattr, opFlush, opOpendir, opAccess     = 22, 23, 25, 27, 34
	opReaddirplus                                             = 44
)

// readOnlyOps are the requests that change nothing, so that it is true to say that one failed.
var readOnlyOps = []uint32{
	opLookup, opGetattr, opReadlink, opOpen, opRead, opStatfs, opGetxattr, opListxattr, opOpendir, opAccess, opReaddirplus,
}

// run runs op under a context that ends if nobody is left to wait for it.
func (fs *fileSystem) run(
	interrupt <-chan struct{}, in *fuse.InHeader, n *node, op func(context.Context) error,
) fuse.Status {
	ctx, cancel := context.WithCancel(fs.ctx)
	defer cancel()
	opcode, pid := in.Opcode, in.Pid // go-fuse reuses the header once op has returned.
	defer time.AfterFunc(minSilence, func() {
		defer cancel()
		fs.awaitDeparture(ctx, interrupt, opcode, pid, n)
	}).Stop()
	return fs.status(op(ctx))
}

// awaitDeparture returns when ctx ends, or when the request should be given up.
func (fs *fileSystem) awaitDeparture(ctx context.Context, interrupt <-chan struct{}, opcode, pid uint32, n *node) {
	if opcode != opFlush { // A program that has been killed closes its files with no further signal.
		select {
		case <-interrupt:
		case <-ctx.Done():
		}
	}
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for ctx.Err() == nil && !fs.kernel.disconnected() {
		// A flush takes many calls, so the server counts as silent only from its last reply to one of them.
		if fs.now()-instant(n.answered.Load()) >= minSilence {
			if killed, visible := fs.procs.killed(pid); killed || !visible && slices.Contains(readOnlyOps, opcode) {
				return
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}
