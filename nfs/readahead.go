package nfs

import (
	"context"
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxDisorder is by how many reads of its own size a read may miss its turn and still count as sequential.
	maxDisorder = 16
	// firstFetch is how much a run may fetch before its reads have earned anything.
	firstFetch = 128 << 10
	// idleAfter is how long a file must go unread before any other may take its buffers.
	idleAfter = 100 * time.Millisecond
)

// A readKind says which method is reading, which decides when read-ahead starts.
type readKind int

const (
	// atOffset is ReadAt, whose calls may overlap and overtake each other. Read-ahead starts beyond the reads so far.
	atOffset readKind = iota
	// sequentialRead is a small Read that starts where the last one ended. It starts read-ahead at once.
	sequentialRead
	// largeRead is a large Read that starts there, and afterSeek is any other. They only use read-ahead that has begun.
	largeRead
	afterSeek
	// wholeFile is WriteTo, which is sure to want all the rest.
	wholeFile
)

// A readAhead fetches what a sequential reader is about to ask for, into buffers from the read pool. Its fetches run
// on the client's context, so one that is no longer wanted is left to finish.
type readAhead struct {
	background context.Context // the client's, with the credential of the File
	forReadAt  atomic.Bool     // set by EnableReadAhead
	flushed    atomic.Uint64   // a version of the inode whose writes are all stable

	// mu is never held while waiting. Whoever holds it may only try to lock that of another file.
	mu sync.Mutex
	window
	version  uint64 // of the inode, when the fetches began
	lastRead time.Time
	lastKind readKind
	run      run
}

// A run is the reads since the last jump.
type run struct {
	began      time.Time
	start, end int64 // the lowest offset and the furthest end
	bytes      int64
	// credit is how much more may be fetched. Each byte that is read adds two and each that is asked of the server
	// takes one, so a run never fetches more than twice what it reads, plus the credit with which it began.
	credit int64
}

// dense reports whether the run looks sequential with n more bytes. Random reads often fall near each other too, but
// they leave most of their span unread.
func (r *run) dense(n int64) bool {
	span := r.end - r.start
	return r.bytes > 0 && r.bytes+n >= span-span/4
}

