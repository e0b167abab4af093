package xprt_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func activity(transport rpc.Transport) rpc.Activity {
	synctest.Wait()
	return transport.(rpc.ActivityReporter).Activity()
}

func TestActivityCountsCallsThatWaitForACredit(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		const calls = 1000 // They overflow the first tables of active calls.
		config.Options.Credits = 2
		h, transport := start(t, config)
		release := make(chan struct{})
		h.Inject(harness.HoldCall(release), harness.Trigger{Times: 2})
		first := launch(t.Context(), transport, chunked())
		time.Sleep(time.Second)
		wait := concurrently(calls-1, func(int) error { return newEcho(0, 4, 0).do(t.Context(), transport) })
		time.Sleep(time.Second)
		assert.Equal(t, rpc.Activity{InFlight: calls, OldestCall: 2 * time.Second, Connections: []rpc.ConnectionActivity{{
			Server: pathStats(transport)[0].Server, State: rpc.StateConnected,
			InFlight: calls, OldestCall: 2 * time.Second, SinceReply: 2 * time.Second, Credits: 2,
		}}}, activity(transport))

		close(release)
		require.NoError(t, <-first)
		require.NoError(t, wait())
		assert.Zero(t, activity(transport).InFlight)
		assert.Zero(t, activity(transport).OldestCall)
	})
}

func TestActivityFollowsAConnectionThroughAnOutage(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h, transport := start(t, config)
		h.Server.Disconnect()
		assert.Equal(t, rpc.StateIdle, activity(transport).Connections[0].State)

		refuse := h.Inject(harness.FailDial(syscall.ECONNREFUSED), harness.Trigger{Times: harness.Always})
		done := launch(t.Context(), transport, chunked())
		time.Sleep(3 * time.Second)
		down := activity(transport)
		assert.Equal(t, 3*time.Second, down.OldestCall, "a call that has no connection counts")
		assert.Equal(t, rpc.StateDown, down.Connections[0].State)
		assert.Zero(t, down.Connections[0].InFlight)
		assert.Zero(t, down.Connections[0].Credits)

		release := make(chan struct{})
		h.Inject(harness.HoldCall(release), harness.Trigger{Procedure: "NULL"})
		refuse.Stop()
		time.Sleep(5 * time.Second)
		assert.Equal(t, rpc.StateDialling, activity(transport).Connections[0].State)

		close(release)
		require.NoError(t, <-done)
		assert.Equal(t, rpc.StateConnected, activity(transport).Connections[0].State)
		assert.Contains(t, activity(transport).Connections[0].Error, "refused")
	})
}

func TestActivityCallsAConnectionSilentOnlyWhileAnotherAnswers(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 2)
		transport := h.Transport()
		states := func() (states []rpc.ConnectionState) {
			for _, c := range activity(transport).Connections {
				states = append(states, c.State)
			}
			return states
		}
		first, second := h.Nodes[0].Silence(), h.Nodes[1].Silence()
		wait := concurrently(4, func(int) error { return chunked().do(t.Context(), transport) })
		time.Sleep(10 * time.Second)
		assert.Equal(t, []rpc.ConnectionState{rpc.StateConnected, rpc.StateConnected}, states())

		second()
		time.Sleep(400 * time.Millisecond)
		assert.Equal(t, []rpc.ConnectionState{rpc.StateSilent, rpc.StateConnected}, states())

		first()
		require.NoError(t, wait())
		time.Sleep(400 * time.Millisecond)
		assert.Equal(t, []rpc.ConnectionState{rpc.StateConnected, rpc.StateConnected}, states())
	})
}

func TestOnWireLeavesOutTheWaitForACredit(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Options.Credits = 1
		h, transport := start(t, config)
		h.Inject(harness.DelayReply(time.Second), harness.Trigger{Times: 2})
		began := time.Now()
		require.NoError(t, concurrently(2, func(int) error {
			result, err := transport.RoundTrip(t.Context(), &chunked().Call)
			assert.Equal(t, time.Second, result.OnWire)
			return err
		})())
		assert.Equal(t, 2*time.Second, time.Since(began))
	})
}
