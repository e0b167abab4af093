package harness_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

var version4 = harness.Config{Options: nfsrdma.Options{Version: nfs.Version4}, Parallel: true}

// keepLastCall has the server run a call with the named operation, and returns where its arguments will be kept.
func keepLastCall(h *harness.Harness, operation string) *[]byte {
	args := new([]byte)
	h.Inject(harness.AtServer("keep the call", func(x *harness.Exchange) {
		*args = bytes.Clone(x.Args)
		x.Serve()
	}), harness.Trigger{Procedure: operation})
	return args
}

func sendCompound(t *testing.T, h *harness.Harness, args []byte) {
	procedure := rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Number: nfs4.ProcCompound}
	head := append(rpc.AppendCall(nil, procedure, rpc.AuthSys{}.Credential()), args...)
	_, err := h.Transport().RoundTrip(t.Context(), &rpc.Call{Head: head, Reply: make([]byte, 2048)})
	require.NoError(t, err)
}

func TestEachCheckOfVersion4CanFail(t *testing.T) {
	for words, misbehave := range map[string]func(*testing.T, *harness.Harness){
		"still holds 1 clients": func(t *testing.T, h *harness.Harness) {
			out := nfs4.Coder{Out: xdr.AppendWords(nil, 0, 1, 1, uint32(nfs4.OpExchangeID))}
			(&nfs4.ExchangeIDArgs{Owner: []byte("left behind")}).Code(&out)
			sendCompound(t, h, out.Out)
		},
		"the slot and sequence number of another": func(t *testing.T, h *harness.Harness) {
			args := keepLastCall(h, "CREATE")
			require.NoError(t, h.Client().Mkdir(t.Context(), "first", 0o755))
			sendCompound(t, h, bytes.Replace(*args, []byte("first"), []byte("other"), 1))
		},
		"overlaps another in flight": func(t *testing.T, h *harness.Harness) {
			handles := h.Client().Handles()
			h.Inject(harness.DelayCall(time.Second), harness.Trigger{Procedure: "WRITE"})
			go handles.Write(context.Background(), handles.Root(), make([]byte, 8192), 0, true) //nolint:errcheck // Only its range matters.
			synctest.Wait()
			_, _ = handles.Write(t.Context(), handles.Root(), []byte("c"), 1, true)
			time.Sleep(2 * time.Second)
		},
		"left unflushed": func(t *testing.T, h *harness.Harness) {
			file, err := h.Client().Create(context.Background(), "file")
			require.NoError(t, err)
			_, err = file.WriteString("data")
			require.NoError(t, err)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			judged := new(recorder)
			h := harness.New(judged, version4)
			h.Client()
			misbehave(t, h)
			judged.end()
			assert.Contains(t, fmt.Sprint(judged.errors), words)
		})
	}
}

func TestTriggerFindsAnOperationAfterTheDataOfAWrite(t *testing.T) {
	for _, size := range []int{5, 8191} { // Inline, and by Read chunk.
		synctest.Test(t, func(t *testing.T) {
			h := harness.New(t, version4)
			h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "CLOSE"})
			require.NoError(t, h.Client().WriteFile(t.Context(), "file", make([]byte, size), 0o644))
			assert.Contains(t, fmt.Sprint(h.Fired()), "WRITE CLOSE")
		})
	}
}

func TestRerunsOfVersion4NameTheirCause(t *testing.T) {
	for cause, lose := range map[harness.RerunCause]harness.Fault{
		harness.Rebooted: harness.Reboot(), harness.LeaseExpired: harness.ExpireLease(),
	} {
		synctest.Test(t, func(t *testing.T) {
			h := harness.New(t, version4)
			h.Inject(lose, harness.Trigger{Procedure: "CREATE"})
			require.NoError(t, h.Client().Mkdir(t.Context(), "dir", 0o755))
			assert.Empty(t, h.Reruns(), "the first try never ran")

			h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "RENAME"})
			h.Inject(lose, harness.Trigger{Procedure: "RENAME"})
			_ = h.Client().Rename(t.Context(), "dir", "moved") // The second run may fail it.
			assert.Equal(t, []harness.Rerun{{Procedure: "RENAME", Cause: cause}}, h.Reruns())
		})
	}
}
