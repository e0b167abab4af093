package harness

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestResendWaitsForTheCopyThatIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order resendOrder
		enter := func(xid uint32) (leave func()) {
			return order.enter(&Exchange{Exchange: &server.Exchange{Context: t.Context(), Call: rpcrdma.Header{XID: xid}}})
		}
		waitOf := func(xid uint32) time.Duration {
			began := time.Now()
			enter(xid)()
			return time.Since(began)
		}
		time.AfterFunc(time.Millisecond, enter(1))
		assert.Zero(t, waitOf(2), "another call")
		assert.Equal(t, time.Millisecond, waitOf(1))

		leave := enter(1)
		assert.Equal(t, firstCopyWait, waitOf(1), "the first copy is stuck")
		leave()
		assert.Empty(t, order.running)
	})
}
