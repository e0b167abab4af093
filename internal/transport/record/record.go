// Package record is the record marking of RFC 5531 §11, which delimits RPC messages on a byte stream.
//
// A record holds one message, in one or more fragments. Each fragment starts with a mark: its length, and a bit that
// says whether it ends the record.
package record

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

const (
	// MarkSize is the size of the mark that starts each fragment.
	MarkSize = 4
	// BufferSize is enough for one read of the stream to bring many small records. Longer reads bypass the buffer.
	BufferSize = 16 << 10

	lastFragment = 1 << 31
)

// ErrTooLong is the error of a Reader that has met a record over its limit.
var ErrTooLong = errors.New("record is too long")

// AppendMark appends the mark of a record that is a single fragment of size bytes.
func AppendMark(b []byte, size int) []byte {
	return binary.BigEndian.AppendUint32(b, lastFragment|uint32(size))
}

// Whole reports whether b begins with a whole record of one fragment, and returns its size with its mark.
func Whole(b []byte) (size int, ok bool) {
	if len(b) < MarkSize {
		return 0, false
	}
	mark := binary.BigEndian.Uint32(b)
	length := int(mark &^ lastFragment)
	return MarkSize + length, mark&lastFragment != 0 && length <= len(b)-MarkSize
}

// A Reader reads a stream one record at a time, and joins the fragments.
// After its first failure it reads nothing, so a caller checks Err once, at the end.
type Reader struct {
	stream *bufio.Reader
	limit  int
	err    error

	unread []byte // unread holds the bytes given to Unread, which Fill returns first.
	left   int    // left counts the bytes of this fragment that are still in the stream.
	last   bool   // last says that this fragment ends the record.
	budget int    // budget is the part of limit that this record has not used yet.
}

// NewReader returns a Reader of records that take at most limit bytes each. The marks count towards the limit, so
// that it also ends a run of empty fragments.
func NewReader(stream io.Reader, limit int) *Reader {
	return &Reader{stream: bufio.NewReaderSize(stream, BufferSize), limit: limit, last: true}
}

// Err returns the Reader's first failure.
func (r *Reader) Err() error { return r.err }

// Next drops what is left of the current record, and begins the next.
func (r *Reader) Next() {
	r.Skip()
	r.last, r.budget = false, r.limit
}

// Skip drops what is left of the current record.
func (r *Reader) Skip() {
	for r.unread = nil; r.More(); r.left = 0 {
		_, r.err = r.stream.Discard(r.left)
	}
}

// More reports whether the record has another byte. It may wait for the mark of the next fragment.
func (r *Reader) More() bool {
	for r.err == nil && r.left == 0 && !r.last {
		r.err = r.readMark()
	}
	return r.err == nil && (r.left > 0 || len(r.unread) > 0)
}

// Drained reports whether the Reader has reached the end of a record, and has taken nothing more from the stream.
func (r *Reader) Drained() bool { return r.left == 0 && r.last && r.stream.Buffered() == 0 }

// Left returns the number of bytes that remain in the current fragment. It is valid after More has reported true.
func (r *Reader) Left() int { return r.left }

// Peek returns a record that has just begun, if it is one fragment and all of it is in the buffer already.
// The bytes are valid until the Reader is used again.
func (r *Reader) Peek() (message []byte, ok bool) {
	if r.More(); r.err != nil || !r.last || r.left > r.stream.Buffered() {
		return nil, false
	}
	message, _ = r.stream.Peek(r.left)
	return message, true
}

// Fill reads into p. It returns less than len(p) only at the end of the record or on failure.
func (r *Reader) Fill(p []byte) int {
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	for n < len(p) && r.More() {
		got, err := io.ReadFull(r.stream, p[n:n+min(len(p)-n, r.left)])
		n, r.left, r.err = n+got, r.left-got, err
	}
	return n
}

// Unread gives back the bytes last read. The Reader keeps p until they are read again or the next record begins.
func (r *Reader) Unread(p []byte) { r.unread = p }

func (r *Reader) readMark() error {
	b, err := r.stream.Peek(MarkSize)
	if err != nil {
		return err
	}
	mark := binary.BigEndian.Uint32(b)
	size := int(mark &^ lastFragment)
	if size > r.budget-MarkSize {
		return ErrTooLong
	}
	r.budget -= MarkSize + size
	r.left, r.last = size, mark&lastFragment != 0
	_, err = r.stream.Discard(MarkSize)
	return err
}
