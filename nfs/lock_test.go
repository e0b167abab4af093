package nfs_test

import (
	"context"
	"math"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// lease is the embedded server's default.
const lease = 90 * time.Second

var exclusive = nfs.Lock{Exclusive: true}

// A pair is two clients of version 4 on one server, which has a file "f". The first can be cut off.
type pair struct {
	*harness.Harness
	t           *testing.T
	ours, other *nfs.Client
	link        *gatedTransport
}

// A gatedTransport holds calls back while it is closed.
type gatedTransport struct {
	rpc.Transport
	mu   sync.Mutex
	open chan struct{}
}

func (g *gatedTransport) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	g.mu.Lock()
	open := g.open
	g.mu.Unlock()
	if open != nil {
		select {
		case <-open:
		case <-ctx.Done():
			return rpc.Result{}, rpc.ErrNotSent
		}
	}
	return g.Transport.RoundTrip(ctx, call)
}

func (g *gatedTransport) cut() (restore func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	open := make(chan struct{})
	g.open = open
	return func() { close(open) }
}

// withPair runs test on a fake clock, and checks that the clients leave no state on the server.
func withPair(t *testing.T, setup harness.Config, test func(*testing.T, *pair)) {
	synctest.Test(t, func(t *testing.T) {
		setup.Options.Version, setup.Parallel = nfs.Version42, true
		p := &pair{Harness: harness.New(t, setup), t: t}
		p.other = p.Client()
		options := p.Options()
		config := options.ClientConfig()
		config.Dir, config.Callbacks, config.Credential = server.Export, new(nfs.Callbacks), rpc.AuthSys{}.Credential()
		options.Backchannel = config.Callbacks.Backchannel()
		transport, err := nfsrdma.Dial(t.Context(), "127.0.0.1", 100003, 4, options)
		require.NoError(t, err)
		p.link = &gatedTransport{Transport: transport}
		p.ours, err = nfs.NewClient(t.Context(), p.link, nfs.Handle{}, config)
		require.NoError(t, err)
		defer func() {
			assert.NoError(t, p.ours.Close())
			synctest.Wait()
			assert.Equal(t, 1, p.Server.Stats().Clients)
		}()
		require.NoError(t, p.other.WriteFile(t.Context(), "f", []byte("first"), 0o644))
		synctest.Wait() // Its CLOSE is sent in the background, and until then the server gives no delegation.
		test(t, p)
	})
}

func (p *pair) open(c *nfs.Client, flag int) *nfs.File {
	p.t.Helper()
	f, err := c.OpenFile(p.t.Context(), "f", flag, 0)
	require.NoError(p.t, err)
	return f
}

func (p *pair) locked(c *nfs.Client, l nfs.Lock) *nfs.File {
	p.t.Helper()
	f := p.open(c, os.O_RDWR)
	require.NoError(p.t, f.Lock(l))
	return f
}

func (p *pair) put(f *nfs.File, text string) {
	p.t.Helper()
	_, err := f.WriteAt([]byte(text), 0)
	require.NoError(p.t, err)
}

func (p *pair) get(f *nfs.File) string {
	p.t.Helper()
	data := make([]byte, 5)
	_, err := f.ReadAt(data, 0)
	require.NoError(p.t, err)
	return string(data)
}

// inTheWay returns what keeps the other client from l, or nil.
func (p *pair) inTheWay(l nfs.Lock) *nfs.Lock {
	p.t.Helper()
	synctest.Wait()
	f := p.open(p.other, os.O_RDWR)
	defer f.Close()
	held, found, err := f.TestLock(l)
	require.NoError(p.t, err)
	if !found {
		return nil
	}
	return &held
}

