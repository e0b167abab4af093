package nfs3

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJukeboxDelayDoublesUpToALimit(t *testing.T) {
	assert.Equal(t, 50*time.Millisecond, JukeboxDelay(0))
	assert.Equal(t, 2*time.Second, JukeboxDelay(time.Second))
	assert.Equal(t, 5*time.Second, JukeboxDelay(5*time.Second))
}
