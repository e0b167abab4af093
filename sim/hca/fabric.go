package hca

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A Fabric is the in-process link. Devices that share one dial each other by the host:port names that they listen
// on, which mean nothing outside it. It uses no socket and no timer, so it works under testing/synctest.
type Fabric struct {
	mu         sync.Mutex
	listeners  map[string]*listener
	dialers    map[string]bool // The host:port addresses that dialers hold.
	portsGiven int
	silences   []*silence
	// held is the links that have had something to carry during a silence.
	held map[*memoryLink]struct{}
	// anySilence spares links the lock while there is none.
	anySilence atomic.Bool
}

// The dynamic ports of RFC 6335.
const firstPort, portCount = 49152, 16384

// NewFabric returns a fabric with nothing on it.
func NewFabric() *Fabric {
	return &Fabric{listeners: map[string]*listener{}, dialers: map[string]bool{}, held: map[*memoryLink]struct{}{}}
}

// freePort returns an address on host that nothing uses: that of port, if that is free and not zero. The lock is held.
func (f *Fabric) freePort(host string, port int) (string, error) {
	for range portCount + 1 {
		address := net.JoinHostPort(host, strconv.Itoa(port))
		if port != 0 && f.listeners[address] == nil && !f.dialers[address] {
			return address, nil
		}
		port = firstPort + f.portsGiven%portCount
		f.portsGiven++
	}
	return "", fmt.Errorf("hca: no port of %s is free: %w", host, syscall.EADDRINUSE)
}

// bind takes a dialer's address, until unbind.
func (f *Fabric) bind(config *verbs.QPConfig) (string, error) {
	host := "127.0.0.1"
	if config.LocalAddr.IsValid() {
		host = config.LocalAddr.String()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	address, err := f.freePort(host, int(config.LocalPort))
	if err == nil {
		f.dialers[address] = true
	}
	return address, err
}

func (f *Fabric) unbind(address string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.dialers, address)
}

func (f *Fabric) listen(l *listener, address string) (bound string, stop func(), err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", nil, fmt.Errorf("hca: listen: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if port == "0" {
		if address, err = f.freePort(host, 0); err != nil {
			return "", nil, err
		}
	}
	if f.listeners[address] != nil {
		return "", nil, fmt.Errorf("hca: listen on %s: %w", address, syscall.EADDRINUSE)
	}
	f.listeners[address] = l
	return address, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.listeners, address)
	}, nil
}

func (f *Fabric) dial(ctx context.Context, q *queuePair, address string, config *verbs.QPConfig) error {
	from, err := f.bind(config)
	if err != nil {
		return err
	}
	if err = f.waitOutSilence(ctx, [2]string{from, address}); err == nil {
		err = f.handshake(ctx, q, from, address, config)
	}
	if err != nil {
		f.unbind(from)
	}
	return err
}

func (f *Fabric) handshake(ctx context.Context, q *queuePair, from, address string, config *verbs.QPConfig) error {
	f.mu.Lock()
	l := f.listeners[address]
	f.mu.Unlock()
	refused := fmt.Errorf("hca: dial %s: %w", address, syscall.ECONNREFUSED)
	if l == nil {
		return refused
	}
	// Whoever takes the token decides the dial's outcome: the listener by answering, or the dialer by giving up.
	token, answer := make(chan struct{}, 1), make(chan error, 1)
	token <- struct{}{}
	close(token)
	settle := func() bool { _, first := <-token; return first }

	request := &connRequest{device: l.device, peer: asPeer(from, config)}
	request.reject = func() {
		if settle() {
			answer <- verbs.ErrRejected
		}
	}
	request.accept = func(acceptor *queuePair, reply *verbs.QPConfig) error {
		if !settle() {
			return fmt.Errorf("hca: the dialer has left: %w", verbs.ErrDisconnected)
		}
		ends := [2]string{from, address}
		q.port, acceptor.port = portOf(from), portOf(address)
		acceptor.attach(&memoryLink{fabric: f, near: acceptor, far: q, ends: ends},
			request.peer, min(reply.OutboundReads, config.InboundReads))
		q.attach(&memoryLink{fabric: f, near: q, far: acceptor, ends: ends, bound: from},
			asPeer(address, reply), min(config.OutboundReads, reply.InboundReads))
		answer <- nil
		return nil
	}
	select {
	case l.requests <- request:
	case <-l.closed:
		return refused
	case <-l.device.removed:
		return refused
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		if settle() {
			return ctx.Err()
		}
		return <-answer
	}
}

// portOf returns the port of a host:port address, or zero if that is not a number.
func portOf(address string) uint16 {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.ParseUint(text, 10, 16)
	return uint16(port)
}

func asPeer(address string, config *verbs.QPConfig) verbs.Peer {
	return verbs.Peer{Addr: address, PrivateData: slices.Clone(config.PrivateData), InboundReads: config.InboundReads}
}