func TestLocksConflictByRangeAndKind(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		held := nfs.Lock{Offset: 10, Length: 10, Exclusive: true}
		f := p.locked(p.ours, held)
		assert.Equal(t, &held, p.inTheWay(nfs.Lock{}))
		assert.Nil(t, p.inTheWay(nfs.Lock{Offset: 20, Exclusive: true}))
		assert.ErrorIs(t, p.open(p.ours, os.O_RDWR).TryLock(nfs.Lock{Offset: 19, Length: 1}), syscall.EAGAIN, "another File is another owner")

		require.NoError(t, f.Unlock(0, 15))
		require.NoError(t, f.Lock(nfs.Lock{Offset: 15}))
		assert.Nil(t, p.inTheWay(nfs.Lock{}))
		assert.Equal(t, &nfs.Lock{Offset: 15}, p.inTheWay(exclusive))

		require.NoError(t, f.Close())
		stats := p.Server.Stats()
		assert.Zero(t, stats.Locks+stats.LockStateids)
	})
}

func TestImpossibleLocksAreRefused(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		f := p.open(p.ours, os.O_RDONLY)
		assert.ErrorIs(t, f.Lock(exclusive), syscall.EBADF)
		assert.ErrorIs(t, p.open(p.ours, os.O_WRONLY).Lock(nfs.Lock{}), syscall.EBADF)
		for _, l := range []nfs.Lock{{Offset: -1}, {Length: -1}, {Offset: 2, Length: math.MaxInt64}} {
			assert.ErrorIs(t, f.Lock(l), syscall.EINVAL)
		}
		assert.NoError(t, f.Lock(nfs.Lock{Offset: math.MaxInt64, Length: 1}))
		dir, err := p.ours.Open(t.Context(), ".")
		require.NoError(t, err)
		assert.ErrorIs(t, dir.Lock(nfs.Lock{}), syscall.ENOLCK)

		var owner nfs.LockOwner
		require.NoError(t, f.WithLockOwner(&owner).Lock(nfs.Lock{}))
		another, err := p.ours.Create(t.Context(), "g")
		require.NoError(t, err)
		assert.ErrorIs(t, another.WithLockOwner(&owner).Lock(nfs.Lock{}), syscall.EINVAL)
		assert.ErrorIs(t, another.WithLockOwner(&owner).Unlock(0, 0), syscall.EINVAL)
		require.NoError(t, f.Close())
		assert.ErrorIs(t, f.Lock(nfs.Lock{}), os.ErrClosed)
	})
	f, err := harness.New(t, harness.Config{}).Client().Create(t.Context(), "f")
	require.NoError(t, err)
	assert.ErrorIs(t, f.Lock(exclusive), syscall.ENOLCK, "version 3")
}

func TestWaiterIsWokenAtOnceAndReadsWhatWasWritten(t *testing.T) {
	withPair(t, harness.Config{Options: nfsrdma.Options{Cache: true}}, func(t *testing.T, p *pair) {
		holder, waiter := p.locked(p.other, exclusive), p.open(p.ours, os.O_RDWR)
		waiter.EnableReadAhead()
		assert.Equal(t, "first", p.get(waiter))
		p.put(holder, "second")
		const held = 2345 * time.Millisecond
		time.AfterFunc(held, func() { assert.NoError(t, holder.Unlock(0, 0)) })
		began := time.Now()
		require.NoError(t, waiter.Lock(exclusive))
		assert.Equal(t, held, time.Since(began))
		assert.Equal(t, "secon", p.get(waiter))
		info, err := p.ours.Stat(t.Context(), "f")
		require.NoError(t, err)
		assert.EqualValues(t, 6, info.Size())
	})
}

func TestCancelledLockLeavesTheLocksAsTheyWere(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		shared := nfs.Lock{Offset: 10, Length: 10}
		f := p.locked(p.ours, shared)
		release := make(chan struct{})
		rule := p.Inject(harness.HoldReply(release), harness.Trigger{Procedure: "LOCK"})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, f.WithContext(ctx).Lock(exclusive), context.DeadlineExceeded)
		require.Equal(t, 1, rule.Fired())
		assert.Equal(t, &exclusive, p.inTheWay(nfs.Lock{}), "the server has granted it")
		close(release)
		assert.Nil(t, p.inTheWay(nfs.Lock{}))
		assert.Equal(t, &shared, p.inTheWay(exclusive))
	})
}

