package nfs

import (
	"context"
	"io"
	"math"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

// readWindow is the most READs in flight for one reader. It leaves half of the pool to others.
func (c *Client) readWindow() int { return c.readPool.capacity() / 2 }

// fill reads into p, in as many READs as the server needs. It returns io.EOF if the file ends within p or with it.
func (ino *inode) fill(ctx context.Context, p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		res, err := ino.handles.Read(ctx, ino.handle, p[n:], offset+int64(n))
		if err != nil {
			return n, err
		}
		if res.Size >= 0 {
			ino.size.Store(res.Size)
		}
		switch n += res.N; {
		case res.EOF:
			return n, io.EOF
		case res.N == 0:
			return n, ino.explainEmptyRead(ctx, offset+int64(n), res.Size)
		}
	}
	return n, nil
}

// explainEmptyRead tells a server that never sets EOF from one that withholds data.
func (ino *inode) explainEmptyRead(ctx context.Context, offset, size int64) error {
	if size < 0 {
		attr, err := ino.handles.Getattr(ctx, ino.handle)
		if err != nil {
			return err
		}
		size = attr.Size
	}
	if offset < size {
		return protocolError(nfs3.ProcRead, "no data before the end of the file")
	}
	return io.EOF
}

// A fetch fills one buffer in the background.
type fetch struct {
	buf    []byte
	offset int64

	done chan struct{} // closed once n and err are set
	n    int
	err  error

	// A buffer from a pool goes back when the goroutine, the window and every reader have let go of it.
	pool    *pool
	holders atomic.Int32
	// claimed counts the bytes that calls of ReadAt have come for.
	claimed int64
}

func (f *fetch) end() int64 { return f.offset + int64(len(f.buf)) }

func (f *fetch) wait(ctx context.Context) error {
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fetch) release() {
	if f.pool != nil && f.holders.Add(-1) == 0 {
		f.pool.put(f.buf)
	}
}

// A window is a run of consecutive fetches. It pipelines every kind of read.
type window struct {
	inode   *inode
	fetches []*fetch
	next    int64 // the offset after the last fetch
}

// wants reports whether to start another fetch. Past the known end of the file they go one at a time.
func (w *window) wants(depth int) bool {
	return len(w.fetches) == 0 || len(w.fetches) < depth && w.next < w.inode.size.Load()
}

// start adds a fetch into buf, which is on loan from the given pool unless that is nil.
func (w *window) start(ctx context.Context, buf []byte, from *pool) {
	ino, f := w.inode, &fetch{buf: buf, offset: w.next, done: make(chan struct{}), pool: from}
	f.holders.Store(2)
	w.fetches, w.next = append(w.fetches, f), w.next+int64(len(buf))
	finish := func(n int, err error) {
		f.n, f.err = n, err
		f.release()
		close(f.done)
	}
	if !ino.handles.client.spawn(func() { finish(ino.fill(ctx, f.buf, f.offset)) }) {
		finish(0, errClientClosed)
	}
}

func (w *window) pop() *fetch {
	f := w.fetches[0]
	w.fetches = w.fetches[1:]
	return f
}

// readAt reads straight into p. It returns an error exactly if it did not fill p.
func (ino *inode) readAt(ctx context.Context, p []byte, offset int64) (n int, err error) {
	within := p[:min(int64(len(p)), math.MaxInt64-offset)]
	if len(within) <= ino.handles.client.readPool.size {
		n, err = ino.fill(ctx, within, offset)
	} else {
		n, err = ino.fillPipelined(ctx, within, offset)
	}
	switch {
	case n == len(p):
		return n, nil
	case err == nil:
		return n, io.EOF
	}
	return n, err
}

func (ino *inode) fillPipelined(ctx context.Context, p []byte, offset int64) (n int, err error) {
	c, w := ino.handles.client, window{inode: ino, next: offset}
	for {
		for err == nil && len(p) > 0 && w.wants(c.readWindow()) {
			size := min(len(p), c.readPool.size)
			w.start(ctx, p[:size:size], nil)
			p = p[size:]
		}
		if len(w.fetches) == 0 {
			return n, err
		}
		// Even after a failure every fetch is waited for: until it ends, the server can write to p.
		f := w.pop()
		if <-f.done; err == nil {
			n, err = n+f.n, f.err
		}
	}
}

// A readAhead is the window of a sequential reader, in buffers from the read pool. Its fetches run on the client's
// context, so one that is no longer wanted is left to finish.
type readAhead struct {
	window
	background context.Context // the client's, with the credential of the File

	depth   int    // doubles with each buffer that the reader uses up
	version uint64 // of the inode, when the fetches began
}

// discard lets go of all fetches.
func (r *readAhead) discard() {
	for len(r.fetches) > 0 {
		r.pop().release()
	}
	r.depth = 0
}

// covers reports whether the first fetch is for offset and still current. If not, it discards them all.
func (r *readAhead) covers(offset int64) bool {
	if len(r.fetches) > 0 && r.version == r.inode.version.Load() {
		if f := r.fetches[0]; f.offset <= offset && offset-f.offset < int64(len(f.buf)) {
			return true
		}
	}
	if len(r.fetches) > 0 {
		r.discard()
	}
	return false
}

// front returns the finished fetch that covers offset, and keeps at least depth fetches going.
// It returns nil if the pool has no buffer to spare.
func (r *readAhead) front(ctx context.Context, offset int64, depth int) (*fetch, error) {
	if !r.covers(offset) {
		r.next, r.version = offset, r.inode.version.Load()
		if err := r.inode.flush(ctx); err != nil {
			return nil, err
		}
	}
	r.depth = max(r.depth, depth)
	if r.topUp(); len(r.fetches) == 0 {
		return nil, nil
	}
	if err := r.fetches[0].wait(ctx); err != nil {
		return nil, err
	}
	return r.fetches[0], nil
}

func (r *readAhead) topUp() {
	c := r.inode.handles.client
	for r.wants(r.depth) && r.next < math.MaxInt64-maxTransfer {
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

// advance hands the first fetch over to the caller, who releases it.
func (r *readAhead) advance() *fetch {
	f := r.pop()
	if r.depth = min(2*r.depth, r.inode.handles.client.readWindow()); f.err != nil {
		r.discard()
	}
	return f
}

// from returns the bytes of a finished fetch from offset on.
func (f *fetch) from(offset int64) []byte { return f.buf[min(int(offset-f.offset), f.n):f.n] }
