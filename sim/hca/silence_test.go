package hca_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func TestSilenceHoldsRequestsInBothDirections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := hca.Config{Fabric: hca.NewFabric()}
		_, a, b := pair(t, config)
		_, c, d := pair(t, config)
		atA, atB := aligned(8), aligned(8)
		restore, restoreAgain := config.Fabric.Silence(a.QP.Peer().Addr), config.Fabric.Silence(b.QP.Peer().Addr)
		a.Post(rdma(a, verbs.OpWrite, noise(8), b.Register(atB, remote).Remote()))
		b.Post(rdma(b, verbs.OpWrite, noise(8), a.Register(atA, remote).Remote()))
		c.Sync(d)
		restore()
		time.Sleep(time.Hour)
		assert.True(t, zero(atA) && zero(atB), "a request ran")

		restoreAgain()
		require.NoError(t, a.Next().Err)
		require.NoError(t, b.Next().Err)
		assert.Equal(t, noise(8), atA)
		assert.Equal(t, noise(8), atB)
	})
}

func TestDisconnectDuringASilenceReachesThePeerAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := hca.Config{Fabric: hca.NewFabric()}
		device, a, b := pair(t, config)
		memory := aligned(8)
		region, segment := bind(t, a, remote, memory)
		restore := config.Fabric.Silence(localhost.String())
		a.Post(emptyWrite(1))
		b.Post(rdma(b, verbs.OpWrite, noise(8), segment))

		require.NoError(t, region.Close())
		assert.Empty(t, device.Exposed())
		a.QP.Disconnect()
		require.ErrorIs(t, a.Next().Err, verbs.ErrFlushed)
		require.NoError(t, a.QP.Close())
		time.Sleep(time.Hour)
		require.NoError(t, b.QP.Err())

		restore()
		require.ErrorIs(t, b.Failure(), verbs.ErrDisconnected)
		assert.True(t, zero(memory))
	})
}

func TestDialWaitsOutASilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const address = "server:20049"
		config := hca.Config{Fabric: hca.NewFabric()}
		a, b := verbstest.NewEnd(t, open(t, config)), verbstest.NewEnd(t, open(t, config))
		start := time.Now()
		time.AfterFunc(10*time.Second, config.Fabric.Silence("server"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, errorOf(a.PD.Dial(ctx, address, a.Config)), context.DeadlineExceeded)
		verbstest.Connect(a, b, address)
		assert.Equal(t, 10*time.Second, time.Since(start))
	})
}
