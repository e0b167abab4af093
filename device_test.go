package nfsrdma

import (
	"context"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
)

// elsewhere is never dialled: these tests only choose a device for it.
var elsewhere = netip.MustParseAddr("192.0.2.7")

// oneAdapter is a host whose adapter "card0" has only REGISTER. The errors are those of routing and of opening.
func oneAdapter(routeErr, openErr error) hardware {
	return hardware{
		installed: func() []string { return []string{"card0"} },
		route:     func(context.Context, netip.Addr, netip.Addr) (string, error) { return "card0", routeErr },
		open: func(name string) (verbs.Device, error) {
			if openErr != nil {
				return nil, openErr
			}
			profile := hca.RegisterOnly()
			profile.Name = name
			return hca.New(hca.Config{Profile: profile}), nil
		},
	}
}

// routedTo returns a router that has chosen a device for ip.
func routedTo(t *testing.T, h hardware, ip netip.Addr, name string) *router {
	t.Helper()
	r := h.newRouter(&Options{DeviceName: name})
	_, err := r.Route(t.Context(), netip.Addr{}, ip)
	require.NoError(t, err)
	return r
}

func TestAutoTakesTheAdapterWithARouteOrElseSoft(t *testing.T) {
	chosen := func(h hardware, ip netip.Addr, name string) string {
		r := routedTo(t, h, ip, name)
		device, err := r.Open(r.choiceFor(ip).name)
		require.NoError(t, err)
		defer device.Close()
		return device.Attributes().Name
	}
	routed, unrouted := oneAdapter(nil, nil), oneAdapter(ibv.ErrNoRoute, nil)
	assert.Equal(t, "card0", chosen(routed, elsewhere, ""))
	assert.Equal(t, "card0", chosen(routed, elsewhere, "auto"))
	assert.Equal(t, "soft", chosen(routed, elsewhere, "soft"))
	assert.Equal(t, "soft", chosen(routed, netip.IPv6Loopback(), "auto"))
	assert.Equal(t, "soft", chosen(unrouted, elsewhere, "auto"))
	assert.Equal(t, "card0", chosen(unrouted, elsewhere, "card0"), "a named device is never swapped")
	assert.Equal(t, "soft", chosen(hardware{installed: func() []string { return nil }}, elsewhere, "auto"))
}

func TestWrongDeviceIsRefusedBeforeMountIsAsked(t *testing.T) {
	for want, c := range map[string]struct {
		options Options
		openErr error
	}{
		`no such RDMA device; this host has "card0"`: {Options{DeviceName: "card9"}, nil},
		"use memreg=register":                        {Options{DeviceName: "card0", MemReg: reg.FRMR}, nil},
		"-tags ibverbs":                              {Options{DeviceName: "card0"}, ibv.ErrNotBuilt},
		"ibverbs-providers":                          {Options{DeviceName: "card0"}, ibv.ErrNoDevice},
		"CAP_IPC_LOCK; device=soft":                  {Options{DeviceName: "card0"}, &verbs.PinError{Need: 1 << 16}},
	} {
		s := newSite(t)
		s.env.hardware = oneAdapter(nil, c.openErr)
		mountd := s.script(&script{handles: s.roots("/export")})
		_, err := s.mount("server:/export", c.options)
		requireFailure(t, err, StageDevice, want)
		assert.Empty(t, mountd.calls())
	}
}

func TestDeviceDoesNotMatterOverTCP(t *testing.T) {
	newSite(t).mustMount("server:/export", "proto=tcp,device=card9")
}

func TestAdapterIsRefusedALoopbackAddress(t *testing.T) {
	s := newSite(t)
	s.env.hardware = oneAdapter(nil, nil)
	_, err := s.mount("server:/export", Options{DeviceName: "card0"})
	requireFailure(t, err, StageDevice, "loopback", "device=soft")
}

func TestAutoDoesNotHideALowLockedMemoryLimit(t *testing.T) {
	_, err := oneAdapter(&verbs.PinError{Need: 1 << 16}, nil).newRouter(&Options{}).Route(t.Context(), netip.Addr{}, elsewhere)
	requireFailure(t, err, StageDevice, "ulimit -l")
}

func TestSoftSaysWhyItWasTriedOnAHostWithAdapters(t *testing.T) {
	for why, want := range map[error]string{
		ibv.ErrNotBuilt: "-tags ibverbs", ibv.ErrNoDevice: "rdma_ucm", ibv.ErrNoRoute: "no adapter has a route",
	} {
		assert.Contains(t, routedTo(t, oneAdapter(why, nil), elsewhere, "").connectHint(elsewhere, syscall.ECONNREFUSED), want)
		assert.NotContains(t, routedTo(t, oneAdapter(why, nil), elsewhere, "soft").connectHint(elsewhere, syscall.ECONNREFUSED), want)
	}
}

func TestHintsForAnAdapterNameIt(t *testing.T) {
	a := routedTo(t, oneAdapter(nil, nil), elsewhere, "")
	for cause, want := range map[error]string{
		syscall.ECONNREFUSED: "portlist", verbs.ErrRejected: "its log", ibv.ErrNoRoute: "device=auto",
		verbs.ErrExhausted: "credits=",
	} {
		assert.Contains(t, a.connectHint(elsewhere, cause), want)
		assert.Contains(t, a.connectHint(elsewhere, cause), "card0")
	}
}

func TestDevicesAreListedUsableOrNot(t *testing.T) {
	devices := oneAdapter(nil, nil).list()
	require.Len(t, devices, 2)
	assert.Equal(t, "card0", devices[0].Name)
	assert.Equal(t, []reg.Mode{reg.Register}, devices[0].Modes)
	assert.Equal(t, "soft", devices[1].Name)
	assert.Equal(t, []reg.Mode{reg.FRMR, reg.Register}, devices[1].Modes)

	unusable := oneAdapter(nil, ibv.ErrNotBuilt).list()[0]
	assert.Equal(t, "card0", unusable.Name)
	requireFailure(t, unusable.Err, StageDevice, "-tags ibverbs")
}

func TestAutoWaitsForAnAdapterThatHasLostItsRoute(t *testing.T) {
	r := routedTo(t, oneAdapter(nil, nil), elsewhere, "")
	r.hardware = oneAdapter(ibv.ErrNoRoute, nil)
	_, err := r.Route(t.Context(), netip.Addr{}, elsewhere)
	assert.ErrorIs(t, err, ibv.ErrNoRoute)
	r.installed = func() []string { return nil }
	_, err = r.Route(t.Context(), netip.Addr{}, elsewhere)
	assert.ErrorIs(t, err, ibv.ErrNoRoute, "nor does soft stand in for one that was removed")
}
