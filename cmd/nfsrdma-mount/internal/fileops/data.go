package fileops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
)

// ErrClosedPipe means that the target is a pipe whose reader has left.
var ErrClosedPipe = errors.New("the pipe is closed")

const (
	// smallFile is the size below which a file is read whole, and then written in one piece.
	smallFile = 256 << 10
	// maxStreams bounds the other files that move at a time. They share the client's buffers for read-ahead and
	// write-behind, and more of them would only leave fewer buffers to each.
	maxStreams = 8
)

// buffers hold small files. Each job uses at most one at a time.
var buffers = sync.Pool{New: func() any { return new([smallFile]byte) }}

func (f *file) isSmall() bool { return f.info.Mode().IsRegular() && f.info.Size() < smallFile }

// A wholeWriter has a faster way to take all that a file is to hold.
type wholeWriter interface{ writeWhole(data []byte) error }

// copyData opens src, then calls open for dst, and moves the bytes. On a server they are stable once it returns nil.
func (c *Copier) copyData(ctx context.Context, src *file, dst Path, open func() (io.WriteCloser, error)) error {
	move := c.transferSmall
	if !src.isSmall() {
		move = c.transferLarge
		defer c.takeStream()()
	}
	if c.Stopped() {
		return errStopped
	}
	r, err := src.FS.Open(ctx, src)
	if err != nil {
		return failed("open", src.Path, err)
	}
	defer func() { _ = r.Close() }()
	w, err := open()
	if err != nil {
		return failed("create", dst, err)
	}
	err = move(w, r, src)
	if closeErr := w.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return fmt.Errorf("cannot copy '%s' to '%s': %w", src.Label, dst.Label, Reason(err))
	}
	return nil
}

// takeStream waits until another large file may move. Every holder gives up with the context, so the wait does too.
func (c *Copier) takeStream() (release func()) {
	c.state.streams <- struct{}{}
	return func() { <-c.state.streams }
}

// transferSmall copies a file that was small when it was listed. It may have another size by now.
func (c *Copier) transferSmall(w io.Writer, r io.Reader, src *file) error {
	size := src.info.Size()
	buf := buffers.Get().(*[smallFile]byte) //nolint:forcetypeassert // The pool holds nothing else.
	defer buffers.Put(buf)
	data, err := fill(r, buf[:size+1]) // The extra byte shows whether the file has grown.
	if err != nil {
		return err
	}
	grown := int64(len(data)) > size
	if temp, ok := w.(tempFile); ok && !grown && src.mayHaveHoles() && bytes.Contains(data, zeros[:]) {
		sparse := &sparseWriter{to: temp}
		if _, err := (countingWriter{sparse, c}).Write(data); err != nil {
			return err
		}
		return sparse.finish()
	}
	if whole, ok := w.(wholeWriter); ok && !grown {
		c.count(len(data))
		return whole.writeWhole(data)
	}
	if _, err := (countingWriter{w, c}).Write(data); err != nil || !grown {
		return err
	}
	_, err = io.CopyBuffer(countingWriter{w, c}, struct{ io.Reader }{r}, buf[:])
	return err
}

// fill reads until buf is full or r ends. Unlike [io.ReadFull], it cannot mistake an error of r for its end.
func fill(r io.Reader, buf []byte) (data []byte, err error) {
	filled := 0
	for filled < len(buf) && err == nil {
		var n int
		n, err = r.Read(buf[filled:])
		filled += n
	}
	if err == io.EOF { // A transport's error that wraps io.EOF is not the end of the file.
		err = nil
	}
	return buf[:filled], err
}

// transferLarge prefers a copy on the server, unless that could fill holes.
func (c *Copier) transferLarge(w io.Writer, r io.Reader, src *file) (err error) {
	temp, isTemp := w.(tempFile)
	seeker, canSeek := r.(io.ReadSeeker)
	hole := int64(-1)
	if isTemp && canSeek && src.mayHaveHoles() {
		if hole, err = firstHole(seeker); err != nil {
			return err
		}
	}
	if hole < 0 || hole >= src.info.Size() {
		if done, err := c.copyOnServer(w, r, src); done {
			return err
		}
	}
	if hole >= 0 {
		return c.transferSparse(temp, seeker)
	}
	return c.transfer(w, r)
}

// transfer copies the bytes. A file on a server drives the copy, so that its pipelined buffers are used, and the bytes
// are counted on the other side.
func (c *Copier) transfer(w io.Writer, r io.Reader) error {
	to, isRemote := w.(io.ReaderFrom)
	if !isRemote {
		_, err := io.Copy(countingWriter{w, c}, r)
		return err
	}
	if from, isRemote := r.(io.WriterTo); isRemote {
		// Both files are on servers, so each drives its half of the copy. The pipe between them keeps both READs and
		// WRITEs in flight.
		pr, pw := io.Pipe()
		done := make(chan struct{})
		go func() {
			defer close(done)
			_, err := from.WriteTo(pw)
			pw.CloseWithError(err)
		}()
		defer func() { _ = pr.Close(); <-done }()
		r = pr
	}
	_, err := to.ReadFrom(countingReader{r, c})
	return err
}

func (c *Copier) count(n int) {
	c.state.bytes.Add(int64(n))
	if c.OnBytes != nil {
		c.OnBytes(n)
	}
}

type countingReader struct {
	from   io.Reader
	copier *Copier
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.copier.count(n)
	return n, err
}

type countingWriter struct {
	to     io.Writer
	copier *Copier
}

func (w countingWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	w.copier.count(n)
	if errors.Is(err, syscall.EPIPE) {
		err = ErrClosedPipe // Not to be mistaken for a broken connection to a server.
	}
	return n, err
}
