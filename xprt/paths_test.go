package xprt_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// failoverTime is the most that a call may wait while a path works.
const failoverTime = 5 * time.Second

// newCluster returns a harness whose nodes all have the echo program. It has not dialled yet.
func newCluster(t *testing.T, config harness.Config, nodes int) *harness.Harness {
	config.Nodes = nodes
	h := harness.New(t, config)
	for _, node := range h.Nodes {
		node.Server.Handle(echoProcedure.Program, echoProcedure.Version, serveEcho)
	}
	return h
}

func pathStats(transport rpc.Transport) []rpc.PathStats { return transport.(rpc.PathReporter).Paths() }

func liveOn(transport rpc.Transport) (live []int) {
	for _, p := range pathStats(transport) {
		live = append(live, p.Live)
	}
	return live
}

// answeredBy makes a call that asks for a server address or has an affinity, and returns the address that answered.
func answeredBy(t *testing.T, transport rpc.Transport, server rpc.ServerID, affinity uint64) rpc.ServerID {
	call := newEcho(0, 0, 0)
	call.Server, call.Affinity = server, affinity
	result, err := transport.RoundTrip(t.Context(), &call.Call)
	require.NoError(t, err)
	return result.Server
}

func TestCallsGoOnBesideAConnectionThatCannotBeMadeAgain(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Options.Connections = 2
		h, transport := start(t, config)
		rejects := h.Inject(harness.FailDial(verbs.ErrRejected), harness.Trigger{Times: harness.Always})
		h.Inject(harness.CutBeforeReply(), harness.Trigger{})
		began := time.Now()
		require.NoError(t, repeat(t.Context(), transport, chunked(), 20))
		assert.Equal(t, time.Second, time.Since(began), "only the call that was cut waits for its own lane")
		assert.Positive(t, rejects.Fired())
		assert.Equal(t, []int{1}, liveOn(transport))

		rejects.Stop()
		time.Sleep(failoverTime)
		assert.Equal(t, []int{2}, liveOn(transport))
	})
}

func TestSilentPathsAreLeftAndTakenBack(t *testing.T) {
	// With many callers, every credit of a silent connection is taken but the one that is kept for a probe, if any.
	for _, c := range []struct{ callers, credits int }{{4, 64}, {100, 2}, {100, 1}} {
		eachBubble(t, func(t *testing.T, config harness.Config) {
			config.Server.Credits = c.credits
			log := logTo(&config)
			h := newCluster(t, config, 4)
			transport := h.Transport()
			restores := []func(){h.Nodes[0].Silence(), h.Nodes[1].Silence(), h.Nodes[3].Silence()}
			began := time.Now()
			require.NoError(t, concurrently(c.callers, func(int) error { return repeat(t.Context(), transport, chunked(), 4) })())
			assert.Greater(t, time.Since(began), time.Second, "some call met the silence")
			assert.Less(t, time.Since(began), failoverTime)
			assert.Equal(t, []int{0, 0, 1, 0}, liveOn(transport))
			assert.Equal(t, 3, log.count("path down"))
			assert.Equal(t, 1, log.count(h.Nodes[3].Address))
			assert.Zero(t, log.count("server not responding"))

			time.Sleep(time.Hour)
			assert.NotEmpty(t, pathStats(transport)[0].Error)
			for _, restore := range restores {
				restore()
			}
			time.Sleep(failoverTime)
			assert.Equal(t, []int{1, 1, 1, 1}, liveOn(transport), "no call is needed for that")
			assert.Equal(t, 3, log.count("path up"))
			assert.Empty(t, pathStats(transport)[0].Error)
		})
	}
}

func TestShortTimeoutLeavesASilentPathWithManyConnections(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Connections, config.Options.Timeout = 16, time.Second
		h := newCluster(t, config, 2)
		transport := h.Transport()
		defer h.Nodes[0].Silence()()
		began := time.Now()
		assert.Equal(t, rpc.ServerID(2), answeredBy(t, transport, 1, 0))
		assert.LessOrEqual(t, time.Since(began), 2*time.Second, "timeo, and the wait for its own lane")
		assert.Equal(t, uint64(1), h.Stats().Resends)
	})
}

