package nfs

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// maxDisorder is by how many reads of its own size a read may miss its turn and still count as sequential.
const maxDisorder = 16

// A readKind says which method is reading, which decides when read-ahead starts.
type readKind int

const (
	// atOffset is ReadAt, whose calls may overlap and overtake each other. Read-ahead starts beyond the reads so far.
	atOffset readKind = iota
	// sequentialRead is a small Read that starts where the last one ended. It starts read-ahead at once.
	sequentialRead
	// otherRead is any other Read. It only uses read-ahead that has begun.
	otherRead
	// wholeFile is WriteTo, which is sure to want all the rest.
	wholeFile
)

// A readAhead fetches what a sequential reader is about to ask for, into buffers from the read pool. Its fetches run
// on the client's context, so one that is no longer wanted is left to finish.
type readAhead struct {
	background context.Context // the client's, with the credential of the File
	forReadAt  atomic.Bool     // set by EnableReadAhead
	flushed    atomic.Uint64   // a version of the inode whose writes are all stable

	// mu is never held while waiting.
	mu sync.Mutex
	window
	version uint64 // of the inode, when the fetches began
	// A run is the reads since the last jump. These are its lowest offset, its furthest end, and its bytes.
	runStart, runEnd, runBytes int64
}

// take serves a read of size bytes, of which done have been served already. It returns the next fetched bytes, at
// offset, and the fetch that holds them, which the caller releases.
// Without a fetch the caller has to read for itself. With a fetch but no bytes, the fetch's error says why.
func (r *readAhead) take(ctx context.Context, offset, size, done int64, kind readKind) (*fetch, []byte, error) {
	if offset > math.MaxInt64-2*readBudget-size {
		return nil, nil, nil
	}
	version := r.inode.version.Load()
	if version != r.flushed.Load() {
		if err := r.inode.flush(ctx); err != nil {
			return nil, nil, err
		}
		r.flushed.Store(version)
	}
	f := r.claim(offset, size-done, maxDisorder*size, version, kind)
	if f == nil {
		return nil, nil, nil
	}
	if err := f.wait(ctx); err != nil {
		f.release()
		return nil, nil, err
	}
	data := f.from(offset)
	data = data[:min(int64(len(data)), size-done)]
	r.consume(f, offset, len(data), kind)
	return f, data, nil
}

// claim notes a read, starts the fetches that it calls for, and returns the one that covers offset, if any.
// A read that is within slack bytes of the run counts as part of it.
func (r *readAhead) claim(offset, size, slack int64, version uint64, kind readKind) *fetch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if version != r.version || r.covering(offset) == nil && max(offset-r.runEnd, r.runEnd-offset) > slack {
		r.discard()
		r.version, r.runEnd, r.runBytes = version, 0, 0
	}
	if r.runBytes == 0 || offset < r.runStart {
		r.runStart = offset
	}
	r.runEnd = max(r.runEnd, offset+size)
	r.drop(func(f *fetch) bool { return f.end() <= offset && f.end() < r.runEnd-slack })

	// Random reads often fall near each other too, but they leave most of their span unread.
	span := r.runEnd - r.runStart
	dense := r.runBytes > 0 && r.runBytes+size >= span-span/4
	switch covered := r.covering(offset) != nil; {
	case kind == atOffset && dense:
		if len(r.fetches) == 0 || r.next < r.runEnd {
			r.next = r.runEnd
		}
		if r.next < r.inode.size.Load() {
			r.extend(kind)
		}
	case kind != atOffset && covered:
		r.extend(kind)
	case kind != atOffset:
		if r.discard(); kind != otherRead {
			r.next = offset
			r.extend(kind)
		}
	}
	f := r.covering(offset)
	if f == nil {
		r.runBytes += size
		return nil
	}
	r.runBytes += min(size, f.end()-offset)
	f.holders.Add(1)
	return f
}

// extend fetches about twice as far ahead as the run is long, as far as the pool has buffers to spare.
func (r *readAhead) extend(kind readKind) {
	c := r.inode.handles.client
	depth := int(min(2*r.runBytes/int64(c.readPool.size)+1, int64(c.readWindow())))
	if kind == wholeFile {
		depth = c.readWindow()
	}
	for r.wants(depth) {
		buf := c.readPool.tryGet()
		if buf == nil {
			return
		}
		// To expose memory costs by the page, so the last fetch reaches only just past the end of the file.
		if left := r.inode.size.Load() - r.next; 0 < left && left < int64(len(buf)) {
			buf = buf[:min(len(buf), int(left-left%pageSize+pageSize))]
		}
		r.start(r.background, buf, c.readPool)
	}
}

// consume notes that a reader has taken n bytes of f, and lets go of f once it has nothing more to give.
func (r *readAhead) consume(f *fetch, offset int64, n int, kind readKind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f.consumed += n
	reachedEnd := offset+int64(n) >= f.offset+int64(f.n)
	if f.consumed >= f.n || n == 0 || reachedEnd && kind != atOffset {
		// Fetches beyond a failure or the end of the file are of no use.
		r.drop(func(other *fetch) bool { return other == f || f.err != nil && other.offset > f.offset })
	}
}

func (r *readAhead) covering(offset int64) *fetch {
	for _, f := range r.fetches {
		if f.offset <= offset && offset < f.end() {
			return f
		}
	}
	return nil
}

// drop lets go of the fetches that are unwanted.
func (r *readAhead) drop(unwanted func(*fetch) bool) {
	r.fetches = slices.DeleteFunc(r.fetches, func(f *fetch) bool {
		if !unwanted(f) {
			return false
		}
		f.release()
		return true
	})
}

func (r *readAhead) discard() { r.drop(func(*fetch) bool { return true }) }
