//go:build guest

package adapters

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

const server = first + ":" + lab.RDMAPort

// openEnd opens rxe1 once the route to the server leads through it.
func openEnd(t *testing.T) *verbstest.End {
	const name = "rxe1"
	await(t, "the route leads through "+name, func() bool {
		routed, _ := ibv.Route(t.Context(), netip.MustParseAddr(first))
		return routed == name
	})
	device, err := ibv.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, device.Close()) })
	return verbstest.NewEnd(t, device)
}

func dial(t *testing.T, e *verbstest.End) {
	var err error
	e.QP, err = e.PD.Dial(t.Context(), server, e.Config)
	require.NoError(t, err)
}

func assertRemoved(t *testing.T, e *verbstest.End) {
	_, err := e.PD.Dial(t.Context(), server, e.Config)
	assert.ErrorIs(t, err, verbs.ErrDeviceRemoved, "Dial")
	_, err = e.PD.Register(make([]byte, 8), verbs.LocalWrite)
	assert.ErrorIs(t, err, verbs.ErrDeviceRemoved, "Register")
	_, err = e.PD.AllocFastRegion()
	assert.ErrorIs(t, err, verbs.ErrDeviceRemoved, "AllocFastRegion")
	_, err = e.Device.AllocPD()
	assert.ErrorIs(t, err, verbs.ErrDeviceRemoved, "AllocPD")
	_, err = e.Device.CreateCQ(verbs.CQConfig{Depth: 1, Handle: func([]verbs.Completion) {}})
	assert.ErrorIs(t, err, verbs.ErrDeviceRemoved, "CreateCQ")
}

func TestRemovalEndsAConnection(t *testing.T) {
	addDevice(t, "rxe1", first)
	bystander, err := ibv.Open("rxe0") // Another open device must not keep the removed one open.
	require.NoError(t, err)
	defer bystander.Close()
	var deleted <-chan error
	t.Run("Old", func(t *testing.T) {
		e := openEnd(t)
		dial(t, e)
		deleted = deleteDevice("rxe1")
		assert.ErrorIs(t, e.Failure(), verbs.ErrDeviceRemoved)
		assertRemoved(t, e)
	})
	require.NoError(t, <-deleted, "closing the device lets its deletion finish")
	attach(t, "rxe1")
	dial(t, openEnd(t))
}

// The kernel keeps an rxe device's name until the device is closed, so the test renames the old one first.
func TestDeviceIsReplacedWhileIdle(t *testing.T) {
	addDevice(t, "rxe1", first)
	var deleted <-chan error
	t.Run("BothOpen", func(t *testing.T) {
		old := openEnd(t)
		run(t, "rdma dev set rxe1 name old; ip addr flush dev rxe1-link; ip link add spare up type dummy; ip addr add %s/32 dev spare", first)
		deleted = deleteDevice("old")
		await(t, "the kernel has begun to delete it", func() bool {
			_, err := command("rdma dev show old")
			return err != nil
		})
		run(t, "rdma link add rxe1 type rxe netdev spare")
		assertRemoved(t, old)
		dial(t, openEnd(t))
		assertRemoved(t, old)
	})
	require.NoError(t, <-deleted)
	require.NoError(t, <-detach("rxe1"))
	run(t, "ip link del spare")
	attach(t, "rxe1")
}

// This bond takes the hardware address of its active link, which makes the kernel report a change of address.
func TestBondFailoverEndsAConnection(t *testing.T) {
	run(t, `ip link add rxe1-link type bond mode active-backup fail_over_mac active miimon 100
		for link in left right; do ip link add $link type dummy; ip link set $link master rxe1-link; done
		ip link set rxe1-link up; ip addr add %s/32 dev rxe1-link`, first)
	t.Cleanup(func() { run(t, "for link in rxe1-link left right; do ip link del $link; done") })
	attach(t, "rxe1")
	t.Cleanup(func() { require.NoError(t, <-detach("rxe1")) })

	e := openEnd(t)
	dial(t, e)
	run(t, "ip link set rxe1-link type bond active_slave right")
	assert.ErrorContains(t, e.Failure(), "the local address has moved")
}