// take serves a read of size bytes, of which done have been served already. It returns the next fetched bytes, at
// offset, and the fetch that holds them, which the caller releases.
// Without a fetch the caller has to read for itself. With a fetch but no bytes, the fetch's error says why.
func (r *readAhead) take(ctx context.Context, offset, size, done int64, kind readKind) (*fetch, []byte, error) {
	if offset > math.MaxInt64-2*maxBudget-size || r.handles.client.config.ReadAhead < 0 && kind != wholeFile {
		return nil, nil, nil
	}
	version := r.inode.version.Load()
	if version != r.flushed.Load() {
		if err := r.inode.flush(ctx); err != nil {
			return nil, nil, err
		}
		r.flushed.Store(version)
	}
	f := r.claim(offset, size, done, version, kind)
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
func (r *readAhead) claim(offset, size, done int64, version uint64, kind readKind) *fetch {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.join(offset, size, version, kind)
	n := size - done
	r.run.start, r.run.end = min(r.run.start, offset), max(r.run.end, offset+n)
	r.drop(func(f *fetch) bool { return f.end() <= offset && f.end() < r.run.end-maxDisorder*size })
	dense := r.run.dense(n)

	f := r.covering(offset)
	switch {
	case f != nil:
		n = min(n, f.end()-offset)
		r.run.credit += 2 * n
	case kind == sequentialRead || kind == wholeFile:
		r.discard()
		r.next = offset
		r.run.credit += 2 * n
		r.extend(kind)
		if f = r.covering(offset); f == nil {
			r.run.credit -= n
		}
	default:
		r.run.credit += n // The caller's own READ takes the other half.
		if kind != atOffset {
			r.discard()
		}
	}
	if kind == atOffset && dense {
		if len(r.fetches) == 0 || r.next < r.run.end {
			r.next = r.run.end
		}
		if r.next < r.inode.size.Load() {
			r.extend(kind)
		}
	} else if kind != atOffset && f != nil {
		r.extend(kind)
	}
	if r.run.bytes += n; f != nil {
		f.holders.Add(1)
	}
	return f
}

// join begins a new run, unless a read of size bytes at offset belongs to the present one.
func (r *readAhead) join(offset, size int64, version uint64, kind readKind) {
	distance := max(offset-r.run.end, r.run.end-offset)
	useless := version != r.version || r.covering(offset) == nil && (kind == afterSeek || distance > maxDisorder*size)
	if useless {
		r.discard()
	}
	r.version, r.lastRead = version, time.Now()
	if useless || r.run.bytes == 0 || kind == afterSeek && distance > firstFetch {
		// Large reads begin with no credit, since a few that are far out of turn can split one range into many runs.
		r.run = run{began: r.lastRead, start: offset, credit: max(firstFetch-size, 0)}
	}
	if c := r.handles.client; kind == wholeFile && (r.run.bytes == 0 || r.lastKind != wholeFile) {
		r.run.credit = int64(c.readWindow()) * int64(c.readPool.size)
	}
	r.lastKind = kind
}

// extend starts as many fetches as the run has earned, as far as the pool has buffers to spare.
func (r *readAhead) extend(kind readKind) {
	c := r.handles.client
	depth := c.readWindow()
	if kind != wholeFile {
		depth = int(min(2*r.run.bytes/int64(min(c.readPool.size, firstFetch))+1, int64(depth)))
	}
	for r.wants(depth) {
		needed := len(r.fetches) == 0 && kind != atOffset
		size := r.nextSize(needed)
		if size == 0 {
			return
		}
		buf := c.readPool.tryGet(size)
		for buf == nil && r.evictIdle() {
			buf = c.readPool.tryGet(size)
		}
		if buf == nil {
			return
		}
		if len(r.fetches) == 0 {
			c.readingAhead.add(r)
		}
		r.run.credit = max(r.run.credit-int64(size), 0)
		r.start(r.background, buf[:size], c.readPool)
	}
}

// nextSize returns the size of the next fetch, or 0 if that should wait for more credit.
func (r *readAhead) nextSize(needed bool) int {
	full, credit := int64(r.handles.client.readPool.size), r.run.credit
	switch left := r.inode.size.Load() - r.next; {
	case 0 < left && left <= min(credit, full):
		// To expose memory costs by the page, so the last fetch reaches only just past the end of the file.
		return int(min(left-left%pageSize+pageSize, full))
	case credit >= full:
		return int(full)
	case credit > 0 && (needed || credit >= max(r.run.bytes, firstFetch)):
		// Waiting until the credit matches the run makes the sizes double, so few READs are short.
		return 1 << (bits.Len64(uint64(credit)) - 1)
	}
	return 0
}

// evictIdle takes one buffer from a file that is not being read, and reports whether there was one.
// A reader that has no buffer does not wait for idleAfter: any file will do that has gone unread since its run began,
// unless WriteTo is copying that file.
func (r *readAhead) evictIdle() bool {
	var victim *readAhead
	for _, other := range r.handles.client.readingAhead.appendTo(make([]*readAhead, 0, maxBuffers)) {
		if other == r || !other.mu.TryLock() {
			continue
		}
		idle := r.lastRead.Sub(other.lastRead) > idleAfter ||
			len(r.fetches) == 0 && other.lastKind != wholeFile && !other.lastRead.After(r.run.began)
		if idle && other.lastUnused() != nil && (victim == nil || other.lastRead.Before(victim.lastRead)) {
			victim, other = other, victim
		}
		if other != nil {
			other.mu.Unlock()
		}
	}
	if victim == nil {
		return false
	}
	defer victim.mu.Unlock()
	last := victim.lastUnused()
	victim.next = last.offset
	victim.drop(func(f *fetch) bool { return f.offset >= last.offset })
	return true
}

// lastUnused returns the furthest fetch that has finished and that no reader is using, or nil.
func (r *readAhead) lastUnused() *fetch {
	for _, f := range slices.Backward(r.fetches) {
		if f.holders.Load() == 1 {
			return f
		}
	}
	return nil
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
	if len(r.fetches) == 0 {
		return
	}
	r.fetches = slices.DeleteFunc(r.fetches, func(f *fetch) bool {
		if !unwanted(f) {
			return false
		}
		f.release()
		return true
	})
	if len(r.fetches) == 0 {
		r.handles.client.readingAhead.remove(r)
	}
}

func (r *readAhead) discard() { r.drop(func(*fetch) bool { return true }) }

// close lets go of every fetch, once no method of the File is running.
func (r *readAhead) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.discard()
}
