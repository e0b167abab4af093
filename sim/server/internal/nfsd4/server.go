// Package nfsd4 offers a memfs.FS as versions 4.1 and 4.2 of the NFS program.
//
// A lease or a grace period is found to be over by the call that it matters to. Only callbacks have goroutines, and only
// recalls have timers.
package nfsd4

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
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
	NoDelegations     bool
}

// A Server is the version 4 state of one node.
type Server struct {
	config      Config
	fs          *memfs.Node
	owner       []byte
	unsupported [nfs4.NumOps]bool

	operations                      [nfs4.NumOps]atomic.Uint64
	compounds, replays, reusedSlots atomic.Uint64

	calling sync.WaitGroup
	// changing is held shared by each operation that changes a file, and exclusively by LOCK. So a WRITE whose stateid was
	// good when it began cannot land after its lock has gone to another. It is taken before mu.
	changing sync.RWMutex

	// mu guards the rest, and all clients, sessions, slots and states. It is taken before the file system's lock.
	mu       sync.Mutex
	lastID   uint64 // Clients, sessions and states share one series, from a random start, which a reboot continues.
	clients  map[nfs4.ClientID]*client
	sessions map[nfs4.SessionID]*session
	files    map[nfs3.Handle]*file
	recovery recovery
	// These are counts for Stats.
	callbacks                         map[string]uint64
	delegated, overdue, acceptedFlaws uint64
}

// New returns a server that has no clients, and so no grace period.
func New(fs *memfs.Node, config Config) *Server {
	s := &Server{
		config: config, fs: fs, owner: fmt.Appendf(nil, "nfsrdma-sim-%016x", rand.Uint64()), lastID: rand.Uint64() >> 1,
		clients: map[nfs4.ClientID]*client{}, sessions: map[nfs4.SessionID]*session{},
		files: map[nfs3.Handle]*file{}, recovery: recovery{records: map[string]bool{}}, callbacks: map[string]uint64{},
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
		// A client that may not know of a lost lock must not reclaim it, since another may have held it since (RFC 8881 §8.4.2.1).
		if c.revocationFlags()&nfs4.AdminStateRevoked != 0 {
			s.recovery.forget(c.owner)
		}
		s.dropState(c)
	}
	s.recovery.start(s.config.Grace, s.config.FullGrace)
}

// Wait waits for the callbacks to end, which they do with their connections.
func (s *Server) Wait() {
	s.mu.Lock()   // Whoever found a connection up has started its callback by now.
	s.mu.Unlock() //nolint:staticcheck // The lock is only a barrier.
	s.calling.Wait()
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
	Operations                                map[string]uint64
	Compounds, Replays, ReusedSlots           uint64
	Clients, Sessions, Opens                  int
	Locks, LockStateids, Delegations, Revoked int
	Callbacks                                 map[string]uint64
	Delegated, Overdue, AcceptedFlaws         uint64
}

// Stats returns the counts as they are now.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{
		Operations: map[string]uint64{}, Compounds: s.compounds.Load(), Replays: s.replays.Load(),
		ReusedSlots: s.reusedSlots.Load(), Clients: len(s.clients), Sessions: len(s.sessions),
		Callbacks: maps.Clone(s.callbacks), Delegated: s.delegated, Overdue: s.overdue, AcceptedFlaws: s.acceptedFlaws,
	}
	for op := range nfs4.NumOps {
		if n := s.operations[op].Load(); n > 0 {
			stats.Operations[op.String()] = n
		}
	}
	for _, c := range s.clients {
		stats.Revoked += len(c.revoked)
	}
	held := map[kind]int{}
	for _, f := range s.files {
		for st := range f.states {
			held[st.kind]++
		}
		for _, set := range f.locks {
			stats.Locks += len(set)
		}
	}
	stats.Opens, stats.LockStateids, stats.Delegations = held[openState], held[lockState], held[delegationState]
	return stats
}
