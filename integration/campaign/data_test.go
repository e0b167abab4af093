package campaign

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

type fileStep func(*worker, *file) error

var (
	stripeSteps = []fileStep{
		(*worker).writeAt, (*worker).overwrite, (*worker).writeRun, (*worker).readFrom,
		(*worker).readAt, (*worker).readRun, (*worker).cancelRead, (*worker).sync, (*worker).close,
	}
	// fileSteps add those that need the end of the file.
	fileSteps = slices.Concat(stripeSteps, []fileStep{(*worker).writeAt, (*worker).writeTo, (*worker).truncate})
)

// length draws from 1 to limit: tiny, about an inline threshold or a page, or anything.
func (w *worker) length(limit int) int {
	r := w.random
	return min(limit, 1+pick(r, r.IntN(8), r.IntN(1200), 4*kib-200+r.IntN(400), 8*kib-1, r.IntN(limit), r.IntN(limit)))
}

// place draws a range that starts at or below start, and ends within the span.
func (w *worker) place(start int) (offset, n int) {
	start = min(start, w.span-1)
	anywhere := w.random.IntN(start + 1)
	offset = pick(w.random, 0, start, anywhere, anywhere, anywhere&^(4*kib-1))
	return offset, w.length(w.span - offset)
}

// put writes n bytes at offset to the model, and has write do the same to the file.
func (w *worker) put(f *file, how string, offset, n int, write func([]byte) (int, error)) error {
	w.notef("%s %s: %d at %d", how, f.path, n, offset)
	p := bytes.Clone(noise[w.random.IntN(len(noise)-n):][:n])
	f.write(p, offset)
	written, err := write(p)
	clear(p) // The client must have its own copy by now.
	if err == nil && written != n {
		return fmt.Errorf("wrote %d bytes of %d, with no error", written, n)
	}
	return err
}

func (w *worker) putAt(f *file, offset, n int) error {
	return w.put(f, "WriteAt", offset, n, func(p []byte) (int, error) { return f.open.WriteAt(p, int64(f.base+offset)) })
}

func (f *file) seek(offset int) error {
	_, err := f.open.Seek(int64(f.base+offset), io.SeekStart)
	return err
}

func (w *worker) writeAt(f *file) error {
	offset, n := w.place(len(f.data) + 5*kib)
	return w.putAt(f, offset, n)
}

// overwrite piles writes on each other, so that their order matters.
func (w *worker) overwrite(f *file) (err error) {
	offset, n := w.place(len(f.data))
	for i := 0; i < 4 && err == nil; i++ {
		skip := w.random.IntN(n)
		err = w.putAt(f, offset+skip, w.length(n-skip))
	}
	return err
}

func (w *worker) writeRun(f *file) error {
	offset, _ := w.place(len(f.data))
	err := f.seek(offset)
	for i := 0; i < 6 && offset < w.span && err == nil; i++ {
		n := w.length(w.span - offset)
		err = w.put(f, "Write", offset, n, f.open.Write)
		offset += n
	}
	return err
}

func (w *worker) readFrom(f *file) error {
	offset, n := w.place(len(f.data))
	if err := f.seek(offset); err != nil {
		return err
	}
	return w.put(f, "ReadFrom", offset, n, func(p []byte) (int, error) {
		written, err := f.open.ReadFrom(bytes.NewReader(p))
		return int(written), err
	})
}

// judge checks a read that had room for n bytes. Even one that failed may return no wrong byte.
func (f *file) judge(got []byte, offset, n int, err error) error {
	want := f.window(offset, n)
	switch {
	case err == io.EOF && len(got) < n: //nolint:errorlint // Readers return it bare.
		err = nil
	case err != nil:
		want = f.window(offset, len(got))
	}
	if mismatch := compare(got, want, offset); mismatch != nil {
		if wrong := f.explain(got, offset); wrong != nil {
			return fmt.Errorf("%w (%s)", wrong, mismatch.Error())
		}
		return mismatch
	}
	return err
}

