package harness_test

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

// verdict returns what the harness's checks make of work.
func verdict(t *testing.T, config harness.Config, work func(*testing.T, *harness.Harness)) (problems string) {
	synctest.Test(t, func(t *testing.T) {
		judged := new(recorder)
		h := harness.New(judged, config)
		t.Cleanup(func() {
			judged.end()
			problems = fmt.Sprint(judged.errors)
		})
		work(t, h)
	})
	return problems
}

// A steered client sends WRITEs and COMMITs of one file to the server that it is told to.
type steered struct {
	t    *testing.T
	h    *harness.Harness
	file nfs3.Handle
}

func (s steered) call(to rpc.ServerID, p nfs3.Proc, args, payload []byte) {
	procedure := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: uint32(p)}
	head := append(rpc.AppendCall(nil, procedure, rpc.AuthSys{}.Credential()), args...)
	result, err := s.h.Transport().RoundTrip(s.t.Context(),
		&rpc.Call{Head: head, Payload: payload, Reply: make([]byte, 512), Server: to})
	require.NoError(s.t, err)
	require.Equal(s.t, to, result.Server)
}

func (s steered) write(to rpc.ServerID, offset uint64, n uint32) {
	s.call(to, nfs3.ProcWrite, nfs3.WriteArgs{File: s.file, Offset: offset, Count: n}.Append(nil), make([]byte, n))
}

func (s steered) commit(to rpc.ServerID) {
	s.call(to, nfs3.ProcCommit, nfs3.RangeArgs{File: s.file}.Append(nil), nil)
}

func TestAWriteMustBeCommittedWhereItWasTakenOrSentAgain(t *testing.T) {
	for name, test := range map[string]struct {
		then func(steered)
		want string
	}{
		"committed":          {func(s steered) { s.commit(1) }, "[]"},
		"sent again":         {func(s steered) { s.write(2, 0, 8); s.commit(2) }, "[]"},
		"at the wrong node":  {func(s steered) { s.commit(2) }, "8 bytes at offset 0 were neither committed at server 1"},
		"sent again in part": {func(s steered) { s.write(2, 0, 5); s.commit(2) }, "3 bytes at offset 5"},
		"with a new verifier": {func(s steered) {
			s.h.Nodes[0].Reboot()
			s.h.Nodes[1].Reboot()
			time.Sleep(time.Minute) // Both are dialled again.
			s.commit(1)
		}, "8 bytes at offset 0"},
	} {
		config := harness.Config{Nodes: 2, Server: server.Config{Verifier: 1}}
		assert.Contains(t, verdict(t, config, func(t *testing.T, h *harness.Harness) {
			handles := h.Client().Handles()
			node, err := handles.Create(t.Context(), nfs.Name{Dir: handles.Root(), Base: "f"}, 0o644)
			require.NoError(t, err)
			synctest.Wait()
			s := steered{t: t, h: h}
			s.file, _ = nfs3.NewHandle(node.Handle.Bytes())
			s.write(1, 0, 8)
			test.then(s)
		}), test.want, name)
	}
}

func getattr(t *testing.T, h *harness.Harness) {
	handles := h.Client().Handles()
	_, err := handles.Getattr(t.Context(), handles.Root())
	require.NoError(t, err)
}

func TestACallMayStallOnlyWhileNoNodeWorks(t *testing.T) {
	const stalled = "has waited for 5s although a node works"
	for _, test := range []struct {
		fault harness.Fault
		takes time.Duration
		want  string
	}{
		{harness.DelayReply(4 * time.Second), 4 * time.Second, "[]"},
		{harness.DelayReply(6 * time.Second), 6 * time.Second, stalled},
		{harness.SilenceNode(time.Hour), time.Hour, "[]"},
		{harness.RefuseNode(time.Hour), time.Hour, "[]"},
		{harness.SlowReboot(time.Hour), time.Hour, "[]"},
		{harness.RemoveAdapter(time.Hour), time.Hour, "[]"},
	} {
		config := harness.Config{Adapters: 1, MaxStall: 5 * time.Second}
		assert.Contains(t, verdict(t, config, func(t *testing.T, h *harness.Harness) {
			getattr(t, h)
			h.Inject(test.fault, harness.Trigger{})
			began := time.Now()
			getattr(t, h)
			assert.GreaterOrEqual(t, time.Since(began), test.takes, test.fault)
		}), test.want, test.fault)
	}
}

func TestMoveRouteTakesTheConnectionToTheNextAdapter(t *testing.T) {
	for _, locals := range [][]netip.Addr{nil, {netip.MustParseAddr("127.0.23.101")}} {
		synctest.Test(t, func(t *testing.T) {
			h := harness.New(t, harness.Config{Adapters: 2, Options: nfsrdma.Options{LocalPorts: locals}})
			for _, want := range []string{"hca1", "hca0"} {
				h.Inject(harness.MoveRoute(), harness.Trigger{})
				getattr(t, h)
				assert.Equal(t, want, h.Transport().(rpc.PathReporter).Paths()[0].Device)
			}
		})
	}
}

// Two devices of a host give out the same keys.
func TestKeysAreCheckedOnTheDeviceOfTheirConnection(t *testing.T) {
	problems := verdict(t, harness.Config{Adapters: 1}, func(t *testing.T, h *harness.Harness) {
		for _, size := range []int{100, 101} {
			device, err := h.Options().Router.Open("hca0")
			require.NoError(t, err)
			r := rogue{End: verbstest.NewEnd(t, device), t: t, h: h}.dial()
			r.call(0, rpcrdma.Header{})
			r.call(1, rpcrdma.Header{XID: uint32(size), Reply: r.expose(size, verbs.RemoteWrite)})
		}
	})
	assert.Contains(t, problems, "XID 0x65 exposes 101 bytes")
	assert.NotContains(t, problems, "XID 0x64")
	assert.Contains(t, problems, "a device that the client had opened was left open")
}

func TestRerunsGiveTheirCause(t *testing.T) {
	locals := []netip.Addr{netip.MustParseAddr("127.0.23.101"), netip.MustParseAddr("127.0.23.102")}
	for _, test := range []struct {
		personality server.Personality
		second      netip.Addr
		reboot      bool
		want        []harness.Rerun
	}{
		{server.Linux, locals[0], false, nil},
		{server.Linux, locals[0], true, []harness.Rerun{{Procedure: "REMOVE", Cause: harness.Rebooted}}},
		{server.Linux, locals[1], false, []harness.Rerun{{Procedure: "REMOVE", Cause: harness.OtherHost}}},
		{server.Ganesha, locals[0], false, []harness.Rerun{{Procedure: "REMOVE", Cause: harness.OtherPort}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := harness.New(t, harness.Config{Server: server.Config{Personality: test.personality}})
			for _, local := range []netip.Addr{locals[0], test.second} {
				r := rogue{End: verbstest.NewEnd(t, h.Device), t: t, h: h}
				r.Config.LocalAddr = local
				r.dial().call(0, rpcrdma.Header{})
				r.call(uint32(nfs3.ProcRemove), rpcrdma.Header{XID: 1})
				if test.reboot {
					h.Server.Reboot()
				}
			}
			assert.Equal(t, test.want, h.Reruns())
			assert.EqualValues(t, 1+len(test.want), h.Server.Stats().NFS["REMOVE"], "the server agrees")
		})
	}
}
