package nfs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// always applies f to each call until the result is called.
func (r *sessionRig) always(f fault) (stop func()) {
	var off atomic.Bool
	var again fault
	again = func(q request) (rpc.Result, error) {
		if off.Load() {
			return q.forward()
		}
		r.onNextCall(again)
		return f(q)
	}
	r.onNextCall(again)
	return func() { off.Store(true) }
}

func words(w ...uint32) []byte { return xdr.AppendWords(nil, w...) }

// failFrom rewrites a good reply so that op, the index'th operation, fails.
func failFrom(q request, used rpc.Result, index uint32, op nfs4.Op, status nfs4.Status) rpc.Result {
	at := 36
	if index > 0 {
		at = 80 + bytes.Index(q.Reply[80:used.ReplyLen], words(uint32(op), 0))
	}
	copy(q.Reply[24:], words(uint32(status), 0, index+1))
	copy(q.Reply[at:], words(uint32(op), uint32(status)))
	used.ReplyLen, used.SinkLen = at+8, 0
	return used
}

func sequenceFails(status nfs4.Status) fault {
	return func(q request) (rpc.Result, error) {
		return rpc.Result{ReplyLen: copy(q.Reply, words(0, 1, 0, 0, 0, 0, uint32(status), 0, 1, uint32(nfs4.OpSequence), uint32(status)))}, nil
	}
}

// A real soft transport, 8 slots, and a server that stops answering.
func TestSoftCallGivesUpWhenAllSlotsAreInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var silent atomic.Bool
		s := server.New(server.Config{Intercept: func(x *server.Exchange) {
			if silent.Load() && x.Procedure.Number != 0 {
				<-x.Context.Done()
			} else if reply := x.Run(); reply != nil {
				x.Send(reply)
			}
		}})
		defer s.Close()
		device := hca.New(hca.Config{Fabric: hca.NewFabric()})
		address, err := s.ListenRDMA(device, "127.0.0.1:0")
		require.NoError(t, err)
		transport, err := xprt.Dial(t.Context(), address, xprt.Config{
			Device: device, Registration: frmr.Open, Program: nfs4.Program, Version: nfs4.Version, Soft: true, Timeout: time.Second,
		})
		require.NoError(t, err)
		c, err := NewClient(t.Context(), transport, Handle{}, Config{
			Version: Version4, Slots: 8, Dir: server.Export, Credential: rpc.AuthSys{UID: 1000}.Credential(),
		})
		require.NoError(t, err)
		defer c.Close()
		silent.Store(true)
		for i := range 40 {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			began := time.Now()
			_, err := c.Stat(ctx, "f")
			cancel()
			if !assert.Less(t, time.Since(began), time.Minute, "call %d: %v", i, err) {
				break
			}
		}
	})
}

func TestCloseFailsCallsThatWaitForASlot(t *testing.T) {
	withSession(t, server.Config{Slots: 1}, func(t *testing.T, r *sessionRig) {
		closed := make(chan struct{})
		r.onNextCall(func(request) (rpc.Result, error) { <-closed; return rpc.Result{}, rpc.ErrMayHaveRun })
		ctx, cancel := context.WithCancel(t.Context())
		var returned atomic.Int32
		for range 2 {
			go func() { _, _ = r.client.Stat(ctx, "f"); returned.Add(1) }()
			synctest.Wait()
		}
		require.NoError(t, r.client.Close())
		close(closed)
		time.Sleep(time.Hour)
		assert.EqualValues(t, 2, returned.Load(), "calls that have returned an hour after Close")
		cancel()
		r.server.ExpireLeases()
	})
}

