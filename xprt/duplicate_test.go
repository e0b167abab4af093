package xprt_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A repeatingDevice delivers every completion a second time, after lag others.
type repeatingDevice struct {
	verbs.Device
	lag     int
	repeats atomic.Int64
}

func (d *repeatingDevice) CreateCQ(config verbs.CQConfig) (verbs.CompletionQueue, error) {
	handle := config.Handle
	var delivered []verbs.Completion
	config.Handle = func(completions []verbs.Completion) {
		for i := range completions {
			handle(completions[i : i+1])
			if delivered = append(delivered, completions[i]); len(delivered) > d.lag {
				handle(delivered[:1])
				delivered = delivered[1:]
				d.repeats.Add(1)
			}
		}
	}
	return d.Device.CreateCQ(config)
}

func TestCompletionThatArrivesTwiceIsIgnored(t *testing.T) {
	const callers, calls = 4, 100
	for _, lag := range []int{0, 1, 3, 50} {
		t.Run(fmt.Sprint("lag=", lag), func(t *testing.T) {
			eachBubble(t, func(t *testing.T, config harness.Config) {
				// This server invalidates no key, so that the client's own invalidations complete too.
				config.Server.Personality, config.Options.Credits = server.RFC5666, callers
				h := harness.New(t, config)
				h.Server.Handle(echoProcedure.Program, echoProcedure.Version, serveEcho)
				device, options := &repeatingDevice{Device: h.Device, lag: lag}, h.Options()
				options.Device = device
				transport, err := nfsrdma.Dial(t.Context(), "127.0.0.1", echoProcedure.Program, echoProcedure.Version, options)
				require.NoError(t, err)
				defer transport.Close()

				require.NoError(t, concurrently(callers, func(i int) error {
					return repeat(t.Context(), transport, newEcho(i, 8192+i, 0), calls)
				})())
				stats, _ := nfsrdma.StatsOf(transport)
				assert.Zero(t, stats.Reconnects)
				assert.Zero(t, stats.DroppedReplies)
				assert.Empty(t, h.Device.Exposed())
				assert.Greater(t, device.repeats.Load(), int64(callers*calls-lag-1))
			})
		})
	}
}
