package xprt_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A journal is what a transport has logged.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) count(s string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Count(j.text.String(), s)
}

func logTo(config *harness.Config) *journal {
	j := new(journal)
	config.Options.Logger = slog.New(slog.NewTextHandler(j, nil))
	return j
}

func TestOversizedReplyBacksOffAndNamesTheThreshold(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		log := logTo(&config)
		h := harness.New(t, config)
		file := put(t, h.Client(), random(100))
		oversized := h.Inject(harness.OversizedReply(), harness.Trigger{Procedure: "READ", Times: harness.Always})
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		_, err := h.Client().Handles().Read(ctx, file, make([]byte, 100), 0)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "inline threshold of 4096 bytes")
		assert.InDelta(t, 50, oversized.Fired(), 20, "tries settle at one in 2.5 to 5 s")
		assert.Equal(t, 3, log.count("inline threshold of 4096 bytes"), "one warning a minute")
		assert.LessOrEqual(t, log.count("\n"), 6)
	})
}

func TestSoftCallGivesUpWithEIO(t *testing.T) {
	for name, c := range map[string]struct {
		fault   harness.Fault
		cut     bool
		outcome error
		cause   string
	}{
		"silence":         {harness.DropReply(), false, rpc.ErrMayHaveRun, "no reply in time"},
		"oversized reply": {harness.OversizedReply(), false, rpc.ErrMayHaveRun, "inline threshold"},
		"no connection":   {harness.FailDial(verbs.ErrRejected), true, rpc.ErrNotSent, "rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, func(t *testing.T, config harness.Config) {
				config.Options.Soft, config.Options.Timeout = true, 10*time.Second
				h, transport := start(t, config)
				rule := h.Inject(c.fault, harness.Trigger{Times: harness.Always})
				if c.cut {
					h.Device.CutLinks()
				}
				began := time.Now()
				err := chunked().do(t.Context(), transport)
				assert.ErrorIs(t, err, syscall.EIO)
				assert.ErrorIs(t, err, c.outcome)
				assert.ErrorContains(t, err, c.cause)
				assert.Equal(t, (10+20+30)*time.Second, time.Since(began), "timeo, and two retransmissions with linear backoff")
				rule.Stop()
				assert.NoError(t, chunked().do(t.Context(), transport))
			})
		})
	}
}

func TestHardCallOutlastsAnyOutage(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Options.Timeout, config.Options.Credits = 4*time.Minute, 2
		log := logTo(&config)
		h, transport := start(t, config)
		h.Inject(harness.DropCall(), harness.Trigger{Times: 4})
		began := time.Now()
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Equal(t, (4+8+10+10)*time.Minute, time.Since(began), "linear backoff up to ten minutes")
		assert.Equal(t, uint64(4), h.Stats().Resends)
		assert.Equal(t, log.count("not responding"), log.count("reconnected"))

		rejects := h.Inject(harness.FailDial(verbs.ErrRejected), harness.Trigger{Times: harness.Always})
		h.Device.CutLinks()
		done := launch(t.Context(), transport, chunked())
		time.Sleep(time.Hour)
		assert.InDelta(t, 3600/3.75, rejects.Fired(), 60, "dials are 2.5 to 5 s apart")
		rejects.Stop()
		assert.NoError(t, <-done)
	})
}

func TestIdleCloseIsQuietAndStaysClosed(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		log := logTo(&config)
		h, transport := start(t, config)
		h.Server.Disconnect()
		time.Sleep(time.Hour)
		assert.Zero(t, h.Device.Stats().QueuePairs)
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Zero(t, h.Stats().Resends)
		assert.Zero(t, log.count("\n"))
	})
}

func TestDisconnectAtEachStepLeaksNothing(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		h, transport := start(t, config)
		baseline := h.Device.Stats()
		call := newEcho(0, 8193, 0)
		steps := map[reg.Mode]int{reg.FRMR: 3 + 1 + 3, reg.Register: 1}[config.Options.MemReg]
		try := func(fault harness.Fault, trigger harness.Trigger) {
			h.Inject(fault, trigger)
			reconnects := h.Stats().Reconnects
			require.NoError(t, call.do(t.Context(), transport))
			now, at := h.Device.Stats(), fmt.Sprintf("%v at step %d", fault, trigger.Skip)
			assert.Equal(t, reconnects+1, h.Stats().Reconnects, at)
			assert.Equal(t, baseline.Regions, now.Regions, at)
			assert.Equal(t, baseline.Pinned, now.Pinned, at)
		}
		for step := range steps {
			for _, fault := range []harness.Fault{harness.CutLink(), harness.FailRequest(), harness.OverflowCQ()} {
				try(fault, harness.Trigger{Skip: step})
			}
		}
		try(harness.CutBeforeCall(), harness.Trigger{})
		try(harness.CutBeforeReply(), harness.Trigger{})
		try(harness.Reboot(), harness.Trigger{})
	})
}

