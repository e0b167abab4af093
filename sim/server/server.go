package server

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/nfsd"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A Server serves one export on any number of listeners. Its methods may be called concurrently.
type Server struct {
	config     Config
	fs         *memfs.FS
	dispatcher *svc.Dispatcher

	connections atomic.Uint64
	open        atomic.Int64
	immediate   atomic.Uint64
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
func New(config Config) *Server {
	config = config.withDefaults()
	s := &Server{config: config, fs: memfs.New(uint64(config.MaxBytes)), dispatcher: svc.NewDispatcher()}
	s.ctx, s.closeConns = context.WithCancel(context.Background())
	s.dispatcher.Register(nfsd.NFS(s.fs, config.MaxPayload))
	s.dispatcher.Register(nfsd.Mount(s.fs, Export))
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
