// Package metacache remembers what an NFS server has said about files: their attributes, their names, and the rights
// that each user has on them.
//
// It makes no calls and starts no goroutine. Its owner makes the calls, and hands in each answer with the time at which
// it asked, since replies can overtake each other and the client's own changes. Nothing here is safe for concurrent
// use, so the owner holds a lock.
//
// A file's attributes last for a time that doubles while they stay the same. Its rights, and the names in a directory,
// last until its attributes show that another client has changed it.
package metacache

import (
	"io/fs"
	"time"
)

// An Instant is a reading of a monotonic clock. Zero is before all others.
type Instant = time.Duration

// A Clock counts from the time at which it was made.
type Clock struct{ start time.Time }

// NewClock returns a clock that starts now.
func NewClock() Clock { return Clock{time.Now()} }

// Now returns the present instant.
func (c Clock) Now() Instant { return time.Since(c.start) + 1 }

// At returns the instant of a reading of time.Now.
func (c Clock) At(t time.Time) Instant { return t.Sub(c.start) + 1 }

// Config describes a cache of files that have handles of type H. Its functions must not be nil.
type Config[H comparable] struct {
	// Attributes are cached for the least time at first, and for up to the most while they do not change.
	FileMin, FileMax, DirMin, DirMax time.Duration
	// KeepMissing makes the cache remember names that do not exist.
	KeepMissing bool
	// MaxFiles, unless zero, makes the cache drop everything when it holds that many files. It suits an owner that
	// keeps no File while it does not hold its lock.
	MaxFiles int

	Now func() Instant
	// UnflushedEnd returns the end of the data that the client has yet to make stable in a file, or 0 if there is none.
	UnflushedEnd func(H) int64
	// Changed is told when another client has changed a file. If not certain, the client's own change may hide that.
	Changed func(f *File[H], certain bool)
}

// A Cache holds files by their handles.
type Cache[H comparable] struct {
	Config[H]
	files   Table[H, *File[H]]
	names   Table[name[H], *File[H]]
	missing map[name[H]]Instant // when each was asked for
	// validFrom is when ExpireAll was last called.
	validFrom Instant
	// unrecordedAt is when the client last may have changed a file that the cache does not hold.
	unrecordedAt Instant
}

// New returns an empty cache.
func New[H comparable](config Config[H]) *Cache[H] {
	return &Cache[H]{Config: config, missing: map[name[H]]Instant{}}
}

// Get returns the file with the given handle, or nil.
func (c *Cache[H]) Get(handle H) *File[H] { return c.files.Get(handle) }

// Add returns the file that a call made at asked has found, and takes in its attributes.
func (c *Cache[H]) Add(handle H, attr Attr, asked Instant) *File[H] {
	f := c.files.Get(handle)
	// Some servers give the handle of a removed file to a new one.
	if f == nil || f.Attr.Mode.Type() != attr.Mode.Type() || f.Attr.FileID != attr.FileID {
		c.makeRoom()
		f = &File[H]{cache: c, Handle: handle, Attr: attr}
		if c.files.Put(handle, f); asked < c.unrecordedAt {
			f.InvalidateNames()
		}
	}
	f.Absorb(attr, asked)
	return f
}

// makeRoom empties a cache that is full. Files refer to each other, so dropping only some would not free them.
func (c *Cache[H]) makeRoom() {
	if c.MaxFiles > 0 && max(len(c.files.Map()), len(c.names.Map())) >= c.MaxFiles {
		c.files, c.names, c.unrecordedAt = Table[H, *File[H]]{}, Table[name[H], *File[H]]{}, c.Now()
		clear(c.missing)
	}
}

// Changing is Get for a file that the client has just changed. If the cache does not hold the file, it distrusts the
// replies to earlier calls, any of which could bring the file in as it was before.
func (c *Cache[H]) Changing(handle H) *File[H] {
	f := c.files.Get(handle)
	if f == nil {
		c.unrecordedAt = c.Now()
	}
	return f
}

// Remove drops f and its name.
func (c *Cache[H]) Remove(f *File[H]) {
	if c.forget(f.name); c.files.Get(f.Handle) == f {
		c.files.Remove(f.Handle)
	}
}

// ExpireAll makes the owner ask again about everything. After ESTALE, any part of a path may be at fault.
func (c *Cache[H]) ExpireAll() { c.validFrom = c.Now() }

// Attr has the fields of nfs.Attr, which lies above this package, so that each converts to the other.
type Attr struct {
	Mode                fs.FileMode
	Nlink, UID, GID     uint32
	Size, Used          int64
	Major, Minor        uint32
	FSID, FileID        uint64
	Atime, Mtime, Ctime time.Time
	Change              uint64
}

// A Stamp is the attributes that show whether a file has changed. One with no times has only Change.
type Stamp struct {
	Size         int64
	Mtime, Ctime time.Time
	Change       uint64
}

func (a *Attr) has(s Stamp) bool {
	onlyChange := s.Change != 0 && s.Mtime.IsZero()
	return a.Change == s.Change && (onlyChange || a.Size == s.Size && a.Mtime.Equal(s.Mtime) && a.Ctime.Equal(s.Ctime))
}

// sameRights is needed beside the stamp because a server's clock can be too coarse to show a chmod.
func (a *Attr) sameRights(b *Attr) bool { return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID }

// An Update is what the reply to the client's own change says about a file, before and after. Either may be nil.
type Update struct {
	Before *Stamp
	After  *Attr
}
