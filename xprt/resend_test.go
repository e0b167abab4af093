package xprt_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// change makes a non-idempotent call that asks for the first server address.
func change(ctx context.Context, transport rpc.Transport) error {
	call := chunked()
	call.NonIdempotent, call.Server = true, 1
	return call.do(ctx, transport)
}

func TestDroppedResendIsRepeatedAtTheSameServer(t *testing.T) {
	for _, credits := range []int{1, 2, 64} {
		eachBubble(t, func(t *testing.T, config harness.Config) {
			config.Server.Credits = credits
			log := logTo(&config)
			h := newCluster(t, config, 2)
			transport := h.Transport()
			h.Inject(harness.CutBeforeReply(), harness.Trigger{})
			drop := h.Inject(harness.DropCall(), harness.Trigger{})
			began := time.Now()
			require.NoError(t, change(t.Context(), transport))
			assert.Equal(t, 1, drop.Fired())
			assert.Less(t, time.Since(began), 3*time.Second, "with %d credits", credits)
			assert.Equal(t, uint64(2), h.Stats().Resends)
			assert.Zero(t, pathStats(transport)[1].Replies, "another server would run it again")
			assert.Zero(t, log.count("server not responding"))
		})
	}
}

func TestCallsWaitLongerForAWorkingLaneThanForOneThatWasCut(t *testing.T) {
	for handshake, elsewhere := range map[time.Duration]uint64{2500 * time.Millisecond: 0, time.Minute: 1} {
		inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
			h := newCluster(t, config, 2)
			transport := h.Transport()
			h.Inject(harness.CutBeforeCall(), harness.Trigger{})
			h.Inject(harness.DropCall(), harness.Trigger{})
			slow, began := h.Inject(harness.DelayHandshake(handshake), harness.Trigger{Skip: 1}), time.Now()
			require.NoError(t, change(t.Context(), transport))
			assert.Equal(t, 1, slow.Fired())
			assert.Equal(t, elsewhere, pathStats(transport)[1].Replies)
			assert.Less(t, time.Since(began), 6*time.Second)
		})
	}
}

func TestSoftCallKeepsAConnectionThatItCouldNotOutlive(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Soft, config.Options.Timeout, config.Options.Retransmits = true, 6*time.Second, new(0)
		h := newCluster(t, config, 2)
		transport := h.Transport()
		h.Inject(harness.CutBeforeCall(), harness.Trigger{})
		slow := h.Inject(harness.DelayCall(5500*time.Millisecond), harness.Trigger{Times: harness.Always})
		require.NoError(t, change(t.Context(), transport))
		assert.Equal(t, 2, slow.Fired())
	})
}

func TestDroppedResendIsRepeatedOnABusyConnection(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 2)
		transport := h.Transport()
		h.Inject(harness.CutBeforeReply(), harness.Trigger{})
		drop := h.Inject(harness.DropCall(), harness.Trigger{})
		done, began := make(chan error, 1), time.Now()
		go func() { done <- change(t.Context(), transport) }()
		for time.Sleep(100 * time.Millisecond); len(done) == 0; time.Sleep(100 * time.Millisecond) {
			require.NoError(t, change(t.Context(), transport))
		}
		require.NoError(t, <-done)
		assert.Equal(t, 1, drop.Fired())
		assert.Less(t, time.Since(began), 3*time.Second)
	})
}

// Calls overlap here, so each connection that is ended makes resends of calls that had been sent only once.
func TestSlowServerCostsFewConnectionsAfterALoss(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 2)
		transport := h.Transport()
		h.Inject(harness.CutBeforeCall(), harness.Trigger{})
		h.Inject(harness.DelayCall(7*time.Second), harness.Trigger{Times: harness.Always})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		require.NoError(t, concurrently(60, func(n int) error {
			time.Sleep(time.Duration(n) * time.Second)
			return change(ctx, transport)
		})())
		assert.Equal(t, uint64(3), h.Stats().Reconnects, "the loss, and the waits of 2 and 4 s")
	})
}

func TestResendsThatAreAnsweredInTurnKeepTheirConnection(t *testing.T) {
	const calls = 20
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 2)
		transport := h.Transport()
		h.Inject(harness.DropCall(), harness.Trigger{Times: calls - 1})
		h.Inject(harness.CutBeforeCall(), harness.Trigger{})
		for n := range calls {
			h.Inject(harness.DelayCall(time.Duration(n+1)*time.Second), harness.Trigger{})
		}
		require.NoError(t, concurrently(calls, func(int) error { return change(t.Context(), transport) })())
		assert.Equal(t, uint64(calls), h.Stats().Resends)
	})
}

func TestResendIsLeftToTimeoWhereADropIsNotTheLikelyCause(t *testing.T) {
	const delay = 30 * time.Second
	for name, c := range map[string]struct {
		firstTry      harness.Fault
		resend        harness.Fault
		nonIdempotent bool
	}{
		"the call is idempotent":       {harness.CutBeforeCall(), harness.DelayCall(delay), false},
		"timeo has run out":            {harness.DropCall(), harness.DelayCall(delay), true},
		"the server stalls as a whole": {harness.CutBeforeCall(), harness.SilenceNode(delay), true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
				config.Options.Connections = 2
				h, transport := start(t, config)
				h.Inject(c.firstTry, harness.Trigger{})
				slow, call := h.Inject(c.resend, harness.Trigger{}), chunked()
				call.NonIdempotent = c.nonIdempotent
				require.NoError(t, call.do(t.Context(), transport))
				assert.Equal(t, 1, slow.Fired())
				assert.Equal(t, uint64(1), h.Stats().Resends)
			})
		})
	}
}
