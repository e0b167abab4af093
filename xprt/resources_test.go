package xprt_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/xprt"
)

func dialAt(t *testing.T, options nfsrdma.Options, address string) rpc.Transport {
	options.Port = int(netip.MustParseAddrPort(address).Port())
	transport, err := nfsrdma.Dial(t.Context(), "127.0.0.1", echoProcedure.Program, echoProcedure.Version, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close()) })
	return transport
}

func statsOf(transport rpc.Transport) xprt.Stats {
	stats, _ := nfsrdma.StatsOf(transport)
	return stats
}

// A spyDevice notes the queues that are asked of it, one connection at a time.
type spyDevice struct {
	verbs.Device
	queues []struct{ depth, vector int }
	depths [][2]int
	// refused counts the dials that TCP has refused.
	refused int
}

type spyDomain struct {
	verbs.ProtectionDomain
	device *spyDevice
}

func (d *spyDevice) dial(t *testing.T, h *harness.Harness) rpc.Transport {
	options := h.Options()
	options.Device = d
	return dialAt(t, options, h.Address)
}

func (d *spyDevice) CreateCQ(config verbs.CQConfig) (verbs.CompletionQueue, error) {
	d.queues = append(d.queues, struct{ depth, vector int }{config.Depth, config.Vector % d.Attributes().Vectors})
	return d.Device.CreateCQ(config)
}

func (d *spyDevice) AllocPD() (verbs.ProtectionDomain, error) {
	pd, err := d.Device.AllocPD()
	return spyDomain{pd, d}, err
}

func (pd spyDomain) Dial(ctx context.Context, address string, config verbs.QPConfig) (verbs.QueuePair, error) {
	pd.device.depths = append(pd.device.depths, [2]int{config.SendDepth, config.ReceiveDepth})
	qp, err := pd.ProtectionDomain.Dial(ctx, address, config)
	if errors.Is(err, syscall.ECONNREFUSED) {
		pd.device.refused++
	}
	return qp, err
}

func TestConnectionsSpreadOverVectorsAndShareTheCalls(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Profile.Vectors, config.Options.Connections, config.Server.Credits = 3, 6, 2
		h, _ := start(t, config)
		assertInFlight(t, h, 6*2)

		spy := &spyDevice{Device: h.Device}
		spy.dial(t, h)
		var perVector [3]int
		for _, q := range spy.queues {
			perVector[q.vector]++
		}
		assert.Equal(t, [3]int{2, 2, 2}, perVector)
	})
}

func TestShortSendQueueNeverOverflows(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Profile.MaxSendDepth, config.Profile.MaxPages = 16, 2
		h, transport := start(t, config)
		require.NoError(t, concurrently(10, func(i int) error {
			return repeat(t.Context(), transport, newEcho(0, 8200+i, 0), 1000)
		})())
		assert.GreaterOrEqual(t, h.Stats().Registrations, uint64(2*10000))
		assert.Zero(t, h.Stats().Reconnects)
		assert.Zero(t, h.Device.Stats().RefusedPosts)
	})
}

func TestUnsignalledSendsAreCounted(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		// An inline call posts no signalled invalidation that would free the queue by the way.
		for _, depth := range []int{16, 2000} {
			config.Profile.MaxSendDepth = depth
			h, transport := start(t, config)
			require.NoError(t, concurrently(40, func(int) error { return repeat(t.Context(), transport, newEcho(0, 0, 0), 100) })())
			assert.Zero(t, h.Device.Stats().RefusedPosts)
		}
	})
}

func TestCompletionQueueHoldsAWholeFlush(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Options.Credits, config.Profile.MaxPages = 16, 8
		h, transport := start(t, config)
		h.Inject(harness.StallRequest(), harness.Trigger{})
		wait := concurrently(16, func(int) error { return newEcho(0, 200001, 0).do(t.Context(), transport) })
		synctest.Wait()
		release := h.Device.HoldCompletions()
		h.Device.CutLinks()
		synctest.Wait()
		assert.Empty(t, h.Device.Exposed(), "teardown waits for no completion")
		assert.Zero(t, h.Device.Stats().Overflows)
		release()
		require.NoError(t, wait())
	})
}

func TestOverflowCostsOnlyTheConnection(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		for _, policy := range []hca.OverflowPolicy{hca.FailAdding, hca.FailSharing} {
			config.Profile.Overflow = policy
			h, transport := start(t, config)
			h.Inject(harness.OverflowCQ(), harness.Trigger{Skip: 20})
			require.NoError(t, concurrently(8, func(int) error { return repeat(t.Context(), transport, chunked(), 10) })())
			assert.Positive(t, h.Device.Stats().Overflows)
		}
	})
}

