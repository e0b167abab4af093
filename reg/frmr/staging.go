package frmr

import (
	"github.com/nfsrdma/nfsrdma/internal/transport/staging"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A stage copies a call's data through staging buffers from the pool. That is needed where fast regions are memory
// windows, which can cover only memory that is registered already.
type stage struct {
	pool   *pool
	taken  [][]byte
	copies staging.Copies
}

// substitute appends to mapped what to expose for one chunk: each piece itself if it lies in the pool, and one staging
// buffer for each run of the others.
func (s *stage) substitute(mapped, pieces [][]byte, right verbs.Access) ([][]byte, error) {
	for at := 0; len(pieces) > 0; {
		run, size := 0, 0
		for run < len(pieces) && !s.pool.contains(pieces[run]) {
			size += len(pieces[run])
			run++
		}
		exposed := pieces[0]
		if run > 0 {
			if exposed = s.pool.get(size, 0); exposed == nil {
				return mapped, errPoolFull
			}
			s.taken = append(s.taken, exposed)
			s.copies.Add(exposed, pieces[:run], at, right)
		}
		mapped, pieces, at = append(mapped, exposed), pieces[max(run, 1):], at+len(exposed)
	}
	return mapped, nil
}

// finish copies back what the server wrote, and returns the bytes copied in either direction. reusable is false if the
// staging buffers may still be exposed, and then they never return to the pool.
func (s *stage) finish(written int, reusable bool) int {
	copied := s.copies.Finish(written)
	for _, b := range s.taken {
		if reusable {
			s.pool.put(b)
		}
	}
	s.taken = s.taken[:0]
	return copied
}
