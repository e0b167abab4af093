package batch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheLesserHalfOfManyCallsIsHeld(t *testing.T) {
	assert.False(t, WorthHolding(1, Min-1))
	assert.True(t, WorthHolding(1, Min))
	assert.True(t, WorthHolding(15, 32))
	assert.False(t, WorthHolding(16, 32))
}

func TestGatheringIsBrief(t *testing.T) {
	for name, c := range map[string]struct {
		turnLasts     time.Duration
		fullAt, looks int
	}{
		"nothing is held":     {fullAt: 1, looks: 1},
		"the batch fills":     {fullAt: 3, looks: 3},
		"nobody joins":        {looks: 1 + maxTurns},
		"the process is busy": {turnLasts: 10 * time.Millisecond, looks: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				looks := 0
				held := Gather(func() bool {
					time.Sleep(c.turnLasts)
					looks++
					return looks != c.fullAt
				})
				assert.Equal(t, c.looks, looks)
				assert.Equal(t, c.fullAt == 0, held)
			})
		})
	}
}
