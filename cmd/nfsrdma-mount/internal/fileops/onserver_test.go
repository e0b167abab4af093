package fileops

import (
	"bytes"
	"context"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// largeData takes the server three COPYs.
var largeData = bytes.Repeat([]byte("0123456"), 9<<20/7)

// withLargeFile returns a server of version 4.2 that holds largeData as src, and an old dst.
func withLargeFile(t *testing.T, config server.Config) *harness.Harness {
	h := harness.New(t, harness.Config{Parallel: true, Server: config, Options: nfsrdma.Options{Version: nfs.Version42}})
	require.NoError(t, h.Client().WriteFile(t.Context(), "src", largeData, 0o644))
	require.NoError(t, h.Client().WriteFile(t.Context(), "dst", []byte("old"), 0o644))
	return h
}

// requireTarget checks what dst holds after a power cut, and that no temporary file is left.
func requireTarget(t *testing.T, h *harness.Harness, want []byte) {
	h.Server.Reboot()
	got, err := h.Client().ReadFile(t.Context(), "dst")
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "dst has %d bytes that are not the %d wanted", len(got), len(want))
	entries, err := h.Client().ReadDir(t.Context(), ".")
	require.NoError(t, err)
	require.Len(t, entries, 2)
}

func TestCopyWithinAServerMovesNoDataIfTheServerCan(t *testing.T) {
	for _, unsupported := range [][]string{nil, {"COPY"}} {
		h := withLargeFile(t, server.Config{Unsupported: unsupported})
		if unsupported == nil {
			h.Inject(harness.Reboot(), harness.Trigger{Procedure: "COPY", Skip: 1})
		}
		var counted atomic.Int64
		c := Copier{OnBytes: func(n int) { counted.Add(int64(n)) }}
		require.NoError(t, copyTo(t.Context(), c, onServer(h, "src"), onServer(h, "dst")))
		assert.Equal(t, unsupported == nil, h.Server.Stats().Operations["READ"] == 0)
		assert.EqualValues(t, len(largeData), counted.Load())
		requireTarget(t, h, largeData)
	}
}

func TestFullTargetIsLeftWithoutTemporaryFilesByASlowServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, harness.Config{Parallel: true})
		require.NoError(t, h.Client().Mkdir(t.Context(), "src", 0o755))
		for _, name := range []string{"src/a", "src/b"} {
			require.NoError(t, h.Client().WriteFile(t.Context(), name, []byte("data"), 0o644))
		}
		// One file finds the target full while the CREATE of the other is still to run.
		h.Inject(harness.DelayCall(time.Second), harness.Trigger{Procedure: "CREATE"})
		h.Inject(harness.DelayCall(10*time.Second), harness.Trigger{Procedure: "CREATE"})
		h.Inject(harness.FailWith("NFS3ERR_NOSPC"), harness.Trigger{Procedure: "WRITE", Times: harness.Always})
		err := copyTo(t.Context(), Copier{Recursive: true}, onServer(h, "src"), onServer(h, "dst"))
		require.ErrorIs(t, err, syscall.ENOSPC)
		assert.NotContains(t, err.Error(), "\n", "one message")
		time.Sleep(time.Minute)
		left, err := h.Client().ReadDir(t.Context(), "dst")
		require.NoError(t, err)
		assert.Empty(t, left)
	})
}

func TestFailedCopyWithinAServerKeepsTheOldTarget(t *testing.T) {
	h := withLargeFile(t, server.Config{MaxBytes: 15 << 20})
	require.ErrorIs(t, copyTo(t.Context(), Copier{}, onServer(h, "src"), onServer(h, "dst")), syscall.ENOSPC)
	assert.Positive(t, h.Server.Stats().Operations["COPY"])
	requireTarget(t, h, []byte("old"))

	h = withLargeFile(t, server.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.Inject(harness.AtServer("cancel", func(x *harness.Exchange) { cancel(); x.Serve() }), harness.Trigger{Procedure: "COPY"})
	_ = copyTo(ctx, Copier{}, onServer(h, "src"), onServer(h, "dst")) // A cancellation need not be reported.
	requireTarget(t, h, []byte("old"))
}

func TestServersOfOneNameDoNotCopyEachOthersHandles(t *testing.T) {
	from, to := withLargeFile(t, server.Config{}), withLargeFile(t, server.Config{})
	require.NoError(t, to.Client().WriteFile(t.Context(), "src", make([]byte, len(largeData)), 0o644))
	require.NoError(t, copyTo(t.Context(), Copier{}, onServer(from, "src"), onServer(to, "dst")))
	requireTarget(t, to, largeData)
}

func TestCopyIsMadeAgainIfItsCommitGoesToAnotherAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, harness.Config{Parallel: true, Nodes: 2, Options: nfsrdma.Options{Version: nfs.Version42}})
		require.NoError(t, h.Client().WriteFile(t.Context(), "src", largeData, 0o644))
		synctest.Wait() // Every connection is made.
		h.Inject(harness.RefuseNode(time.Minute), harness.Trigger{Procedure: "COMMIT"})
		require.NoError(t, copyTo(t.Context(), Copier{}, onServer(h, "src"), onServer(h, "dst")))
		assert.EqualValues(t, 2*3, h.Server.Stats().Operations["COPY"])
		requireTarget(t, h, largeData)
	})
}
