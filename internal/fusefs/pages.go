package fusefs

import (
	"context"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// This file keeps the kernel's pages of a file true. The kernel drops them when a reply gives it a new size or
// modification time, and we drop them when an open finds a change.

// dropInterval is the least time between two drops for opens of one file. A drop makes the kernel ignore the
// attributes that an earlier opener is just fetching, and that one would then read up to the file's old length.
const dropInterval = time.Second

// A pageCache is what we know of the kernel's pages of a file.
type pageCache struct {
	filled    bool      // The kernel may have some.
	staleAt   instant   // when they were last found to be out of date, or could not be shown not to be
	droppedAt instant   // when the last drop began
	size      int64     // of the file at that drop
	mtime     time.Time // the modification time that the kernel has, and compares replies with
}

// validatePages makes sure that a new open reads no page from before a change, and tells the kernel how.
func (fs *fileSystem) validatePages(ctx context.Context, f *file, out *fuse.OpenOut) error {
	n, pages := f.node, &f.node.pages
	// The claim makes those who open at the same time wait until the pages are gone.
	release, err := fs.claim(ctx, n)
	if err != nil {
		return err
	}
	defer release()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch resized := n.size() != pages.size; {
	case pages.staleAt <= pages.droppedAt:
	case fs.droppedLately(n) && !resized:
		return nil // Without FOPEN_KEEP_CACHE the kernel drops the pages as it opens.
	case fs.droppedLately(n) && fs.kernel.mapsUncachedFiles():
		f.uncached = true
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
		return nil
	default:
		pages.filled, pages.droppedAt, pages.size = false, fs.now(), n.size()
		fs.mu.Unlock()
		fs.kernel.dropPages(n.id, 0, 0)
		fs.mu.Lock()
	}
	out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	return nil
}

// droppedLately reports whether it is too soon for another drop. The caller holds fs.mu.
func (fs *fileSystem) droppedLately(n *node) bool {
	return n.attr.Mode.IsRegular() && n.pages.droppedAt > 0 && fs.now()-n.pages.droppedAt < dropInterval
}

// withholdsMtime reports whether the modification time of n is to be kept from the kernel's inode. That is when only
// this mount's writes have moved it: the pages hold those already, but the kernel would drop them all. Each stat and
// read then costs a request, so it lasts only while the file is in use. The caller holds fs.mu.
func (fs *fileSystem) withholdsMtime(n *node) bool {
	inUse := n.opens > 0 || fs.now()-n.writes.last < fs.config.FileMax
	return n.pages.filled && n.writes.last > 0 && inUse && !n.pages.mtime.Equal(n.attr.Mtime)
}

// flushMappings makes the kernel send what programs have written to n through mappings.
func (fs *fileSystem) flushMappings(n *node) (mappable bool) {
	fs.mu.Lock()
	for _, f := range n.files {
		mappable = mappable || f.mappable() && n.pages.filled
	}
	fs.mu.Unlock()
	if mappable {
		fs.kernel.dropPages(n.id, 0, 0)
	}
	return mappable
}
