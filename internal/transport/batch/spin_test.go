package batch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyBurstsEarnSpinning(t *testing.T) {
	var b SpinBudget
	b.Earn(Min - 1)
	assert.Zero(t, b, "a few replies")

	b.Earn(Min)
	b.Earn(1)
	assert.Equal(t, SpinBudget{Left: (Min + 1) * spinPerReply}, b, "a straggler belongs to its burst")

	b.Spend(time.Second)
	b.Earn(1)
	assert.Zero(t, b, "a long gap ends the burst, and leaves no debt")

	b.Earn(1000)
	assert.Equal(t, maxSpin, b.Left)

	b.Spend(0)
	assert.Less(t, b.Left, maxSpin, "even a clock that stands still runs it out")
}
