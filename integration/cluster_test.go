package integration

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const clusterNodes, clusterBlock = 3, 4096

// A clusterTest is a harness with several nodes. Their verifiers start equal, so a client that mixes them up loses data.
type clusterTest struct {
	*harness.Harness
	t *testing.T
}

func inCluster(t *testing.T, options nfsrdma.Options, test func(*testing.T, clusterTest)) {
	t.Helper()
	options.ReadSize, options.WriteSize = clusterBlock, clusterBlock
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, harness.Config{
			Nodes: clusterNodes, Options: options, Server: server.Config{Verifier: 1}, MaxStall: 5 * time.Second, Parallel: true,
		})
		h.Client()
		synctest.Wait() // Every connection is made.
		test(t, clusterTest{h, t})
	})
}

func withAndWithoutSpreadWrites(t *testing.T, test func(*testing.T, clusterTest)) {
	for _, spread := range []bool{false, true} {
		t.Run(fmt.Sprint("spread_writes=", spread), func(t *testing.T) {
			inCluster(t, nfsrdma.Options{SpreadWrites: spread}, test)
		})
	}
}

func blocksOf(file, count int) []byte {
	data := make([]byte, count*clusterBlock)
	_, _ = rand.NewChaCha8([32]byte{byte(file)}).Read(data)
	return data
}

// store has a writer for each of so many files put its blocks from first to end there, call beforeClose, and close it.
func (c clusterTest) store(files, first, end int, beforeClose func()) {
	var writers sync.WaitGroup
	for i := range files {
		f, err := c.Client().OpenFile(c.t.Context(), fmt.Sprint(i), os.O_WRONLY|os.O_CREATE, 0o644)
		require.NoError(c.t, err)
		writers.Go(func() {
			_, err := f.WriteAt(blocksOf(i, end)[first*clusterBlock:], int64(first*clusterBlock))
			assert.NoError(c.t, err)
			beforeClose()
			assert.NoError(c.t, f.Close())
		})
	}
	writers.Wait()
}

func (c clusterTest) write(files, blocks int) { c.store(files, 0, blocks, func() {}) }

// requireStable reboots every node, and then compares the files.
func (c clusterTest) requireStable(files, blocks int) {
	for _, node := range c.Nodes {
		node.Reboot()
	}
	for i := range files {
		got, err := fs.ReadFile(c.Client().FS(), fmt.Sprint(i))
		require.NoError(c.t, err)
		require.True(c.t, bytes.Equal(blocksOf(i, blocks), got), "file %d has lost data", i)
	}
}

// calls returns how often each node has run a procedure, and the sum.
func (c clusterTest) calls(procedure string) (each []int, sum int) {
	for _, node := range c.Nodes {
		n := int(node.Server.Stats().NFS[procedure])
		each, sum = append(each, n), sum+n
	}
	return each, sum
}

func TestNodeRebootsUnderWritersAndNothingIsLost(t *testing.T) {
	const files, rounds, blocks = 6, 5, 8
	for _, trigger := range []harness.Trigger{{Procedure: "WRITE", Skip: files * blocks / 2}, {Procedure: "COMMIT"}} {
		t.Run("at "+trigger.Procedure, func(t *testing.T) {
			withAndWithoutSpreadWrites(t, func(t *testing.T, c clusterTest) {
				for round := range rounds {
					_, before := c.calls("WRITE")
					reboot := c.Inject(harness.Reboot(), trigger)
					c.store(files, round*blocks, (round+1)*blocks, func() {})
					require.Equal(t, 1, reboot.Fired())
					_, after := c.calls("WRITE")
					if trigger.Procedure == "COMMIT" {
						assert.Greater(t, after-before, files*blocks, "the reboot lost nothing")
					}
					assert.LessOrEqual(t, after-before, 2*files*blocks, "a reboot costs each block one more WRITE at most")
					time.Sleep(2 * time.Second) // The node is dialled again.
				}
				c.requireStable(files, rounds*blocks)
			})
		})
	}
}

// busiest returns the node that has taken the most WRITEs.
func (c clusterTest) busiest() *harness.Node {
	writes, _ := c.calls("WRITE")
	most := 0
	for i, n := range writes {
		if n > writes[most] {
			most = i
		}
	}
	require.Positive(c.t, writes[most])
	return c.Nodes[most]
}

