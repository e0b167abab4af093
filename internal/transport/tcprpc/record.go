package tcprpc

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A fragment starts with a mark: its length, and a bit that says whether it ends the record.
const (
	markSize     = 4
	lastFragment = 1 << 31
)

// readAhead is enough for one read to bring many small replies. Longer reads bypass the buffer.
const readAhead = 16 << 10

var errPeerClosed = errors.New("the server closed the connection")

// A recordReader reads a stream one record at a time, and hides the fragments.
// After the stream's first failure it reads nothing, so a caller checks err once, at the end.
type recordReader struct {
	stream *bufio.Reader
	err    error

	returned []byte // Bytes of this record that were given back, and come first.
	left     int    // Bytes of this fragment still in the stream.
	last     bool   // Whether this fragment ends the record.
	budget   int    // What the record's further fragments may add up to, with their marks.

	mark, word [wordSize]byte // Scratch, here so that it is allocated once.
}

func newRecordReader(stream io.Reader) *recordReader {
	return &recordReader{stream: bufio.NewReaderSize(stream, readAhead), last: true}
}

// begin drops what is left of the current record, and reads the XID of the next.
func (r *recordReader) begin() (xid uint32) {
	r.returned = nil
	for r.more() {
		_, err := r.stream.Discard(r.left)
		r.left = 0
		r.fail(err)
	}
	r.last, r.budget = false, maxRecord
	if r.read(r.word[:]) < wordSize {
		r.fail(fmt.Errorf("%w: a record is too short to be an RPC message", rpc.ErrProtocol))
	}
	return binary.BigEndian.Uint32(r.word[:])
}

// read fills p, and returns less than its length only at the end of the record or on failure.
func (r *recordReader) read(p []byte) int {
	n := copy(p, r.returned)
	r.returned = r.returned[n:]
	for n < len(p) && r.more() {
		got, err := io.ReadFull(r.stream, p[n:min(len(p), n+r.left)])
		n += got
		r.left -= got
		r.fail(err)
	}
	return n
}

// unread gives back the bytes last read. It keeps p until they are read again or the next record begins.
func (r *recordReader) unread(p []byte) { r.returned = p }

// more reports whether the record has another byte.
func (r *recordReader) more() bool {
	for r.err == nil && r.left == 0 && !r.last {
		r.readMark()
	}
	return r.err == nil && (r.left > 0 || len(r.returned) > 0)
}

func (r *recordReader) readMark() {
	if _, err := io.ReadFull(r.stream, r.mark[:]); err != nil {
		r.fail(err)
		return
	}
	mark := binary.BigEndian.Uint32(r.mark[:])
	size := int(mark &^ lastFragment)
	if size > r.budget-markSize {
		r.fail(fmt.Errorf("%w: not an RPC record, or one of over %d bytes", rpc.ErrProtocol, maxRecord))
		return
	}
	r.budget -= markSize + size
	r.left, r.last = size, mark&lastFragment != 0
}

// fail notes the stream's first failure. A nil err is none.
func (r *recordReader) fail(err error) {
	switch {
	case r.err != nil || err == nil:
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		r.err = errPeerClosed // An io.EOF would read as the end of a file further up.
	default:
		r.err = err
	}
}
