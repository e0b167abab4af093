package nfs

import (
	"context"
	"io"
	"math"
	"sync/atomic"
)

// readWindow is the most fetches of one file's read-ahead. It leaves half of the pool to others.
func (c *Client) readWindow() int {
	if c.config.ReadAhead < 0 {
		return 1 // WriteTo still needs a buffer for the bytes that it is about to write.
	}
	return max(c.readPool.capacity()/2, 1)
}

// directWindow is the most READs in flight into one caller's buffer. A low bound on read-ahead does not lower it.
func (c *Client) directWindow() int {
	return max(c.readWindow(), min(readBudget/c.readSize, maxBuffers)/2)
}

// A reader makes the READs of one File, through the view that opened it, so that its observers see them.
type reader struct {
	inode   *inode
	handles Handles
}

// fill reads into p, in as many READs as the server needs. It returns io.EOF if the file ends within p or with it.
func (r *reader) fill(ctx context.Context, p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		res, err := r.handles.Read(ctx, r.inode.handle, p[n:], offset+int64(n))
		if err != nil {
			return n, err
		}
		if res.Size >= 0 {
			r.inode.size.Store(res.Size)
		}
		switch n += res.N; {
		case res.EOF:
			return n, io.EOF
		case res.N == 0:
			return n, r.explainEmptyRead(ctx, offset+int64(n), res.Size)
		}
	}
	return n, nil
}

// explainEmptyRead tells a server that never sets EOF from one that withholds data.
func (r *reader) explainEmptyRead(ctx context.Context, offset, size int64) error {
	if size < 0 {
		attr, err := r.handles.Getattr(ctx, r.inode.handle)
		if err != nil {
			return err
		}
		size = attr.Size
	}
	if offset < size {
		return protocolError("READ", "no data before the end of the file")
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
	// consumed counts the bytes that readers have taken from it.
	consumed int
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
	*reader
	fetches []*fetch
	next    int64 // the offset after the last fetch
}

// wants reports whether to start another fetch. Past the known end of the file they go one at a time.
func (w *window) wants(depth int) bool {
	return len(w.fetches) == 0 || len(w.fetches) < depth && w.next < w.inode.size.Load()
}

// start adds a fetch into buf, which is on loan from the given pool unless that is nil.
func (w *window) start(ctx context.Context, buf []byte, from *pool) {
	r, f := w.reader, &fetch{buf: buf, offset: w.next, done: make(chan struct{}), pool: from}
	f.holders.Store(2) // the goroutine and the window
	w.fetches, w.next = append(w.fetches, f), w.next+int64(len(buf))
	finish := func(n int, err error) {
		f.n, f.err = n, err
		f.release()
		close(f.done)
	}
	if !r.handles.client.spawn(func() { finish(r.fill(ctx, f.buf, f.offset)) }) {
		finish(0, errClientClosed)
	}
}

func (w *window) pop() *fetch {
	f := w.fetches[0]
	w.fetches = w.fetches[1:]
	return f
}

// readAt reads straight into p. It returns an error exactly if it did not fill p.
func (r *reader) readAt(ctx context.Context, p []byte, offset int64) (n int, err error) {
	within := p[:min(int64(len(p)), math.MaxInt64-offset)]
	if len(within) <= r.handles.client.readSize {
		n, err = r.fill(ctx, within, offset)
	} else {
		n, err = r.fillPipelined(ctx, within, offset)
	}
	switch {
	case n == len(p):
		return n, nil
	case err == nil:
		return n, io.EOF
	}
	return n, err
}

func (r *reader) fillPipelined(ctx context.Context, p []byte, offset int64) (n int, err error) {
	c, w := r.handles.client, window{reader: r, next: offset}
	for {
		for err == nil && len(p) > 0 && w.wants(c.directWindow()) {
			size := min(len(p), c.readSize)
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

// from returns the bytes of a finished fetch from offset on.
func (f *fetch) from(offset int64) []byte { return f.buf[min(int(offset-f.offset), f.n):f.n] }
