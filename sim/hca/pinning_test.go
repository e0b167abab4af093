package hca_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func TestMLX5PinsItsQueues(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		config.Profile = hca.MLX5()
		device := open(t, config)
		a := verbstest.NewEnd(t, device)
		a.UseCQ(verbs.CQConfig{Depth: 1024})
		assert.EqualValues(t, 128<<10, device.Stats().Pinned, "a completion queue has a spare entry")
		a.Config.SendDepth, a.Config.ReceiveDepth = 1025, 33
		connect(t, a, config)
		assert.EqualValues(t, 644<<10, device.Stats().Pinned)

		a.QP.Disconnect()
		assert.EqualValues(t, 644<<10, device.Stats().Pinned, "only Close frees a queue")
		require.NoError(t, a.QP.Close())
		assert.EqualValues(t, 128<<10, device.Stats().Pinned)
	})
}

func TestQueuesThatDoNotFitAreRefused(t *testing.T) {
	config := hca.Config{Fabric: hca.NewFabric(), Profile: hca.MLX5()}
	device := open(t, config)
	a := verbstest.NewEnd(t, device)
	rest := a.Register(aligned(int(config.Profile.MaxPinned-device.Stats().Pinned)), 0)

	_, err := device.CreateCQ(verbs.CQConfig{Depth: 1, Handle: func([]verbs.Completion) {}})
	require.ErrorIs(t, err, verbs.ErrExhausted)
	_, err = a.PD.Dial(t.Context(), loopback, a.Config)
	require.ErrorIs(t, err, verbs.ErrExhausted)
	assert.EqualValues(t, 2, device.Stats().RefusedQueues)

	require.NoError(t, rest.Close())
	connect(t, a, config)
}

func TestMLX5ReportsMoreSendEntriesThanFit(t *testing.T) {
	config := hca.Config{Fabric: hca.NewFabric(), Profile: hca.MLX5()}
	a := verbstest.NewEnd(t, open(t, config))
	assert.Equal(t, 32768, a.Device.Attributes().MaxSendDepth)
	a.Config.SendDepth = 8193
	_, err := a.PD.Dial(t.Context(), loopback, a.Config)
	require.ErrorIs(t, err, verbs.ErrExhausted)
	a.Config.SendDepth = 8192
	connect(t, a, config)
}

func TestRefusedMemoryCanBePinnedOnlyForReading(t *testing.T) {
	device := open(t, hca.Config{Profile: hca.MemoryWindows()})
	e := verbstest.NewEnd(t, device)
	memory := aligned(2 * page)
	device.RefusePinning(memory[page:])
	for _, right := range []verbs.Access{verbs.LocalWrite, verbs.RemoteWrite, verbs.ReadSink, verbs.WindowBind} {
		_, err := e.PD.Register(memory[:page+1], right)
		require.ErrorIs(t, err, verbs.ErrCannotPin)
		e.Register(memory[:page], right)
	}
	e.Register(memory, verbs.RemoteRead)
	assert.EqualValues(t, 4, device.Stats().RefusedPins)
}
