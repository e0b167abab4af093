// Package nfs4client keeps a client's state on an NFS 4.1 or 4.2 server: its session, lease, opens, locks and delegations
// (RFC 8881). It sends the COMPOUNDs that its caller builds exactly once, answers callbacks, and recovers that state when
// the server has lost it.
//
// Besides its callers' goroutines it has one that renews the lease, one for the flags of SEQUENCE, one that watches each
// connection, one while it recovers, one for each piece of state that is being changed or given up, and one for each slot
// whose call was given up. Close ends them all.
package nfs4client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// closeTimeout is how long Close goes on without a reply. The server drops the rest when the lease expires.
	closeTimeout = 5 * time.Second
	// lastTimeout is the time for giving up state when the caller's own has run out.
	lastTimeout = time.Second
	closePoll   = time.Millisecond
)

// Config describes a Client.
type Config struct {
	// Minors are the minor versions to try, in order.
	Minors []uint32
	// Credential is that of the client itself. The server ties the client's name to it.
	Credential rpc.Credential
	// Slots is the number of calls to have in flight, if the server grants it.
	Slots int
	// Counter is told of every COMPOUND.
	Counter Counter
	// Backchannel, unless nil, is that of the transport. Without it the client asks for no delegation.
	Backchannel *Backchannel
	// Logger is told of each recovery and each lost lock. The default discards.
	Logger *slog.Logger
}

// A Client is one client ID on one server. Its methods may be called concurrently.
type Client struct {
	transport rpc.Transport
	config    Config
	minor     uint32
	started   time.Time

	// session is nil while it is being replaced.
	session atomic.Pointer[session]
	// limits are those of the first session. Callers have sized their calls by them.
	limits nfs4.Channel
	// registration belongs to whoever is recovering.
	registration registration
	lease        atomic.Int64 // a time.Duration
	// replies counts the successes of SEQUENCE, each of which renews the lease.
	replies atomic.Uint64
	owners  atomic.Uint64
	// alarms gathers flags of SEQUENCE until they are acted on, and alarmed holds a value meanwhile.
	alarms  atomic.Uint32
	alarmed chan struct{}
	reads   readWindow

	// active counts the Compounds that have not ended and the tasks that Close should let finish.
	active     atomic.Int64
	closing    atomic.Bool
	background context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	mu          sync.Mutex
	opens       map[*Open]struct{}
	recovery    *recovery // nil unless one is under way
	delegations delegationTable
	// lockWaiters has a channel for each caller of Lock, and the file that it waits for.
	lockWaiters map[chan struct{}]string
}

// Connect registers with the server and makes a session. The context bounds only this call.
func Connect(ctx context.Context, t rpc.Transport, config Config) (*Client, error) {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	c := &Client{
		transport: t, config: config, started: time.Now(), registration: newRegistration(), alarmed: make(chan struct{}, 1),
		opens: map[*Open]struct{}{}, delegations: newDelegationTable(), lockWaiters: map[chan struct{}]string{},
	}
	c.background, c.stop = context.WithCancel(context.Background())
	c.SetLease(0)
	if config.Backchannel != nil && !config.Backchannel.attach(c) {
		c.stop()
		return nil, errors.New("the callbacks are those of another client")
	}
	var s *session
	var err error
	for _, c.minor = range config.Minors {
		if s, err = c.establish(ctx); !errors.Is(err, nfs4.ErrMinorVersMismatch) {
			break
		}
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastTimeout)
		defer cancel()
		c.unregister(ctx)
		c.stopGoroutines()
		return nil, err
	}
	c.limits = s.limits
	c.session.Store(s)
	c.goroutines.Go(c.renewLease)
	c.goroutines.Go(c.answerAlarms)
	return c, nil
}

// Minor returns the minor version in use.
func (c *Client) Minor() uint32 { return c.minor }

// MaxOps returns the most operations that can be added to a Compound.
func (c *Client) MaxOps() int { return int(min(c.limits.MaxOps, wantedOps)) - 1 }

// MaxPayload returns the most data that fits in the session beside the rest of a READ, and of a WRITE.
func (c *Client) MaxPayload() (read, write uint32) {
	return c.limits.MaxResponse - payloadOverhead, c.limits.MaxRequest - payloadOverhead
}

// spawn runs task in the background, unless the client has stopped.
func (c *Client) spawn(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spawnLocked(task)
}

func (c *Client) spawnLocked(task func()) {
	if c.background.Err() == nil {
		c.active.Add(1)
		c.goroutines.Go(func() {
			defer c.active.Add(-1)
			task()
		})
	}
}

// Close refuses new calls, lets those under way finish, and then gives up all state on the server. If the server is
// silent for some seconds, it leaves the rest, as it does a second after ctx ends. The transport stays open.
func (c *Client) Close(ctx context.Context) {
	c.closing.Store(true)
	c.goroutines.Go(c.stopIfSilent)
	c.goroutines.Go(func() {
		select {
		case <-ctx.Done():
			_ = sleep(c.background, lastTimeout)
			c.stop()
		case <-c.background.Done():
		}
	})
	c.releaseOpens()
	c.ReturnDelegations()
	for (c.releaseOpens() > 0 || c.active.Load() > 0) && sleep(c.background, closePoll) == nil {
		continue
	}
	if c.background.Err() == nil {
		c.unregister(c.background)
	}
	c.stopGoroutines()
}

func (c *Client) stopIfSilent() {
	for replies := c.replies.Load(); sleep(c.background, closeTimeout) == nil; {
		before := replies
		if replies = c.replies.Load(); replies == before {
			c.stop()
		}
	}
}

func (c *Client) stopGoroutines() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.goroutines.Wait()
}

// sleep returns the error of ctx if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A backoff paces the tries of a call that the server cannot take yet. The zero value is ready.
type backoff struct{ last time.Duration }

func (b *backoff) next() time.Duration {
	const first, longest = 20 * time.Millisecond, time.Second
	b.last = min(max(2*b.last, first), longest)
	return b.last
}

func (b *backoff) wait(ctx context.Context) error { return sleep(ctx, b.next()) }
