package nfs

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func procNamed(s Stats, name string) ProcStats {
	all := slices.Concat(s.Operations, s.Procedures)
	return all[slices.IndexFunc(all, func(p ProcStats) bool { return p.Name == name })]
}

// activityAfter lets d pass on the fake clock.
func (r *sessionRig) activityAfter(d time.Duration) Activity {
	time.Sleep(d)
	synctest.Wait()
	return r.client.Stats().Activity
}

func (r *sessionRig) getattr(ctx context.Context) error {
	_, err := r.client.Handles().Getattr(ctx, r.client.root)
	return err
}

// inBothVersions runs test on a fake clock with a client of each version.
func inBothVersions(t *testing.T, test func(*testing.T, *sessionRig)) {
	t.Run("4", func(t *testing.T) { withSession(t, server.Config{}, test) })
	t.Run("3", func(t *testing.T) {
		withServer(t, server.Config{}, func(t *testing.T, r *sessionRig) {
			root, err := NewHandle(r.server.Root())
			require.NoError(t, err)
			r.client, err = NewClient(t.Context(), r, root, Config{Credential: rpc.AuthSys{UID: 1000}.Credential()})
			require.NoError(t, err)
			test(t, r)
		})
	})
}

func TestStatsTellASilentServerFromAnIdleClientAndFromOneSlowCall(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *sessionRig) {
		assert.Equal(t, Activity{State: ServerAnswering}, r.activityAfter(0))
		assert.Equal(t, Activity{State: ServerIdle, SinceReply: 3 * time.Second}, r.activityAfter(3*time.Second))

		r.onNextCall(func(q request) (rpc.Result, error) {
			time.Sleep(5 * time.Second)
			return q.forward()
		})
		go func() { assert.NoError(t, r.getattr(t.Context())) }()
		assert.Equal(t, ServerIdle, r.activityAfter(time.Second-1).State)
		assert.Equal(t, Activity{
			State: ServerNotAnswering, SinceReply: 4 * time.Second, InFlight: 1, Waiting: Waiting{Transport: 1},
			OldestCall: time.Second, OldestCallName: "GETATTR",
		}, r.activityAfter(1))

		require.NoError(t, r.client.Ping(t.Context()))
		slow := r.activityAfter(time.Second / 2)
		assert.Equal(t, ServerAnswering, slow.State)
		assert.Equal(t, 1500*time.Millisecond, slow.OldestCall)
		assert.Equal(t, Activity{State: ServerAnswering}, r.activityAfter(3500*time.Millisecond))
	})
}

func TestOnlyATimeoutOfTheTransportCountsAgainstTheServer(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *sessionRig) {
		for _, cause := range []error{context.Canceled, syscall.EIO} {
			time.Sleep(2 * time.Second)
			r.onNextCall(func(request) (rpc.Result, error) { return rpc.Result{}, fmt.Errorf("%w: %w", rpc.ErrNotSent, cause) })
			require.ErrorIs(t, r.getattr(t.Context()), cause)
			assert.Equal(t, map[error]ServerState{context.Canceled: ServerIdle, syscall.EIO: ServerNotAnswering}[cause], r.activityAfter(0).State)
		}
		require.NoError(t, r.getattr(t.Context()))
		assert.Equal(t, Activity{State: ServerAnswering}, r.activityAfter(0))
	})
}

func TestStatsKeepTimeQueuedApartFromTimeOnTheWire(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *sessionRig) {
		before := procNamed(r.client.Stats(), "GETATTR")
		for i := range 100 {
			onWire := 10 * time.Millisecond
			if i >= 95 {
				onWire = 100 * time.Millisecond
			}
			r.onNextCall(func(q request) (rpc.Result, error) {
				time.Sleep(time.Millisecond + onWire)
				used, err := q.forward()
				used.OnWire = onWire
				return used, err
			})
			require.NoError(t, r.getattr(t.Context()))
		}
		p := procNamed(r.client.Stats(), "GETATTR").Since(before)
		assert.EqualValues(t, 100, p.Calls)
		assert.Equal(t, [4]time.Duration{100 * time.Millisecond, 1450 * time.Millisecond, 1550 * time.Millisecond, 15500 * time.Microsecond},
			[4]time.Duration{p.Queued.Total, p.OnWire.Total, p.Latency.Total, p.MeanLatency})
		assert.InEpsilon(t, time.Millisecond, p.Queued.P99, 0.25)
		assert.InEpsilon(t, 10*time.Millisecond, p.OnWire.P50, 0.25)
		assert.InEpsilon(t, 10*time.Millisecond, p.OnWire.P90, 0.25)
		assert.InEpsilon(t, 100*time.Millisecond, p.OnWire.P99, 0.25)
		assert.Equal(t, 101*time.Millisecond, p.Latency.P99, "no estimate exceeds the longest")
	})
}

