package nfs4client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Backchannel joins one Client to the reverse direction of its transport, which is dialled first. The zero value is ready.
type Backchannel struct {
	client atomic.Pointer[Client]

	mu    sync.Mutex
	conns map[rpc.Connection]struct{}
}

// Config returns what to configure the transport with.
func (b *Backchannel) Config() rpc.Backchannel {
	return rpc.Backchannel{Handler: b.answer, Connected: b.connected}
}

// attach reports false if b serves another client.
func (b *Backchannel) attach(c *Client) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if other := b.client.Load(); other != nil && other.background.Err() == nil {
		return false
	}
	b.client.Store(c)
	for conn := range b.conns {
		c.watch(conn)
	}
	return true
}

func (b *Backchannel) connected(ctx context.Context, conn rpc.Connection) error {
	b.mu.Lock()
	if b.conns == nil {
		b.conns = map[rpc.Connection]struct{}{}
	}
	maps.DeleteFunc(b.conns, func(old rpc.Connection, _ struct{}) bool { return isClosed(old.Done()) })
	b.conns[conn] = struct{}{}
	c := b.client.Load()
	b.mu.Unlock()
	if c != nil {
		c.watch(conn)
		c.bind(ctx, conn)
	}
	return nil
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// watch returns every delegation when conn ends. The server may have been using it for callbacks, and Linux never repeats
// a recall that falls due before another is bound.
func (c *Client) watch(conn rpc.Connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.background.Err() == nil {
		c.goroutines.Go(func() {
			select {
			case <-conn.Done():
				c.ReturnDelegations()
			case <-c.background.Done():
			}
		})
	}
}

// bind lets the server call back on conn. If that fails, the flags of SEQUENCE say so, and it is tried again.
func (c *Client) bind(ctx context.Context, conn rpc.Connection) {
	if s := c.session.Load(); s != nil && s.hasBackchannel {
		// Once a connection has carried a call of the session, Linux takes no other direction.
		args := nfs4.BindConn{Session: s.id, Direction: nfs4.ForeOrBoth}
		err := c.callAloneBy(ctx, conn.RoundTrip, nfs4.OpBindConn, args.Code, new(nfs4.BindConn).Code)
		if errors.Is(err, nfs4.ErrBadSession) && !c.closing.Load() { // The server may have restarted, and its grace period is running.
			c.spawn(func() { _ = c.renew(c.background) })
		}
	}
}

// rebind binds every connection again, each for at most a quarter of the lease.
func (c *Client) rebind() {
	b := c.config.Backchannel
	b.mu.Lock()
	conns := slices.Collect(maps.Keys(b.conns))
	b.mu.Unlock()
	var binds sync.WaitGroup
	defer binds.Wait()
	for _, conn := range conns {
		binds.Go(func() {
			ctx, cancel := context.WithTimeout(c.background, c.renewalInterval())
			defer cancel()
			c.bind(ctx, conn)
		})
	}
}
