package integration

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/hca"
)

func TestOddSizesComeBackExactly(t *testing.T) {
	forEachSetup(t, func(t *testing.T, s setup) {
		client, _ := s.mount(t)
		fixture.RoundTripSizes(t, client, fixture.OddSizes)

		stats := fixture.Stats(t, client.Transport())
		assert.Equal(t, s.mode, stats.Mode)
		assert.NotZero(t, stats.InlineCalls)
		assert.NotZero(t, stats.ReadChunks)
		assert.NotZero(t, stats.WriteChunks)
		assert.Greater(t, stats.DirectBytes, 100*stats.CopiedBytes, "only inline data is copied")
	})
}

func TestEverySizeNearTheThresholdComesBackExactly(t *testing.T) {
	forEachSetup(t, func(t *testing.T, s setup) {
		for _, threshold := range []int{1024, 4096} {
			s.options = fmt.Sprintf(",inline=%d", threshold)
			client, _ := s.mount(t)
			sizes := fixture.SizesNear(threshold)
			fixture.RoundTripSizes(t, client, sizes)

			stats := fixture.Stats(t, client.Transport())
			assert.Equal(t, threshold, stats.SendThreshold)
			fixture.CheckInlineAndChunked(t, stats, len(sizes))
		}
	})
}

func TestShortPageListSplitsChunksIntoSegments(t *testing.T) {
	forEachSetup(t, func(t *testing.T, s setup) {
		s.profile = fixture.ShortPageList()
		client, _ := s.mount(t)
		fixture.RoundTripSizes(t, client, fixture.OddSizes)
		fixture.CheckSplit(t, fixture.Stats(t, client.Transport()))
	})
}

func TestSteadyFRMRUsesNoBlockingVerb(t *testing.T) {
	client, device := setup{link: inProcess, mode: reg.FRMR}.mount(t)
	data := fixture.Data(0, fixture.MiB)
	fixture.RoundTrip(t, client, "first", data)
	before := device.Stats()
	fixture.RoundTrip(t, client, "second", data)
	after := device.Stats()

	assert.Equal(t, before.Registrations, after.Registrations)
	assert.Greater(t, after.FastRegistrations, before.FastRegistrations)
	assert.Greater(t, after.RemoteInvalidations, before.RemoteInvalidations)
	assert.Equal(t, after.FastRegistrations, after.LocalInvalidations+after.RemoteInvalidations)
}

func TestRegisterTakesBackEveryRegionItself(t *testing.T) {
	client, device := setup{link: inProcess, mode: reg.Register}.mount(t)
	before := device.Stats()
	fixture.RoundTrip(t, client, "file", fixture.Data(0, fixture.MiB))
	after := device.Stats()

	assert.Greater(t, after.Registrations, before.Registrations)
	assert.Equal(t, before.Regions, after.Regions)
	assert.Zero(t, after.FastRegistrations)
	assert.Zero(t, after.RemoteInvalidations)
}

func TestAutoPicksTheBestModeOfTheAdapter(t *testing.T) {
	for want, profile := range map[reg.Mode]hca.Profile{reg.FRMR: hca.BothModes(), reg.Register: hca.RegisterOnly()} {
		client, _ := setup{link: inProcess, mode: reg.Auto, profile: profile}.mount(t)
		fixture.RoundTrip(t, client, "file", fixture.Data(0, 8193))
		assert.Equal(t, want, fixture.Stats(t, client.Transport()).Mode)
	}
}

func TestManyGoroutinesShareFewCredits(t *testing.T) {
	forEachSetup(t, func(t *testing.T, s setup) {
		s.options = ",credits=4"
		client, _ := s.mount(t)
		var workers sync.WaitGroup
		for i := range 32 {
			workers.Go(func() {
				for round := range 4 {
					fixture.RoundTrip(t, client, fmt.Sprint(i), fixture.Data(i, 1+i*4099+round))
				}
			})
		}
		workers.Wait()
		assert.Equal(t, 4, fixture.Stats(t, client.Transport()).Credits)
	})
}

func TestStreamsArePipelinedInOrder(t *testing.T) {
	data := fixture.Data(0, 9*fixture.MiB+1)
	forEachSetup(t, func(t *testing.T, s setup) {
		client, _ := s.mount(t)
		file, err := client.Create(fixture.Context(t), "file")
		require.NoError(t, err)
		_, err = file.ReadFrom(bytes.NewReader(data))
		require.NoError(t, err)
		_, err = file.Seek(0, io.SeekStart)
		require.NoError(t, err)
		var got bytes.Buffer
		_, err = file.WriteTo(&got)
		require.NoError(t, err)
		require.NoError(t, file.Close())

		assert.Equal(t, fixture.Sum(data), fixture.Sum(got.Bytes()))
		fixture.Stats(t, client.Transport())
	})
}

func TestLongListingsAndLinksComeBackWhole(t *testing.T) {
	forEachSetup(t, func(t *testing.T, s setup) {
		client, _ := s.mount(t)
		ctx := fixture.Context(t)
		var want []string
		for i := range 400 {
			want = append(want, fmt.Sprintf("%0200d", i))
			require.NoError(t, client.Mkdir(ctx, want[i], 0o755))
		}
		assert.Equal(t, want, fixture.Names(t, client, "."))
		assert.NotZero(t, fixture.Stats(t, client.Transport()).ReplyChunks)

		target := strings.Repeat("a/", 2047) + "z"
		require.NoError(t, client.Symlink(ctx, target, "link"))
		got, err := client.Readlink(ctx, "link")
		require.NoError(t, err)
		assert.Equal(t, target, got)

		_, err = client.Open(ctx, "link")
		assert.ErrorIs(t, err, fs.ErrNotExist)
	})
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // A finalizer would close what was leaked.
	session := func(t *testing.T, s setup) {
		client, _ := s.mount(t)
		fixture.RoundTrip(t, client, "file", fixture.Data(0, 8193))
	}
	descriptors := func() int {
		dir, err := os.Open("/dev/fd")
		require.NoError(t, err)
		defer dir.Close()
		names, err := dir.Readdirnames(0)
		require.NoError(t, err)
		return len(names)
	}
	forEachSetup(t, session) // The runtime opens its poller on first use.
	before := descriptors()
	forEachSetup(t, session)
	assert.Equal(t, before, descriptors())
}