func TestStatsCountBytesReadWrittenAndUnflushed(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *sessionRig) {
		bytes := func() [3]int64 {
			s := r.client.Stats()
			return [3]int64{int64(s.ReadBytes), int64(s.WrittenBytes), s.UnflushedBytes}
		}
		f, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		_, err = f.Write(make([]byte, maxTransfer+5))
		require.NoError(t, err)
		synctest.Wait()
		assert.Equal(t, [3]int64{0, maxTransfer, maxTransfer + 5}, bytes(), "what is sent but not committed is unflushed")
		require.NoError(t, f.Close())
		require.NoError(t, r.client.WriteFile(t.Context(), "g", []byte("small"), 0o644))
		_, err = r.client.ReadFile(t.Context(), "g")
		require.NoError(t, err)
		assert.Equal(t, [3]int64{5, maxTransfer + 10, 0}, bytes())
	})
}

func TestStatsShowACallThatTheServerPutsOff(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *sessionRig) {
		stop := r.always(func(q request) (rpc.Result, error) {
			if r.client.Version() == Version3 {
				return q.refuse(nfs3.ErrJukebox)
			}
			used, err := q.forward()
			return failFrom(q, used, 1, nfs4.OpPutFH, nfs4.ErrDelay), err
		})
		go func() { assert.NoError(t, r.getattr(t.Context())) }()
		a := r.activityAfter(10 * time.Second)
		a.SinceReply = 0
		assert.Equal(t, Activity{
			State: ServerDelaying, InFlight: 1, Waiting: Waiting{Retry: 1}, OldestCall: 10 * time.Second, OldestCallName: "GETATTR",
		}, a)
		stop()
		assert.Zero(t, r.activityAfter(5*time.Second).InFlight)
	})
}

func TestStatsShowCallsThatWaitForASlotOrARecovery(t *testing.T) {
	withSession(t, server.Config{Slots: 3}, func(t *testing.T, r *sessionRig) {
		var calls sync.WaitGroup
		gate := make(chan struct{})
		stop := r.always(func(q request) (rpc.Result, error) {
			<-gate
			return q.forward()
		})
		defer stop()
		for range 5 {
			calls.Go(func() { assert.NoError(t, r.getattr(t.Context())) })
			synctest.Wait()
		}
		a := r.activityAfter(2 * time.Second)
		assert.Equal(t, Waiting{Transport: 2, Slot: 3}, a.Waiting, "one slot is kept for the lease")
		assert.Equal(t, ServerNotAnswering, a.State)

		r.server.Reboot()
		gate <- struct{}{}
		gate <- struct{}{}
		a = r.activityAfter(time.Second / 2)
		assert.Equal(t, 6, a.InFlight)
		assert.GreaterOrEqual(t, a.Waiting.Recovery, 3)
		close(gate)
		calls.Wait()
		assert.Zero(t, r.activityAfter(0).InFlight)
	})
}

func TestStatsCountLocksAndShowOneThatWaitsOutAGracePeriod(t *testing.T) {
	withSession(t, server.Config{FullGrace: true}, func(t *testing.T, r *sessionRig) {
		f, err := r.client.OpenFile(t.Context(), "f", os.O_RDWR|os.O_CREATE, 0o644)
		require.NoError(t, err)
		require.NoError(t, f.Lock(Lock{Exclusive: true, Length: 1}))
		assert.Equal(t, 1, r.client.Stats().Locks)

		r.server.Reboot()
		locked := make(chan error)
		go func() { locked <- f.Lock(Lock{Exclusive: true, Offset: 5, Length: 1}) }()
		a := r.activityAfter(5 * time.Second)
		assert.Equal(t, ServerDelaying, a.State)
		assert.Equal(t, Waiting{Retry: 1}, a.Waiting)
		assert.Equal(t, "LOCK", a.OldestCallName)
		require.NoError(t, <-locked)
		assert.Equal(t, 2, r.client.Stats().Locks)
		require.NoError(t, f.Close())
		assert.Zero(t, r.activityAfter(0).InFlight)
		assert.Zero(t, r.client.Stats().Locks)
	})
}

func TestFollowingACallAllocatesNothing(t *testing.T) {
	c, ops := &opCounters{monitor: new(monitor)}, []nfs4.Op{nfs4.OpSequence, nfs4.OpPutFH, nfs4.OpRead}
	assert.Zero(t, testing.AllocsPerRun(100, func() { c.Finished(c.Began(nfs4.OpRead), nfs4client.Outcome{Ops: ops}) }))
	assert.EqualValues(t, 101, c.ops[nfs4.OpRead].calls)
}
