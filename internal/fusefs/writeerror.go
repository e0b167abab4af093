package fusefs

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// When data fails to reach the server after its write has returned, each open of the file reports that once, and
// writing then works again. An nfs.File fails for good, so it is replaced.

// A writeState is the side of an open that a failure replaces. It is guarded by fileSystem.mu.
type writeState struct {
	writer *nfs.File
	// wroteAt and syncedAt show whether the open had data of its own at stake.
	wroteAt, syncedAt instant
	// unreported is a failure that the next fsync is to report. If lostData, so is each close until then: any child
	// process closes its copy of a descriptor, and ignores the result.
	unreported error
	lostData   bool
	toldClose  bool // A close has returned unreported, so there is no need to log it.
}

// withWriter runs op on the writer of f. If it meets a failure that nobody has met yet, it gives all opens a new
// writer, and returns that failure with discovered set. If another request has done so meanwhile, op runs again.
func (fs *fileSystem) withWriter(ctx context.Context, f *file, op func(*nfs.File) error) (discovered bool, err error) {
	for {
		fs.mu.Lock()
		writer := f.writer
		fs.mu.Unlock()
		err = op(writer.WithContext(ctx))
		// EFBIG from the client itself is about this write alone.
		tooLarge := errors.Is(err, syscall.EFBIG) && !isRefusal(err)
		if ctx.Err() != nil || tooLarge {
			return false, err
		}
		fs.mu.Lock()
		current := f.writer == writer
		var failed []*nfs.File
		if current && err != nil && !errors.Is(err, os.ErrClosed) {
			failed, discovered = fs.replaceWriters(f, err), true
		}
		fs.mu.Unlock()
		if closeWithoutFlush(failed...); current {
			return discovered, err
		}
	}
}

// replaceWriters passes a failure that f has met on to the opens that share it.
// It returns the writers that are no longer needed. The caller holds fs.mu.
func (fs *fileSystem) replaceWriters(f *file, err error) (failed []*nfs.File) {
	n := f.node
	for _, other := range n.files {
		// Without waiting, Sync tells whether a writer has failed. Other users' have not, nor those opened since.
		if err := other.writer.WithContext(ended).Sync(); other != f && (err == nil || errors.Is(err, context.Canceled)) {
			continue
		}
		if other.writer != other.File {
			failed = append(failed, other.writer)
		}
		other.writer = fs.openData(other, os.O_WRONLY)
		other.unreported, other.toldClose = err, false
		other.lostData = other.lostData || other.wroteAt > other.syncedAt
	}
	// The kernel's pages hold data that the server does not. A WRITE that has one locked may be waiting for the caller.
	n.pages.staleAt = fs.now()
	n.WriteFailed()
	go fs.kernel.dropPages(n.id, 0, 0)
	return failed
}

// takeFailure returns the failure that f has yet to report, and counts it as reported. The caller holds fs.mu.
func (f *file) takeFailure() error {
	err := f.unreported
	f.unreported, f.lostData = nil, false
	return err
}

// sync makes all that was written to the file stable. A failure of the data is left in f.unreported.
func (fs *fileSystem) sync(ctx context.Context, f *file) (discovered bool, _ error) {
	began := fs.now()
	discovered, err := fs.withWriter(ctx, f, (*nfs.File).Sync)
	if err != nil && !discovered {
		return false, err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.syncedAt = max(f.syncedAt, began)
	return discovered, nil
}

// fsync reports any failure since f was opened or last did so.
func (fs *fileSystem) fsync(ctx context.Context, f *file) error {
	if _, err := fs.sync(ctx, f); err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return f.takeFailure()
}

// flush does for the data of f what close does. It reports a failure that it meets itself, or that cost data of f.
func (fs *fileSystem) flush(ctx context.Context, f *file) error {
	_, err := fs.flushOnce(ctx, f)
	return err
}

// flushOnce is flush, and also says whether an earlier one has returned the same failure.
func (fs *fileSystem) flushOnce(ctx context.Context, f *file) (repeated bool, _ error) {
	if !f.writable {
		return false, nil
	}
	discovered, err := fs.sync(ctx, f)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if err != nil || !discovered && !f.lostData {
		return false, err
	}
	repeated, f.toldClose = f.toldClose, true
	return repeated, f.unreported
}

// logLoss reports a failed write that no program can be told of. err may be nil.
func (fs *fileSystem) logLoss(err error) {
	if isRefusal(err) {
		fs.config.Logger.Error("the server refused written data", "error", err)
	} else if err != nil {
		fs.config.Logger.Error("written data may not have reached the server", "error", err)
	}
}
