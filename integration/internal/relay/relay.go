// Package relay forwards TCP connections to a server, and stands for the link between the two: it can be slow, and it
// can fail. It is for protocols in which the client speaks first, such as RPC and iWARP.
package relay

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Config describes a link. The zero value is as fast as loopback.
type Config struct {
	// Delay holds back all that the server sends. It does not limit the rate.
	Delay time.Duration
	// Rate is the bytes a second that all connections together may carry, in each direction. Zero means no limit.
	Rate int
	// BeforeReply, if it is set, is called before any bytes of the server's are passed on. It may block.
	BeforeReply func()
	// CloseWhenQuiet keeps the end of a connection from the server, until that has sent nothing on it for so long.
	CloseWhenQuiet time.Duration
}

// A State is what a relay does with connections and their bytes.
type State string

// The states of a relay. In the two silent ones it accepts connections, and passes on neither bytes nor a close.
const (
	// Working passes everything on.
	Working State = "working"
	// Refusing refuses new connections, and lets the old ones go on.
	Refusing State = "refusing"
	// Cut refuses new connections, and resets the old ones.
	Cut State = "cut"
	// Holding is silent. The bytes arrive when it ends, even if their sender has left by then.
	Holding State = "holding"
	// Discarding is silent. A connection that has lost bytes cannot go on, so it is reset when this state ends.
	Discarding State = "discarding"
)

// Stats count what a relay has done, so that a test can show that its fault took effect.
type Stats struct {
	// Forwarded, Held and Discarded count bytes, in both directions.
	Forwarded, Held, Discarded int
	// Cut counts the connections that the state Cut has reset.
	Cut int
}

// A Relay listens on one address. Its methods may be called concurrently, except for Set and Close.
type Relay struct {
	config   Config
	address  netip.AddrPort
	server   string
	listener net.Listener // nil while connections are refused
	running  sync.WaitGroup

	toServer, toClient wire

	mu    sync.Mutex
	state State
	// changed is closed and replaced whenever state is set.
	changed chan struct{}
	conns   map[*conn]struct{}
	stats   Stats
}

// Start returns a working relay from address, whose port may be 0, to server.
func Start(address, server string, config Config) (*Relay, error) {
	r := &Relay{
		config: config, server: server, state: Working, changed: make(chan struct{}), conns: map[*conn]struct{}{},
		toServer: wire{rate: config.Rate}, toClient: wire{rate: config.Rate, delay: config.Delay},
	}
	if err := r.listen(address); err != nil {
		return nil, err
	}
	return r, nil
}

// Address returns where the relay listens.
func (r *Relay) Address() netip.AddrPort { return r.address }

// Stats returns the counts so far.
func (r *Relay) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
}

// Set changes the state. It fails only if the relay cannot have its address back.
func (r *Relay) Set(state State) error {
	r.mu.Lock()
	r.state = state
	for c := range r.conns {
		if state == Cut && c.ctx.Err() == nil {
			r.stats.Cut++
		}
		if state == Cut || c.lostBytes && state != Discarding {
			c.reset()
		}
	}
	close(r.changed)
	r.changed = make(chan struct{})
	r.mu.Unlock()

	switch listens := state != Refusing && state != Cut; {
	case listens && r.listener == nil:
		return r.listen(r.address.String())
	case !listens && r.listener != nil:
		_ = r.listener.Close()
		r.listener = nil
	}
	return nil
}

// Close cuts the relay, and waits until nothing of it is left.
func (r *Relay) Close() {
	_ = r.Set(Cut) // That cannot fail.
	r.running.Wait()
}

func (r *Relay) listen(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	if r.listener = listener; !r.address.IsValid() {
		r.address = netip.MustParseAddrPort(listener.Addr().String())
	}
	r.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			r.running.Go(func() { r.serve(client.(*net.TCPConn)) })
		}
	})
	return nil
}

func (r *Relay) serve(client *net.TCPConn) {
	c := &conn{relay: r, client: client}
	c.ctx, c.end = context.WithCancel(context.Background())
	r.mu.Lock()
	if r.conns[c] = struct{}{}; r.state == Cut {
		c.reset()
	}
	r.mu.Unlock()
	c.run()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c)
}

// admit decides the fate of n bytes of c, or with n = 0 of its close. It waits while they are held, and reports whether
// to pass them on.
func (r *Relay) admit(c *conn, n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == Holding {
		r.stats.Held += n
	}
	for c.ctx.Err() == nil && (r.state == Holding || r.state == Discarding && n == 0) {
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-c.ctx.Done():
		}
		r.mu.Lock()
	}
	switch {
	case c.ctx.Err() != nil:
		return false
	case r.state == Discarding:
		r.stats.Discarded += n
		c.lostBytes = true
		return false
	}
	r.stats.Forwarded += n
	return true
}
