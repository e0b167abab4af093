package rangelock

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// A model has the state of each of a few bytes: 0 is unlocked, 1 shared and 2 exclusive.
type model [12]int

func (m *model) set(base uint64) (s Set) {
	for i, state := range m {
		switch at := base + uint64(i); {
		case state == 0:
		case i > 0 && m[i-1] == state:
			s[len(s)-1].Last = at
		default:
			s = append(s, Lock{Range{at, at}, state == 2})
		}
	}
	return s
}

func TestSetAgreesWithAStateForEachByte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, base := range []uint64{0, math.MaxUint64 - uint64(len(model{})) + 1} {
		var m model
		var s Set
		for range 2000 {
			first, state := random.IntN(len(m)), random.IntN(3)
			last := first + random.IntN(len(m)-first)
			l := Lock{Range{base + uint64(first), base + uint64(last)}, state == 2}
			var within model
			conflicts := false
			for i := first; i <= last; i++ {
				conflicts = conflicts || m[i] == 2 || m[i] == 1 && l.Exclusive
				within[i], m[i] = m[i], state
			}
			_, found := s.Conflict(l)
			require.Equal(t, conflicts, found)
			require.Equal(t, within.set(base), s.Within(l.Range))
			if state == 0 {
				s = s.Without(l.Range)
			} else {
				s = s.With(l)
			}
			require.Equal(t, m.set(base), s)
		}
	}
}
