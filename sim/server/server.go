package server

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/nfsd"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/nfsd4"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A Server serves one export on any number of listeners. Its methods may be called concurrently.
type Server struct {
	config     Config
	fs         *memfs.Node
	dispatcher *svc.Dispatcher
	v4         *nfsd4.Server

	connections atomic.Uint64
	open        atomic.Int64
	immediate   atomic.Uint64
	reboots     atomic.Uint64
	accepting   sync.WaitGroup

	// mu is held while connections end, which keeps new ones out meanwhile. A connection never takes it.
	mu        sync.Mutex
	closed    bool
	listeners []io.Closer
	// ctx is the context of the current connections. closeConns cancels it, and serving waits until they have ended.
	ctx        context.Context
	closeConns context.CancelFunc
	serving    sync.WaitGroup
}

// New returns a server that does not listen yet.
func New(config Config) *Server { return NewCluster(config)[0] }

// NewCluster returns a server for each config. These nodes serve one export, whose MaxBytes is that of the first, and
// a handle from one works at all. Each has its own listeners, write verifier, duplicate request cache and [Stats], and
// must be closed. In version 4 each has its own server owner, clients, locks and grace period, but
// a change at one recalls the delegations of all.
//
// Every node sees a WRITE at once. But one that is UNSTABLE becomes stable only by a COMMIT at the node that took it,
// and until then the [Server.Reboot] of that node, and of no other, loses it.
func NewCluster(configs ...Config) []*Server {
	if len(configs) == 0 {
		return nil
	}
	fs := memfs.New(uint64(configs[0].withDefaults().MaxBytes))
	nodes := make([]*Server, len(configs))
	for i, config := range configs {
		nodes[i] = newNode(fs, config.withDefaults())
	}
	return nodes
}

func newNode(fs *memfs.FS, config Config) *Server {
	s := &Server{
		config: config, fs: fs.NewNode(config.Verifier), dispatcher: svc.NewDispatcher(config.Personality == Ganesha),
	}
	s.ctx, s.closeConns = context.WithCancel(context.Background())
	s.v4 = nfsd4.New(s.fs, nfsd4.Config{
		Minor1: config.Versions&Version41 != 0, Minor2: config.Versions&Version42 != 0, Unsupported: config.Unsupported,
		MaxPayload: config.MaxPayload, Slots: config.Slots,
		Lease: config.Lease, Grace: config.Grace, FullGrace: config.FullGrace,
		NoDelegations: config.NoDelegations || config.Personality == Ganesha,
	})
	if config.Versions&Version3 != 0 {
		s.dispatcher.Register(nfsd.NFS(s.fs, config.MaxPayload))
	}
	if config.Versions&(Version41|Version42) != 0 {
		s.dispatcher.Register(s.v4.Program())
	}
	if !config.NoMount {
		s.dispatcher.Register(nfsd.Mount(fs, Export))
	}
	return s
}

// Root returns the file handle of the export, for clients that skip MOUNT.
func (s *Server) Root() []byte {
	root := s.fs.Root()
	return root.Bytes()
}

// Lookup returns the file handle of a name in a directory, or nil if there is no such file. It counts as no call.
func (s *Server) Lookup(dir []byte, name string) []byte {
	handle, _ := nfs3.NewHandle(dir) // One that is too long comes back empty, and finds nothing.
	r := s.fs.Lookup(memfs.User{}, nfs3.DirOp{Dir: handle, Name: name})
	if r.Status != nfs3.OK {
		return nil
	}
	return r.File.Bytes()
}

// Reboots counts the calls of [Server.Reboot].
func (s *Server) Reboots() uint64 { return s.reboots.Load() }

// Disconnect ends every connection and waits for the calls that are running. The server goes on listening, and
// forgets nothing.
func (s *Server) Disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disconnectLocked()
}

func (s *Server) disconnectLocked() {
	s.closeConns()
	s.serving.Wait()
	s.ctx, s.closeConns = context.WithCancel(context.Background())
}

