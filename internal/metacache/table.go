package metacache

import "maps"

// A Table is a map that gives its memory back as it empties, which Go's own does not. The zero value is empty.
type Table[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

// Get returns the value of key, or the zero value.
func (t *Table[K, V]) Get(key K) V { return t.entries[key] }

// Put sets the value of key.
func (t *Table[K, V]) Put(key K, value V) {
	if t.entries == nil {
		t.entries = map[K]V{}
	}
	t.entries[key] = value
	t.peak = max(t.peak, len(t.entries))
}

// Map returns the entries, as a view.
func (t *Table[K, V]) Map() map[K]V { return t.entries }

// Remove drops key.
func (t *Table[K, V]) Remove(key K) {
	const small = 256
	if delete(t.entries, key); t.peak > small && len(t.entries) < t.peak/4 {
		t.entries, t.peak = maps.Collect(maps.All(t.entries)), len(t.entries)
	}
}

// AppendBounded appends item, and drops the oldest items so that at most limit remain.
func AppendBounded[T any](items []T, item T, limit int) []T {
	return append(items[max(len(items)+1-limit, 0):], item)
}
