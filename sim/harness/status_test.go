package harness_test

import (
	"context"
	"io/fs"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func inBothVersions(t *testing.T, test func(*testing.T, *harness.Harness)) {
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version4} {
		t.Run(string(version), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, harness.New(t, harness.Config{Options: nfsrdma.Options{Version: version}, Parallel: true}))
			})
		})
	}
}

func TestAFailedCallHasItsStatusAndDoesNotRun(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		c, ctx := h.Client(), t.Context()
		for status, want := range map[string]error{
			"ESTALE": syscall.ESTALE, "DQUOT": syscall.EDQUOT, "EACCES": syscall.EACCES, "NFS3ERR_ROFS": syscall.EROFS,
			"EXIST": syscall.EEXIST, "EEXIST": syscall.EEXIST, "NFS4ERR_NOSPC": syscall.ENOSPC,
		} {
			rule := h.Inject(harness.FailWith(status), harness.Trigger{Path: "new", Times: harness.Always})
			assert.ErrorIs(t, c.Mkdir(ctx, "new", 0o755), want, status)
			rule.Stop()
			_, err := c.Stat(ctx, "new")
			assert.ErrorIs(t, err, fs.ErrNotExist, status)
		}
		busy := h.Inject(harness.FailWith("JUKEBOX"), harness.Trigger{Path: "new", Times: 3})
		require.NoError(t, c.Mkdir(ctx, "new", 0o755))
		assert.Equal(t, 3, busy.Fired())
		assert.Empty(t, h.Reruns())
		assert.Zero(t, h.Server.Stats().Replays)
	})
}

func TestAStatusThatOnlyOneVersionHas(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		c, name, want := h.Client(), "NFS4ERR_BADNAME", nfs.Status(nfs4.ErrBadName)
		if c.Version() == nfs.Version3 {
			name, want = "ENODEV", nfs.Status(nfs3.ErrNoDev)
		}
		h.Inject(harness.FailWith(name), harness.Trigger{Path: "new", Times: harness.Always})
		require.ErrorIs(t, c.Mkdir(t.Context(), "new", 0o755), want)
	})
}

func TestAFailedWriteAndReadKeepTheirChunksRight(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		c, ctx, data := h.Client(), t.Context(), make([]byte, 100_001)
		require.NoError(t, c.WriteFile(ctx, "file", data, 0o644))
		rule := h.Inject(harness.FailWith("IO"), harness.Trigger{Procedure: "READ", Times: harness.Always})
		_, err := c.ReadFile(ctx, "file")
		require.ErrorIs(t, err, syscall.EIO)
		rule.Stop()
		h.Inject(harness.FailWith("EDQUOT"), harness.Trigger{Procedure: "WRITE", Times: harness.Always})
		require.ErrorIs(t, c.WriteFile(ctx, "file", data, 0o644), syscall.EDQUOT)
		got, err := c.ReadFile(ctx, "file")
		require.NoError(t, err)
		assert.Empty(t, got)
	})
}

func TestAFailedSequenceLeavesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, version4)
		c := h.Client()
		h.Inject(harness.FailWith("DELAY"), harness.Trigger{Procedure: "SEQUENCE", Times: 2})
		require.NoError(t, c.Mkdir(t.Context(), "new", 0o755))
		stats := h.Server.Stats()
		assert.Zero(t, stats.Replays)
		assert.Equal(t, uint64(1), stats.Operations["CREATE_SESSION"])
	})
}

func TestAResentCallThatHasRunGetsItsFirstReply(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		require.NoError(t, h.Client().WriteFile(t.Context(), "file", nil, 0o644))
		h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "RENAME"})
		h.Inject(harness.FailWith("IO"), harness.Trigger{Procedure: "RENAME"})
		require.NoError(t, h.Client().Rename(t.Context(), "file", "other"))
	})
}

// The sizes are those of the resfail arms in RFC 1813 §3.3, with no attributes.
func TestEachProcedureFailsWithAWellFormedReply(t *testing.T) {
	h := harness.New(t, harness.Config{})
	h.Inject(harness.FailWith("STALE"), harness.Trigger{Times: harness.Always})
	for i, words := range []int{0, 2, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 4, 3, 1, 1, 1, 1, 1, 2} {
		procedure := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: uint32(i + 1)}
		want := xdr.AppendWords(xdr.AppendUint32(nil, 70), make([]uint32, words)...)
		assert.Equal(t, want, roundTrip(t, h, procedure), nfs3.Proc(i+1))
	}
}

