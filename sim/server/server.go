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
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A Server serves one export on any number of listeners. Its methods may be called concurrently.
type Server struct {
	config     Config
	fs         *memfs.Node
	dispatcher *svc.Dispatcher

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
// must be closed.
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
	s.dispatcher.Register(nfsd.NFS(s.fs, config.MaxPayload))
	s.dispatcher.Register(nfsd.Mount(fs, Export))
	return s
}

// Root returns the file handle of the export, for clients that skip MOUNT.
func (s *Server) Root() []byte {
	root := s.fs.Root()
	return root.Bytes()
}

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
func (s *Server) Reboot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disconnectLocked()
	s.dispatcher.Forget()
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
	return err
}

// Stats counts what a server has done since [New].
type Stats struct {
	// Calls is how often each procedure has run, for procedure numbers below 256. Duplicates do not count.
	Calls map[rpc.Procedure]uint64
	// NFS is the part of Calls that is NFS, by the RFC's names: "GETATTR", "WRITE" and so on.
	NFS map[string]uint64
	// DuplicateHits is the number of calls that the duplicate request cache answered.
	DuplicateHits uint64
	// ImmediateCalls is the number of RDMA calls that were answered on the completion path, without waking a worker.
	// Under [Config.Intercept] there are none.
	ImmediateCalls uint64
	// Connections is the number of connections that clients have asked for, and OpenConnections of those still open.
	Connections     uint64
	OpenConnections int
	// Reboots counts the calls of [Server.Reboot].
	Reboots uint64
}

// Stats returns the counts as they are now.
func (s *Server) Stats() Stats {
	stats := Stats{
		Calls: s.dispatcher.Calls(), NFS: map[string]uint64{}, DuplicateHits: s.dispatcher.Hits(),
		Connections: s.connections.Load(), OpenConnections: int(s.open.Load()), ImmediateCalls: s.immediate.Load(),
		Reboots: s.reboots.Load(),
	}
	for p, n := range stats.Calls {
		if p.Program == nfs3.Program && p.Version == nfs3.Version {
			stats.NFS[nfs3.Proc(p.Number).String()] = n
		}
	}
	return stats
}
