//go:build interop && linux

package interop

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/recall"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func runInGuest(t *testing.T, command string) string { return lab.Open(t).Run(command) }

// stateIn lists what the server has granted to our clients on the files of a directory in [lab.Mem].
func stateIn(linux *lab.Lab, dir string) string {
	return linux.Run(lab.ListState(path.Base(dir) + "/"))
}

// TestDelegations is one test so that the kernel's client mounts once.
func TestDelegations(t *testing.T) {
	linux := lab.Open(t)
	linux.AwaitGraceEnd()
	top := linux.TempDir(lab.Mem)
	kernel := linux.MountByKernel(top)
	run := func(name string, f func(*testing.T, *lab.Lab, *recall.Scene)) {
		t.Run(name, func(t *testing.T) {
			linux := lab.Open(t)
			dir := linux.Run("mktemp -d -p " + top)
			scene := &recall.Scene{Shell: runInGuest, Dir: dir, Kernel: path.Join(kernel, path.Base(dir))}
			scene.Fill(t)
			t.Cleanup(func() { assert.Empty(t, stateIn(linux, dir), "state outlasts its client") })
			f(t, linux, scene)
		})
	}
	run("SecondPass", testSecondPass) // It is first because each recall makes the server refuse a few other files.
	run("Mount", func(t *testing.T, linux *lab.Lab, scene *recall.Scene) {
		m := mountLinux(t, linux, scene.Dir, setup{nfs.Version42, reg.Register})
		scene.Open, scene.Stats = os.DirFS(m.Dir).Open, func() nfs.Stats { return m.Stats().Stats }
		scene.Idle(t)
	})
	run("Tshark", testTsharkDecodesCallbacks)
	for _, via := range []struct{ name, options, port string }{
		{"soft", "vers=4.2,device=soft", lab.RDMAPort},
		{"tcp-nconnect", "vers=4.1,proto=tcp,nconnect=2", lab.TCPPort},
	} {
		run(via.name, func(t *testing.T, linux *lab.Lab, scene *recall.Scene) {
			link, port := startRelay(t, linux, via.port, relay.Config{})
			testRecalls(t, linux, scene, link, via.options+","+port)
		})
	}
}

func testRecalls(t *testing.T, linux *lab.Lab, scene *recall.Scene, link *relay.Relay, options string) {
	client := fixture.Mount(t, linux.Source(scene.Dir), fixture.Options(t, options))
	scene.UseLibrary(fixture.Context(t), client)
	losses := func() uint64 { return client.Transport().(rpc.PathReporter).Paths()[0].Losses }
	t.Run("Idle", scene.Idle)
	t.Run("Busy", scene.Busy)
	require.Zero(t, losses())
	t.Run("Reconnected", func(t *testing.T) {
		scene.Reconnected(t, func() {
			require.NoError(t, link.Set(relay.Cut))
			require.NoError(t, link.Set(relay.Working))
		})
		assert.NotZero(t, losses())
	})
	// Linux never repeats a recall that found no backchannel, and does not revoke that delegation either.
	t.Run("RecalledWhileCutOff", func(t *testing.T) {
		name := scene.Hold(t)
		require.NoError(t, link.Set(relay.Cut))
		linux.Run(fmt.Sprintf(`cd %s; inode=$(stat -c %%i %s); true >>%s/%[2]s &
			for i in $(seq 600); do grep "BREAKING.*:$inode " /proc/locks && exit; sleep 0.1; done; exit 1`, scene.Dir, name, scene.Kernel))
		require.NoError(t, link.Set(relay.Working))
		scene.Write(t, name)
	})
}

func testSecondPass(t *testing.T, linux *lab.Lab, scene *recall.Scene) {
	const dirs, each = 2, 100
	linux.Run(fmt.Sprintf("cd %s; for d in $(seq %d); do mkdir -p tree/$d; for f in $(seq %d); do echo $d $f >tree/$d/$f; done; done",
		scene.Dir, dirs, each))
	// A file's attributes are always out of date, so that only a delegation can spare the calls.
	m := fixture.MountFUSE(t, linux.Source(scene.Dir), "vers=4.2,acregmin=0,acregmax=0")
	pass := func() (sums map[string]string, callsPerFile float64) {
		before := recall.Operation(t, m.Stats().Stats, "COMPOUND").Calls
		sums = fixture.Sums(t, m.Path("tree"))
		return sums, float64(recall.Operation(t, m.Stats().Stats, "COMPOUND").Calls-before) / (dirs * each)
	}
	_, first := pass()
	held := strings.Count(linux.Run(lab.ListState("type: deleg")), "deleg")
	sums, second := pass()
	t.Logf("%.3f calls a file, then %.3f with %d delegations", first, second, held)
	assert.Equal(t, linux.Sums(scene.Dir+"/tree"), sums)
	assert.Less(t, second, 0.1)

	pid := m.Stats().PID
	m.Unmount()
	assert.Empty(t, linux.Run(fmt.Sprintf(`grep -s '^name: "nfsrdma .* %d ' /proc/fs/nfsd/clients/*/info; true`, pid)))
}

// Callback operations have numbers of their own: CB_RECALL is 4, CB_SEQUENCE 11 and CB_NOTIFY_LOCK 13.
func testTsharkDecodesCallbacks(t *testing.T, linux *lab.Lab, scene *recall.Scene) {
	ctx, wire := fixture.Context(t), startCapture(t, linux)
	client := fixture.Mount(t, linux.Source(scene.Dir), fixture.Options(t, "vers=4.2"))
	scene.UseLibrary(ctx, client)
	scene.Recall(t, scene.Hold(t))

	holder, waiter := openInLibrary(t, client, "large"), openInLibrary(t, client, "large")
	require.NoError(t, holder.TryLock(exclusive))
	granted := make(chan error, 1)
	go func() { granted <- waiter.Lock(exclusive) }()
	scene.Hold(t) // It gives the waiter the time to be refused.
	require.NoError(t, holder.Unlock(0, 0))
	require.NoError(t, <-granted)
	wire.finish(client)

	const inline = " && rpcordma.msg_type == 0 && rpcordma.reads_count == 0 && rpcordma.writes_count == 0 && rpcordma.reply_count == 0"
	calls := wire.values("nfs.cb.operation && rpc.msgtyp == 0 && "+fromServer+inline, "nfs.cb.operation")
	assert.Subset(t, calls, []string{"11", "4", "13"})
	assert.Equal(t, calls, wire.values("nfs.cb.operation && rpc.msgtyp == 1 && rpcordma.flow_control > 0 && "+toServer+inline, "nfs.cb.operation"))
	assert.Empty(t, wire.matches("_ws.malformed || nfs.cb.operation && nfs.nfsstat4 ~= 0 || "+terminate+" || "+rdmaError))
}