func TestFlushedInvalidationRetiresTheRegion(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h, transport := start(t, config)
		var calls []rpcrdma.Header
		h.Inject(harness.StallRequest(), harness.Trigger{Op: verbs.OpLocalInvalidate})
		h.Inject(harness.AtServer("watch", func(x *harness.Exchange) {
			calls = append(calls, x.Call)
			if len(calls) == 2 {
				assert.Nil(t, x.Read(calls[0].Reads[0].Segment), "the old key is refused")
			}
			x.Serve()
		}), harness.Trigger{Times: 3})
		done := launch(t.Context(), transport, chunked())
		synctest.Wait()
		require.Len(t, h.Device.Exposed(), 2, "the reply has come, and the invalidation is queued")
		require.Empty(t, done)
		h.Device.CutLinks()
		require.NoError(t, <-done)

		require.Len(t, calls, 3)
		assert.Equal(t, calls[0].XID, calls[1].XID)
		assert.NotEqual(t, calls[0].Reads[0].Handle>>8, calls[1].Reads[0].Handle>>8, "it is another region")
	})
}

func TestManyReconnectsKeepTheirSizes(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Profile.RoundQueues, config.Options.Credits, config.Server.Credits = true, 5, 5
		h, _ := start(t, config)
		spy := &spyDevice{Device: h.Device}
		transport := spy.dial(t, h)
		for i := range 200 {
			switch i % 4 {
			case 0:
				h.Inject(harness.FailDial(verbs.ErrRejected), harness.Trigger{})
				fallthrough
			case 1:
				h.Server.Disconnect()
			case 2:
				h.Device.CutLinks()
			default:
				h.Inject(harness.CutBeforeReply(), harness.Trigger{})
			}
			require.NoError(t, chunked().do(t.Context(), transport))
		}
		// A reconnect keeps its source port, and Linux now and then refuses that just after the server has closed.
		require.Len(t, spy.queues, 1+200+50+spy.refused)
		for _, q := range spy.queues {
			assert.Equal(t, spy.queues[0], q)
		}
		for _, depths := range spy.depths {
			assert.Equal(t, spy.depths[0], depths)
		}
	})
}

func TestThresholdsAndCreditsAreNegotiatedAnew(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		h, _ := start(t, config)
		// The harness's server stays put, so these two take turns on an address of their own.
		serve := func(config server.Config, address string) (*server.Server, string) {
			s := server.New(config)
			s.Handle(echoProcedure.Program, echoProcedure.Version, serveEcho)
			t.Cleanup(func() { assert.NoError(t, s.Close()) })
			bound, err := s.ListenRDMA(h.Device, address)
			require.NoError(t, err)
			return s, bound
		}
		modern, address := serve(server.Config{}, "127.0.0.1:0")
		transport := dialAt(t, h.Options(), address)
		require.NoError(t, newEcho(0, 3000, 0).do(t.Context(), transport))
		require.NoError(t, modern.Close())
		serve(server.Config{Personality: server.RFC5666, Credits: 3}, address)
		require.NoError(t, newEcho(0, 3000, 0).do(t.Context(), transport))
		s := statsOf(transport)
		assert.Equal(t, [3]int{1024, 1024, 3}, [3]int{s.SendThreshold, s.ReceiveThreshold, s.Credits})
		assert.Equal(t, [2]uint64{1, 1}, [2]uint64{s.ReadChunks, s.WriteChunks})
	})
}

func TestCloseFailsWaitingCalls(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Server.Credits = 1
		h, transport := start(t, config)
		h.Inject(harness.HoldCall(nil), harness.Trigger{})
		sent := launch(t.Context(), transport, chunked())
		synctest.Wait()
		queued := launch(t.Context(), transport, chunked())
		synctest.Wait()
		require.NoError(t, transport.Close())
		assert.Zero(t, h.Device.Stats().Regions)
		for outcome, errs := range map[error][]error{
			rpc.ErrMayHaveRun: {<-sent},
			rpc.ErrNotSent:    {<-queued, chunked().do(t.Context(), transport)},
		} {
			for _, err := range errs {
				assert.ErrorIs(t, err, net.ErrClosed)
				assert.ErrorIs(t, err, outcome)
			}
		}
	})
}

func TestWrittenDataSurvivesAReboot(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Options.WriteSize = 8192
		h := harness.New(t, config)
		data := random(1<<20 + 1)
		for _, trigger := range []harness.Trigger{{Procedure: "WRITE", Skip: 20}, {Procedure: "COMMIT"}} {
			h.Inject(harness.Reboot(), trigger)
			writes := h.Server.Stats().NFS["WRITE"]
			put(t, h.Client(), data)
			if trigger.Procedure == "COMMIT" { // Only then is some data sure to have been unstable.
				assert.Greater(t, h.Server.Stats().NFS["WRITE"]-writes, uint64(129), "what was lost is written again")
			}
			h.Server.Reboot()
			got, err := fs.ReadFile(h.Client().FS(), "file")
			require.NoError(t, err)
			assert.True(t, bytes.Equal(data, got))
		}
	})
}