func roundTrip(t *testing.T, h *harness.Harness, procedure rpc.Procedure) []byte {
	call := &rpc.Call{Head: rpc.AppendCall(nil, procedure, rpc.Credential{}), Reply: make([]byte, 512)}
	result, err := h.Transport().RoundTrip(t.Context(), call)
	require.NoError(t, err)
	results, err := rpc.ParseReply(call.Reply[:result.ReplyLen])
	require.NoError(t, err)
	return results
}

func TestAPathTakesOnlyTheCallsOnItsFile(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		c, ctx := h.Client(), t.Context()
		h.Inject(harness.FailWith("DQUOT"), harness.Trigger{Procedure: "WRITE", Path: "/a/b/full", Times: harness.Always})
		require.NoError(t, c.MkdirAll(ctx, "a/b", 0o755))
		for _, name := range []string{"full", "a/full", "a/b/other"} {
			require.NoError(t, c.WriteFile(ctx, name, []byte("data"), 0o644))
		}
		require.ErrorIs(t, c.WriteFile(ctx, "a/b/full", []byte("data"), 0o644), syscall.EDQUOT)

		for _, procedure := range []string{"RENAME", "LINK", "REMOVE"} {
			h.Inject(harness.FailWith("PERM"), harness.Trigger{Procedure: procedure, Path: "a/full", Times: harness.Always})
		}
		require.NoError(t, c.Rename(ctx, "full", "a/moved"))
		require.NoError(t, c.Link(ctx, "a/moved", "a/linked"))
		require.NoError(t, c.Remove(ctx, "a/linked"))
		assert.ErrorIs(t, c.Rename(ctx, "a/full", "x"), syscall.EPERM)
		assert.ErrorIs(t, c.Rename(ctx, "a/moved", "a/full"), syscall.EPERM)
		assert.ErrorIs(t, c.Link(ctx, "a/full", "x"), syscall.EPERM)
		assert.ErrorIs(t, c.Remove(ctx, "a/full"), syscall.EPERM)
	})
}

func TestAnObserverTakesNoChanceFromAFaultOnAnyProgram(t *testing.T) {
	h := harness.New(t, harness.Config{})
	h.Server.Handle(7, 1, func(context.Context, server.Request) (server.Response, error) { return server.Response{}, nil })
	second := rpc.Procedure{Program: 7, Version: 1, Number: 2}
	var all, some atomic.Int64
	h.Observe(harness.Trigger{}, func(harness.Call) { all.Add(1) })
	h.Observe(harness.Trigger{RPC: second}, func(c harness.Call) {
		assert.Equal(t, second, c.Procedure)
		some.Add(1)
	})
	rule := h.Inject(harness.DuplicateReply(), harness.Trigger{RPC: second, Times: harness.Always})
	for _, p := range []rpc.Procedure{{Program: 7, Version: 1, Number: 1}, second, {Program: 7, Version: 1, Number: 3}, second} {
		roundTrip(t, h, p)
	}
	assert.Equal(t, []int{4, 2, 2}, []int{int(all.Load()), int(some.Load()), rule.Fired()})
}

func TestObserverSeesTheNamesOfNFS(t *testing.T) {
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version42} {
		h := harness.New(t, harness.Config{Parallel: true, Options: nfsrdma.Options{Version: version}})
		client, seen := h.Client(), make(chan []string, 8)
		h.Observe(harness.Trigger{Procedure: "REMOVE"}, func(c harness.Call) { seen <- c.Names })
		require.NoError(t, client.WriteFile(t.Context(), "f", nil, 0o644))
		require.NoError(t, client.Remove(t.Context(), "f"))
		require.Len(t, seen, 1)
		assert.Contains(t, <-seen, "REMOVE")
	}
}

func TestMeaninglessObserversAreRefused(t *testing.T) {
	observe := func(config harness.Config, trigger harness.Trigger, see func(harness.Call)) string {
		return fatal(config, func(h *harness.Harness) { h.Observe(trigger, see) })
	}
	assert.Contains(t, observe(harness.Config{}, harness.Trigger{}, nil), "is nil")
	assert.Contains(t, observe(harness.Config{}, harness.Trigger{Skip: 1}, func(harness.Call) {}), "no Trigger.Skip")
	assert.Contains(t, observe(harness.Config{NoIntercept: true}, harness.Trigger{}, func(harness.Call) {}), "NoIntercept")
}