func TestUnstableDataOfANodeThatStaysAwayIsWrittenToAnother(t *testing.T) {
	const blocks = 6
	for name, leave := range map[string]func(*harness.Node) func(){
		"silent": (*harness.Node).Silence, "refusing": (*harness.Node).Refuse,
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutSpreadWrites(t, func(t *testing.T, c clusterTest) {
				var away *harness.Node
				var restore func()
				var left time.Time
				c.store(1, 0, blocks, func() {
					synctest.Wait()
					away, left = c.busiest(), time.Now()
					restore = leave(away)
				})
				assert.LessOrEqual(t, time.Since(left), 5*time.Second)
				assert.Zero(t, away.Server.Stats().NFS["COMMIT"])
				_, writes := c.calls("WRITE")
				assert.Greater(t, writes, blocks)
				assert.LessOrEqual(t, writes, 2*blocks)
				c.requireStable(1, blocks)

				time.Sleep(time.Minute)
				assert.Zero(t, c.path(away).Live)
				restore()
				time.Sleep(6 * time.Second)
				assert.Equal(t, 1, c.path(away).Live, "the node is taken back")
			})
		})
	}
}

func TestALoneConnectionLeavesEachNodeThatFallsSilent(t *testing.T) {
	inCluster(t, nfsrdma.Options{Connections: 1}, func(t *testing.T, c clusterTest) {
		for round := range clusterNodes - 1 {
			silence, began := c.Inject(harness.SilenceNode(time.Hour), harness.Trigger{Procedure: "COMMIT"}), time.Now()
			c.store(1, 4*round, 4*(round+1), func() {})
			require.Equal(t, 1, silence.Fired())
			assert.LessOrEqual(t, time.Since(began), 5*time.Second)
		}
		c.requireStable(1, 4*(clusterNodes-1))
	})
}

func (c clusterTest) path(to *harness.Node) rpc.PathStats {
	for _, path := range c.Transport().(rpc.PathReporter).Paths() {
		if path.Server == to.Address {
			return path
		}
	}
	require.FailNow(c.t, "no path leads to "+to.Address)
	return rpc.PathStats{}
}

// nodesThatRan counts the nodes at which work makes a procedure run.
func (c clusterTest) nodesThatRan(procedure string, work func()) (nodes int) {
	before, _ := c.calls(procedure)
	work()
	after, _ := c.calls(procedure)
	for i := range after {
		nodes += min(after[i]-before[i], 1)
	}
	return nodes
}

func TestAFileKeepsToOneNodeUnlessItsCallsAreSpread(t *testing.T) {
	const blocks = 64
	nodes := map[bool]int{false: 1, true: clusterNodes}
	for _, o := range []nfsrdma.Options{{}, {SpreadReads: true}, {SpreadWrites: true}, {SpreadReads: true, SpreadWrites: true}} {
		t.Run(fmt.Sprintf("spread_reads=%t,spread_writes=%t", o.SpreadReads, o.SpreadWrites), func(t *testing.T) {
			inCluster(t, o, func(t *testing.T, c clusterTest) {
				assert.Equal(t, nodes[o.SpreadWrites], c.nodesThatRan("WRITE", func() { c.write(1, blocks) }))
				_, writes := c.calls("WRITE")
				assert.Equal(t, blocks, writes, "nothing is sent again")
				assert.Equal(t, nodes[o.SpreadReads], c.nodesThatRan("READ", func() {
					f, err := c.Client().Open(t.Context(), "0")
					require.NoError(t, err)
					defer f.Close()
					_, err = io.Copy(io.Discard, f)
					require.NoError(t, err)
				}))
				c.requireStable(1, blocks)
			})
		})
	}
}

func TestFilesAreSharedOutOverTheNodes(t *testing.T) {
	inCluster(t, nfsrdma.Options{}, func(t *testing.T, c clusterTest) {
		// With 64 files, chance leaves a node out less than once in 10^10 runs.
		assert.Equal(t, clusterNodes, c.nodesThatRan("WRITE", func() { c.write(64, 1) }))
	})
}

func TestResentRemoveRunsOnceOnGanesha(t *testing.T) {
	for name, config := range map[string]harness.Config{
		"one connection":      {},
		"several connections": {Options: nfsrdma.Options{Connections: 4}},
		"a cluster":           {Nodes: clusterNodes},
		"a host":              {Adapters: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const files = 8
				config.Server.Personality, config.Parallel = server.Ganesha, true
				c := clusterTest{harness.New(t, config), t}
				c.write(files, 1)
				for i := range files {
					c.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "REMOVE"})
					require.NoError(t, c.Client().Remove(t.Context(), fmt.Sprint(i)))
				}
				_, removes := c.calls("REMOVE")
				assert.Equal(t, files, removes)
				assert.Empty(t, c.Reruns())
			})
		})
	}
}

func TestRemoveThatIsResentToAnotherNodeIsRefusedAlthoughItRan(t *testing.T) {
	inCluster(t, nfsrdma.Options{}, func(t *testing.T, c clusterTest) {
		c.write(1, 1)
		c.Inject(harness.RefuseNode(time.Hour), harness.Trigger{Procedure: "REMOVE"})
		require.ErrorIs(t, c.Client().Remove(t.Context(), "0"), syscall.ENOENT)
		assert.Equal(t, []harness.Rerun{{Procedure: "REMOVE", Cause: harness.OtherNode}}, c.Reruns())
	})
}

