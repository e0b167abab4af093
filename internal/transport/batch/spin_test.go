package batch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyBulkDataAndBurstsEarnSpinning(t *testing.T) {
	var b SpinBudget
	b.Earn(0, Min-1)
	assert.Zero(t, b, "a few replies")

	b.Earn(0, Min)
	b.Earn(0, 1)
	assert.Equal(t, SpinBudget{Left: (Min + 1) * spinPerReply, Burst: true}, b, "a straggler belongs to its burst")

	b.Spend(time.Second)
	b.Earn(0, 1)
	assert.Zero(t, b, "a long gap ends the burst, and leaves no debt")

	b.Earn(4000, Min)
	assert.Equal(t, SpinBudget{Left: time.Microsecond}, b, "bulk data")

	b.Earn(1<<30, 0)
	b.Earn(0, 1000)
	assert.Equal(t, maxSpin, b.Left)

	b.Spend(0)
	assert.Less(t, b.Left, maxSpin, "even a clock that stands still runs it out")
}
