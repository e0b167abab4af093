//go:build interop

package interop

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// maxStall is the longest that a copy may wait while any path works.
	maxStall = 5 * time.Second
	// pieceSize is what a copy moves at a time: five calls, of which the last needs a pad.
	pieceSize, pieceOptions = 512<<10 + 1, "rsize=131072,wsize=131072"
	// piecePause keeps the emulated guest from being the cause of a stall.
	piecePause = 200 * time.Millisecond
	// failoverWait bounds the waits that are no measure of speed.
	failoverWait = 30 * time.Second
)

func TestCopiesOutlastRelaysThatFail(t *testing.T) {
	// Linux 6.12's server can leak memory regions when an iWARP connection ends amid transfers. ib_destroy_qp then warns.
	t.Cleanup(lab.Open(t).RebootIfDamaged)
	for _, via := range []struct{ name, options, port string }{
		{"rdma", "device=soft", lab.RDMAPort},
		{"rdma, spread", "device=soft,spread_reads,spread_writes", lab.RDMAPort},
		{"tcp", "proto=tcp", lab.TCPPort},
		{"tcp, spread", "proto=tcp,spread_reads,spread_writes", lab.TCPPort},
	} {
		t.Run(via.name, func(t *testing.T) {
			t.Parallel()
			linux := lab.Open(t)
			dir := linux.TempDir(lab.Mem)
			f := newFailover(t, linux, dir, via.port, via.options)
			stop := f.startCopies()
			f.failOneByOne()
			f.restoreAll()
			f.silenceThreeAtOnce()
			f.restoreAll()
			assert.Equal(t, stop(), linux.Sums(dir))
		})
	}
}

// Linux drops the resend of a change while it still runs the first copy, whose reply then has no connection to go on.
func TestChangeIsAnsweredAlthoughLinuxDropsItsResend(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Disk)
	f := newFailover(t, linux, dir, lab.RDMAPort, "device=soft,timeo=6000")
	linux.Run("fsfreeze --freeze " + lab.Disk)
	thaw := sync.OnceFunc(func() { linux.Run("fsfreeze --unfreeze " + lab.Disk) })
	defer thaw()

	done := make(chan error, 1)
	go func() { done <- f.client.Mkdir(fixture.Context(t), "made", 0o755) }()
	f.await("the server does not run the call", func() bool { return linux.Run("ps -o stat,comm | grep '^D.* nfsd$' || true") != "" })
	const cacheHits = "awk '$1 == \"rc\" {print $2}' /proc/net/rpc/nfsd"
	before := linux.Run(cacheHits)
	for _, r := range f.relays {
		require.NoError(t, errors.Join(r.Set(relay.Cut), r.Set(relay.Working)))
	}
	f.await("the server does not know the resend", func() bool { return linux.Run(cacheHits) != before })
	thaw()
	f.await("the call waits for timeo", func() bool { return len(done) > 0 })
	require.NoError(t, <-done, "a second run would find the name taken")
	linux.Run("test -d " + dir + "/made")
}

// A failover is a client that reaches Linux only through four relays, and copies a file each way meanwhile.
type failover struct {
	t        *testing.T
	client   *nfs.Client
	relays   []*relay.Relay
	states   map[*relay.Relay]relay.State
	up, down copyProgress
}

func newFailover(t *testing.T, linux *lab.Lab, dir, serverPort, options string) *failover {
	f := &failover{t: t, states: map[*relay.Relay]relay.State{}}
	ip, port := netip.MustParseAddr(linux.Host), "0"
	for range 4 {
		ip = ip.Next()
		r, err := relay.Start(net.JoinHostPort(ip.String(), port), net.JoinHostPort(linux.Host, serverPort), amidWrites)
		require.NoError(t, err)
		t.Cleanup(r.Close)
		f.relays, f.states[r], port = append(f.relays, r), relay.Working, strconv.Itoa(int(r.Address().Port()))
	}
	options = fmt.Sprintf("%s,%s,port=%s,remoteports=%s-%s", options, pieceOptions, port, f.relays[0].Address().Addr(), ip)
	f.client = fixture.Mount(t, linux.Source(dir), fixture.Options(t, options))
	f.awaitAllPaths()
	return f
}

// failOneByOne takes away the relay that carries the most, in each of three ways. It then moves the copies twice from
// the only relay that works to one that has just come back.
func (f *failover) failOneByOne() {
	var failed []*relay.Relay
	for _, fault := range []relay.State{relay.Cut, relay.Holding, relay.Discarding} {
		failed = append(failed, f.busiest())
		f.change(changes{failed[len(failed)-1]: fault})
	}
	f.change(changes{f.busiest(): relay.Cut, failed[1]: relay.Working})
	f.change(changes{f.busiest(): relay.Holding, failed[0]: relay.Working})
}

// silenceThreeAtOnce leaves a relay other than the busiest, and then swaps it for one that was silent.
func (f *failover) silenceThreeAtOnce() {
	first := slices.Index(f.relays, f.busiest())
	nth := func(n int) *relay.Relay { return f.relays[(first+n)%len(f.relays)] }
	f.change(changes{nth(0): relay.Discarding, nth(1): relay.Holding, nth(2): relay.Discarding})
	f.change(changes{f.busiest(): relay.Discarding, nth(0): relay.Working})
}

func (f *failover) restoreAll() {
	all := changes{}
	for _, r := range f.relays {
		all[r] = relay.Working
	}
	f.change(all)
	f.awaitAllPaths()
}

