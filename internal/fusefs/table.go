package fusefs

import "maps"

// A table is a map that gives its memory back as it empties, which Go's own does not. The zero value is empty.
type table[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

func (t *table[K, V]) get(key K) V { return t.entries[key] }

func (t *table[K, V]) put(key K, value V) {
	if t.entries == nil {
		t.entries = map[K]V{}
	}
	t.entries[key] = value
	t.peak = max(t.peak, len(t.entries))
}

func (t *table[K, V]) remove(key K) {
	const small = 256
	if delete(t.entries, key); t.peak > small && len(t.entries) < t.peak/4 {
		t.entries, t.peak = maps.Collect(maps.All(t.entries)), len(t.entries)
	}
}

// appendBounded appends item, and drops the oldest items so that at most limit remain.
func appendBounded[T any](items []T, item T, limit int) []T {
	return append(items[max(len(items)+1-limit, 0):], item)
}