// get has read fill a guarded buffer from offset, and keeps the buffer to see that nothing writes to it later.
func (w *worker) get(f *file, how string, offset, n int, read func([]byte) (int, error)) error {
	w.notef("%s %s: %d at %d", how, f.path, n, offset)
	g := newGuarded(w.random, n)
	if w.unpinnable && w.random.IntN(2) == 0 {
		w.harness.Load().RefusePinning(g.whole)
	}
	got, err := read(g.bytes())
	if err == nil && got < n {
		return fmt.Errorf("read %d bytes of %d, with no error", got, n)
	}
	err = cmp.Or(g.check(), f.judge(g.bytes()[:got], offset, n, err))
	g.refill()
	w.returned = append(w.returned, g)
	return err
}

func (w *worker) readAt(f *file) error {
	offset, n := w.place(len(f.data) + 1)
	return w.get(f, "ReadAt", offset, n, func(p []byte) (int, error) { return f.open.ReadAt(p, int64(f.base+offset)) })
}

// readRun reads on from where it is after a write there, which must outdate what was read ahead.
func (w *worker) readRun(f *file) error {
	offset, _ := w.place(len(f.data))
	err := f.seek(offset)
	for i := 0; i < 5 && offset < min(len(f.data), w.span) && err == nil; i++ {
		n := w.length(min(w.span-offset, 16*kib))
		if w.random.IntN(6) == 0 {
			if err = w.putAt(f, offset, w.length(n)); err != nil {
				break
			}
		}
		err = w.get(f, "Read", offset, n, func(p []byte) (int, error) {
			got, err := io.ReadFull(f.open, p)
			if err == io.ErrUnexpectedEOF { // ReadFull's own, and not one from the transport.
				err = io.EOF
			}
			return got, err
		})
		offset += n
	}
	return err
}

func (w *worker) writeTo(f *file) error {
	offset, _ := w.place(len(f.data))
	w.notef("WriteTo %s: from %d", f.path, offset)
	if err := f.seek(offset); err != nil {
		return err
	}
	var got bytes.Buffer
	_, err := f.open.WriteTo(&got)
	return f.judge(got.Bytes(), offset, w.span, err)
}

// cancelSoon cancels after some turns of the scheduler, or after some time, which in synctest means during a fault.
func cancelSoon(r *rand.Rand, cancel context.CancelFunc) (wait func()) {
	turns, delay := r.IntN(1<<r.IntN(8)), pick(r, 0, 0, 0, 200*time.Microsecond)
	var cancelling sync.WaitGroup
	cancelling.Go(func() {
		time.Sleep(delay)
		for range turns {
			runtime.Gosched()
		}
		cancel()
	})
	return cancelling.Wait
}

func (w *worker) cancelRead(f *file) error {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	reader, err := w.client.Open(ctx, f.path)
	if err != nil {
		return err
	}
	offset, n := w.place(len(f.data) / 2)
	err = w.get(f, "cancelled ReadAt", offset, n, func(p []byte) (int, error) {
		defer cancelSoon(w.random, cancel)()
		return reader.ReadAt(p, int64(f.base+offset))
	})
	if errors.Is(err, context.Canceled) {
		w.cancelled.Add(1)
		err = nil
	}
	return cmp.Or(reader.Close(), err)
}

func (w *worker) truncate(f *file) error {
	size, _ := w.place(len(f.data) + 5*kib)
	w.notef("truncate %s to %d", f.path, size)
	handle, err := w.handle(f.path)
	if err != nil {
		return err
	}
	f.resize(size)
	return w.retry(func() error { return w.client.Handles().Setattr(w.ctx, handle, nfs.Change{Size: new(int64(size))}) })
}

func (w *worker) sync(f *file) error {
	w.notef("Sync %s", f.path)
	return f.acknowledgeUnless(f.open.Sync())
}

func (w *worker) close(f *file) error {
	w.notef("Close %s", f.path)
	err := f.open.Close()
	f.open = nil
	return f.acknowledgeUnless(err)
}

func (f *file) acknowledgeUnless(err error) error {
	if err == nil {
		f.acknowledge()
	}
	return err
}

// load returns what the server has of f.
func (w *worker) load(f *file) ([]byte, error) {
	reader, err := w.client.Open(w.ctx, f.path)
	if err != nil {
		return nil, err
	}
	var got bytes.Buffer
	if f == w.stripe {
		_, err = got.ReadFrom(io.NewSectionReader(reader, int64(f.base), int64(w.span)))
	} else {
		_, err = reader.WriteTo(&got)
	}
	return got.Bytes(), errors.Join(err, reader.Close())
}
