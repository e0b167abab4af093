package hca_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const loopback = "127.0.0.1:0"

// open returns a device that must hold nothing when the test ends.
func open(t *testing.T, config hca.Config) *hca.Device {
	device := hca.New(config)
	t.Cleanup(func() {
		stats := device.Stats()
		assert.Zero(t, stats.Regions, "regions")
		assert.Zero(t, stats.Pinned, "pinned bytes")
		assert.Zero(t, stats.QueuePairs, "queue pairs")
		assert.NoError(t, device.Close())
	})
	return device
}

// eachLink runs test with the Config of each link.
func eachLink(t *testing.T, test func(*testing.T, hca.Config)) {
	t.Run("in-process", func(t *testing.T) { test(t, hca.Config{Fabric: hca.NewFabric(), Profile: hca.BothModes()}) })
	t.Run("iWARP", func(t *testing.T) { test(t, hca.Config{Profile: hca.BothModes()}) })
}

func conform(t *testing.T, config hca.Config) {
	verbstest.Run(t, func(t *testing.T) verbstest.Setup {
		return verbstest.Setup{Dialer: open(t, config), Listener: open(t, config), Address: loopback}
	})
}

func TestConformance(t *testing.T) {
	rounding := hca.BothModes()
	rounding.RoundQueues = true
	mlx5 := hca.MLX5()
	mlx5.MaxPinned = 64 << 20
	for name, profile := range map[string]hca.Profile{
		"both": hca.BothModes(), "FRMR only": hca.FRMROnly(), "REGISTER only": hca.RegisterOnly(),
		"neither": hca.NeitherMode(), "windows": hca.MemoryWindows(), "rounding": rounding, "mlx5": mlx5,
	} {
		t.Run(name, func(t *testing.T) {
			eachLink(t, func(t *testing.T, config hca.Config) {
				config.Profile = profile
				conform(t, config)
			})
		})
	}
}

func TestConformanceWithCRC(t *testing.T) { conform(t, hca.Config{CRC: true}) }

func TestConformanceWithTinySocketBuffers(t *testing.T) {
	conform(t, hca.Config{CRC: true, SocketBuffer: 4096})
}