func TestCallsQueueForScarceRegions(t *testing.T) {
	for _, connections := range []int{1, 2} {
		inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
			config.Profile.MaxFastRegions, config.Options.Connections = 7, connections
			h, transport := start(t, config)
			h.Inject(harness.DelayReply(time.Millisecond), harness.Trigger{Times: harness.Always})
			began := time.Now()
			require.NoError(t, concurrently(60, func(i int) error { return newEcho(0, 8192+i, 0).do(t.Context(), transport) })())
			assert.GreaterOrEqual(t, time.Since(began), 20*time.Millisecond, "at most three fit at once")
			assert.Zero(t, h.Stats().Reconnects)
		})
	}
}

func TestReadsQueueUnderALockedMemoryLimit(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Profile.MaxPinned = 8 << 20
		h, data := harness.New(t, config), random(1<<20)
		client := h.Client()
		file := put(t, client, data)
		h.Inject(harness.DelayReply(time.Millisecond), harness.Trigger{Times: harness.Always})
		began := time.Now()
		require.NoError(t, concurrently(128, func(int) error {
			got := make([]byte, len(data))
			if _, err := client.Handles().Read(t.Context(), file, got, 0); err != nil || !bytes.Equal(data, got) {
				return fmt.Errorf("the data is wrong, with error %w", err)
			}
			return nil
		})())
		if config.Options.MemReg == reg.Register {
			assert.GreaterOrEqual(t, time.Since(began), 128/8*time.Millisecond, "fewer than eight fit at once")
		}
	})
}

func TestTinyLockedMemoryLimitShrinksTransfers(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Profile.MaxPinned = 64 << 10
		h, data := harness.New(t, config), random(1<<20+1)
		put(t, h.Client(), data)
		got, err := fs.ReadFile(h.Client().FS(), "file")
		require.NoError(t, err)
		assert.True(t, bytes.Equal(data, got))
		_, err = fs.ReadDir(h.Client().FS(), ".")
		assert.NoError(t, err)
		if config.Options.MemReg == reg.Register {
			assert.Equal(t, 16<<10, h.Transport().MaxPayload())
		}
	})
}

func TestHopelessLimitsAreNamed(t *testing.T) {
	for want, limit := range map[string]func(*hca.Profile){
		"cannot pin 40 KiB under the locked-memory limit of 16 KiB: raise it with ulimit -l": func(p *hca.Profile) { p.MaxPinned = 16 << 10 },
		"its queues or regions are too few":                                                  func(p *hca.Profile) { p.MaxSendDepth = 3 },
	} {
		config := configOf(reg.FRMR, harness.InProcess)
		limit(&config.Profile)
		_, err := nfsrdma.Dial(t.Context(), "127.0.0.1", 1, 1, harness.New(t, config).Options())
		assert.ErrorContains(t, err, want)
	}
}

func TestFailedRegistration(t *testing.T) {
	inBubble(t, reg.Register, func(t *testing.T, config harness.Config) {
		h, transport := start(t, config)
		broken := errors.New("broken")
		h.Inject(harness.FailRegistration(broken), harness.Trigger{Skip: 1})
		err := chunked().do(t.Context(), transport)
		assert.ErrorIs(t, err, broken)
		assert.ErrorIs(t, err, rpc.ErrNotSent)

		h.Inject(harness.FailRegistration(verbs.ErrExhausted), harness.Trigger{Skip: 1, Times: 50})
		assert.NoError(t, chunked().do(t.Context(), transport), "a shortage is waited out")

		h.Inject(harness.FailRegistration(verbs.ErrExhausted), harness.Trigger{Times: harness.Always})
		began := time.Now()
		assert.ErrorIs(t, chunked().do(t.Context(), transport), verbs.ErrExhausted)
		assert.Equal(t, time.Minute, time.Since(began), "but only for timeo, when no call has anything to give back")
	})
}

func TestLongWaitForACreditIsNoReasonToGiveUp(t *testing.T) {
	inBubble(t, reg.Register, func(t *testing.T, config harness.Config) {
		config.Server.Credits, config.Options.Timeout = 1, 10*time.Second
		h, transport := start(t, config)
		h.Inject(harness.DelayCall(9*time.Second), harness.Trigger{Times: harness.Always})
		h.Inject(harness.FailRegistration(verbs.ErrExhausted), harness.Trigger{Times: 3})
		starved := launch(t.Context(), transport, chunked())
		synctest.Wait()
		// Its third try waits for the credit behind these, which have nothing to give back.
		assert.NoError(t, concurrently(2, func(int) error { return newEcho(0, 0, 0).do(t.Context(), transport) })())
		assert.NoError(t, <-starved)
	})
}

func TestSaturatedLinkWithTinyBuffersNeverDeadlocks(t *testing.T) {
	for _, mode := range modes {
		config := configOf(mode, harness.IWARP)
		config.SocketBuffer, config.Options.CRC = 4096, true
		h, transport := start(t, config)
		require.NoError(t, concurrently(64, func(i int) error {
			return repeat(t.Context(), transport, newEcho(0, []int{3900, 100001}[i%2], 0), 4)
		})())
		assert.Zero(t, h.Stats().Reconnects, "no timeout had to break a deadlock")
	}
}
