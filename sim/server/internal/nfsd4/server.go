// Package nfsd4 offers a memfs.FS as versions 4.1 and 4.2 of the NFS program.
//
// It has no goroutine and no timer: a lease or a grace period is found to be over by the call that it matters to.
package nfsd4

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// Config is the part of server.Config that concerns version 4, with its defaults filled in.
type Config struct {
	Minor1, Minor2    bool
	Unsupported       []string
	MaxPayload, Slots int
	Lease, Grace      time.Duration
	FullGrace         bool
}

// A Server is the version 4 state of one node.
type Server struct {
	config      Config
	fs          *memfs.Node
	owner       []byte
	unsupported [nfs4.NumOps]bool

	operations                      [nfs4.NumOps]atomic.Uint64
	compounds, replays, reusedSlots atomic.Uint64

	// mu guards the rest, and all clients, sessions, slots and opens. It is taken before the file system's lock.
	mu       sync.Mutex
	lastID   uint64 // Clients, sessions and opens share one series, from a random start, which a reboot continues.
	clients  map[nfs4.ClientID]*client
	sessions map[nfs4.SessionID]*session
	recovery recovery
}

// New returns a server that has no clients, and so no grace period.
func New(fs *memfs.Node, config Config) *Server {
	s := &Server{
		config: config, fs: fs, owner: fmt.Appendf(nil, "nfsrdma-sim-%016x", rand.Uint64()), lastID: rand.Uint64() >> 1,
		clients: map[nfs4.ClientID]*client{}, sessions: map[nfs4.SessionID]*session{},
		recovery: recovery{records: map[string]bool{}},
	}
	for op := range nfs4.NumOps {
		s.unsupported[op] = !op.Known() || slices.Contains(config.Unsupported, op.String())
	}
	return s
}

// Program returns the RPC program. Sessions take the place of the duplicate request cache.
func (s *Server) Program() svc.Program {
	return svc.Program{Number: nfs4.Program, Version: nfs4.Version, Serve: s.serve, NonBlocking: true}
}

func (s *Server) newID() uint64 {
	s.lastID++
	return s.lastID
}

// Reboot loses all state but the recovery records, and starts a grace period.
func (s *Server) Reboot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		s.dropState(c)
	}
	s.recovery.start(s.config.Grace, s.config.FullGrace)
}

// ExpireLeases drops every client, and returns how many there were.
func (s *Server) ExpireLeases() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := len(s.clients)
	for _, c := range s.clients {
		s.destroy(c)
	}
	return n
}

// Stats is the part of server.Stats that concerns version 4.
type Stats struct {
	Operations                      map[string]uint64
	Compounds, Replays, ReusedSlots uint64
	Clients, Sessions, Opens        int
}

// Stats returns the counts as they are now.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{
		Operations: map[string]uint64{}, Compounds: s.compounds.Load(), Replays: s.replays.Load(),
		ReusedSlots: s.reusedSlots.Load(), Clients: len(s.clients), Sessions: len(s.sessions),
	}
	for op := range nfs4.NumOps {
		if n := s.operations[op].Load(); n > 0 {
			stats.Operations[op.String()] = n
		}
	}
	for _, c := range s.clients {
		stats.Opens += len(c.opens)
	}
	return stats
}
