package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/sim/server/internal/svcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svctcp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// acceptPause is how long a listener waits after a failed accept, which usually means that descriptors have run out.
const acceptPause = 100 * time.Millisecond

// An incoming is a connection, over RDMA or TCP, that a client has asked for. Exactly one of its functions is called.
type incoming struct {
	peer   string
	serve  func(context.Context) error
	reject func() error
}

// ListenRDMA serves RPC-over-RDMA on a host:port address of device, in the background, and returns the address
// that it got. No host means loopback, and port 0 a free one.
func (s *Server) ListenRDMA(device verbs.Device, address string) (bound string, err error) {
	listener, err := device.Listen(withHost(address))
	if err != nil {
		return "", fmt.Errorf("listen for RDMA: %w", err)
	}
	config := svcrdma.Config{
		Device: device, Dispatcher: s.dispatcher,
		Credits: s.config.Credits, Inline: s.config.Inline, MaxPayload: s.config.MaxPayload,
		Quirks: quirks[s.config.Personality], Intercept: s.config.intercept(listener.Addr()), ImmediateCalls: &s.immediate,
		Logger: s.config.Logger,
	}
	return s.listen("rdma", listener.Addr(), listener, func() (incoming, error) {
		request, err := listener.Next()
		if err != nil {
			return incoming{}, err
		}
		config.Vector++
		own := config
		serve := func(ctx context.Context) error { return svcrdma.Serve(ctx, request, own) }
		return incoming{peer: request.Peer().Addr, serve: serve, reject: request.Reject}, nil
	})
}

// ListenTCP is [Server.ListenRDMA] for plain TCP.
func (s *Server) ListenTCP(address string) (bound string, err error) {
	listener, err := net.Listen("tcp", withHost(address))
	if err != nil {
		return "", err
	}
	intercept := s.config.interceptTCP(listener.Addr().String())
	return s.listen("tcp", listener.Addr().String(), listener, func() (incoming, error) {
		socket, err := listener.Accept()
		if err != nil {
			return incoming{}, err
		}
		serve := func(ctx context.Context) error {
			return svctcp.Serve(ctx, socket, s.dispatcher, s.config.MaxPayload, intercept)
		}
		return incoming{peer: socket.RemoteAddr().String(), serve: serve, reject: socket.Close}, nil
	})
}

// withHost gives loopback to an address with no host. It leaves a malformed one for the listener to refuse.
func withHost(address string) string {
	if host, port, err := net.SplitHostPort(cmp.Or(address, ":")); err == nil && host == "" {
		return net.JoinHostPort("127.0.0.1", cmp.Or(port, "0"))
	}
	return address
}

func (s *Server) listen(proto, bound string, listener io.Closer, next func() (incoming, error)) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return "", errors.Join(net.ErrClosed, listener.Close())
	}
	s.listeners = append(s.listeners, listener)
	logger := s.config.Logger.With("proto", proto)
	s.accepting.Go(func() {
		for {
			switch client, err := next(); {
			case err == nil:
				s.admit(client, logger.With("peer", client.peer))
			case errors.Is(err, net.ErrClosed):
				return
			default:
				logger.Warn("cannot accept a connection", "address", bound, "error", err)
				time.Sleep(acceptPause)
			}
		}
	})
	return bound, nil
}

func (s *Server) admit(client incoming, logger *slog.Logger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = client.reject()
		return
	}
	s.connections.Add(1)
	s.open.Add(1)
	ctx := s.ctx
	s.serving.Go(func() {
		defer s.open.Add(-1)
		logger.Debug("connection opened")
		if err := client.serve(ctx); ctx.Err() == nil && !clientLeft(err) {
			logger.Warn("connection failed", "error", err)
			return
		}
		logger.Debug("connection closed")
	})
}

// clientLeft reports whether err only says that the client went away.
func clientLeft(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, verbs.ErrDisconnected) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, net.ErrClosed)
}