func TestShutdownKeepsItsDeadlineWhileCloseIsPutOff(t *testing.T) {
	withSession(t, server.Config{FullGrace: true}, func(t *testing.T, r *sessionRig) {
		_, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		stop := r.always(func(q request) (rpc.Result, error) {
			used, err := q.forward()
			if err == nil && used.ReplyLen > 88 && binary.BigEndian.Uint32(q.Reply[88:]) == uint32(nfs4.OpClose) {
				copy(q.Reply[24:], words(uint32(nfs4.ErrDelay)))
				copy(q.Reply[92:], words(uint32(nfs4.ErrDelay)))
				used.ReplyLen = 96
			}
			return used, err
		})
		defer stop()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_ = r.client.Shutdown(ctx)
		assert.Equal(t, 2*time.Second, time.Since(began))
		r.server.ExpireLeases()
	})
}

func TestOpenWhoseHandleIsWithheldIsUsedAndClosed(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		r.onNextCall(func(q request) (rpc.Result, error) {
			used, err := q.forward()
			return failFrom(q, used, 4, nfs4.OpGetFH, nfs4.ErrDelay), err
		})
		f, node, err := r.client.Handles().CreateFile(t.Context(), Name{r.client.root, "f"}, os.O_RDWR, 0o644)
		require.NoError(t, err)
		assert.NotPanics(t, func() { _, _ = r.client.Handles().WithOpen(f).Write(t.Context(), node.Handle, []byte("x"), 0, true) })
		require.NoError(t, f.Close())
		synctest.Wait()
		assert.Zero(t, r.server.Stats().Opens)
		require.NoError(t, r.client.Close())
		r.server.ExpireLeases()
	})
}

func TestSlotNumberIsNotReusedAfterAnOddReply(t *testing.T) {
	for name, reply := range map[string]fault{
		"SYSTEM_ERR": func(q request) (rpc.Result, error) {
			return rpc.Result{ReplyLen: copy(q.Reply, words(0, 1, 0, 0, 0, 5))}, nil
		},
		"RETRY_UNCACHED_REP": sequenceFails(nfs4.ErrRetryUncachedRep),
	} {
		t.Run(name, func(t *testing.T) {
			withSession(t, server.Config{Slots: 1}, func(t *testing.T, r *sessionRig) {
				ctx, h := t.Context(), r.client.Handles()
				require.NoError(t, r.client.WriteFile(ctx, "a", nil, 0o644))
				require.NoError(t, r.client.WriteFile(ctx, "b", nil, 0o644))
				r.onNextCall(func(q request) (rpc.Result, error) { _, _ = q.forward(); return reply(q) })
				t.Log("remove a:", h.Remove(ctx, Name{h.Root(), "a"}))
				require.NoError(t, h.Remove(ctx, Name{h.Root(), "b"}))
				_, err := r.client.Stat(ctx, "b")
				assert.ErrorIs(t, err, syscall.ENOENT, "Remove of b returned nil")
			})
		})
	}
}

func TestExpiredFromSequenceStartsRecovery(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		f, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		write(t, f, []byte("data"))
		r.server.ExpireLeases()
		r.onNextCall(sequenceFails(nfs4.ErrExpired))
		assert.NoError(t, f.Close())
		got, _ := r.client.ReadFile(t.Context(), "f")
		assert.Equal(t, "data", string(got))
	})
}

func TestOpenDuringWhichTheLeaseExpiresIsRepeated(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		_, node, err := r.client.Handles().CreateFile(t.Context(), Name{r.client.root, "f"}, os.O_RDWR, 0o644)
		require.NoError(t, err)
		r.onNextCall(func(q request) (rpc.Result, error) {
			used, err := q.forward()
			r.server.ExpireLeases()
			return failFrom(q, used, 2, nfs4.OpOpen, nfs4.ErrExpired), err
		})
		_, _, err = r.client.Handles().OpenFile(t.Context(), node, os.O_RDONLY)
		require.NoError(t, err)
		assert.EqualValues(t, 2, r.server.Stats().Operations["CREATE_SESSION"])
	})
}

