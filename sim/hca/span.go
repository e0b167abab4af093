package hca

// A span is a range of a region that a queue pair has been checked to have the right to. The zero span is empty. Its
// memory may be touched only between hold and release.
type span struct {
	pair           *queuePair
	region         *region
	generation     uint64
	offset, length int
}

// slice returns the length bytes of s that start at offset.
func (s span) slice(offset, length int) span {
	s.offset += offset
	s.length = length
	return s
}

// hold reports whether the queue pair still has that right. If so, a revocation waits until release.
func (s *span) hold() bool {
	if s.region == nil {
		return true
	}
	d := s.pair.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.region.generation != s.generation || s.pair.fenced {
		return false
	}
	s.region.holds++
	s.pair.holds++
	return true
}

func (s *span) release() {
	if s.region == nil {
		return
	}
	d := s.pair.device
	d.mu.Lock()
	defer d.mu.Unlock()
	s.region.holds--
	s.pair.holds--
	if d.revoking > 0 {
		d.released.Broadcast()
	}
}

// run returns the contiguous memory that starts at offset, which is less than s.length. The span is held.
func (s *span) run(offset int) []byte {
	left := s.length - offset
	offset += s.offset
	pieces := s.region.pieces
	for offset >= len(pieces[0]) {
		offset -= len(pieces[0])
		pieces = pieces[1:]
	}
	run := pieces[0][offset:]
	return run[:min(len(run), left)]
}
