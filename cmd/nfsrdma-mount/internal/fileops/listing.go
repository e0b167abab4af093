package fileops

import (
	"context"
	"io/fs"
)

// A listing holds entries of a target directory by name. It saves lookups and finds leftovers, but it may be incomplete
// or out of date, so nothing is replaced on its word.
type listing map[string]fs.DirEntry

// listTarget lists dir, as far as that is in proportion to the number of files that are to go into it. A directory that
// the user may write but not read has an empty listing.
func listTarget(ctx context.Context, dir *file, sources int) listing {
	const entriesInAnyCase, entriesPerSource = 8192, 4
	entries, _ := dir.FS.firstEntries(ctx, dir, entriesInAnyCase+entriesPerSource*sources)
	l := make(listing, len(entries))
	for _, entry := range entries {
		l[entry.Name()] = entry
	}
	return l
}

// find returns the file at p, which is in the listed directory, or nil.
func (l listing) find(p Path) *file {
	if entry, ok := l[p.Base]; ok {
		if info, err := entry.Info(); err == nil {
			return p.with(info)
		}
	}
	return nil
}
