//go:build guest

package adapters

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/recall"
)

func TestVersion4Recalls(t *testing.T) {
	run(t, "%s", lab.AwaitGraceEnd)
	addDevice(t, "rxe1", first)
	client, dir := mount(t, first, "vers=4.2,device=rxe1")
	scene := recall.Scene{Shell: func(t *testing.T, command string) string { return run(t, "%s", command) }, Dir: dir}
	scene.Kernel = scene.Shell(t, lab.KernelMount(dir))
	defer scene.Shell(t, lab.KernelUnmount(scene.Kernel))
	scene.Fill(t)
	scene.UseLibrary(t.Context(), client)

	t.Run("Idle", scene.Idle)
	t.Run("Busy", scene.Busy)
	require.Zero(t, statsOf(client).Reconnects)
	t.Run("Reconnected", func(t *testing.T) {
		scene.Reconnected(t, func() {
			require.NoError(t, <-deleteDevice("rxe1"))
			attach(t, "rxe1")
			require.NoError(t, client.Ping(t.Context()))
		})
		assert.Positive(t, statsOf(client).Reconnects)
	})
}
