package campaign

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// A seed has hung after so long on the real clock, or on that of synctest.
const realPatience, fakePatience = time.Minute, 24 * time.Hour

// A run is one playing of a scenario.
type run struct {
	*scenario
	harness                              atomic.Pointer[harness.Harness]
	cancelled, cancelledOpens, failures  atomic.Int32
	additions, lostLocks, cancelledLocks atomic.Int32

	mu sync.Mutex
	// excused holds the causes of the harness's Reruns that have excused a refusal, by their index.
	excused map[int]harness.RerunCause
}

func (r *run) start(t *testing.T) {
	watchdog := r.watch(realPatience)
	t.Cleanup(func() { // It runs after the harness's checks, which log the faults.
		if watchdog.Stop(); t.Failed() {
			t.Log(r.scenario)
		}
	})
	if r.config.Link == harness.IWARP {
		r.play(t)
		return
	}
	synctest.Test(t, func(t *testing.T) {
		watchdog := r.watch(fakePatience)
		t.Cleanup(func() { watchdog.Stop() })
		r.play(t)
	})
}

func (r *run) play(t *testing.T) {
	h := harness.New(t, r.config)
	r.harness.Store(h)
	shared, err := h.Client().OpenFile(t.Context(), sharedName, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	require.NoError(t, err)
	_, err = shared.WriteAt([]byte{0}, int64(r.workers*r.span))
	require.NoError(t, err)
	require.NoError(t, shared.Close())

	workers := make([]*worker, r.workers)
	for i := range workers {
		workers[i] = newWorker(t.Context(), r, i)
	}
	sharing := newSharing(t, r)
	h.Chaos(r.chaos)
	wait := sharing.begin(t)
	together(t, workers, (*worker).work)
	wait()
	h.Chaos(harness.Chaos{})
	if !t.Failed() {
		r.checkState(t)
		for _, node := range h.Nodes {
			node.Reboot()
		}
		together(t, workers, (*worker).audit)
		sharing.audit(t)
	}
}

func together(t *testing.T, workers []*worker, do func(*worker) error) {
	var running sync.WaitGroup
	for _, w := range workers {
		running.Go(func() {
			if err := do(w); err != nil {
				t.Errorf("worker %s: %v\nits steps:\n\t%s", w.home, err, strings.Join(w.journal, "\n\t"))
			}
		})
	}
	running.Wait()
}

// watch ends the process after d, with every goroutine's stack: what has hung cannot be cleaned up.
func (r *run) watch(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() {
		var log strings.Builder
		for _, event := range r.events() {
			fmt.Fprintf(&log, "\n\t%v", event)
		}
		debug.SetTraceback("all")
		panic(fmt.Sprintf("hung for %v\n%v\nfaults fired:%s", d, r.scenario, &log))
	})
}

func (r *run) events() []harness.Event {
	if h := r.harness.Load(); h != nil {
		return h.Fired()
	}
	return nil
}

// claimRerun reports whether one of procedures has run twice since the harness had so many Reruns, for a cause that the
// client could not avoid. Each rerun can be claimed once.
func (r *run) claimRerun(since int, procedures []string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, rerun := range r.harness.Load().Reruns() {
		avoidable := rerun.Cause == harness.OtherPort && r.keepsItsPort()
		if i >= since && r.excused[i] == "" && !avoidable && slices.Contains(procedures, rerun.Procedure) {
			r.excused[i] = rerun.Cause
			return true
		}
	}
	return false
}

// fired counts the firings of any of faults.
func (r *run) fired(faults ...harness.Fault) (n int) {
	for _, event := range r.events() {
		if slices.ContainsFunc(faults, func(f harness.Fault) bool { return f.String() == event.Fault }) {
			n++
		}
	}
	return n
}
