package batch

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBackoffDoublesUntilAHit(t *testing.T) {
	var b Backoff
	passed := func() (n int) {
		for !b.Try() {
			n++
		}
		return n
	}
	for _, want := range []int{0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 511} {
		b.Note(false)
		assert.Equal(t, want, passed())
	}
	b.Note(true)
	b.Note(false)
	assert.Zero(t, passed())
	b.Rest()
	assert.Equal(t, 511, passed())
}