func TestWriteFileOfAReadOnlyModeOutlastsADelay(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		delayed := 0
		defer r.always(func(q request) (rpc.Result, error) {
			used, err := q.forward()
			if at := bytes.Index(q.Reply[:used.ReplyLen], words(uint32(nfs4.OpWrite), 0, 4)); at > 0 && delayed == 0 {
				delayed++
				index := binary.BigEndian.Uint32(q.Reply[32:]) - 1
				if at+24 < used.ReplyLen { // A CLOSE follows.
					index--
				}
				used = failFrom(q, used, index, nfs4.OpWrite, nfs4.ErrDelay)
			}
			return used, err
		})()
		assert.NoError(t, r.client.WriteFile(t.Context(), "f", []byte("data"), 0o444))
		assert.Equal(t, 1, delayed)
	})
}

func TestWriteFileOfAReadOnlyModeReportsAFullDisk(t *testing.T) {
	withSession(t, server.Config{MaxBytes: 16 << 10}, func(t *testing.T, r *sessionRig) {
		assert.ErrorIs(t, r.client.WriteFile(t.Context(), "f", random(100000), 0o444), syscall.ENOSPC)
	})
}

func TestOneUsersRefusalDoesNotStopRecovery(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		require.NoError(t, r.client.WriteFile(t.Context(), "f", nil, 0o644))
		_, err := r.client.Open(WithCredential(t.Context(), rpc.AuthSys{UID: 0x7abcdef1}.Credential()), "f")
		require.NoError(t, err)
		r.server.Reboot()
		stop := r.always(func(q request) (rpc.Result, error) {
			if bytes.Contains(q.Head[4:64], words(0x7abcdef1)) { // AUTH_ERROR, AUTH_BADCRED
				return rpc.Result{ReplyLen: copy(q.Reply, words(0, 1, 1, 1, 1))}, nil
			}
			return q.forward()
		})
		for range 2 {
			_, err = r.client.Stat(t.Context(), "f")
			assert.NoError(t, err)
		}
		stop()
	})
}

func TestCancelledConnectLeavesNoState(t *testing.T) {
	withServer(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		n := 0
		r.always(func(q request) (rpc.Result, error) {
			if n++; n == 3 {
				cancel()
			}
			return q.forward()
		})
		_, err := NewClient(ctx, r, Handle{}, Config{Version: Version4, Credential: rpc.AuthSys{UID: 1000}.Credential()})
		require.Error(t, err)
	})
}

func TestSteadyCallOfVersion4AllocatesAtMostTwice(t *testing.T) {
	withSession(t, server.Config{Slots: 1}, func(t *testing.T, r *sessionRig) {
		ctx, p := t.Context(), make([]byte, 8192)
		f, node, err := r.client.Handles().CreateFile(ctx, Name{r.client.root, "f"}, os.O_RDWR, 0o644)
		require.NoError(t, err)
		h := r.client.Handles().WithOpen(f).Observe(func(Update) {})
		for name, call := range map[string]func() error{
			"write":   func() error { _, err := h.Write(ctx, node.Handle, p, 0, false); return err },
			"read":    func() error { _, err := h.Read(ctx, node.Handle, p, 0); return err },
			"getattr": func() error { _, err := h.Getattr(ctx, node.Handle); return err },
		} {
			var used rpc.Result
			var reply []byte
			r.onNextCall(func(q request) (rpc.Result, error) {
				used, err = q.forward()
				reply = bytes.Clone(q.Reply[:used.ReplyLen])
				return used, err
			})
			require.NoError(t, call())
			var canned fault
			canned = func(q request) (rpc.Result, error) {
				r.once.Store(&canned)
				copy(q.Reply, reply)
				_, afterSession, _ := bytes.Cut(q.Head, reply[44:60])
				copy(q.Reply[60:68], afterSession)
				return used, nil
			}
			r.once.Store(&canned)
			// The race detector drops a quarter of what is pooled, which would count in a mean.
			counts := make([]float64, 101)
			for i := range counts {
				counts[i] = testing.AllocsPerRun(1, func() { err = call() })
			}
			slices.Sort(counts)
			assert.LessOrEqual(t, counts[len(counts)/2], 2.0, name)
			require.NoError(t, err)
			r.once.Store(nil)
			_, _ = r.client.Stat(ctx, "f")
		}
	})
}

