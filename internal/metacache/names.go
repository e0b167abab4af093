package metacache

import "time"

// maxMissing bounds the names that are remembered not to exist.
const maxMissing = 4096

type name[H comparable] struct {
	dir  *File[H]
	base string
}

// Name returns the last name under which f was found, if that still holds.
func (f *File[H]) Name() (dir *File[H], base string) { return f.name.dir, f.name.base }

// KeepsName reports whether f shows no sign of having lost the name under which it was found. Renaming or unlinking a
// file changes its ctime. So does each new entry of a directory, where a change is therefore no such sign.
func (f *File[H]) KeepsName() bool {
	return f.cache.Get(f.Handle) == f && (f.Attr.Mode.IsDir() || f.namedAt > f.ChangedAt)
}

// SetChild notes what a call made at asked found under a name in the directory f: child, or with nil nothing.
// A file keeps only the last of its names.
func (f *File[H]) SetChild(base string, child *File[H], asked Instant) {
	c, key := f.cache, name[H]{f, base}
	c.forget(key)
	switch {
	case asked < f.EditedAt: // The answer may be from before the edit.
	case child != nil && c.Get(child.Handle) == child:
		c.forget(child.name)
		child.name, child.namedAt = key, asked
		c.names.Put(key, child)
	case child == nil && c.KeepMissing:
		if len(c.missing) >= maxMissing {
			clear(c.missing)
		}
		c.missing[key] = asked
	}
}

// ForgetChild drops what is known of a name in the directory f.
func (f *File[H]) ForgetChild(base string) { f.cache.forget(name[H]{f, base}) }

func (c *Cache[H]) forget(key name[H]) {
	delete(c.missing, key)
	if f := c.names.Get(key); f != nil {
		f.name = name[H]{}
		c.names.Remove(key)
	}
}

// LastChild returns what was last found under a name in the directory f, however long ago. A known name with no
// child was missing.
func (f *File[H]) LastChild(base string) (child *File[H], known bool) {
	_, missing := f.cache.missing[name[H]{f, base}]
	child = f.cache.names.Get(name[H]{f, base})
	return child, child != nil || missing
}

// Child is LastChild, if the directory has not been found changed since, and a child was found within maxAge.
// The caller first renews the directory's attributes if they have expired.
func (f *File[H]) Child(base string, maxAge time.Duration) (child *File[H], known bool) {
	c := f.cache
	asked, limit := c.missing[name[H]{f, base}], c.DirMax
	if child = c.names.Get(name[H]{f, base}); child != nil {
		asked, limit = child.namedAt, min(limit, maxAge)
	}
	if asked <= max(f.ChangedAt, c.validFrom) || c.Now()-asked >= limit {
		return nil, false
	}
	return child, true
}

// AbsorbEdit takes in what a reply says about the directory f, in which this client has changed a name. The other
// names stay if the reply shows that nobody else has changed the directory.
func (f *File[H]) AbsorbEdit(u Update) {
	if u.Before == nil || u.After == nil || !f.Attr.has(*u.Before) || !f.Attr.sameRights(u.After) {
		f.InvalidateNames()
		f.changed()
		return
	}
	f.Attr, f.asOf = *u.After, f.cache.Now()
	f.lifetime, _ = f.lifetimes()
	f.EditedAt, f.listing = f.asOf, nil
}

// InvalidateNames drops the attributes and the names of the directory f, as after a change with an unknown outcome.
func (f *File[H]) InvalidateNames() {
	f.listing = nil
	f.forgetRights()
	f.Expire()
	f.ChangedAt, f.EditedAt = f.asOf, f.asOf
}

// NamesHoldSince reports whether no name in the directory f is known to have changed since asked.
func (f *File[H]) NamesHoldSince(asked Instant) bool {
	return asked > max(f.EditedAt, f.ChangedAt, f.cache.validFrom)
}
