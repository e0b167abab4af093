package xprt_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func invalidatedWindows() harness.Config {
	config := withWindows(0)
	config.Options.RemoteInvalidation = true
	return config
}

func TestServerInvalidatesWindowsWhenInvited(t *testing.T) {
	h, transport := start(t, invalidatedWindows())
	copyThrough(t, h, random(4<<20))
	assert.EqualValues(t, 8, h.Device.Stats().RemoteInvalidations)
	assert.Zero(t, h.Device.Stats().LocalInvalidations)

	require.NoError(t, chunked().do(t.Context(), transport))
	assert.EqualValues(t, 2, h.Device.Stats().LocalInvalidations, "the server leaves a call with two keys alone")
}

func TestCancelNeverInvalidatesAWindowThatTheServerMay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := invalidatedWindows()
		log := logTo(&config)
		h, transport := start(t, config)
		file, handles := put(t, h.Client(), random(1<<16)), h.Client().Handles()
		const readers, reads = 4, 50
		// The replies come from just before to just after the 21 ms at which a read gives up.
		delays := rand.New(rand.NewPCG(1, 0))
		for range readers * reads {
			h.Inject(harness.DelayReply(time.Duration(19+delays.IntN(5))*time.Millisecond), harness.Trigger{Procedure: "READ"})
		}
		mine := bytes.Repeat([]byte("mine"), 1<<14)
		require.NoError(t, concurrently(readers, func(int) error {
			buffer := transport.(rpc.Lender).Lend(len(mine))
			defer transport.(rpc.Lender).Reclaim(buffer)
			for range reads {
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				if _, err := handles.Read(ctx, file, buffer, 0); err != nil {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
				cancel()
				copy(buffer, mine)
				time.Sleep(5 * time.Millisecond)
				assert.True(t, bytes.Equal(mine, buffer), "the server wrote after the call had returned")
			}
			return nil
		})())
		assert.Greater(t, h.Stats().Reconnects, uint64(10))
		assert.Greater(t, h.Device.Stats().RemoteInvalidations, uint64(10))
		assert.Zero(t, h.Device.Stats().LocalInvalidations)
		assert.Zero(t, log.count("\n"), "a cancellation is not the server's fault")
	})
}

func TestCancelOfAnInlineCallSparesAConnectionWithRemoteInvalidation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, transport := start(t, invalidatedWindows())
		h.Inject(harness.DelayCall(time.Second), harness.Trigger{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, newEcho(0, 8, 0).do(ctx, transport), context.DeadlineExceeded)
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Zero(t, h.Stats().Reconnects)
	})
}

func TestUninvitedInvalidationEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := withWindows(0)
		log := logTo(&config)
		h, transport := start(t, config)
		h.Inject(harness.AtServer("invalidate uninvited", func(x *harness.Exchange) {
			reply := x.Run()
			reply.Invalidate = verbs.Key(x.Call.Writes[0][0].Handle)
			x.Send(reply)
		}), harness.Trigger{})
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.EqualValues(t, 1, h.Stats().Reconnects)
		assert.Equal(t, 1, log.count("without being invited"))
	})
}
