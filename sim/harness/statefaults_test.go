package harness_test

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// withDelegation runs test once the harness's client holds a delegation of "file".
func withDelegation(t *testing.T, test func(*testing.T, *harness.Harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, version4)
		require.NoError(t, h.Client().WriteFile(t.Context(), "file", []byte("old"), 0o644))
		file, err := h.Client().Open(t.Context(), "file")
		require.NoError(t, err)
		require.NoError(t, file.Close())
		synctest.Wait()
		require.Equal(t, 1, h.Server.Stats().Delegations)
		test(t, h)
	})
}

// strike has fault fire, and lets the client deal with it.
func strike(t *testing.T, h *harness.Harness, fault harness.Fault) server.Stats {
	h.Inject(fault, harness.Trigger{})
	require.NoError(t, h.Client().Mkdir(t.Context(), "dir", 0o755))
	time.Sleep(time.Second)
	return h.Server.Stats()
}

func TestAFurtherClientRecallsTheDelegation(t *testing.T) {
	withDelegation(t, func(t *testing.T, h *harness.Harness) {
		require.NoError(t, h.NewClient().WriteFile(t.Context(), "file", []byte("newer"), 0o644))
		got, err := h.Client().ReadFile(t.Context(), "file")
		require.NoError(t, err)
		assert.Equal(t, "newer", string(got))
		assert.Equal(t, map[string]uint64{"CB_RECALL": 1}, h.Server.Stats().Callbacks)
	})
}

func TestFaultsTakeTheDelegationBack(t *testing.T) {
	for sign, fault := range map[string]harness.Fault{
		"CB_RECALL:1": harness.RecallDelegations(), "CB_RECALL_ANY:1": harness.RecallAny(), "FREE_STATEID:1": harness.RevokeDelegations(),
	} {
		withDelegation(t, func(t *testing.T, h *harness.Harness) {
			stats := strike(t, h, fault)
			assert.Contains(t, fmt.Sprint(stats.Callbacks, stats.Operations), sign)
			assert.Zero(t, stats.Delegations+stats.Revoked, fault)
		})
	}
}

func TestRecallIsAnsweredAfterEachFlawedCallback(t *testing.T) {
	for flaw := server.Repeated; flaw <= server.UnknownOperation; flaw++ {
		withDelegation(t, func(t *testing.T, h *harness.Harness) {
			assert.EqualValues(t, 1, strike(t, h, harness.FlawedCallback(flaw)).Callbacks["flawed"], flaw)
			h.Server.RecallDelegations()
			synctest.Wait()
			assert.Zero(t, h.Server.Stats().Delegations, flaw)
		})
	}
}

func TestTriggersFindTheOperationsOfLocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, version4)
		file, err := h.Client().OpenFile(t.Context(), "file", os.O_RDWR|os.O_CREATE|os.O_SYNC, 0o644)
		require.NoError(t, err)
		h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "FREE_STATEID"}) // It follows LOCKU.
		require.NoError(t, file.Lock(nfs.Lock{Exclusive: true}))
		require.NoError(t, file.Unlock(0, 0))

		h.Inject(harness.RevokeLocks(), harness.Trigger{Procedure: "WRITE"})
		require.NoError(t, file.Lock(nfs.Lock{Exclusive: true}))
		_, err = file.WriteString("late")
		assert.ErrorIs(t, err, nfs.ErrLockLost)
		assert.ErrorIs(t, file.Close(), nfs.ErrLockLost)
	})
}
