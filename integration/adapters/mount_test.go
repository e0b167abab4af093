//go:build guest

package adapters

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func eachMode(t *testing.T, test func(t *testing.T, options string)) {
	for _, mode := range []string{"frmr", "register"} {
		t.Run(mode, func(t *testing.T) { test(t, "memreg="+mode) })
	}
}

// copyAround writes a file and reads it back, and checks both. It calls fault halfway through the writing, while
// WRITEs are in flight.
func copyAround(t *testing.T, client *nfs.Client, dir string, fault func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*waitLimit)
	defer cancel()
	data := fixture.Data(0, 8*fixture.MiB+1)
	file, err := client.Create(ctx, "file")
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(data[:len(data)/2])
	require.NoError(t, err)
	fault()
	_, err = file.Write(data[len(data)/2:])
	require.NoError(t, err)
	require.NoError(t, file.Sync())

	stored, err := os.ReadFile(filepath.Join(dir, "file"))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, stored), "the server has other bytes")
	read, err := client.ReadFile(ctx, "file")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, read), "the client reads other bytes")
}

func TestCopyFollowsItsRouteToAnotherDevice(t *testing.T) {
	eachMode(t, func(t *testing.T, options string) {
		addDevice(t, "rxe1", first)
		addDevice(t, "rxe2")
		client, dir := mount(t, first, options)
		require.Equal(t, "rxe1", onlyConnection(t).device)
		copyAround(t, client, dir, func() {
			run(t, "ip addr del %s/32 dev rxe1-link; ip addr add %[1]s/32 dev rxe2-link", first)
		})
		assert.Equal(t, "rxe2", onlyConnection(t).device)
		assert.Equal(t, "rxe2", statsOf(client).Device)
	})
}

func TestCopySurvivesItsDeviceBeingDeletedAndAdded(t *testing.T) {
	eachMode(t, func(t *testing.T, options string) {
		addDevice(t, "rxe1", first)
		client, dir := mount(t, first, options)
		copyAround(t, client, dir, func() {
			require.NoError(t, <-deleteDevice("rxe1"), "the mount should close the device")
			require.NotContains(t, ibv.Installed(), "rxe1")
			attach(t, "rxe1")
		})
		assert.Equal(t, "rxe1", onlyConnection(t).device)
		assert.Positive(t, statsOf(client).Reconnects)
	})
}

func TestIdleMountLetsItsDeviceBeDeleted(t *testing.T) {
	addDevice(t, "rxe1", first)
	client, _ := mount(t, first, "")
	require.NoError(t, <-deleteDevice("rxe1"))
	attach(t, "rxe1")
	require.NoError(t, client.Ping(t.Context()))
	assert.Equal(t, "rxe1", onlyConnection(t).device)
}

func TestLocalPortsOnTwoDevices(t *testing.T) {
	eachMode(t, func(t *testing.T, options string) {
		addDevice(t, "rxe1", first)
		addDevice(t, "rxe2", second)
		both := first + "~" + second
		client, dir := mount(t, first, options+",spread_reads,spread_writes,localports="+both+",remoteports="+both)
		await(t, "both paths are connected", func() bool { return len(connections(t)) == 2 })
		copyAround(t, client, dir, func() {})

		want, listed, reported := map[string]string{first: "rxe1", second: "rxe2"}, map[string]string{}, map[string]string{}
		for _, c := range connections(t) {
			listed[c.address] = c.device
		}
		for _, path := range client.Transport().(rpc.PathReporter).Paths() {
			reported[path.Local.String()] = path.Device
			assert.Greater(t, path.Replies, uint64(2), "%v carried none of the copy", path.Local)
		}
		assert.Equal(t, want, listed)
		assert.Equal(t, want, reported)
	})
}

func TestReconnectKeepsItsSourcePort(t *testing.T) {
	for _, address := range []string{lab.RoCE, lab.IWARP} {
		t.Run(address, func(t *testing.T) {
			client, _ := mount(t, address, "")
			before := onlyConnection(t)
			run(t, "%s; %s", lab.StopServer, lab.StartServer)
			require.NoError(t, client.Ping(t.Context()))
			require.Positive(t, statsOf(client).Reconnects)
			assert.Equal(t, before, onlyConnection(t))
		})
	}
}

// The file is on ext4, because the kernel does pin a mapping of tmpfs.
func TestRegisterReadsIntoASharedMapping(t *testing.T) {
	data := fixture.Data(0, fixture.MiB+1)
	for device, address := range map[string]string{"rxe0": lab.RoCE, "siw0": lab.IWARP} {
		t.Run(device, func(t *testing.T) {
			local, err := os.CreateTemp(lab.Disk, "")
			require.NoError(t, err)
			defer os.Remove(local.Name())
			defer local.Close()
			require.NoError(t, local.Truncate(int64(len(data))))
			mapping, err := unix.Mmap(int(local.Fd()), 0, len(data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			require.NoError(t, err)
			defer func() { assert.NoError(t, unix.Munmap(mapping)) }()
			requireCannotPin(t, device, mapping)

			client, dir := mount(t, address, "memreg=register")
			require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), data, 0o644))
			file, err := client.Open(t.Context(), "file")
			require.NoError(t, err)
			defer file.Close()
			_, err = file.ReadAt(mapping, 0)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, statsOf(client).CopiedBytes, uint64(len(data)), "the READs were not staged")
			stored, err := io.ReadAll(local)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(data, stored))
		})
	}
}

func requireCannotPin(t *testing.T, name string, memory []byte) {
	device, err := ibv.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, device.Close()) })
	_, err = verbstest.NewEnd(t, device).PD.Register(memory, verbs.RemoteWrite)
	require.ErrorIs(t, err, verbs.ErrCannotPin)
}
