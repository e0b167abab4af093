package integration

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"sync/atomic"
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
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const sessionLease, sessionGrace = 20 * time.Second, 15 * time.Second

// inSession runs test on a fake clock. At its end the harness checks that the closed client has left nothing on the server.
func inSession(t *testing.T, name string, version nfs.Version, test func(*testing.T, *harness.Harness)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, harness.New(t, harness.Config{
				Options: nfsrdma.Options{Version: version, WriteSize: clusterBlock, Timeout: time.Second, Connections: 2},
				Server:  server.Config{Lease: sessionLease, Grace: sessionGrace, FullGrace: true, Slots: 8}, Parallel: true,
			}))
		})
	})
}

func TestWriterWithOpenFilesOutlivesTheServersState(t *testing.T) {
	at := func(fault harness.Fault, operation string) func(*harness.Harness) {
		return func(h *harness.Harness) { h.Inject(fault, harness.Trigger{Procedure: operation}) }
	}
	for name, lose := range map[string]func(*harness.Harness){
		"a reboot between calls": func(h *harness.Harness) { h.Server.Reboot() },
		"a reboot at a WRITE":    at(harness.Reboot(), "WRITE"),
		"a reboot at a COMMIT":   at(harness.Reboot(), "COMMIT"),
		"a slow reboot":          at(harness.SlowReboot(2*sessionGrace), "WRITE"),
		"an expiry at a WRITE":   at(harness.ExpireLease(), "WRITE"),
		"a silence that outlasts the lease": func(h *harness.Harness) {
			at(harness.SilenceNode(2*sessionLease), "WRITE")(h)
			// Left alone, the server keeps the state of a silent client until that is in another's way.
			time.AfterFunc(3*sessionLease/2, func() { h.Server.ExpireLeases() })
		},
		"a reboot during the reclaim": func(h *harness.Harness) {
			h.Inject(harness.Reboot(), harness.Trigger{Procedure: "OPEN", Skip: 1})
			h.Server.Reboot()
		},
	} {
		for _, version := range []nfs.Version{nfs.Version41, nfs.Version42} {
			inSession(t, fmt.Sprint(version, " ", name), version, func(t *testing.T, h *harness.Harness) {
				writeThrough(t, h, lose)
			})
		}
	}
}

// writeThrough writes to several open files, calls lose before each Sync of them, and checks what the server has kept.
func writeThrough(t *testing.T, h *harness.Harness, lose func(*harness.Harness)) {
	const files, rounds, blocks = 3, 4, 8
	var open [files]*nfs.File
	for i := range open {
		var err error
		open[i], err = h.Client().Create(t.Context(), fmt.Sprint(i))
		require.NoError(t, err)
	}
	for round := range rounds {
		for i, f := range open {
			_, err := f.Write(blocksOf(i, (round+1)*blocks)[round*blocks*clusterBlock:])
			require.NoError(t, err)
			if i == 0 {
				synctest.Wait() // The server has unstable data to lose.
				lose(h)
			}
		}
		for _, f := range open {
			require.NoError(t, f.Sync())
		}
	}
	stats := h.Server.Stats()
	assert.Greater(t, stats.Operations["RECLAIM_COMPLETE"], uint64(rounds), "each round loses the session")
	assert.Equal(t, []int{1, 1}, []int{stats.Clients, stats.Sessions})

	h.Server.Reboot() // Only what is stable is left.
	for i, f := range open {
		got, err := h.Client().ReadFile(t.Context(), fmt.Sprint(i))
		require.NoError(t, err)
		assert.Equal(t, blocksOf(i, rounds*blocks), got)
		require.NoError(t, f.Close())
	}
}

func TestIdleClientKeepsItsLeaseAndReclaimsInTime(t *testing.T) {
	inSession(t, "", nfs.Version4, func(t *testing.T, h *harness.Harness) {
		f, err := h.Client().Create(t.Context(), "file")
		require.NoError(t, err)
		defer f.Close()
		time.Sleep(10 * sessionLease)
		assert.EqualValues(t, 1, h.Server.Stats().Operations["CREATE_SESSION"])
		h.Server.Reboot()
		time.Sleep(sessionGrace)
		assert.Equal(t, 1, h.Server.Stats().Opens)
	})
}

