// Package embedded runs the in-memory server on real sockets.
package embedded

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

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
	Versions server.Versions
}

// A Server is a running server, and the addresses that it is bound to.
type Server struct {
	RDMA, TCP, Mount netip.AddrPort

	server *server.Server
	device *hca.Device
}

// Start serves an empty export in the background.
func Start(config Config) (*Server, error) {
	s := &Server{
		server: server.New(server.Config{MaxBytes: config.MaxBytes, Versions: config.Versions}),
		device: hca.New(hca.Config{CRC: config.CRC}),
	}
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

func listen(service string, start func(string) (string, error), host string, port uint16) (netip.AddrPort, error) {
	address := net.JoinHostPort(host, strconv.Itoa(int(port)))
	bound, err := start(address)
	if err != nil {
		if e, ok := errors.AsType[*net.OpError](err); ok {
			// The OpError is unwrapped because it would repeat the address.
			err = e.Err
		}
		return netip.AddrPort{}, fmt.Errorf("cannot listen for %s on %s: %w", service, address, err)
	}
	return netip.ParseAddrPort(bound)
}

// Close ends every connection and drops the data.
func (s *Server) Close() error { return errors.Join(s.server.Close(), s.device.Close()) }
