//go:build fuse && linux

package integration

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

var (
	concurrentSeed = flag.Uint64("concurrent.seed", 1, "the seed of the concurrent work and its faults")
	concurrentTime = flag.Duration("concurrent.time", 16*time.Second, "how long the concurrent work runs on each version, at the least")
)

const (
	// programsPerMount is how many processes each workload has on each mount.
	programsPerMount = 3
	// concurrentHangLimit turns a hang into a failure. It is no measure of speed.
	concurrentHangLimit = time.Minute
)

func TestConcurrentProgramsOnTwoMountsSurviveFaults(t *testing.T) {
	for name, allowOther := range map[string]bool{"one user": false, "allow_other": true} {
		for _, version := range []nfs.Version{nfs.Version3, nfs.Version42} {
			t.Run(fmt.Sprintf("%s/%s", name, version), func(t *testing.T) {
				t.Logf("seed %d", *concurrentSeed)
				newCluster(t, version, allowOther).run(*concurrentTime / 2)
			})
		}
	}
}

// A cluster is a server, two mounts of it, and the programs that work on them.
type cluster struct {
	t          *testing.T
	allowOther bool
	server     *faultyServer
	mounts     [2]*fixture.MountPoint
	programs   []*program
	generators uint64
	// direct sees what the server holds. It caches nothing, and is not subject to pauses.
	direct *nfs.Client
	events eventCounts
}

func newCluster(t *testing.T, version nfs.Version, allowOther bool) *cluster {
	c := &cluster{t: t, allowOther: allowOther}
	device := fixture.Device(t, hca.Config{})
	c.server = newFaultyServer(&c.events)
	t.Cleanup(func() { assert.NoError(t, c.server.Close()) })
	rdma, err := c.server.ListenRDMA(device, anyLoopbackPort)
	require.NoError(t, err)
	tcp, err := c.server.ListenTCP(anyLoopbackPort)
	require.NoError(t, err)

	source, ports := "127.0.0.1:"+server.Export, "mountport="+portOf(t, tcp)+",port="
	c.direct = fixture.Mount(t, source, fixture.Options(t, ports+portOf(t, tcp)+",proto=tcp"))
	require.NoError(t, c.direct.Chmod(t.Context(), ".", 0o777))
	// Small WRITEs make a file of modest size take several, and a COMMIT.
	options := ports + portOf(t, rdma) + ",wsize=16384,vers=" + string(version)
	if allowOther {
		options += ",allow_other"
	}
	for i := range c.mounts {
		c.mounts[i] = fixture.MountFUSE(t, source, options)
		c.mounts[i].SetHangLimit(*concurrentTime + 5*time.Minute)
	}
	return c
}

// A workload is one kind of work, with its model of what the server should hold.
type workload interface {
	// round has the programs do some work, and checks the outcome.
	round() error
	// audit checks once more, after the last reboot, all that was acknowledged.
	audit() error
}

// run works for at least d, and until every fault has fired and every kind of work has been checked.
func (c *cluster) run(d time.Duration) {
	workloads := []workload{
		&appendWork{team: c.newTeam("append", 0)},
		&nameWork{team: c.newTeam("name", 0), exists: map[string]bool{}},
		&rewriteWork{team: c.newTeam("whole", 0), maxSize: 100_000},
		// The kernel takes a while to drop the pages of a large file, and drops those at its end last.
		&rewriteWork{team: c.newTeam("tail", 16*fixture.MiB), maxSize: 6000},
	}
	ctx, stop := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	for _, w := range workloads {
		running.Go(func() {
			for ctx.Err() == nil && assert.NoError(c.t, w.round()) {
			}
		})
	}
	signals, random := c.random(), c.random()
	running.Go(func() { c.sendHandledSignals(ctx, signals) })
	for end := time.Now().Add(d); !c.t.Failed() && time.Now().Before(end.Add(concurrentHangLimit)); {
		if c.injectFaults(random); time.Now().After(end) && len(c.missedGoals()) == 0 {
			break
		}
	}
	stop()
	running.Wait()
	c.t.Log(&c.events)
	if c.t.Failed() {
		return
	}
	assert.Empty(c.t, c.missedGoals(), "these never happened")
	stats := c.server.Stats()
	assert.Zero(c.t, stats.ReusedSlots)
	assert.Positive(c.t, stats.DuplicateHits+stats.Replays, "no call was sent again after it had run")
	c.server.reboot()
	for _, w := range workloads {
		assert.NoError(c.t, w.audit())
	}
}

// random returns a new generator, which depends on the seed and on how many came before it.
func (c *cluster) random() *rand.Rand {
	c.generators++
	return rand.New(rand.NewPCG(*concurrentSeed, c.generators))
}

func (c *cluster) missedGoals() []string {
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	return slices.DeleteFunc(slices.Concat(faultGoals, workGoals()), func(g string) bool { return c.events.n[g] > 0 })
}

// eventCounts counts the faults that have fired and the work that has been checked.
type eventCounts struct {
	mu sync.Mutex
	n  map[string]int
}

func (e *eventCounts) add(event string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.n == nil {
		e.n = map[string]int{}
	}
	e.n[event]++
}

func (e *eventCounts) String() (text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range slices.Sorted(maps.Keys(e.n)) {
		text += fmt.Sprintf("\n%7d %s", e.n[event], event)
	}
	return text
}