func TestSlowCallIsNotADeadPath(t *testing.T) {
	for _, credits := range []int{1, 2, 64} {
		inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
			config.Server.Credits = credits
			h := newCluster(t, config, 2)
			transport := h.Transport()
			slow := h.Inject(harness.DelayCall(50*time.Second), harness.Trigger{})
			done := launch(t.Context(), transport, chunked())
			for synctest.Wait(); len(done) == 0; time.Sleep(100 * time.Millisecond) {
				began := time.Now()
				require.NoError(t, chunked().do(t.Context(), transport))
				require.Zero(t, time.Since(began), "other calls take the other connection")
			}
			require.NoError(t, <-done)
			assert.Equal(t, 1, slow.Fired())
			assert.Zero(t, h.Stats().Resends+h.Stats().Reconnects, "with %d credits", credits)
		})
	}
}

func TestServerThatStallsAsAWholeLosesNoConnection(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 2)
		transport := h.Transport()
		first, second := h.Nodes[0].Silence(), h.Nodes[1].Silence()
		wait := concurrently(4, func(int) error { return chunked().do(t.Context(), transport) })
		time.Sleep(30 * time.Second)
		first()
		time.Sleep(400 * time.Millisecond)
		second()
		require.NoError(t, wait())
		assert.Zero(t, h.Stats().Resends+h.Stats().Reconnects)
	})
}

func TestDialThatHangsIsRestartedWhenItsPathIsNeeded(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 2)
		transport := h.Transport()
		hung := h.Inject(harness.DelayHandshake(time.Hour), harness.Trigger{})
		h.Nodes[0].Disconnect()
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, hung.Fired())
		defer h.Nodes[1].Silence()()
		began := time.Now()
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Less(t, time.Since(began), failoverTime)
	})
}

func TestSparePathsTakeThePlaceOfThoseThatFail(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Connections = 1
		h := newCluster(t, config, 4)
		defer h.Nodes[0].Silence()()
		defer h.Nodes[1].Refuse()()
		restore := h.Nodes[2].Silence()
		transport := h.Transport()
		require.Len(t, pathStats(transport), 1)
		assert.Equal(t, h.Nodes[3].Address, pathStats(transport)[0].Server)

		restore()
		defer h.Nodes[3].Silence()()
		began := time.Now()
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Less(t, time.Since(began), 2*failoverTime, "a silent spare costs 2 s more")
		assert.Equal(t, h.Nodes[2].Address, pathStats(transport)[0].Server)
	})
}

func TestDialSucceedsIfAnyPathAnswers(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Connections = 6
		log := logTo(&config)
		h := newCluster(t, config, 3)
		silent, refusing := h.Nodes[0].Silence(), h.Nodes[1].Refuse()
		began := time.Now()
		transport := h.Transport()
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, []int{0, 0, 2}, liveOn(transport))
		assert.Equal(t, 2, log.count("path down"))
		silent()
		refusing()
		time.Sleep(failoverTime)
		assert.Equal(t, []int{2, 2, 2}, liveOn(transport))
		assert.Zero(t, h.Stats().Reconnects, "they are their lanes' first")
	})
}

func TestAffinityMovesOnlyWithItsOwnAddress(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Connections = 8
		h := newCluster(t, config, 4)
		transport := h.Transport()
		survey := func() (servers []rpc.ServerID) {
			for affinity := range uint64(400) {
				servers = append(servers, answeredBy(t, transport, 0, affinity+1))
			}
			return servers
		}
		before := survey()
		var shares [5]int
		for _, server := range before {
			shares[server]++
		}
		assert.InDeltaSlice(t, []int{100, 100, 100, 100}, shares[1:], 30)
		assert.Equal(t, rpc.ServerID(3), answeredBy(t, transport, 3, uint64(slices.Index(before, 1)+1)))

		restore := h.Nodes[2].Refuse()
		synctest.Wait()
		for i, server := range survey() {
			assert.Equal(t, before[i] != 3, server == before[i])
		}
		assert.NotEqual(t, rpc.ServerID(3), answeredBy(t, transport, 3, 0))
		restore()
		time.Sleep(failoverTime)
		assert.Equal(t, before, survey())
	})
}

