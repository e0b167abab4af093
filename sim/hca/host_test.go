package hca_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

var (
	anyAddr   netip.Addr
	localhost = netip.MustParseAddr("127.0.0.1")
	second    = netip.MustParseAddr("127.0.21.2")
)

// newHost returns a host with adapters a and b, whose devices must be closed and empty when the test ends.
func newHost(t *testing.T, config hca.Config) *hca.Host {
	host := hca.NewHost(config, "a", "b")
	t.Cleanup(func() {
		for _, device := range host.Devices() {
			assert.False(t, device.Stats().Closed)
			assert.NoError(t, device.Close())
			assert.True(t, device.Stats().Closed)
			assert.Zero(t, device.Stats().Pinned)
		}
	})
	return host
}

func endOn(t *testing.T, host *hca.Host, name string) *verbstest.End {
	device, err := host.Open(name)
	require.NoError(t, err)
	require.Equal(t, name, device.Attributes().Name)
	return verbstest.NewEnd(t, device)
}

func route(t *testing.T, host *hca.Host, local, remote netip.Addr) string {
	name, err := host.Route(t.Context(), local, remote)
	require.NoError(t, err)
	return name
}

func TestRouteMovesToAnotherAdapter(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		host := newHost(t, config)
		assert.Equal(t, "a", route(t, host, anyAddr, localhost))
		old := endOn(t, host, "a")
		peer := connect(t, old, config)
		assert.Zero(t, host.SetRoute(second, "b"), "another address's route")
		old.Sync(peer)

		assert.Equal(t, 1, host.SetRoute(localhost, "b"))
		assert.Equal(t, "b", route(t, host, anyAddr, localhost))
		require.ErrorIs(t, old.Failure(), verbs.ErrLink)
		require.ErrorIs(t, peer.Failure(), verbs.ErrDisconnected)
		_, err := old.PD.Dial(t.Context(), loopback, old.Config)
		require.ErrorIs(t, err, syscall.ENETUNREACH)
		connect(t, endOn(t, host, "b"), config)
	})
}

func TestLocalAddressPicksItsAdapter(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		host := newHost(t, config)
		_, err := host.Route(t.Context(), second, localhost)
		require.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
		host.SetLocal(second, "b")
		assert.Equal(t, "b", route(t, host, second, localhost))

		e := endOn(t, host, "b")
		e.Config.LocalAddr = second
		from := netip.MustParseAddrPort(connect(t, e, config).QP.Peer().Addr)
		require.Implements(t, (*verbs.PortReporter)(nil), e.QP)
		assert.Equal(t, second, from.Addr())
		assert.Equal(t, 1, host.SetLocal(second, "a"))
		require.ErrorIs(t, e.Failure(), verbs.ErrLink)
	})
}

func TestAdapterIsRemovedAndComesBack(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		host := newHost(t, config)
		host.SetLocal(second, "b")
		old, other := endOn(t, host, "a"), endOn(t, host, "b")
		other.Config.LocalAddr = second
		connect(t, old, config)
		otherPeer := connect(t, other, config)
		bind(t, old, remote, aligned(page))
		listener, err := old.Device.Listen(loopback)
		require.NoError(t, err)
		defer listener.Close()

		assert.Equal(t, 1, host.Remove("a"))
		require.ErrorIs(t, old.Failure(), verbs.ErrDeviceRemoved)
		other.Sync(otherPeer)
		_, err = host.Route(t.Context(), anyAddr, localhost)
		require.ErrorIs(t, err, syscall.ENETUNREACH)
		_, err = host.Open("a")
		require.ErrorIs(t, err, syscall.ENODEV)

		host.Restore("a")
		for verb, err := range map[string]error{
			"AllocPD":         errorOf(old.Device.AllocPD()),
			"CreateCQ":        errorOf(old.Device.CreateCQ(verbs.CQConfig{Depth: 1, Handle: func([]verbs.Completion) {}})),
			"Listen":          errorOf(old.Device.Listen(loopback)),
			"Next":            errorOf(listener.Next()),
			"Register":        errorOf(old.PD.Register(aligned(1), 0)),
			"AllocFastRegion": errorOf(old.PD.AllocFastRegion()),
			"Dial":            errorOf(old.PD.Dial(t.Context(), loopback, old.Config)),
		} {
			assert.ErrorIs(t, err, verbs.ErrDeviceRemoved, verb)
		}
		connect(t, endOn(t, host, route(t, host, anyAddr, localhost)), config)
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestRemovalEndsAWaitingDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := hca.NewFabric()
		defer fabric.Silence(localhost.String())()
		host := newHost(t, hca.Config{Fabric: fabric})
		e := endOn(t, host, "a")
		dialled := make(chan error)
		go func() {
			dialled <- errorOf(e.PD.Dial(t.Context(), net.JoinHostPort(localhost.String(), "1"), e.Config))
		}()
		synctest.Wait()
		assert.Equal(t, 1, host.Remove("a"))
		require.ErrorIs(t, <-dialled, verbs.ErrDeviceRemoved)
	})
}

func TestDevicesOfAHostShareLockedMemory(t *testing.T) {
	host := newHost(t, hca.Config{Profile: hca.MLX5()})
	file := aligned(page)
	host.RefusePinning(file)
	a, b := endOn(t, host, "a"), endOn(t, host, "b")
	require.ErrorIs(t, errorOf(b.PD.Register(file, verbs.RemoteWrite)), verbs.ErrCannotPin)

	most := aligned(5 << 20)
	region := a.Register(most, 0)
	require.ErrorIs(t, errorOf(b.PD.Register(most, 0)), verbs.ErrExhausted)
	require.NoError(t, region.Close())
	b.Register(most, 0)
}