func TestChangesOfNamesRunOnceInASession(t *testing.T) {
	for _, fault := range []harness.Fault{
		harness.DropReply(), harness.CutBeforeReply(), harness.CutBeforeCall(), harness.DelayCall(3 * time.Second),
		harness.DelayReply(3 * time.Second), harness.WrongXID(), harness.RefuseNode(3 * time.Second), harness.SilenceNode(4 * time.Second),
	} {
		inSession(t, fault.String(), nfs.Version4, func(t *testing.T, h *harness.Harness) {
			c, ctx := h.Client(), t.Context()
			once := func(operation string, change func() error) {
				before := h.Server.Stats().Operations[operation]
				rule := h.Inject(fault, harness.Trigger{Procedure: operation})
				require.NoError(t, change(), operation)
				time.Sleep(5 * time.Second) // Any try that is still held has its turn.
				assert.Equal(t, 1, rule.Fired(), operation)
				assert.Equal(t, before+1, h.Server.Stats().Operations[operation], operation)
			}
			once("OPEN", func() error {
				f, err := c.OpenFile(ctx, "a", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
				if err != nil {
					return err
				}
				return f.Close()
			})
			once("RENAME", func() error { return c.Rename(ctx, "a", "b") })
			once("LINK", func() error { return c.Link(ctx, "b", "c") })
			once("REMOVE", func() error { return c.Remove(ctx, "b") })
			once("CREATE", func() error { return c.Mkdir(ctx, "d", 0o755) })
			assert.Empty(t, h.Reruns())
		})
	}
}

func TestExclusiveCreateKnowsItsOwnFileAfterAReboot(t *testing.T) {
	inSession(t, "", nfs.Version4, func(t *testing.T, h *harness.Harness) {
		h.Inject(harness.SlowReboot(time.Second), harness.Trigger{Procedure: "OPEN"})
		const flag = os.O_WRONLY | os.O_CREATE | os.O_EXCL
		f, err := h.Client().OpenFile(t.Context(), "file", flag, 0o644)
		require.NoError(t, err)
		require.NoError(t, f.Close())
		assert.Equal(t, []harness.Rerun{{Procedure: "OPEN", Cause: harness.Rebooted}}, h.Reruns())
		_, err = h.Client().OpenFile(t.Context(), "file", flag, 0o644)
		assert.ErrorIs(t, err, fs.ErrExist)
	})
}

func TestCancelledOpenLeavesNoState(t *testing.T) {
	opens := map[string]func(context.Context, *nfs.Client) error{
		"Open": func(ctx context.Context, c *nfs.Client) error {
			_, err := c.Open(ctx, "old")
			return err
		},
		"Create": func(ctx context.Context, c *nfs.Client) error {
			_, err := c.Create(ctx, "new")
			return err
		},
		"WriteFile": func(ctx context.Context, c *nfs.Client) error { return c.WriteFile(ctx, "new", blocksOf(0, 1), 0o644) },
	}
	for _, fault := range []harness.Fault{
		harness.DropCall(), harness.DropReply(), harness.DelayCall(time.Second / 2), harness.DelayReply(time.Second / 2),
		harness.RefuseNode(time.Second),
	} {
		for name, open := range opens {
			inSession(t, fmt.Sprint(name, " ", fault), nfs.Version4, func(t *testing.T, h *harness.Harness) {
				require.NoError(t, h.Client().WriteFile(t.Context(), "old", nil, 0o644))
				cancelOne := func() {
					rule := h.Inject(fault, harness.Trigger{Procedure: "OPEN"})
					ctx, cancel := context.WithTimeout(t.Context(), time.Second/10)
					defer cancel()
					require.ErrorIs(t, open(ctx, h.Client()), context.DeadlineExceeded)
					require.Equal(t, 1, rule.Fired())
				}
				for range 10 { // More than there are slots.
					cancelOne()
					time.Sleep(5 * time.Second)
					require.Zero(t, h.Server.Stats().Opens)
					_ = h.Client().Remove(t.Context(), "new") // It may or may not have been made.
				}
				assert.EqualValues(t, 1, h.Server.Stats().Operations["CREATE_SESSION"])

				cancelOne() // Close has to wait for this one to be settled.
				require.NoError(t, h.Client().Close())
				stats := h.Server.Stats()
				assert.Zero(t, stats.Clients+stats.Sessions+stats.Opens)
			})
		}
	}
}

func TestCloseReleasesFilesThatAreStillOpen(t *testing.T) {
	inSession(t, "", nfs.Version4, func(t *testing.T, h *harness.Harness) {
		for i := range 20 {
			_, err := h.Client().Create(t.Context(), fmt.Sprint(i))
			require.NoError(t, err)
		}
		require.Equal(t, 20, h.Server.Stats().Opens)
		for _, operation := range []string{"CLOSE", "DESTROY_SESSION", "DESTROY_CLIENTID"} {
			h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: operation})
		}
		require.NoError(t, h.Client().Close())
		stats := h.Server.Stats()
		assert.Zero(t, stats.Clients+stats.Sessions+stats.Opens)
	})
}

