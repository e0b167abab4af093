package harness

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A worker of the server can hand on a call after its connection has ended, and the grant has been forgotten with that.
func TestStandaloneDoesNotBlameCallsThatOutliveTheirConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := NewStandalone(StandaloneConfig{Breach: func(breach string) { t.Error(breach) }})
		require.NoError(t, err)
		device := hca.New(hca.Config{Fabric: hca.NewFabric()})
		address, err := s.Server.ListenRDMA(device, "127.0.0.1:20049")
		require.NoError(t, err)
		var late server.Exchange
		require.NoError(t, s.Inject(AtServer("keep the call", func(x *Exchange) { late = *x.Exchange; x.Serve() }), Trigger{Procedure: "NULL"}))
		transport, err := nfsrdma.Dial(t.Context(), "127.0.0.1", 100003, 3, nfsrdma.Options{Device: device})
		require.NoError(t, err, address)
		require.NoError(t, transport.Close())
		synctest.Wait()
		require.Error(t, late.Context.Err())

		for range 100 {
			late.Call.XID++
			s.harness.wire.arrive(&late, s.harness.Nodes[0])
		}
		synctest.Wait()
		assert.Empty(t, s.harness.wire.ledgers)
		assert.NoError(t, s.Close())
		assert.NoError(t, device.Close())
	})
}
