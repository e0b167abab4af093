package hca

import (
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
)

const (
	// streamBuffer is the size of the read buffer. One system call can fill it with many small frames, yet little of a
	// large payload is copied through it.
	streamBuffer = 16 << 10
	// minDirect is the least payload that is worth a system call of its own, to save a copy.
	minDirect = 4 << 10
	// maxControl bounds a payload that is for the link itself.
	maxControl = 256
)

// A stream is the inbound side of an iWARP socket, cut into FPDUs. It reads large payloads straight into their regions.
// It never waits: a method that lacks bytes returns false, and is called again after the next read.
type stream struct {
	digest iwarp.Digest
	copied *atomic.Uint64
	buffer []byte
	// buffered is the unread part of buffer.
	buffered []byte

	// header is that of the FPDU in progress.
	header iwarp.Header
	// target is where the rest of that FPDU's payload goes.
	target span
	// control is the payload of an FPDU that is for the link itself. It is valid until the next read.
	control []byte
	// placed counts the bytes that the last read put straight into a region.
	placed int

	vector  sockio.Vector
	buffers [2][]byte
}

// read makes one attempt. With a large payload due, it reads only as far past that as the next header, or a short
// message after the last FPDU, so that the next payload can be read directly too.
func (s *stream) read(fd uintptr) error {
	s.buffered = s.buffer[:copy(s.buffer, s.buffered)]
	room, buffers := s.buffer[len(s.buffered):], s.buffers[:0]
	var run []byte
	if target := s.target; target.length >= minDirect {
		if !target.hold() {
			return refused(iwarp.CauseTaggedSTag)
		}
		defer target.release()
		run = target.run(0)
		buffers = append(buffers, run)
		switch next := s.header.TrailerSize() + iwarp.MaxHeaderSize; {
		case len(run) < target.length:
			room = nil
		case s.header.Last:
			room = room[:next+512]
		default:
			room = room[:next]
		}
	}
	if len(room) > 0 {
		buffers = append(buffers, room)
	}
	n, err := s.vector.Read(fd, buffers)
	clear(buffers)
	direct := min(n, len(run))
	s.digest.Add(run[:direct])
	s.placed = direct
	s.target = s.target.slice(direct, s.target.length-direct)
	s.buffered = s.buffer[:len(s.buffered)+n-direct]
	return err
}

// consume takes n buffered bytes of header or payload.
func (s *stream) consume(n int) []byte {
	b := s.buffered[:n]
	s.buffered = s.buffered[n:]
	s.digest.Add(b)
	return b
}

// begin reads the next header. The caller then sets target, unless the payload is for the link itself.
func (s *stream) begin() (ok bool, err error) {
	if len(s.buffered) < iwarp.MaxHeaderSize {
		return false, nil
	}
	s.header, err = iwarp.ParseHeader((*[iwarp.MaxHeaderSize]byte)(s.buffered))
	s.consume(s.header.Size())
	return err == nil, err
}

// finish reads the payload and the trailer.
func (s *stream) finish() (ok bool, err error) {
	h := &s.header
	for s.target.length > 0 && len(s.buffered) > 0 {
		if !s.target.hold() {
			return false, refused(iwarp.CauseTaggedSTag)
		}
		n := copy(s.target.run(0), s.buffered)
		s.target.release()
		s.consume(n)
		s.target = s.target.slice(n, s.target.length-n)
		if h.Op.Tagged() {
			s.copied.Add(uint64(n))
		}
	}
	control := 0
	if h.Op == iwarp.OpReadRequest || h.Op == iwarp.OpTerminate {
		control = h.Length
	}
	if s.target.length > 0 || len(s.buffered) < control+h.TrailerSize() {
		return false, nil
	}
	s.control = s.consume(control)
	trailer := s.buffered[:h.TrailerSize()]
	if s.buffered = s.buffered[len(trailer):]; !s.digest.CheckTrailer(trailer) {
		return false, iwarp.CauseCRC
	}
	return true, nil
}