func TestResentCallGoesBackToItsServerIfThatIsThere(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 4)
		transport := h.Transport()
		for range 8 {
			var peers []string
			h.Inject(harness.DelayHandshake(300*time.Millisecond), harness.Trigger{})
			h.Inject(harness.AtServer("cut the first try", func(x *harness.Exchange) {
				if peers = append(peers, x.Peer); len(peers) == 1 {
					x.Disconnect()
				}
				x.Serve()
			}), harness.Trigger{Times: 2})
			require.NoError(t, chunked().do(t.Context(), transport))
			synctest.Wait()
			assert.Equal(t, peers[0], peers[1])
		}
	})
}

func TestCallMarkedNoResendIsSentOnce(t *testing.T) {
	for _, fault := range []harness.Fault{harness.CutBeforeReply(), harness.CutBeforeCall(), harness.DropReply()} {
		eachBubble(t, func(t *testing.T, config harness.Config) {
			h, transport := start(t, config)
			rule, call := h.Inject(fault, harness.Trigger{}), chunked()
			call.NoResend = true
			err := call.do(t.Context(), transport)
			assert.ErrorIs(t, err, rpc.ErrMayHaveRun)
			assert.ErrorContains(t, err, "must not be sent twice")
			assert.Equal(t, 1, rule.Fired())

			h.Device.CutLinks()
			h.Inject(harness.FailDial(verbs.ErrRejected), harness.Trigger{Times: 3})
			assert.NoError(t, call.do(t.Context(), transport), "a call that has not been sent still waits for a connection")
			assert.Zero(t, h.Stats().Resends)
		})
	}
}

func TestPathThatIsNotAdmittedIsUsedOnlyIfAllAreRefused(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		log := logTo(&config)
		h := newCluster(t, config, 2)
		var refuses [2]atomic.Bool
		for i, node := range h.Nodes {
			node.Server.Handle(echoProcedure.Program, echoProcedure.Version, func(ctx context.Context, r server.Request) (server.Response, error) {
				if refuses[i].Load() {
					return server.Response{}, &rpc.AcceptError{Stat: rpc.ProcUnavail}
				}
				return serveEcho(ctx, r)
			})
		}
		paths := []rpc.Path{{Server: h.Nodes[0].Address}, {Server: h.Nodes[1].Address}}
		transport, err := xprt.DialPaths(t.Context(), paths, xprt.Config{
			Device: h.Device, Registration: frmr.Open, Program: echoProcedure.Program, Version: echoProcedure.Version,
			Logger: config.Options.Logger,
			Admit: func(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)) error {
				return plaincall.Call{Procedure: echoProcedure, Args: emptyEcho{}, MaxResults: 12}.Do(ctx, roundTrip)
			},
		})
		require.NoError(t, err)
		defer transport.Close()
		settlesAt := func(live ...int) {
			t.Helper()
			time.Sleep(20 * time.Second)
			require.Equal(t, live, liveOn(transport))
		}

		refuses[0].Store(true)
		h.Nodes[0].Disconnect()
		settlesAt(0, 1)
		assert.Equal(t, 1, log.count(`left out, still trying" path=`+h.Nodes[0].Address))
		restore := h.Nodes[1].Refuse()
		settlesAt(0, 0)
		refuses[1].Store(true)
		restore()
		settlesAt(1, 1)
		refuses[1].Store(false)
		h.Nodes[1].Disconnect()
		settlesAt(0, 1)
	})
}

type emptyEcho struct{}

func (emptyEcho) Append(b []byte) []byte { return append(b, make([]byte, 12)...) }

// Ganesha knows a resent call only by its source port.
func TestResentCallKeepsItsLaneThroughAnOutageOfAll(t *testing.T) {
	for _, outage := range []time.Duration{200 * time.Millisecond, 30 * time.Second} {
		inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
			config.Options.Connections, config.Server.Personality = 4, server.Ganesha
			h := harness.New(t, config)
			for range 20 {
				require.NoError(t, h.Client().WriteFile(t.Context(), "f", nil, 0o644))
				h.Inject(harness.RefuseNode(outage), harness.Trigger{Procedure: "REMOVE"})
				require.NoError(t, h.Client().Remove(t.Context(), "f"))
				time.Sleep(10 * time.Second)
			}
		})
	}
}

