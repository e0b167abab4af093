package campaign

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// fullCampaign is enough seeds to reach everything.
const fullCampaign = 500

var (
	seeds = flag.Uint64("seeds", fullCampaign, "how many seeds to run")
	first = flag.Uint64("first", 0, "the first seed")
)

func TestFileWorkSurvivesFaults(t *testing.T) {
	c := playCampaign(t, *seeds, newScenario)
	if c.ran >= fullCampaign {
		for _, goal := range goals() {
			assert.Positive(t, c.reached[goal], "the campaign never reached: %s", goal)
			t.Logf("%7d %s", c.reached[goal], goal)
		}
	}
}

// A server whose calls can be given faults takes none of its fast paths, so those need seeds of their own.
func TestFileWorkSurvivesAdapterFaultsOnTheServersFastPath(t *testing.T) {
	const share = 5
	c := playCampaign(t, (*seeds+share-1)/share, newFastPathScenario)
	if c.ran >= fullCampaign/share {
		for _, goal := range []string{immediateCall, harness.CutLink().String(), harness.StallRequest().String()} {
			assert.Positive(t, c.reached[goal], "the campaign never reached: %s", goal)
		}
	}
}

func playCampaign(t *testing.T, seeds uint64, scenario func(seed uint64) *scenario) *campaign {
	c := &campaign{seeds: seeds, scenario: scenario, reached: map[string]int{}}
	// The harness looks for leaks in the whole process, so seeds with sockets run alone.
	c.playAll(t, false, 1)
	// Here synctest finds a goroutine that outlives its seed.
	c.playAll(t, true, runtime.GOMAXPROCS(0))
	return c
}

// A campaign counts what its seeds have reached.
type campaign struct {
	seeds    uint64
	scenario func(seed uint64) *scenario

	mu      sync.Mutex
	ran     int
	reached map[string]int
}

// playAll plays the seeds that may run in parallel, or else the others, so many at once.
func (c *campaign) playAll(t *testing.T, parallel bool, atOnce int) {
	var playing errgroup.Group
	playing.SetLimit(atOnce)
	for i := range c.seeds {
		r := &run{scenario: c.scenario(*first + i), excused: map[int]harness.RerunCause{}}
		if r.config.Parallel == parallel {
			playing.Go(func() error {
				t.Run(fmt.Sprint("seed=", r.seed), func(t *testing.T) {
					defer c.tally(r)
					r.start(t)
				})
				return nil
			})
		}
	}
	require.NoError(t, playing.Wait())
}

func (c *campaign) tally(r *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ran++
	c.reached[r.adapter()]++
	c.reached[r.config.Server.Personality.String()]++
	c.reached[cancelledRead] += int(r.cancelled.Load())
	c.reached[versionTrait(r.config.Options.Version, r.config.Link, r.config.Nodes > 1)]++
	if r.version4() {
		c.reached[cancelledOpen] += int(r.cancelledOpens.Load())
	}
	c.reached[addition] += int(r.additions.Load())
	c.reached[lostLock] += int(r.lostLocks.Load())
	c.reached[cancelledLock] += int(r.cancelledLocks.Load())
	c.reached[failedCall] += int(r.failures.Load())
	for _, cause := range r.excused {
		c.reached[refusedRerun+string(cause)]++
	}
	for _, event := range r.events() {
		c.reached[event.Fault]++
	}
	if r.config.MaxStall > 0 {
		c.reached[boundedStalls]++
	}
	if h := r.harness.Load(); h != nil {
		c.tallyServers(r, h.Nodes)
		c.tallyAdapters(r, h)
	}
}

func (c *campaign) tallyServers(r *run, nodes []*harness.Node) {
	writers := 0
	for _, node := range nodes {
		stats := node.Server.Stats()
		c.reached[immediateCall] += int(stats.ImmediateCalls)
		c.reached[replayedCall] += int(stats.Replays)
		c.reached[delegation] += int(stats.Delegated)
		for name, n := range stats.Callbacks {
			c.reached[name] += int(n)
		}
		writers += int(min(stats.NFS["WRITE"], 1))
	}
	if writers > 1 {
		c.reached[clusterTrait(r.config.Link, r.config.Options.SpreadWrites, r.config.Server.Verifier != 0)]++
	}
}

func (c *campaign) tallyAdapters(r *run, h *harness.Harness) {
	devices := []*hca.Device{h.Device}
	if h.Host != nil {
		devices = h.Host.Devices()
	}
	for _, device := range devices {
		stats := device.Stats()
		c.reached[refusedPin] += int(stats.RefusedPins)
		c.reached[refusedQueue] += int(stats.RefusedQueues)
		if r.config.Profile.FastRegistration == verbs.MemoryWindows {
			c.reached[invalidatedWindow] += int(stats.RemoteInvalidations)
		}
	}
}

const (
	cancelledRead     = "a read that was cancelled"
	cancelledOpen     = "an open of version 4 that was cancelled"
	cancelledLock     = "a lock that was cancelled"
	addition          = "an addition under a lock"
	lostLock          = "a lock that was lost"
	delegation        = "a delegation"
	replayedCall      = "a call that a session's slot answered"
	failedCall        = "a call that a lie failed"
	immediateCall     = "a call that the server answered on its completion path"
	refusedPin        = "memory that could not be pinned"
	refusedQueue      = "a queue that could not be made"
	invalidatedWindow = "a window that the server invalidated"
	boundedStalls     = "a seed with a bound on stalls"
	refusedRerun      = "a change of names that was refused when it ran again "
)

// goals lists what a full campaign must reach.
func goals() []string {
	all := []string{cancelledRead, failedCall, refusedPin, refusedQueue, invalidatedWindow, boundedStalls}
	all = append(all, cancelledOpen, replayedCall, addition, lostLock, cancelledLock, lateWrite, delegation, "CB_RECALL", "CB_NOTIFY_LOCK")
	faults := slices.Concat(harness.Survivable(), lies, []harness.Fault{harness.DelayHandshake(slowHandshake)})
	for _, fault := range slices.Concat(faults, callbackFaults, revocations, pathFaults(harness.InProcess, 2)) {
		all = append(all, fault.String())
	}
	for _, cause := range []harness.RerunCause{harness.OtherNode, harness.Rebooted} {
		all = append(all, refusedRerun+string(cause))
	}
	for _, link := range links {
		for _, version := range versions {
			all = append(all, versionTrait(version, link, false), versionTrait(version, link, true))
		}
		for _, spread := range []bool{false, true} {
			all = append(all, clusterTrait(link, spread, false), clusterTrait(link, spread, true))
		}
	}
	for _, personality := range personalities {
		all = append(all, personality.String())
	}
	for _, p := range profiles {
		for _, mode := range p.modes() {
			for _, link := range links {
				all = append(all, adapterTrait(p.name, mode, link))
			}
		}
	}
	return all
}
