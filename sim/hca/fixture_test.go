package hca_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

const (
	page = 4096
	// waitLimit bounds each wait. Only a failing test waits so long.
	waitLimit = 30 * time.Second
	remote    = verbs.RemoteRead | verbs.RemoteWrite
)

// aligned returns size zero bytes that start on a page.
func aligned(size int) []byte {
	b := make([]byte, size+page)
	return b[page-hca.PageOffset(b):][:size]
}

func noise(size int) []byte {
	b := aligned(size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func zero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// connect connects a to a new End on a plain device of the same link, and returns that End.
func connect(t *testing.T, a *verbstest.End, config hca.Config) *verbstest.End {
	b := verbstest.NewEnd(t, open(t, hca.Config{Fabric: config.Fabric, SocketBuffer: config.SocketBuffer}))
	verbstest.Connect(a, b, loopback)
	return b
}

// pair returns a connection whose first End is on a device with config.
func pair(t *testing.T, config hca.Config) (device *hca.Device, a, b *verbstest.End) {
	device = open(t, config)
	a = verbstest.NewEnd(t, device)
	return device, a, connect(t, a, config)
}

// bind exposes pieces through a new fast region.
func bind(t *testing.T, e *verbstest.End, access verbs.Access, pieces ...[]byte) (verbs.FastRegion, verbs.Segment) {
	region := e.FastRegion()
	segment, err := region.Map(pieces, access)
	require.NoError(t, err)
	e.Do(verbs.SendRequest{Op: verbs.OpFastRegister, Region: region})
	return region, segment
}

// rdma returns a signalled request that moves local.
func rdma(e *verbstest.End, op verbs.Opcode, local []byte, far verbs.Segment) verbs.SendRequest {
	return verbs.SendRequest{Op: op, Signaled: true, Local: e.Register(local, verbs.ReadSink).Local(), Remote: far}
}

// emptyWrite returns a signalled request that needs nothing of the peer.
func emptyWrite(id int) verbs.SendRequest {
	return verbs.SendRequest{ID: uint64(id), Op: verbs.OpWrite, Signaled: true}
}

func await[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(waitLimit):
		require.FailNow(t, "waited in vain")
	}
	return v
}
