package metacache

import "time"

// A File is what is cached about one file or directory. Its owner may read the exported fields.
type File[H comparable] struct {
	cache  *Cache[H]
	Handle H
	// Attr is the attributes as the server last gave them.
	Attr     Attr
	asOf     Instant       // A reply to a call made before this is older than Attr.
	lifetime time.Duration // for how long from asOf Attr may be used

	// ChangedAt is when another client was last found to have changed the file, or may have.
	ChangedAt Instant
	// EditedAt is when this client last changed a name in the directory.
	EditedAt Instant
	// RightsChangedAt is when the mode, the owners or the ACL last may have changed.
	RightsChangedAt Instant
	access          []accessEntry

	name    name[H] // the last one under which it was found, if that still holds
	namedAt Instant // when that name was asked for
	writes  ownWrites

	listing  []Entry[H] // of a directory; nil if not cached
	listedAt Instant
	// Target is that of a symbolic link, which never changes, or "" if the owner has not set it.
	Target string
}

func (f *File[H]) lifetimes() (least, most time.Duration) {
	least, most = f.cache.FileMin, f.cache.FileMax
	if f.Attr.Mode.IsDir() {
		least, most = f.cache.DirMin, f.cache.DirMax
	}
	return min(least, most), most
}

// Lifetime returns for how long attributes of f last at present.
func (f *File[H]) Lifetime() time.Duration {
	least, _ := f.lifetimes()
	return max(least, f.lifetime)
}

// TimeLeft returns for how much longer the attributes may be used.
func (f *File[H]) TimeLeft() time.Duration {
	if f.NoteFlush(); f.asOf < f.cache.validFrom {
		return 0
	}
	return max(f.asOf+f.lifetime-f.cache.Now(), 0)
}

// Expire notes that this client has changed f, so that no reply to an earlier call describes it.
func (f *File[H]) Expire() { f.asOf, f.lifetime = f.cache.Now(), 0 }

// Absorb takes in the attributes from a call made at asked.
func (f *File[H]) Absorb(attr Attr, asked Instant) {
	differs := !f.Attr.has(Stamp{attr.Size, attr.Mtime, attr.Ctime, attr.Change}) || !f.Attr.sameRights(&attr)
	if f.writes.unflushed || asked < f.asOf {
		// The call overlapped a change by this client, so it cannot show whether another client made one too.
		if differs && (f.writes.unflushed || f.lifetime == 0) {
			f.cache.Changed(f, false)
		}
		if asked >= f.asOf {
			f.writes.end = max(f.writes.end, attr.Size)
			f.takeRights(&attr)
		}
		return
	}
	switch least, most := f.lifetimes(); {
	case differs:
		f.Attr, f.lifetime = attr, least
		f.changed()
	case asked >= f.asOf+f.lifetime:
		// The lifetime grows with the time that has shown no change, not with the number of calls.
		f.lifetime = min(max(2*f.lifetime, least), most)
	}
	f.Attr, f.asOf, f.writes.end = attr, asked, 0
}

// changed drops what rests on the attributes, since another client has changed the file.
func (f *File[H]) changed() {
	f.forgetRights()
	f.ChangedAt, f.listing = f.RightsChangedAt, nil
	f.cache.Changed(f, true)
}

// AbsorbSet takes in the outcome of an attempt to set attributes or an ACL. size is the new length, if it set one.
func (f *File[H]) AbsorbSet(u Update, size *int64) {
	f.NoteFlush()
	f.Expire()
	f.forgetRights()
	if u.After != nil {
		// The names in a directory do not outlive a change of its mode, even by this client.
		if u.Before != nil && f.Attr.has(*u.Before) && !f.Attr.Mode.IsDir() {
			f.Attr = *u.After
		}
		f.Absorb(*u.After, f.asOf)
	}
	if size != nil {
		f.Attr.Size, f.writes.end = *size, 0
	}
}
