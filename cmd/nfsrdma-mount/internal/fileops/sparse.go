package fileops

import (
	"bytes"
	"errors"
	"io"
	"syscall"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// holeSize is the unit in which zeros are left out. It is the block size of most file systems.
const holeSize = 4096

var zeros [holeSize]byte

// mayHaveHoles reports whether f takes less space than its length. A file that its file system compresses does too.
func (f *file) mayHaveHoles() bool {
	return f.info.Mode().IsRegular() && f.info.Size() >= holeSize && f.inode().used < f.info.Size()
}

// A tempFile is a new, empty file that is open for writing.
type tempFile interface {
	io.WriteCloser
	io.WriterAt
	Truncate(size int64) error
}

// A sparseWriter leaves a hole for each block of zeros. Its file has the right length only after finish.
type sparseWriter struct {
	to tempFile
	// offset is that of the next byte, and length that of the file so far.
	offset, length int64
}

func (w *sparseWriter) Write(p []byte) (int, error) {
	for done := 0; done < len(p); {
		n, isHole := w.nextRun(p[done:])
		if !isHole {
			if _, err := w.to.WriteAt(p[done:done+n], w.offset); err != nil {
				return done, err
			}
			w.length = w.offset + int64(n)
		}
		done, w.offset = done+n, w.offset+int64(n)
	}
	return len(p), nil
}

// nextRun returns the length of the blocks at the start of p that are all holes, or all data.
func (w *sparseWriter) nextRun(p []byte) (n int, isHole bool) {
	for n < len(p) {
		block := p[n:min(n+holeSize-int((w.offset+int64(n))%holeSize), len(p))]
		isZero := bytes.Equal(block, zeros[:len(block)])
		if n > 0 && isZero != isHole {
			break
		}
		n, isHole = n+len(block), isZero
	}
	return n, isHole
}

func (w *sparseWriter) finish() error {
	if w.length == w.offset {
		return nil
	}
	return w.to.Truncate(w.offset)
}

// transferSparse does not read the holes that r can point out. Version 3 shows none, and there the zeros tell.
func (c *Copier) transferSparse(to tempFile, r io.ReadSeeker) error {
	buf := buffers.Get().(*[smallFile]byte) //nolint:forcetypeassert // The pool holds nothing else.
	defer buffers.Put(buf)
	w := &sparseWriter{to: to}
	for {
		start, end, err := nextData(r, w.offset)
		if errors.Is(err, syscall.ENXIO) {
			// The hole reaches the end only if the search still fails once that is known. The source may be growing.
			var size int64
			if size, err = r.Seek(0, io.SeekEnd); err != nil {
				return err
			}
			if start, end, err = nextData(r, w.offset); errors.Is(err, syscall.ENXIO) {
				w.offset = size
				return w.finish()
			}
		}
		if err != nil {
			return err
		}
		w.offset = start
		if _, err := io.CopyBuffer(countingWriter{w, c}, io.LimitReader(r, end-start), buf[:]); err != nil {
			return err
		}
		if w.offset < end { // The source has shrunk.
			return w.finish()
		}
	}
}

// nextData moves r to the first data from offset on, and returns its range. It fails with ENXIO if there is none.
func nextData(r io.Seeker, offset int64) (start, end int64, err error) {
	if start, err = r.Seek(offset, nfs.SeekData); err != nil {
		return 0, 0, err
	}
	if end, err = r.Seek(start, nfs.SeekHole); err != nil {
		return 0, 0, err
	}
	// A hole that was made meanwhile, or a server that contradicts itself, must not keep the copy from advancing.
	start = max(start, offset)
	_, err = r.Seek(start, io.SeekStart)
	return start, max(end, start+1), err
}

// firstHole returns the offset of the first hole of r, or of its end, and leaves r at its start. It returns -1 if the
// file system of r cannot tell.
func firstHole(r io.Seeker) (int64, error) {
	hole, err := r.Seek(0, nfs.SeekHole)
	if err != nil {
		hole = -1
	}
	_, err = r.Seek(0, io.SeekStart)
	return hole, err
}
