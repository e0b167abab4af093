package redial

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// pathRelogInterval is short, because nothing else in the log would show that a path which was back has failed again.
const pathRelogInterval = 5 * time.Second

// A path is an [rpc.Path], and what is known of it.
type path struct {
	rpc.Path
	index  int
	server rpc.ServerID
	// refusals is for what Config.Admit says. It has a log of its own, so that an earlier outage cannot hide it.
	outages, refusals outageLog
	// admitted is whether a connection on this path has ever passed Config.Admit.
	admitted atomic.Bool
	// refused is whether the latest dial ended in a refusal by Config.Admit.
	refused         atomic.Bool
	replies, losses atomic.Uint64
	// shortTimeouts counts the dials that have missed spareTimeout since one was given longer.
	shortTimeouts atomic.Int32
	// failure is why the latest dial failed or the latest connection ended.
	failure atomic.Pointer[error]
}

// A PathError is why one path could not be connected.
type PathError struct {
	Path rpc.Path
	Err  error
}

func (e *PathError) Error() string { return e.Path.String() + ": " + e.Err.Error() }
func (e *PathError) Unwrap() error { return e.Err }

// spares is a queue of the paths that no lane has.
type spares struct {
	// perLane is how many spares each lane must try for all of them to have been tried. It never changes.
	perLane int

	mu    sync.Mutex
	paths []*path
}

func sparesPerLane(paths, lanes int) int { return (paths - 1) / lanes }

// exchange takes the spare that has waited longest, and puts failed at the end of the queue. With no spares it returns
// failed.
func (s *spares) exchange(failed *path) *path {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paths = append(s.paths, failed)
	next := s.paths[0]
	s.paths = s.paths[1:]
	return next
}

// assignPaths makes the lanes, and deals the paths out to them in turn.
func (t *Transport) assignPaths() {
	servers := map[string]rpc.ServerID{}
	for _, p := range t.config.Paths {
		if servers[p.Server] == 0 {
			servers[p.Server] = rpc.ServerID(len(servers) + 1)
		}
		logger := t.config.Logger.With("path", p.String())
		t.paths = append(t.paths, &path{
			Path: p, index: len(t.paths), server: servers[p.Server],
			outages:  outageLog{logger: logger, downMessage: "path down, still trying", upMessage: "path up", afterUp: pathRelogInterval},
			refusals: outageLog{logger: logger, downMessage: "path left out, still trying", upMessage: "path taken in"},
		})
	}
	if len(servers) == 1 { // So a wrapper that makes its own Result, with no Server, agrees with the transport.
		for _, p := range t.paths {
			p.server = 0
		}
	}
	paths, lanes := t.paths, max(t.config.Lanes, 1)
	for i := range lanes {
		t.lanes = append(t.lanes, &lane{
			transport: t, index: i, path: paths[i%len(paths)], wanted: make(chan struct{}, 1), pathWorks: make(chan struct{}, 1),
		})
	}
	t.spares.paths = slices.Clone(paths[min(lanes, len(paths)):])
	t.spares.perLane = sparesPerLane(len(paths), lanes)
}

// logDown logs a failure on p. It is the server's too if no other connection is left, and no spare.
func (t *Transport) logDown(p *path, cause error) {
	others := t.redundant && t.anyLive() || t.spares.perLane > 0
	if isRefusal(cause) {
		p.refusals.down(cause)
	} else if others || t.multipath {
		p.outages.down(cause)
	}
	if !others {
		t.outages.down(cause)
	}
}

func (t *Transport) logUp(c *connection) {
	if c.path.outages.up(); !c.unadmitted {
		c.path.refusals.up()
	}
	t.outages.up()
}

// Paths implements [rpc.PathReporter].
func (t *Transport) Paths() (stats []rpc.PathStats) {
	index := map[*path]int{}
	for _, l := range t.lanes {
		p, c, _ := l.state()
		if _, seen := index[p]; !seen {
			index[p] = len(stats)
			stats = append(stats, rpc.PathStats{Server: p.Server, Local: p.Local, Replies: p.replies.Load(), Losses: p.losses.Load()})
		}
		s := &stats[index[p]]
		s.Connections++
		if c != nil && c.path == p {
			s.Device = c.Device()
		}
		if c.live() {
			s.Live++
		} else if failure := p.failure.Load(); failure != nil {
			s.Error = (*failure).Error()
		}
	}
	return stats
}
