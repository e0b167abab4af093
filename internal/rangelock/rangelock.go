// Package rangelock is the arithmetic of POSIX byte-range locks: what one owner holds, and when two owners conflict.
package rangelock

import (
	"cmp"
	"math"
	"slices"
)

// A Range is the bytes from First to Last, both included. So it is never empty.
type Range struct{ First, Last uint64 }

// Whole is all of a file, however it grows.
var Whole = Range{0, math.MaxUint64}

// Overlaps reports whether r and other share a byte.
func (r Range) Overlaps(other Range) bool { return r.First <= other.Last && other.First <= r.Last }

// A Lock is a range that is held either shared or exclusively.
type Lock struct {
	Range
	Exclusive bool
}

// A Set is the locks of one owner, in order. None overlap, and neighbours of one kind are joined. It is immutable.
type Set []Lock

// Without returns s with r unlocked.
func (s Set) Without(r Range) (rest Set) {
	for _, held := range s {
		if !held.Overlaps(r) {
			rest = append(rest, held)
			continue
		}
		if held.First < r.First {
			rest = append(rest, Lock{Range{held.First, r.First - 1}, held.Exclusive})
		}
		if held.Last > r.Last {
			rest = append(rest, Lock{Range{r.Last + 1, held.Last}, held.Exclusive})
		}
	}
	return rest
}

// With returns s with l in place of whatever it had in that range.
func (s Set) With(l Lock) (joined Set) {
	all := append(s.Without(l.Range), l)
	slices.SortFunc(all, func(a, b Lock) int { return cmp.Compare(a.First, b.First) })
	for _, next := range all {
		if n := len(joined) - 1; n >= 0 && joined[n].Last+1 == next.First && joined[n].Exclusive == next.Exclusive {
			joined[n].Last = next.Last
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}

// Within returns the parts of s that lie in r.
func (s Set) Within(r Range) (parts Set) {
	for _, held := range s {
		if held.Overlaps(r) {
			parts = append(parts, Lock{Range{max(held.First, r.First), min(held.Last, r.Last)}, held.Exclusive})
		}
	}
	return parts
}

// Conflict returns the first lock of s that keeps another owner from having wanted.
func (s Set) Conflict(wanted Lock) (_ Lock, found bool) {
	for _, held := range s {
		if held.Overlaps(wanted.Range) && (held.Exclusive || wanted.Exclusive) {
			return held, true
		}
	}
	return Lock{}, false
}
