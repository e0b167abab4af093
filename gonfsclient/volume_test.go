package gonfsclient

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func checkRoundTrip(t *testing.T, v *Volume, name string, size int) {
	want, got, err := roundTrip(v, name, size)
	if assert.NoError(t, err, name) {
		assert.True(t, bytes.Equal(want, got), "%s came back changed", name)
	}
}

func TestFilesListingsAndLinksOfEverySize(t *testing.T) {
	for name, options := range map[string]nfsrdma.Options{
		"frmr": {MemReg: reg.FRMR}, "register": {MemReg: reg.Register, Inline: 1024}, "tcp": {Proto: nfsrdma.TCP},
	} {
		t.Run(name, func(t *testing.T) {
			_, v := mount(t, options)
			sizes := []int{0, 1, 3, 1023, 4097, 1<<20 - 1, 2<<20 + 3}
			for _, size := range sizes {
				checkRoundTrip(t, v, fmt.Sprint(size), size)
			}
			for i := range 40 {
				_, err := v.Mkdir(fmt.Sprintf("%0255d", i), 0o755)
				require.NoError(t, err)
			}
			entries, err := v.ReadDirPlus("/")
			require.NoError(t, err)
			assert.Len(t, entries, len(sizes)+40)

			target := strings.Repeat("a/", 2047) + "z"
			require.NoError(t, v.Symlink(target, "link"))
			require.NoError(t, v.Rename("link", "moved"))
			link, err := v.Open("moved")
			require.NoError(t, err)
			got, err := link.Readlink()
			require.NoError(t, err)
			assert.Equal(t, target, got)
			require.NoError(t, v.Remove("moved"))
			_, err = v.Getattr("moved")
			assert.ErrorIs(t, err, os.ErrNotExist)

			if options.Proto != nfsrdma.TCP {
				stats := statsOf(t, v)
				assert.GreaterOrEqual(t, stats.ReadChunks, uint64(5))
				assert.GreaterOrEqual(t, stats.WriteChunks, uint64(4))
				assert.NotZero(t, stats.ReplyChunks)
				assert.Zero(t, stats.PositionZeroChunks+stats.Resends)
			}
		})
	}
}

func TestFSInfoHasTheMountsSizes(t *testing.T) {
	h, v := mount(t, nfsrdma.Options{ReadSize: 8192, WriteSize: 16384})
	info, err := v.FSInfo()
	require.NoError(t, err)
	assert.Equal(t, []uint32{8192, 8192, 16384, 16384}, []uint32{info.RTMax, info.RTPref, info.WTMax, info.WTPref})
	checkRoundTrip(t, v, "file", 65536)
	assert.EqualValues(t, 4, h.Server.Stats().NFS["WRITE"])
	assert.EqualValues(t, 8, h.Server.Stats().NFS["READ"])
}

func TestCallsCarryTheMountsCredentialAndRoot(t *testing.T) {
	_, options := serve(t, nfsrdma.Options{})
	whole := mountAt(t, source, options)
	_, err := whole.Mkdir("below", 0o777)
	require.NoError(t, err)
	options.UID, options.GID = new(uint32(1234)), new(uint32(5678))
	_, err = mountAt(t, source+"/below", options).Create("file", 0o600)
	require.NoError(t, err)
	attr, err := whole.Getattr("below/file")
	require.NoError(t, err)
	assert.Equal(t, []uint32{1234, 5678}, []uint32{attr.UID, attr.GID})
}

func TestReadOnlyMountSendsNoChange(t *testing.T) {
	h, options := serve(t, nfsrdma.Options{})
	byURL := mountAt(t, "nfs://127.0.0.1/export?ro", options)
	options.ReadOnly = true
	for _, v := range []*Volume{byURL, mountAt(t, source, options), mountAt(t, "nfs://127.0.0.1/export?uid=0", options)} {
		_, err := v.Create("file", 0o644)
		assert.EqualError(t, err, "NFS3ERR_ROFS")
		_, err = v.ReadDirPlus("/")
		assert.NoError(t, err)
	}
	assert.Zero(t, h.Server.Stats().NFS["CREATE"])
}

func TestSlowReplyRunsOnceAndHoldsUpNobody(t *testing.T) {
	// One reply comes after the library's resend, and one just as it is due.
	for _, delay := range []time.Duration{5500 * time.Millisecond, 4999 * time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			t.Parallel()
			h, v := mount(t, nfsrdma.Options{})
			rule := h.Inject(harness.DelayReply(delay), harness.Trigger{Procedure: "MKDIR"})
			done := make(chan error, 1)
			go func() {
				_, err := v.Mkdir("slow", 0o755)
				done <- err
			}()
			require.True(t, rule.Await(1))
			checkRoundTrip(t, v, "meanwhile", 10_000)
			assert.Empty(t, done)
			require.NoError(t, <-done)
			checkRoundTrip(t, v, "afterwards", 10_000)
			assert.EqualValues(t, 1, h.Server.Stats().NFS["MKDIR"])
			assert.Zero(t, h.Server.Stats().DuplicateHits)
		})
	}
}

