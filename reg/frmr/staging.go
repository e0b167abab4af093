package frmr

import "github.com/nfsrdma/nfsrdma/verbs"

// A stage copies a call's data through staging buffers from the pool. That is needed where fast regions are memory
// windows, which can cover only memory that is registered already.
type stage struct {
	pool   *pool
	taken  [][]byte
	copies []copyBack
	copied int
}

// A copyBack is memory that the server means to write, and the pool memory that it writes instead.
type copyBack struct {
	to, from []byte
	// at is the offset of this memory within its chunk.
	at int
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
			s.addBuffer(exposed, pieces[:run], at, right)
		}
		mapped, pieces, at = append(mapped, exposed), pieces[max(run, 1):], at+len(exposed)
	}
	return mapped, nil
}

// addBuffer makes room the staging buffer for pieces. What the server is to read is copied in now, and what it is to
// write is copied back by finish.
func (s *stage) addBuffer(room []byte, pieces [][]byte, at int, right verbs.Access) {
	s.taken = append(s.taken, room)
	if right != verbs.RemoteRead {
		// A server may count bytes that it never wrote, such as a pad. They must not hold another call's data.
		clear(room)
	}
	for _, piece := range pieces {
		if right == verbs.RemoteRead {
			s.copied += copy(room, piece)
		} else {
			s.copies = append(s.copies, copyBack{to: piece, from: room[:len(piece)], at: at})
		}
		room, at = room[len(piece):], at+len(piece)
	}
}

// finish copies back what the server wrote, and returns the bytes copied in either direction. reusable is false if the
// staging buffers may still be exposed, and then they never return to the pool.
func (s *stage) finish(written int, reusable bool) int {
	for _, c := range s.copies {
		s.copied += copy(c.to, c.from[:min(max(written-c.at, 0), len(c.from))])
	}
	for _, b := range s.taken {
		if reusable {
			s.pool.put(b)
		}
	}
	copied := s.copied
	clear(s.copies)
	s.taken, s.copies, s.copied = s.taken[:0], s.copies[:0], 0
	return copied
}