// On a slow link that cannot report its progress, a large call holds up the probe behind it.
func TestCallThatSilencesEachConnectionGetsThroughInTheEnd(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 3)
		transport := h.Transport()
		var busy sync.Map
		tries := h.Inject(harness.AtServer("take 7 s", func(x *harness.Exchange) {
			if busy.Store(x.Context, true); x.Wait(nil, 7*time.Second) {
				x.Serve()
			}
		}), harness.Trigger{Times: harness.Always})
		h.Inject(harness.AtServer("hold up the probe", func(x *harness.Exchange) {
			if _, behind := busy.Load(x.Context); !behind {
				x.Serve()
			}
		}), harness.Trigger{Procedure: "NULL", Times: harness.Always})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, chunked().do(ctx, transport))
		assert.Equal(t, 4, tries.Fired(), "it is given 3, 3, 5 and 9 s, or a second less if a probe follows it at once")
	})
}

func TestCallThatMeetsOneSilentNodeAfterAnotherLeavesEachAsSoon(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		h := newCluster(t, config, 5)
		transport := h.Transport()
		h.Inject(harness.SilenceNode(time.Minute), harness.Trigger{Times: 4})
		began := time.Now()
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Less(t, time.Since(began), 4*3500*time.Millisecond)
	})
}

func TestSilentConnectionOfOnePathIsLeftWithAllItsCreditsTaken(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Connections, config.Server.Credits = 2, 16
		h, transport := start(t, config)
		var first atomic.Pointer[context.Context]
		h.Inject(harness.AtServer("drop all that comes on one connection", func(x *harness.Exchange) {
			if first.CompareAndSwap(nil, &x.Context); *first.Load() != x.Context && x.Wait(nil, 10*time.Millisecond) {
				x.Serve()
			}
		}), harness.Trigger{Times: harness.Always})
		h.Inject(harness.AtServer("drop its probe too", func(x *harness.Exchange) {
			if *first.Load() != x.Context {
				x.Serve()
			}
		}), harness.Trigger{Procedure: "NULL", Times: harness.Always})
		began := time.Now()
		require.NoError(t, concurrently(64, func(int) error { return chunked().do(t.Context(), transport) })())
		assert.Less(t, time.Since(began), failoverTime)
		assert.Equal(t, uint64(15), h.Stats().Resends)
	})
}

func TestLogCallsOnlyAPathDownThatIs(t *testing.T) {
	for want, arrange := range map[[2]int]func(*harness.Harness){
		{0, 0}: func(h *harness.Harness) {
			h.Inject(harness.DelayHandshake(100*time.Millisecond), harness.Trigger{Times: harness.Always})
		},
		{1, 1}: func(h *harness.Harness) {
			h.Inject(harness.DelayHandshake(2*time.Second), harness.Trigger{Node: h.Nodes[1]})
		},
	} {
		inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
			config.Options.Connections = 32
			log := logTo(&config)
			h := newCluster(t, config, 2)
			arrange(h)
			transport := h.Transport()
			time.Sleep(time.Minute)
			assert.Equal(t, []int{16, 16}, liveOn(transport))
			assert.Equal(t, want, [2]int{log.count("path down"), log.count("path up")})
		})
	}
}

func TestLogShowsAPathThatFailsAgain(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		log := logTo(&config)
		h := newCluster(t, config, 2)
		h.Transport()
		for range 3 {
			restore := h.Nodes[0].Refuse()
			time.Sleep(8 * time.Second)
			restore()
			time.Sleep(2 * time.Second)
		}
		assert.Equal(t, [2]int{3, 3}, [2]int{log.count("path down"), log.count("path up")})
	})
}

func TestSparesThatFailDoNotFloodTheLog(t *testing.T) {
	inBubble(t, reg.FRMR, func(t *testing.T, config harness.Config) {
		config.Options.Connections = 1
		log := logTo(&config)
		h := newCluster(t, config, 16)
		transport := h.Transport()
		inUse := slices.IndexFunc(h.Nodes, func(n *harness.Node) bool { return n.Address == pathStats(transport)[0].Server })
		for i := range 15 {
			defer h.Nodes[(inUse+i)%16].Refuse()()
		}
		require.NoError(t, chunked().do(t.Context(), transport))
		assert.Equal(t, 1, log.count("path down"))
		assert.Zero(t, log.count("server not responding"))
	})
}