func TestOwnerKeepsItsLocksAcrossFiles(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		var owner nfs.LockOwner
		require.NoError(t, p.open(p.ours, os.O_RDONLY).Close())
		reading, writing := p.open(p.ours, os.O_RDONLY), p.open(p.ours, os.O_WRONLY) // The first is open under a delegation.
		require.NoError(t, reading.WithLockOwner(&owner).TryLock(nfs.Lock{}))
		require.NoError(t, writing.WithLockOwner(&owner).TryLock(exclusive))
		require.NoError(t, reading.Close())
		p.put(writing, "other")
		assert.Equal(t, &exclusive, p.inTheWay(nfs.Lock{}))
		require.NoError(t, writing.WithLockOwner(&owner).Unlock(0, 0))
		require.NoError(t, writing.Close())
		assert.Nil(t, p.inTheWay(exclusive))
		synctest.Wait()
		assert.Zero(t, p.Server.Stats().Opens)
	})
}

func TestLockOutlastsTheDataOfAFileWhoseCloseGaveUp(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		f := p.locked(p.ours, exclusive)
		release := make(chan struct{})
		p.Inject(harness.HoldCall(release), harness.Trigger{Procedure: "WRITE"})
		p.put(f, "later")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, f.WithContext(ctx).Close(), context.DeadlineExceeded)
		assert.NotNil(t, p.inTheWay(exclusive))
		close(release)
		assert.Equal(t, "later", p.get(p.locked(p.other, exclusive)))
	})
}

func TestLocksAreReclaimedAfterARestart(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		first, second := nfs.Lock{Length: 5, Exclusive: true}, nfs.Lock{Offset: 100}
		f := p.locked(p.ours, first)
		require.NoError(t, f.Lock(second))
		p.put(f, "after")
		p.Server.Reboot()
		time.Sleep(time.Second)
		assert.Equal(t, 2, p.Server.Stats().Locks, "an idle client does not wait for its next renewal")
		require.NoError(t, f.Sync())
		assert.Equal(t, &first, p.inTheWay(nfs.Lock{}))
		assert.Equal(t, &second, p.inTheWay(nfs.Lock{Offset: 5, Exclusive: true}))
		assert.Equal(t, "after", p.get(f))
		assert.NoError(t, f.Close())
	})
}

func TestLostLockFailsIOUntilItIsUnlocked(t *testing.T) {
	for name, lose := range map[string]func(*pair) (restore func()){
		"cut off": func(p *pair) func() { return p.link.cut() },
		"revoked": func(p *pair) func() {
			require.Equal(p.t, 1, p.Server.RevokeLocks())
			return func() { time.Sleep(lease / 2) }
		},
		"restart missed": func(p *pair) func() {
			defer p.Server.Reboot()
			return p.link.cut()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
				f := p.locked(p.ours, exclusive)
				restore := lose(p)
				time.Sleep(2 * lease)
				taker := p.locked(p.other, exclusive)
				p.put(taker, "taken")
				require.NoError(t, taker.Close())
				restore()

				_, err := f.WriteAt([]byte("stale"), 0)
				assert.ErrorIs(t, err, nfs.ErrLockLost)
				assert.ErrorIs(t, err, syscall.EIO)
				_, err = f.ReadAt(make([]byte, 1), 0)
				assert.ErrorIs(t, err, nfs.ErrLockLost)
				assert.ErrorIs(t, f.Truncate(0), nfs.ErrLockLost)
				assert.ErrorIs(t, f.Lock(exclusive), nfs.ErrLockLost)
				assert.ErrorIs(t, f.Unlock(0, 0), nfs.ErrLockLost)

				require.NoError(t, f.Lock(exclusive))
				assert.Equal(t, "taken", p.get(f))
				assert.NoError(t, f.Close())
				assert.Zero(t, p.Server.Stats().Revoked)
			})
		})
	}
}

