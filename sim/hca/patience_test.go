package hca

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
)

func TestPatienceIsEarnedByBulkAndByCrowdsAlone(t *testing.T) {
	var p patience
	p.earn(0, batch.Min-1)
	assert.Zero(t, p, "a few replies")

	p.earn(0, batch.Min)
	p.earn(0, 1)
	assert.Equal(t, patience{left: (batch.Min + 1) * patiencePerSend, crowd: true}, p, "a straggler belongs to its crowd")

	p.spend(time.Second)
	p.earn(0, 1)
	assert.Zero(t, p, "a long gap ends the crowd, and leaves no debt")

	p.earn(4000, batch.Min)
	assert.Equal(t, patience{left: time.Microsecond}, p, "bulk data")

	p.earn(1<<30, 0)
	p.earn(0, 1000)
	assert.Equal(t, maxPatience, p.left)

	p.spend(0)
	assert.Less(t, p.left, maxPatience, "even a clock that stands still runs it out")
}