func TestRecoveryStartsAgainIfTheClientsAddressChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locals := []netip.Addr{netip.MustParseAddr("127.0.31.1"), netip.MustParseAddr("127.0.31.2")}
		h := harness.New(t, harness.Config{Options: nfsrdma.Options{Version: nfs.Version4, LocalPorts: locals}, Parallel: true})
		c := h.Client()
		synctest.Wait() // Both connections are made.
		// The connection that took EXCHANGE_ID falls silent, so CREATE_SESSION has to take the other.
		var first atomic.Value
		h.Inject(harness.AtServer("ignore one address", func(x *harness.Exchange) {
			if first.CompareAndSwap(nil, x.Peer) || first.Load() != x.Peer {
				x.Serve()
			}
		}), harness.Trigger{Procedure: "EXCHANGE_ID", Times: harness.Always})
		for _, procedure := range []string{"CREATE_SESSION", "NULL"} {
			h.Inject(harness.AtServer("ignore that address", func(x *harness.Exchange) {
				if first.Load() != x.Peer {
					x.Serve()
				}
			}), harness.Trigger{Procedure: procedure, Times: harness.Always})
		}
		h.Server.ExpireLeases()
		require.NoError(t, c.Mkdir(t.Context(), "dir", 0o755))
		assert.EqualValues(t, 3, h.Server.Stats().Operations["CREATE_SESSION"], "one at the start, one refused and one more")
	})
}

func TestSessionWhoseDestructionFailedIsNotLeftBehind(t *testing.T) {
	inSession(t, "", nfs.Version4, func(t *testing.T, h *harness.Harness) {
		c := h.Client()
		h.Inject(harness.RDMAError(rpcrdma.CodeChunk), harness.Trigger{Procedure: "DESTROY_SESSION"})
		require.NoError(t, c.Close())
		assert.Zero(t, h.Server.Stats().Clients)
	})
}

func TestCallThatWaitedForAFailedRecoveryHasItsCause(t *testing.T) {
	inSession(t, "", nfs.Version4, func(t *testing.T, h *harness.Harness) {
		c := h.Client()
		h.Inject(harness.RDMAError(rpcrdma.CodeChunk), harness.Trigger{Procedure: "EXCHANGE_ID"})
		h.Server.ExpireLeases()
		assert.ErrorAs(t, c.Mkdir(t.Context(), "dir", 0o755), new(*rpcrdma.Error))
		assert.NoError(t, c.Mkdir(t.Context(), "dir", 0o755))
	})
}

func TestOpenIsClosedAlthoughItsRecoveryGotABadReply(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *harness.Harness, *nfs.File){
		"the reclaim's reply is unusable": func(t *testing.T, h *harness.Harness, _ *nfs.File) {
			// The client may notice the reboot by itself, so the recovery is held until Mkdir waits for it too.
			release, made := make(chan struct{}), make(chan error)
			held := h.Inject(harness.HoldReply(release), harness.Trigger{Procedure: "CREATE_SESSION"})
			h.Server.Reboot()
			go func() { made <- h.Client().Mkdir(t.Context(), "dir", 0o755) }()
			require.True(t, held.Await(1))
			synctest.Wait()
			h.Inject(harness.WrongLength(1<<20), harness.Trigger{Procedure: "OPEN"})
			h.Inject(harness.DropCall(), harness.Trigger{Procedure: "SEQUENCE"}) // It would settle the reclaim's slot.
			close(release)
			require.Error(t, <-made)
			synctest.Wait()
		},
		"the new open's reply lacks its handle": func(t *testing.T, h *harness.Harness, f *nfs.File) {
			h.Inject(harness.WrongLength(-8), harness.Trigger{Procedure: "OPEN", Skip: 1})
			h.Server.ExpireLeases()
			_, err := f.WriteString("data")
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// With so small a threshold, the reply to an OPEN comes by chunk.
				h := harness.New(t, harness.Config{Options: nfsrdma.Options{Version: nfs.Version4, Inline: 1024}, Parallel: true})
				f, err := h.Client().Create(t.Context(), "file")
				require.NoError(t, err)
				lose(t, h, f)
				require.NoError(t, f.Close())
				time.Sleep(time.Second)
				assert.Zero(t, h.Server.Stats().Opens)
			})
		})
	}
}

func TestOneMalformedReplyDoesNotCostTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, harness.Config{Options: nfsrdma.Options{Version: nfs.Version4, Inline: 1024}, Parallel: true})
		c := h.Client()
		h.Inject(harness.RDMAError(rpcrdma.CodeChunk), harness.Trigger{Procedure: "CREATE"})
		h.Inject(harness.WrongLength(-8), harness.Trigger{}) // This takes the call that settles the slot.
		require.Error(t, c.Mkdir(t.Context(), "dir", 0o755))
		time.Sleep(time.Second)
		require.NoError(t, c.Mkdir(t.Context(), "dir", 0o755))
		assert.EqualValues(t, 1, h.Server.Stats().Operations["CREATE_SESSION"])
	})
}

// The data of a READ may come inline although a Write chunk was offered. So if the server fills the chunk and then calls it
// empty, the results that follow the READ stand where its data would.
func TestResultsAfterAReadAreNotTakenForItsData(t *testing.T) {
	for _, size := range []int{1, 4, 8, 12, 28, 29} {
		for _, getattrFails := range []bool{false, true} {
			inSession(t, fmt.Sprint(size, " bytes, GETATTR fails ", getattrFails), nfs.Version4, func(t *testing.T, h *harness.Harness) {
				c, data := h.Client(), blocksOf(0, 1)[:size]
				require.NoError(t, c.WriteFile(t.Context(), "file", data, 0o644))
				file, err := c.Handles().Lookup(t.Context(), nfs.Name{Dir: c.Handles().Root(), Base: "file"})
				require.NoError(t, err)
				honest := false
				rule := h.Inject(harness.AtServer("call the Write chunk empty", func(x *harness.Exchange) {
					if getattrFails {
						x.FailWith(uint32(nfs4.ErrIO), 3) // SEQUENCE, PUTFH and READ come first.
					}
					reply := x.Run()
					if !honest {
						reply.Header.Writes[0][0].Length = 0
					}
					x.Send(reply)
				}), harness.Trigger{Procedure: "READ", Times: 2})

				got := make([]byte, 64<<10)
				_, err = c.Handles().Read(t.Context(), file.Handle, got, 0)
				require.ErrorIs(t, err, rpc.ErrProtocol)

				honest = true
				result, err := c.Handles().Read(t.Context(), file.Handle, got, 0)
				require.NoError(t, err)
				assert.Equal(t, data, got[:result.N])
				assert.Equal(t, getattrFails, result.Size < 0)
				assert.Equal(t, 2, rule.Fired())
			})
		}
	}
}

func TestReadOutlastsAResultThatLinuxSpoilsAtAPageBoundary(t *testing.T) {
	const size = 2*4096 - 4
	inSession(t, "the result after the data", nfs.Version4, func(t *testing.T, h *harness.Harness) {
		c, data := h.Client(), blocksOf(0, 2)[:size]
		require.NoError(t, c.WriteFile(t.Context(), "file", data, 0o644))
		rule := h.Inject(harness.Rewrite("write a status one word late", func(r *server.Reply) {
			if _, next, found := bytes.Cut(r.Body, xdr.AppendWords(nil, 1, size)); found { // The end of file, and the count.
				copy(next[4:], xdr.AppendWords(nil, 0xdeadbeef, uint32(nfs4.OK)))
			}
		}), harness.Trigger{Procedure: "READ", Times: harness.Always})
		got, err := c.ReadFile(t.Context(), "file")
		require.NoError(t, err)
		assert.Equal(t, data, got)
		assert.Equal(t, 2, rule.Fired(), "the READ by path, and then that of the open file")
	})
}