func TestDataThatWaitsUnderALostLockIsNeverWritten(t *testing.T) {
	for _, revoke := range []bool{false, true} {
		withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
			f := p.locked(p.ours, exclusive)
			restore := p.link.cut()
			p.put(f, "stale")
			if revoke {
				p.Server.RevokeLocks()
			}
			taker := p.locked(p.other, exclusive)
			p.put(taker, "taken")
			require.NoError(t, taker.Sync())
			restore()
			assert.ErrorIs(t, f.Close(), nfs.ErrLockLost)
			assert.Equal(t, "taken", p.get(taker))
		})
	}
}

func TestUnlockReportsALossThatNoIOHasMet(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		f := p.locked(p.ours, exclusive)
		require.Equal(t, 2, p.Server.ExpireLeases())
		assert.ErrorIs(t, f.Unlock(0, 0), nfs.ErrLockLost)
		assert.Nil(t, p.inTheWay(exclusive))
	})
}

func TestClosingTheClientEndsLocksAndWaits(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		require.NoError(t, p.open(p.ours, os.O_RDWR).WithLockOwner(new(nfs.LockOwner)).Lock(exclusive))
		waiter, waited := p.open(p.ours, os.O_RDWR), make(chan error)
		go func() { waited <- waiter.Lock(exclusive) }()
		synctest.Wait()
		require.NoError(t, p.ours.Close())
		assert.Error(t, <-waited)
		assert.Nil(t, p.inTheWay(exclusive))
	})
}

func TestBytesUnderALostLockDoNotRideWithAnotherFiles(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		f, plain := p.locked(p.ours, nfs.Lock{Offset: 1, Exclusive: true}), p.open(p.ours, os.O_RDWR)
		restore := p.link.cut()
		p.put(plain, "t")
		_, err := f.WriteAt([]byte("oops"), 1)
		require.NoError(t, err)
		taker := p.locked(p.other, exclusive)
		p.put(taker, "taken")
		require.NoError(t, taker.Sync())
		restore()
		assert.ErrorIs(t, f.Close(), nfs.ErrLockLost)
		assert.Equal(t, "taken", p.get(taker))
	})
}

func TestRevokedLockStopsTheWritesOfEachFileOfItsOwner(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		var owner nfs.LockOwner
		first, second := p.open(p.ours, os.O_RDONLY).WithLockOwner(&owner), p.open(p.ours, os.O_RDWR).WithLockOwner(&owner)
		require.NoError(t, first.Lock(nfs.Lock{}))
		require.NoError(t, second.Lock(exclusive))
		require.Equal(t, 1, p.Server.RevokeLocks())
		p.put(second, "stale")
		assert.ErrorIs(t, second.Close(), nfs.ErrLockLost)
		assert.Equal(t, "first", p.get(p.locked(p.other, exclusive)))
	})
}

func TestCloseEndsAWaitForALock(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		holder, waiter := p.locked(p.other, exclusive), p.open(p.ours, os.O_RDWR)
		time.AfterFunc(time.Minute, func() { assert.NoError(t, waiter.Close()) })
		assert.ErrorIs(t, waiter.Lock(exclusive), os.ErrClosed)
		require.NoError(t, holder.Close())
		assert.Nil(t, p.inTheWay(exclusive))
	})
}

func TestLostLockFailsNoOtherFile(t *testing.T) {
	withPair(t, harness.Config{}, func(t *testing.T, p *pair) {
		lost, good := p.locked(p.ours, exclusive), p.open(p.ours, os.O_RDWR)
		require.Equal(t, 1, p.Server.RevokeLocks())
		p.put(lost, "stale")
		require.ErrorIs(t, lost.Close(), nfs.ErrLockLost)
		require.NoError(t, good.Lock(exclusive))
		p.put(good, "fresh")
		assert.NoError(t, good.Close())
	})
}
