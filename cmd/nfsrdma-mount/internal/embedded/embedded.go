// Package embedded runs the in-memory server on real sockets.
package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// Config says where to listen. Port 0 picks a free one.
type Config struct {
	Host                         string
	RDMAPort, TCPPort, MountPort uint16
	// MaxBytes bounds the data held.
	MaxBytes int64
	// CRC asks for MPA CRCs.
	CRC bool
	// Versions are those of NFS that are served. The default is all.
	Versions    server.Versions
	Personality server.Personality
	// Lease is that of version 4, and so the longest grace period. Zero means the default.
	Lease time.Duration
	// Script, if set, puts the harness between the clients and the server, which costs the server its fast paths.
	Script *Script
}

// A Script is the faults that a server plays, and who is told what happens.
type Script struct {
	Rules []Rule
	Chaos harness.Chaos
	// Harness has the functions to call. Of its Server only the Logger counts.
	Harness harness.StandaloneConfig
}

// A Server is a running server, and the addresses that it is bound to.
type Server struct {
	RDMA, TCP, Mount netip.AddrPort

	server *server.Server
	closer io.Closer
	device *hca.Device
}

// Start serves an empty export in the background.
func Start(config Config) (*Server, error) {
	s := new(Server)
	serving := server.Config{MaxBytes: config.MaxBytes, Versions: config.Versions, Personality: config.Personality, Lease: config.Lease}
	if config.Script == nil {
		s.server = server.New(serving)
		s.closer = s.server
	} else {
		standalone, err := config.Script.start(serving)
		if err != nil {
			return nil, err
		}
		s.server, s.closer = standalone.Server, standalone
	}
	s.device = hca.New(hca.Config{CRC: config.CRC})
	listenRDMA := func(address string) (string, error) { return s.server.ListenRDMA(s.device, address) }
	var err error
	if s.RDMA, err = listen("NFS/RDMA", listenRDMA, config.Host, config.RDMAPort); err == nil {
		s.TCP, err = listen("NFS over TCP", s.server.ListenTCP, config.Host, config.TCPPort)
	}
	if s.Mount = s.TCP; err == nil && (config.MountPort == 0 || config.MountPort != config.TCPPort) {
		s.Mount, err = listen("MOUNT", s.server.ListenTCP, config.Host, config.MountPort)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Script) start(serving server.Config) (*harness.Standalone, error) {
	config := s.Harness
	serving.Logger = config.Server.Logger
	config.Server = serving
	standalone, err := harness.NewStandalone(config)
	if err != nil {
		return nil, err
	}
	err = standalone.Chaos(s.Chaos)
	for _, rule := range s.Rules {
		err = cmp.Or(err, standalone.Inject(rule.Fault, rule.Trigger))
	}
	if err != nil {
		_ = standalone.Close()
		return nil, err
	}
	return standalone, nil
}

// ErrListen is in the error of a Start that could not have its address or a port.
var ErrListen = errors.New("cannot listen")

func listen(service string, start func(string) (string, error), host string, port uint16) (netip.AddrPort, error) {
	address := net.JoinHostPort(host, strconv.Itoa(int(port)))
	bound, err := start(address)
	if err != nil {
		if e, ok := errors.AsType[*net.OpError](err); ok {
			// The OpError is unwrapped because it would repeat the address.
			err = e.Err
		}
		return netip.AddrPort{}, fmt.Errorf("%w for %s on %s: %w", ErrListen, service, address, err)
	}
	return netip.ParseAddrPort(bound)
}

// Close ends every connection and drops the data. Its error names the rules that never fired.
func (s *Server) Close() error { return errors.Join(s.closer.Close(), s.device.Close()) }
