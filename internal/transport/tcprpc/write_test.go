package tcprpc

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestOnlySmallCallsAreHeld(t *testing.T) {
	small, bulk := &slot{call: &rpc.Call{}}, make([]byte, batch.MaxHeldBulk+1)
	holds := func(queue ...*slot) bool {
		_, hold := (&conn{queue: queue, taken: 32}).held()
		return hold
	}
	assert.True(t, holds(small, small))
	assert.False(t, holds())
	assert.False(t, holds(&slot{call: &rpc.Call{Payload: bulk}}, small))
	assert.False(t, holds(small, &slot{call: &rpc.Call{Sink: bulk}}))
}

func TestGatheringBacksOffWhileNobodyJoins(t *testing.T) {
	c := &conn{queue: []*slot{{call: &rpc.Call{}}}, taken: 32}
	var b batch.Backoff
	b.Gather(c.held)
	b.Gather(c.held)
	assert.False(t, b.Try())
}
