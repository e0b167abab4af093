package metacache

import (
	"fmt"
	"syscall"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Cursor is a position in a directory. The zero value is its start.
type Cursor struct{ Cookie, Verifier uint64 }

// ErrCircle means that a server's cookies lead back to where they have been.
var ErrCircle = fmt.Errorf("%w: READDIR: the listing goes in a circle", rpc.ErrProtocol)

// A Scan follows one pass through a directory, page by page, and keeps a faulty server from making it endless.
type Scan struct {
	// Next is where the next page starts, and EOF reports that there is none.
	Next Cursor
	EOF  bool

	// checkpoint is the cookie after the last page whose number was a power of two. A listing that goes in a circle
	// comes back to it (Brent's algorithm).
	pages, checkpoint uint64
}

// Advance moves past a page that ends at next.
func (s *Scan) Advance(next Cursor, eof bool) error {
	if !eof && next.Cookie == s.checkpoint {
		return ErrCircle
	}
	if s.pages++; s.pages&(s.pages-1) == 0 {
		s.checkpoint = next.Cookie
	}
	s.Next, s.EOF = next, eof
	return nil
}

// CheckEntries returns an error if a listing that is held whole has more entries than limit.
func CheckEntries(entries, limit int) error {
	if entries > limit {
		return fmt.Errorf("%w: over %d entries", syscall.EOVERFLOW, limit)
	}
	return nil
}
