package copier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// ErrClosedPipe means that the target is a pipe whose reader has left.
var ErrClosedPipe = errors.New("the pipe is closed")

// copyData opens both files and moves the bytes. On a server they are stable once it returns nil.
func (c *Copier) copyData(ctx context.Context, src *file, dst Path, flag int, perm fs.FileMode) error {
	r, err := src.FS.OpenFile(ctx, src.Name, os.O_RDONLY, 0)
	if err != nil {
		return failed("open", src.Path, err)
	}
	defer func() { _ = r.Close() }()
	w, err := dst.FS.OpenFile(ctx, dst.Name, os.O_WRONLY|flag, perm)
	if err != nil {
		return failed("create", dst, err)
	}
	err = c.transfer(w, r)
	if closeErr := w.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return fmt.Errorf("cannot copy '%s' to '%s': %w", src.Label, dst.Label, Reason(err))
	}
	return nil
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