func TestChangeGoesOnAlthoughTheServerDropsItsResend(t *testing.T) {
	t.Parallel()
	h, v := mount(t, nfsrdma.Options{Connections: 2, Timeout: 10 * time.Minute})
	mkdir := harness.Trigger{Procedure: "MKDIR"}
	h.Inject(harness.CutBeforeReply(), mkdir)
	h.Inject(harness.DropCall(), mkdir)
	third := h.Inject(harness.DelayCall(0), mkdir)
	done := make(chan error, 1)
	go func() {
		_, err := v.Mkdir("dir", 0o755)
		done <- err
	}()
	require.True(t, third.Await(1), "the call waits for timeo")
	require.NoError(t, <-done)
	assert.EqualValues(t, 1, h.Server.Stats().NFS["MKDIR"])
}

func TestLocalConnectionOutlivesReconnects(t *testing.T) {
	h, v := mount(t, nfsrdma.Options{})
	h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "WRITE", Skip: 2})
	h.Inject(harness.Reboot(), harness.Trigger{Procedure: "READ", Skip: 5})
	var workers sync.WaitGroup
	for i := range 8 {
		workers.Go(func() { checkRoundTrip(t, v, fmt.Sprint(i), 300_000+i) })
	}
	workers.Wait()
	assert.NotZero(t, statsOf(t, v).Reconnects)
	conn, err := field[net.Conn](v.Client, "wc")
	require.NoError(t, err)
	assert.Same(t, v.library.conn, *conn)
}

func TestDenialThatPanicsTheLibraryBecomesAnError(t *testing.T) {
	h, v := mount(t, nfsrdma.Options{})
	h.Inject(harness.Rewrite("RPC_MISMATCH", func(r *server.Reply) {
		r.Body = append(r.Body[:4:4], words(1, 1, 0, 3, 3)...)
	}), harness.Trigger{Procedure: "LOOKUP"})
	_, err := v.Open("file")
	assert.ErrorContains(t, err, "SYSTEM_ERR")
	checkRoundTrip(t, v, "file", 10)
}

func TestCloseFailsWaitingCallsAndLeavesNothing(t *testing.T) {
	h, options := serve(t, nfsrdma.Options{})
	before := goleak.IgnoreCurrent()
	v := mountAt(t, source, options)
	const callers = 16
	rule := h.Inject(harness.HoldCall(nil), harness.Trigger{Procedure: "LOOKUP", Times: callers})
	var workers sync.WaitGroup
	for range callers {
		workers.Go(func() {
			_, err := v.Open("file")
			assert.ErrorContains(t, err, "SYSTEM_ERR")
		})
	}
	require.True(t, rule.Await(callers))
	require.NoError(t, v.Close())
	workers.Wait()
	goleak.VerifyNone(t, before, libraryLeak)
	assert.ErrorIs(t, v.listener.socket.Close(), net.ErrClosed)
	assert.ErrorIs(t, v.bridge.conn.Close(), net.ErrClosed)
	assert.ErrorIs(t, v.library.conn.Close(), net.ErrClosed)
}

func TestCloseAfterTheTargetWasClosed(t *testing.T) {
	_, v := mount(t, nfsrdma.Options{})
	v.Target.Close()
	assert.NoError(t, v.Close())
}

func TestContextEndsAMountThatHangsInTheLibrary(t *testing.T) {
	h, options := serve(t, nfsrdma.Options{})
	rule := h.Inject(harness.HoldCall(nil), harness.Trigger{Procedure: "FSINFO", Skip: 1})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		rule.Await(1)
		cancel()
	}()
	_, err := Mount(ctx, source, options)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestVersion4IsRefusedByName(t *testing.T) {
	_, options := serve(t, nfsrdma.Options{})
	_, err := Mount(t.Context(), "nfs://127.0.0.1/export?vers=4.1", options)
	require.ErrorContains(t, err, `"vers=4.1": go-nfs-client speaks only NFS version 3`)
	options.Version = "4"
	_, err = Mount(t.Context(), source, options)
	require.ErrorContains(t, err, `"vers=4": go-nfs-client speaks only NFS version 3`)
}