// Reboot does what a power cut does, in no time. It ends every connection, empties the duplicate request cache,
// loses the data that was written UNSTABLE and not committed, and changes the write verifier.
// File handles, listeners and [Stats] survive.
//
// In version 4 it also loses all clients with their state, and with that any removed file that was still open.
// If a client is on record, a grace period begins.
func (s *Server) Reboot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disconnectLocked()
	s.dispatcher.Forget()
	s.v4.Reboot()
	s.fs.Crash()
	s.reboots.Add(1)
}

// Close ends the listeners and connections, and releases all that the server made on its devices.
// It does not close the devices.
func (s *Server) Close() (err error) {
	s.mu.Lock()
	s.closed = true
	for _, listener := range s.listeners {
		err = errors.Join(err, listener.Close())
	}
	s.listeners = nil
	s.disconnectLocked()
	s.mu.Unlock()
	s.accepting.Wait()
	s.v4.Wait()
	return err
}

// Stats counts what a server has done since [New].
type Stats struct {
	// Calls is how often each procedure has run, for procedure numbers below 256. Duplicates do not count.
	Calls map[rpc.Procedure]uint64
	// NFS is the part of Calls that is NFS version 3, by the RFC's names: "GETATTR", "WRITE" and so on.
	NFS map[string]uint64
	// DuplicateHits is the number of calls that the duplicate request cache answered.
	DuplicateHits uint64
	// ImmediateCalls is the number of RDMA calls that were answered on the completion path, without waking a worker.
	// Under [Config.Intercept] there are none.
	ImmediateCalls uint64
	// Connections is the number of connections that clients have asked for, and OpenConnections of those still open.
	Connections     uint64
	OpenConnections int

	// The rest describes version 4.

	// Operations is how often each operation has run, by the RFC's names. Replays do not count.
	Operations map[string]uint64
	// Compounds is the number of COMPOUND calls, and Replays of those that repeated their slot's last call.
	Compounds, Replays uint64
	// ReusedSlots counts the calls that had the slot and sequence number of a different call, where neither was a
	// SEQUENCE alone. A correct client makes none.
	ReusedSlots uint64
	// Clients, Sessions and Opens count what the server holds now. A client whose lease has run out is held until its
	// state is in another's way. If it has none, it is held until it calls again or a new client comes.
	Clients, Sessions, Opens int
	// Locks counts the ranges that are locked now, LockStateids the stateids of lock owners, Delegations those that are held,
	// and Revoked the stateids that have been revoked and not yet freed.
	Locks, LockStateids, Delegations, Revoked int
	// Delegated counts the delegations that have been given, and Overdue those that were revoked a lease after their recall.
	Delegated, Overdue uint64
	// Callbacks is how often each has been sent, repeats included: "CB_RECALL", "CB_RECALL_ANY", "CB_NOTIFY_LOCK", and
	// "flawed" for those of [Server.SendFlawedCallback].
	Callbacks map[string]uint64
	// AcceptedFlaws counts the flawed callbacks that a client should have refused, and answered with success.
	AcceptedFlaws uint64
}

// Stats returns the counts as they are now.
func (s *Server) Stats() Stats {
	v4 := s.v4.Stats()
	stats := Stats{
		Calls: s.dispatcher.Calls(), NFS: map[string]uint64{}, DuplicateHits: s.dispatcher.Hits(),
		Connections: s.connections.Load(), OpenConnections: int(s.open.Load()), ImmediateCalls: s.immediate.Load(),

		Operations: v4.Operations, Compounds: v4.Compounds, Replays: v4.Replays, ReusedSlots: v4.ReusedSlots,
		Clients: v4.Clients, Sessions: v4.Sessions, Opens: v4.Opens,
		Locks: v4.Locks, LockStateids: v4.LockStateids, Delegations: v4.Delegations, Revoked: v4.Revoked,
		Delegated: v4.Delegated, Overdue: v4.Overdue, Callbacks: v4.Callbacks, AcceptedFlaws: v4.AcceptedFlaws,
	}
	for p, n := range stats.Calls {
		if p.Program == nfs3.Program && p.Version == nfs3.Version {
			stats.NFS[nfs3.Proc(p.Number).String()] = n
		}
	}
	return stats
}
