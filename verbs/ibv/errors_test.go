//go:build ibverbs && linux && cgo && adapters

package ibv

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// Overstate makes a device report deeper queues than it can make, as mlx5 does.
func Overstate(d verbs.Device) {
	a := &d.(*device).attributes
	a.MaxSendDepth, a.MaxCQDepth = 2*a.MaxSendDepth, 2*a.MaxCQDepth
}

func TestRejectReasons(t *testing.T) {
	const rejected = 8 // RDMA_CM_EVENT_REJECTED
	for reason, want := range map[int]error{8: syscall.ECONNREFUSED, 10: verbs.ErrStaleConnection, 28: verbs.ErrRejected} {
		assert.Equal(t, want, event{kind: rejected, status: reason}.refusal(), "reason %d", reason)
	}
}
