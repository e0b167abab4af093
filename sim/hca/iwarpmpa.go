package hca

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	// requestTimeout is how long a listener waits for an MPA request, as siw does.
	requestTimeout = 5 * time.Second
	// maxHandshakes bounds the sockets that a listener holds before their requests are taken.
	maxHandshakes = 256
)

// iwarpMedium makes iWARP links, by the MPA handshake of RFC 6581.
type iwarpMedium struct {
	crc          bool
	socketBuffer int
}

// control sizes the buffers before the socket connects, when the window scale is still open.
func (m iwarpMedium) control(_, _ string, raw syscall.RawConn) error {
	if m.socketBuffer == 0 {
		return nil
	}
	var set error
	err := raw.Control(func(fd uintptr) {
		set = errors.Join(
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, m.socketBuffer),
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, m.socketBuffer))
	})
	return errors.Join(err, set)
}

// startup returns this side's frame. siw rounds its Read queue up to a power of two and may use all of it,
// so the IRD is one.
func (m iwarpMedium) startup(config *verbs.QPConfig) iwarp.Startup {
	return iwarp.Startup{
		Revision: iwarp.Revision, Enhanced: true, CRC: m.crc, PrivateData: config.PrivateData,
		IRD: uint16(1 << bits.Len(uint(config.InboundReads)) >> 1), ORD: uint16(config.OutboundReads),
	}
}

func (m iwarpMedium) dial(ctx context.Context, q *queuePair, address string, config *verbs.QPConfig) error {
	conn, err := m.connect(ctx, config.LocalAddr, config.LocalPort, address)
	if config.LocalPort != 0 && (errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, fs.ErrPermission)) {
		conn, err = m.connect(ctx, config.LocalAddr, 0, address)
	}
	if err != nil {
		return err
	}
	request := m.startup(config)
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply, err := exchange(conn, &request)
	switch {
	case stop():
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("%w: it took the TCP connection but did not answer the MPA request", verbs.ErrNotRDMA)
	default:
		err = ctx.Err()
	}
	if err == nil {
		err = startLink(q, conn, &request, &reply)
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

// connect makes a TCP connection whose port can be bound again as soon as it is closed.
func (m iwarpMedium) connect(ctx context.Context, local netip.Addr, port uint16, address string) (net.Conn, error) {
	// Even port 0 is bound first, because a port that connect picks may be shared with other sockets.
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, port)), Control: m.control}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		// Closing then resets the connection. An orderly close would hold the port for a minute, or longer if the peer
		// is silent. If the option cannot be set, the next connection only gets another port.
		_ = tcp.SetLinger(0)
	}
	return conn, err
}

func exchange(conn net.Conn, request *iwarp.Startup) (reply iwarp.Startup, err error) {
	if _, err = conn.Write(request.Append(nil)); err == nil {
		reply, err = iwarp.ReadStartup(conn, true)
	}
	switch {
	case errors.Is(err, iwarp.ErrNotMPA):
		return reply, fmt.Errorf("%w: %w", verbs.ErrNotRDMA, err)
	case err != nil:
		return reply, fmt.Errorf("%w: it closed the connection without answering the MPA request", verbs.ErrNotRDMA)
	case reply.Reject:
		return reply, verbs.ErrRejected
	case reply.Revision == 0 || reply.Revision > iwarp.Revision:
		return reply, fmt.Errorf("the peer answered with MPA revision %d: %w", reply.Revision, verbs.ErrUnsupported)
	case reply.Markers:
		return reply, fmt.Errorf("the peer requires MPA markers: %w", verbs.ErrUnsupported)
	}
	return reply, nil
}

func (m iwarpMedium) listen(l *listener, address string) (bound string, stop func(), err error) {
	socket, err := (&net.ListenConfig{Control: m.control}).Listen(context.Background(), "tcp", address)
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		seats := make(chan struct{}, maxHandshakes)
		for ctx.Err() == nil {
			conn, err := socket.Accept()
			if err != nil {
				pause(ctx, 10*time.Millisecond) // Closing, or out of descriptors for now.
				continue
			}
			seats <- struct{}{}
			running.Go(func() {
				m.readRequest(ctx, l, conn)
				<-seats
			})
		}
	})
	return socket.Addr().String(), func() {
		cancel()
		_ = socket.Close()
		running.Wait()
	}, nil
}

func pause(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// readRequest reads a dialer's request and passes it to the listener.
func (m iwarpMedium) readRequest(ctx context.Context, l *listener, conn net.Conn) {
	reading, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stop := context.AfterFunc(reading, func() { _ = conn.Close() })
	request, err := iwarp.ReadStartup(conn, false)
	if !stop() || err != nil {
		_ = conn.Close()
		return
	}
	r := &connRequest{device: l.device, peer: peerOf(conn, &request)}
	r.accept = func(q *queuePair, config *verbs.QPConfig) error { return m.accept(q, conn, &request, config) }
	r.reject = func() {
		rejection := iwarp.Startup{Reply: true, Reject: true, Revision: min(request.Revision, iwarp.Revision)}
		_, _ = conn.Write(rejection.Append(nil)) // The close says as much if this fails.
		_ = conn.Close()
	}
	// Without the enhanced words there is no agreed Read depth.
	if request.Markers || !request.Enhanced {
		r.reject()
		return
	}
	select {
	case l.requests <- r:
	case <-ctx.Done():
		r.reject()
	}
}

func (m iwarpMedium) accept(q *queuePair, conn net.Conn, request *iwarp.Startup, config *verbs.QPConfig) error {
	reply := m.startup(config)
	reply.Reply, reply.CRC, reply.ORD = true, reply.CRC || request.CRC, min(reply.ORD, request.IRD)
	if reply.PeerToPeer = request.PeerToPeer; reply.PeerToPeer {
		reply.ReadRTR = request.ReadRTR && !request.WriteRTR
		reply.WriteRTR = !reply.ReadRTR
	}
	if _, err := conn.Write(reply.Append(nil)); err != nil {
		return err
	}
	return startLink(q, conn, &reply, request)
}

func peerOf(conn net.Conn, theirs *iwarp.Startup) verbs.Peer {
	return verbs.Peer{Addr: conn.RemoteAddr().String(), PrivateData: theirs.PrivateData, InboundReads: int(theirs.IRD)}
}
