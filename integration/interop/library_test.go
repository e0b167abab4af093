//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/hca"
)

// Linux leaves the first Send unread on about one connection in four, unless the client nudges it.
func TestHundredConnectionsInARowNeedNoResend(t *testing.T) {
	linux := lab.Open(t)
	for i := range 100 {
		transport, err := nfsrdma.Dial(fixture.Context(t), linux.Host, nfs3.Program, nfs3.Version, nfsrdma.Options{})
		require.NoError(t, err, "connection %d", i)
		assert.Empty(t, callNFS(t, transport, nfs3.ProcNull, nil, 0), "connection %d", i)
		fixture.Stats(t, transport)
		require.NoError(t, transport.Close())
	}
}

func TestOddSizesReachLinuxExactly(t *testing.T) {
	forEachSetup(t, allVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		client := fixture.Mount(t, linux.Source(dir), s.options())
		want := fixture.RoundTripSizes(t, client, fixture.OddSizes)
		assert.Equal(t, want, linux.Sums(dir))

		stats := fixture.Stats(t, client.Transport())
		assert.Equal(t, s.mode, stats.Mode)
		assert.Equal(t, s.mode == reg.FRMR, stats.RemoteInvalidations > 0)
	})
}

func TestEverySizeNearTheThresholdReachesLinuxExactly(t *testing.T) {
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		client := fixture.Mount(t, linux.Source(dir), s.options())
		sizes := fixture.SizesNear(4096)
		for s.version != nfs.Version3 && sizes[0] > 4096-900 { // A COMPOUND needs more room beside its data.
			sizes = slices.Insert(sizes, 0, sizes[0]-1)
		}
		want := fixture.RoundTripSizes(t, client, sizes)
		assert.Equal(t, want, linux.Sums(dir))

		stats := fixture.Stats(t, client.Transport())
		assert.Equal(t, 4096, stats.SendThreshold)
		fixture.CheckInlineAndChunked(t, stats, len(want))
	})
}

func TestLinuxTakesChunksOfSeveralSegments(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Mem)
	device := fixture.Device(t, hca.Config{Profile: fixture.ShortPageList()})
	client := fixture.Mount(t, linux.Source(dir), nfsrdma.Options{MemReg: reg.FRMR, Device: device})
	want := fixture.RoundTripSizes(t, client, []int{128<<10 + 1, 500_002, fixture.MiB - 1, 2 * fixture.MiB})
	assert.Equal(t, want, linux.Sums(dir))
	fixture.CheckSplit(t, fixture.Stats(t, client.Transport()))

	transport := dialXprt(t, linux, device, reg.FRMR)
	roundTripLongMessages(t, linux, transport, 500_001)
	stats := fixture.Stats(t, transport)
	assert.GreaterOrEqual(t, stats.Registrations, uint64(2*4), "each long message has over 3 times 32 pages")
}

func TestLinuxServesMoreCallersThanItGrantsCredits(t *testing.T) {
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		client := fixture.Mount(t, linux.Source(dir), s.options())
		want := map[string]string{}
		var workers sync.WaitGroup
		for i := range 150 {
			name, data := fmt.Sprint(i), fixture.Data(i, 1+i*401)
			want[name] = fixture.Sum(data)
			workers.Go(func() { fixture.RoundTrip(t, client, name, data) })
		}
		workers.Wait()
		assert.Equal(t, want, linux.Sums(dir))
		assert.Equal(t, 64, fixture.Stats(t, client.Transport()).Credits)
	})
}

func TestLongListingsAndLinksComeWholeFromLinux(t *testing.T) {
	forEachSetup(t, mainVersions, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		linux.Run("cd " + dir + " && touch $(printf '%0200d ' $(seq 1000))")
		client := fixture.Mount(t, linux.Source(dir), s.options())
		assert.Equal(t, strings.Fields(linux.Run("ls "+dir)), fixture.Names(t, client, "."))

		ctx, target := fixture.Context(t), strings.Repeat("a/", 2047)+"z"
		require.NoError(t, client.Symlink(ctx, target, "link"))
		assert.Equal(t, target, linux.Run("readlink "+dir+"/link"))
		got, err := client.Readlink(ctx, "link")
		require.NoError(t, err)
		assert.Equal(t, target, got)
		assert.NotZero(t, fixture.Stats(t, client.Transport()).ReplyChunks)
	})
}
