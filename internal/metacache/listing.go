package metacache

import (
	"fmt"
	"slices"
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

// maxListing bounds the entries of a listing that is cached.
const maxListing = 1 << 16

// An Entry is one name of a cached listing.
type Entry[H comparable] struct {
	Name string
	File *File[H]
}

// SetListing keeps all the entries of the directory f but "." and "..", from a scan that began at asked.
func (f *File[H]) SetListing(entries []Entry[H], asked Instant) {
	if len(entries) <= maxListing && f.NamesHoldSince(asked) {
		f.listing, f.listedAt = append([]Entry[H]{}, entries...), asked
	}
}

// Listing returns the entries of the directory f, if it has not been found changed and all their files are still in
// the cache. The caller first renews the directory's attributes, and checks the right to read it.
func (f *File[H]) Listing() (entries []Entry[H], cached bool) {
	gone := func(e Entry[H]) bool { return f.cache.Get(e.File.Handle) != e.File }
	if !f.NamesHoldSince(f.listedAt) || slices.ContainsFunc(f.listing, gone) {
		f.listing = nil
	}
	return f.listing, f.listing != nil
}
