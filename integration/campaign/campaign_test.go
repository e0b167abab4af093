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
	c.playAll(t, harness.IWARP, 1)
	// Here synctest finds a goroutine that outlives its seed.
	c.playAll(t, harness.InProcess, runtime.GOMAXPROCS(0))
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

// playAll plays the seeds that use link, so many at once.
func (c *campaign) playAll(t *testing.T, link harness.Link, atOnce int) {
	var playing errgroup.Group
	playing.SetLimit(atOnce)
	for i := range c.seeds {
		if r := (&run{scenario: c.scenario(*first + i)}); r.config.Link == link {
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
	c.reached[failedCall] += int(r.failures.Load())
	if h := r.harness.Load(); h != nil {
		c.reached[immediateCall] += int(h.Server.Stats().ImmediateCalls)
	}
	for _, event := range r.events() {
		c.reached[event.Fault]++
	}
}

const (
	cancelledRead = "a read that was cancelled"
	failedCall    = "a call that a lie failed"
	immediateCall = "a call that the server answered on its completion path"
)

// goals lists what a full campaign must reach.
func goals() []string {
	all := []string{cancelledRead, failedCall}
	for _, fault := range slices.Concat(harness.Survivable(), lies) {
		all = append(all, fault.String())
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