func TestRemoveWaitsBrieflyForAFileToBeClosed(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		require.NoError(t, r.client.WriteFile(t.Context(), "f", nil, 0o644))
		tries := 0
		defer r.always(func(q request) (rpc.Result, error) {
			used, err := q.forward()
			tries++
			return failFrom(q, used, 1, nfs4.OpPutFH, nfs4.ErrFileOpen), err
		})()
		began := time.Now()
		assert.ErrorIs(t, r.client.Handles().Remove(t.Context(), Name{r.client.root, "f"}), Status(nfs4.ErrFileOpen))
		assert.Greater(t, tries, 3)
		assert.Less(t, time.Since(began), 2*time.Second)
	})
}

func TestWriteFileThatMayHaveRunOutdatesReadAhead(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		require.NoError(t, r.client.WriteFile(t.Context(), "f", []byte("old old"), 0o644))
		f, err := r.client.Open(t.Context(), "f")
		require.NoError(t, err)
		defer f.Close()
		got := make([]byte, 3)
		for range 2 {
			_, err = f.Read(got[:2])
			require.NoError(t, err)
		}
		synctest.Wait()
		r.onNextCall(func(q request) (rpc.Result, error) { _, _ = q.forward(); return rpc.Result{}, rpc.ErrMayHaveRun })
		require.ErrorIs(t, r.client.WriteFile(t.Context(), "f", []byte("new new"), 0o644), rpc.ErrMayHaveRun)
		_, err = f.Read(got)
		require.NoError(t, err)
		assert.Equal(t, "new", string(got))
	})
}

// The server has granted the first reclaim, and the client cannot learn of that from the session, which it has replaced.
func TestOpenIsClosedAfterAReclaimThatWasUnansweredAndThenRefused(t *testing.T) {
	const lease = 20 * time.Second
	withSession(t, server.Config{Lease: lease, FullGrace: true}, func(t *testing.T, r *sessionRig) {
		f, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		r.server.Reboot()
		var garbled atomic.Bool
		stop := r.always(func(q request) (rpc.Result, error) {
			if garbled.Load() {
				return rpc.Result{}, rpc.ErrNotSent
			}
			used, err := q.forward()
			if r.server.Stats().Opens == 1 {
				garbled.Store(true)
				return rpc.Result{}, errors.Join(rpc.ErrProtocol, rpc.ErrMayHaveRun)
			}
			return used, err
		})
		_, err = r.client.Stat(t.Context(), "f")
		require.Error(t, err)
		require.True(t, garbled.Load())
		time.Sleep(lease / 2)
		stop()

		var refused atomic.Bool
		defer r.always(func(q request) (rpc.Result, error) {
			switch {
			case r.ran("DESTROY_SESSION") == 0 && bytes.Contains(q.Head, words(1, uint32(nfs4.OpSequence))):
				return rpc.Result{}, rpc.ErrNotSent // It would settle the slot of the first reclaim.
			case !bytes.Contains(q.Head, words(uint32(nfs4.OpOpen), 0)) || refused.Swap(true):
				return q.forward()
			}
			used, err := q.forward()
			return failFrom(q, used, 2, nfs4.OpOpen, nfs4.ErrNoGrace), err
		})()
		_, err = r.client.Stat(t.Context(), "f")
		require.NoError(t, err)
		require.True(t, refused.Load())
		require.NoError(t, f.Close())
		time.Sleep(2 * lease)
		assert.Zero(t, r.server.Stats().Opens)
	})
}
