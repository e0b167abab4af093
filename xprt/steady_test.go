package xprt_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// allocations counts, by the profile, those made in package xprt or in anything that it calls.
// testing.AllocsPerRun would count the server's too.
func allocations() (n int64) {
	runtime.GC()
	runtime.GC() // The profile lags by up to two collections.
	size, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, size+100)
	size, _ = runtime.MemProfile(records, true)
	for _, record := range records[:size] {
		frames := runtime.CallersFrames(record.Stack())
		for more := true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.Contains(frame.Function, "nfsrdma/xprt.") {
				n += record.AllocObjects
				break
			}
		}
	}
	return n
}

// The calls are not traced, so this also shows that the trace allocates nothing while it is off.
func TestSteadyFRMRCallsNeitherAllocateNorBlock(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	eachRig(t, func(t *testing.T, config harness.Config) {
		h, transport := start(t, config)
		calls := []*echo{newEcho(0, 10, 0), newEcho(0, 8193, 0), newEcho(8192, 0, 0)}
		const rounds = 200
		run := func() {
			for range rounds {
				for _, call := range calls {
					require.NoError(t, call.do(t.Context(), transport))
				}
			}
		}
		run()
		allocated, blocked := allocations(), h.Device.Stats().BlockingVerbs
		run()
		allocated, blocked = allocations()-allocated, h.Device.Stats().BlockingVerbs-blocked
		if config.Options.MemReg == reg.Register {
			assert.GreaterOrEqual(t, allocated, int64(rounds), "the count sees the regions that REGISTER makes")
			assert.GreaterOrEqual(t, blocked, uint64(rounds))
			return
		}
		// The runtime refills its own caches of goroutines and waiters now and then, so this is an average.
		assert.Zero(t, allocated/rounds, "%d allocations in %d rounds", allocated, rounds)
		assert.Zero(t, blocked)
	})
}