func TestChangesGoOnAlthoughTheServerDropsTheirResends(t *testing.T) {
	inCluster(t, nfsrdma.Options{}, func(t *testing.T, c clusterTest) {
		procedures := []string{"MKDIR", "CREATE", "WRITE", "SETATTR", "LINK", "RENAME", "SYMLINK", "REMOVE", "RMDIR"}
		drops := map[string]*harness.Rule{}
		for _, procedure := range procedures {
			c.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: procedure})
			drops[procedure] = c.Inject(harness.DropCall(), harness.Trigger{Procedure: procedure})
		}
		client, ctx, began := c.Client(), t.Context(), time.Now()
		require.NoError(t, client.Mkdir(ctx, "dir", 0o755))
		c.write(1, 1)
		require.NoError(t, client.Chmod(ctx, "0", 0o600))
		require.NoError(t, client.Link(ctx, "0", "link"))
		require.NoError(t, client.Rename(ctx, "link", "moved"))
		require.NoError(t, client.Symlink(ctx, "0", "symlink"))
		require.NoError(t, client.Remove(ctx, "moved"))
		require.NoError(t, client.Remove(ctx, "dir"))
		assert.Less(t, time.Since(began), time.Duration(len(procedures))*3*time.Second)
		for procedure, drop := range drops {
			assert.Equal(t, 1, drop.Fired(), procedure)
		}
		assert.Empty(t, c.Reruns())
		c.requireStable(1, 1)
	})
}

// A short timeo ends a silent connection before the watchdog has probed the others.
func TestCallThatTimesOutDoesNotTryEachSilentNodeInTurn(t *testing.T) {
	const nodes = 6
	for _, timeo := range []time.Duration{100 * time.Millisecond, 500 * time.Millisecond, 900 * time.Millisecond, time.Second} {
		var longest time.Duration
		for working := range nodes {
			synctest.Test(t, func(t *testing.T) {
				h := harness.New(t, harness.Config{Nodes: nodes, Options: nfsrdma.Options{Timeout: timeo}, Parallel: true})
				c := h.Client()
				synctest.Wait() // Every connection is made.
				for i, node := range h.Nodes {
					if i != working {
						defer node.Silence()()
					}
				}
				began := time.Now()
				_, err := c.Stat(t.Context(), ".")
				require.NoError(t, err)
				longest = max(longest, time.Since(began))
			})
		}
		assert.Greater(t, longest, timeo, "no call met a silent node")
		assert.Less(t, longest, 5*time.Second, "with a timeo of %v", timeo)
	}
}

func TestSoftCallsGiveUpInTimeAlthoughProbesAreUnanswered(t *testing.T) {
	for _, nodes := range []int{1, 4} {
		for _, credits := range []int{1, 2, 16} {
			for _, timeo := range []time.Duration{200 * time.Millisecond, 2 * time.Second} {
				synctest.Test(t, func(t *testing.T) {
					h := harness.New(t, harness.Config{
						Nodes: nodes, Server: server.Config{Credits: credits}, Parallel: true,
						Options: nfsrdma.Options{Timeout: timeo, Soft: true, Retransmits: new(2), Connections: 4},
					})
					c := h.Client()
					synctest.Wait() // Every connection is made.
					for _, node := range h.Nodes {
						defer node.Silence()()
					}
					for range 3 {
						began := time.Now()
						_, err := c.Stat(t.Context(), ".")
						require.ErrorIs(t, err, syscall.EIO)
						// The tries get one, two and three times timeo, and the last may begin just before that is over.
						require.LessOrEqual(t, time.Since(began), 9*timeo, "%d nodes, %d credits", nodes, credits)
					}
				})
			}
		}
	}
}

func TestCloseOfAFailedFileWaitsForItsCommit(t *testing.T) {
	inCluster(t, nfsrdma.Options{}, func(t *testing.T, c clusterTest) {
		release := make(chan struct{})
		held := c.Inject(harness.HoldReply(release), harness.Trigger{Procedure: "COMMIT"})
		f, err := c.Client().Create(t.Context(), "file")
		require.NoError(t, err)
		_, err = f.Write(blocksOf(0, 2))
		require.NoError(t, err)
		require.True(t, held.Await(1)) // The data has waited long enough to be committed unasked.
		c.Inject(harness.FailWith("NOSPC"), harness.Trigger{Procedure: "WRITE"})
		_, err = f.Write(blocksOf(0, 1))
		require.NoError(t, err)
		closed := make(chan error, 1)
		go func() { closed <- f.Close() }()
		synctest.Wait()
		assert.Empty(t, closed)
		close(release)
		assert.ErrorIs(t, <-closed, syscall.ENOSPC)
	})
}
