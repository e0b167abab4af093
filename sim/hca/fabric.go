package hca

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A Fabric is the in-process link. Devices that share one dial each other by the host:port names that they listen
// on, which mean nothing outside it. It uses no socket and no timer, so it works under testing/synctest.
type Fabric struct {
	mu        sync.Mutex
	listeners map[string]*listener
	lastPort  int
}

// NewFabric returns a fabric with nothing on it.
func NewFabric() *Fabric { return &Fabric{listeners: map[string]*listener{}, lastPort: 49151} }

// freePort returns an address on host with a new port. The lock is held.
func (f *Fabric) freePort(host string) string {
	f.lastPort++
	return net.JoinHostPort(host, strconv.Itoa(f.lastPort))
}

func (f *Fabric) listen(l *listener, address string) (bound string, stop func(), err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", nil, fmt.Errorf("hca: listen: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if port == "0" {
		address = f.freePort(host)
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
	f.mu.Lock()
	l, from := f.listeners[address], f.freePort("127.0.0.1")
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
		acceptor.attach(&memoryLink{near: acceptor, far: q}, request.peer, min(reply.OutboundReads, config.InboundReads))
		q.attach(&memoryLink{near: q, far: acceptor}, asPeer(address, reply), min(config.OutboundReads, reply.InboundReads))
		answer <- nil
		return nil
	}
	select {
	case l.requests <- request:
	case <-l.closed:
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

func asPeer(address string, config *verbs.QPConfig) verbs.Peer {
	return verbs.Peer{Addr: address, PrivateData: slices.Clone(config.PrivateData), InboundReads: config.InboundReads}
}