// busiest returns the working relay that next carries half of a READ or WRITE. So a fault that follows at once falls in
// the middle of a transfer.
func (f *failover) busiest() (found *relay.Relay) {
	before := f.stats()
	f.await("no relay carries data", func() bool {
		for _, r := range f.relays {
			if f.states[r] == relay.Working && r.Stats().Forwarded-before[r].Forwarded >= 64<<10 {
				found = r
			}
		}
		return found != nil
	})
	return found
}

type changes map[*relay.Relay]relay.State

// change sets the relays, and waits until each fault has had an effect and both copies have got past it.
func (f *failover) change(to changes) {
	before := f.stats()
	for r, state := range to {
		require.NoError(f.t, r.Set(state))
		f.states[r] = state
	}
	var states []relay.State
	for _, r := range f.relays {
		states = append(states, f.states[r])
	}
	// The first piece to end may have had its replies before the change.
	up, down := f.up.pieces.Load()+2, f.down.pieces.Load()+2
	f.await(fmt.Sprint("the copies stand still with the relays ", states), func() bool {
		return f.up.pieces.Load() >= up && f.down.pieces.Load() >= down
	})
	for r, state := range to {
		f.await(fmt.Sprintf("%v was %s in vain", r.Address(), state), func() bool {
			now, was := r.Stats(), before[r]
			return map[relay.State]bool{
				relay.Working: true, relay.Cut: now.Cut > was.Cut,
				relay.Holding: now.Held > was.Held, relay.Discarding: now.Discarded > was.Discarded,
			}[state]
		})
	}
	stall := max(f.up.takeLongest(), f.down.takeLongest())
	f.t.Logf("stalled for %v with the relays %v", stall.Round(time.Millisecond), states)
	assert.LessOrEqual(f.t, stall, maxStall, "with the relays %v", states)
}

// awaitAllPaths waits until each path has a connection, and has answered a call since then.
func (f *failover) awaitAllPaths() {
	f.await("a path is not taken back", func() bool {
		paths := f.paths()
		return len(paths) == len(f.relays) && !slices.ContainsFunc(paths, func(p rpc.PathStats) bool { return p.Live == 0 })
	})
	before, ctx := f.paths(), fixture.Context(f.t)
	f.await("a path gets no calls", func() bool {
		_, err := f.client.Handles().StatFS(ctx, f.client.Handles().Root())
		require.NoError(f.t, err)
		return slices.EqualFunc(before, f.paths(), func(was, now rpc.PathStats) bool { return now.Replies > was.Replies })
	})
}

func (f *failover) paths() []rpc.PathStats { return f.client.Transport().(rpc.PathReporter).Paths() }

func (f *failover) stats() map[*relay.Relay]relay.Stats {
	stats := map[*relay.Relay]relay.Stats{}
	for _, r := range f.relays {
		stats[r] = r.Stats()
	}
	return stats
}

func (f *failover) await(failure string, condition func() bool) {
	for end := time.Now().Add(failoverWait); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) || f.up.ended.Load() || f.down.ended.Load() {
			require.FailNow(f.t, failure, "the paths: %v", f.paths())
		}
	}
}

// startCopies appends piece after piece to one file, each until it is stable, and reads another again and again. Calling
// stop ends both, and returns the sums that the server's files must have.
func (f *failover) startCopies() (stop func() map[string]string) {
	t, ctx, source := f.t, fixture.Context(f.t), fixture.Data(-1, pieceSize)
	require.NoError(t, f.client.WriteFile(ctx, "down", source, 0o644))
	up, err := f.client.Create(ctx, "up")
	require.NoError(t, err)
	down, err := f.client.Open(ctx, "down")
	require.NoError(t, err)

	wanted, end := context.WithCancel(ctx)
	var copies sync.WaitGroup
	written := sha256.New()
	copies.Go(func() {
		assert.NoError(t, f.up.repeat(wanted, func(n int) error {
			_, err := io.MultiWriter(written, up).Write(fixture.Data(n, pieceSize))
			return cmp.Or(err, up.Sync())
		}))
	})
	copies.Go(func() {
		assert.NoError(t, f.down.repeat(wanted, func(int) error {
			got := make([]byte, pieceSize)
			if _, err := down.ReadAt(got, 0); err != nil || bytes.Equal(got, source) {
				return err
			}
			return errors.New("a read gave the wrong bytes")
		}))
	})
	stop = sync.OnceValue(func() map[string]string {
		end()
		copies.Wait()
		assert.NoError(t, errors.Join(up.Close(), down.Close()))
		return map[string]string{"up": fmt.Sprintf("%x", written.Sum(nil)), "down": fixture.Sum(source)}
	})
	t.Cleanup(func() { stop() })
	return stop
}

// A copyProgress counts the pieces of one copy, and times them.
type copyProgress struct {
	pieces atomic.Int64
	ended  atomic.Bool

	mu      sync.Mutex
	longest time.Duration
}

// repeat moves pieces until wanted ends or one fails.
func (p *copyProgress) repeat(wanted context.Context, move func(n int) error) error {
	defer p.ended.Store(true)
	for n := 0; wanted.Err() == nil; n++ {
		start := time.Now()
		if err := move(n); err != nil {
			return err
		}
		p.mu.Lock()
		p.longest = max(p.longest, time.Since(start))
		p.mu.Unlock()
		p.pieces.Add(1)
		time.Sleep(piecePause)
	}
	return nil
}

// takeLongest returns the time of the slowest piece since its last call.
func (p *copyProgress) takeLongest() (longest time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	longest, p.longest = p.longest, 0
	return longest
}
