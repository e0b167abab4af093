package xprt_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	adapterA, adapterB = "mlx5_0", "mlx5_1"
	// hangLimit is shorter than timeo, so a call that only its timeout would rescue counts as hung.
	hangLimit = 30 * time.Second
)

var (
	siteServer     = netip.MustParseAddr("127.0.21.1")
	localA, localB = netip.MustParseAddr("127.0.21.10"), netip.MustParseAddr("127.0.21.11")
)

// A site is a server, and a host with two mlx5 adapters under 8 MiB of locked memory, on a fake clock.
type site struct {
	t       *testing.T
	host    *hca.Host
	server  *server.Server
	options nfsrdma.Options
	// handshake and intercept are the hooks of the adapters and of the server. Either may be empty.
	handshake atomic.Pointer[func() (time.Duration, error)]
	intercept atomic.Pointer[func(*server.Exchange)]
}

// eachSite runs test in both modes.
func eachSite(t *testing.T, personality server.Personality, test func(*testing.T, *site)) {
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newSite(t, mode, personality, hca.MLX5())) })
		})
	}
}

func newSite(t *testing.T, mode reg.Mode, personality server.Personality, profile hca.Profile) *site {
	s, fabric := &site{t: t}, hca.NewFabric()
	profile.ProcessPinLimit = true
	s.host = hca.NewHost(hca.Config{Fabric: fabric, Profile: profile, Audit: true, Hooks: hca.Hooks{
		Handshake: func(string) (time.Duration, error) {
			if hook := s.handshake.Load(); hook != nil {
				return (*hook)()
			}
			return 0, nil
		},
	}}, adapterA, adapterB)
	s.server = server.New(server.Config{Personality: personality, Credits: 1024, Intercept: func(x *server.Exchange) {
		if hook := s.intercept.Load(); hook != nil {
			(*hook)(x)
		} else {
			answerCall(x)
		}
	}})
	t.Cleanup(s.close)
	s.server.Handle(echoProcedure.Program, echoProcedure.Version, serveEcho)
	s.options = nfsrdma.Options{Router: s.host, MemReg: mode, Port: 20049}
	_, err := s.server.ListenRDMA(hca.New(hca.Config{Fabric: fabric}), netip.AddrPortFrom(siteServer, 20049).String())
	require.NoError(t, err)
	return s
}

func answerCall(x *server.Exchange) {
	if reply := x.Run(); reply != nil {
		x.Send(reply)
	}
}

func (s *site) close() {
	assert.NoError(s.t, s.server.Close())
	assert.Empty(s.t, s.openAdapters())
	for _, device := range s.host.Devices() {
		stats := device.Stats()
		assert.Zero(s.t, stats.Pinned, "pinned bytes")
		assert.Zero(s.t, stats.BlockedHandlers+stats.Overflows+stats.RefusedPosts, "%+v", stats)
	}
}

// openAdapters names the devices that have been opened and not closed.
func (s *site) openAdapters() (names []string) {
	synctest.Wait()
	for _, device := range s.host.Devices() {
		if !device.Stats().Closed {
			names = append(names, device.Attributes().Name)
		}
	}
	return names
}

func (s *site) cutLinks() (live int) {
	for _, device := range s.host.Devices() {
		live += device.CutLinks()
	}
	return live
}

func (s *site) onHandshake(hook func() (time.Duration, error)) { s.handshake.Store(&hook) }
func (s *site) onCall(hook func(*server.Exchange))             { s.intercept.Store(&hook) }

// bounded returns a context that ends after hangLimit.
func (s *site) bounded() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), hangLimit)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *site) dial() rpc.Transport {
	s.t.Helper()
	transport, err := nfsrdma.Dial(s.bounded(), siteServer.String(), nfs3.Program, nfs3.Version, s.options)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, transport.Close()) })
	return transport
}

func (s *site) mount() *nfs.Client {
	s.t.Helper()
	root, err := nfs.NewHandle(s.server.Root())
	require.NoError(s.t, err)
	transport := s.dial()
	client, err := nfs.NewClient(s.bounded(), transport, root, s.options.ClientConfig())
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		if s.t.Failed() {
			_ = transport.Close() // Or the client would wait for its hung WRITEs.
		}
		assert.NoError(s.t, client.Close())
	})
	return client
}

// keepCalling makes calls with chunks from four goroutines. stop returns the longest time that one took.
func (s *site) keepCalling(transport rpc.Transport) (stop func() time.Duration) {
	var stopped atomic.Bool
	var longest [4]time.Duration
	wait := concurrently(len(longest), func(i int) error {
		for call := chunked(); !stopped.Load(); time.Sleep(50 * time.Millisecond) {
			start := time.Now()
			if err := call.do(s.bounded(), transport); err != nil {
				return err
			}
			longest[i] = max(longest[i], time.Since(start))
		}
		return nil
	})
	stop = sync.OnceValue(func() time.Duration {
		stopped.Store(true)
		assert.NoError(s.t, wait())
		return slices.Max(longest[:])
	})
	s.t.Cleanup(func() { stop() })
	return stop
}

// replySlowly keeps calls in flight, with their memory exposed, for most of the time.
func (s *site) replySlowly() {
	s.onCall(func(x *server.Exchange) {
		time.Sleep(170 * time.Millisecond)
		answerCall(x)
	})
}

func pathsOf(t *testing.T, transport rpc.Transport) []rpc.PathStats {
	reporter, ok := transport.(rpc.PathReporter)
	require.True(t, ok)
	return reporter.Paths()
}

func TestCallsFollowTheRouteToAnotherAdapter(t *testing.T) {
	eachSite(t, server.Linux, func(t *testing.T, s *site) {
		s.options.Connections = 2
		transport := s.dial()
		s.replySlowly()
		stop := s.keepCalling(transport)
		for _, adapter := range []string{adapterB, adapterA, adapterB} {
			time.Sleep(3 * time.Second)
			require.Equal(t, 2, s.host.SetRoute(siteServer, adapter))
			time.Sleep(3 * time.Second)
			assert.Equal(t, adapter, pathsOf(t, transport)[0].Device)
			assert.Equal(t, []string{adapter}, s.openAdapters())
		}
		assert.Less(t, stop(), 2*time.Second)
		assert.NotZero(t, statsOf(transport).Resends)
	})
}

func TestCallsWaitForARemovedAdapterToComeBack(t *testing.T) {
	for _, absence := range []time.Duration{0, 10 * time.Second} {
		t.Run(absence.String(), func(t *testing.T) {
			eachSite(t, server.Linux, func(t *testing.T, s *site) {
				transport := s.dial()
				s.replySlowly()
				stop := s.keepCalling(transport)
				time.Sleep(time.Second)
				require.Equal(t, 1, s.host.Remove(adapterA))
				if absence > 0 {
					time.Sleep(absence)
					assert.Empty(t, s.openAdapters(), "rxe and siw cannot come back until they are closed")
				}
				s.host.Restore(adapterA)
				assert.Less(t, stop(), absence+6*time.Second)
				assert.Equal(t, []string{adapterA}, s.openAdapters())
				assert.True(t, s.host.Devices()[0].Stats().Closed)
			})
		})
	}
}

func TestOneOfTwoLocalAdaptersGoesAway(t *testing.T) {
	eachSite(t, server.Linux, func(t *testing.T, s *site) {
		s.host.SetLocal(localA, adapterA)
		s.host.SetLocal(localB, adapterB)
		s.options.LocalPorts = []netip.Addr{localA, localB}
		transport := s.dial()
		s.replySlowly()
		stop := s.keepCalling(transport)
		// working lets calls run, and returns the local address and the device of each path that has answered some.
		working := func() map[netip.Addr]string {
			time.Sleep(10 * time.Second)
			before, devices := pathsOf(t, transport), map[netip.Addr]string{}
			time.Sleep(2 * time.Second)
			for i, path := range pathsOf(t, transport) {
				if path.Replies > before[i].Replies {
					devices[path.Local] = path.Device
				}
			}
			return devices
		}
		both := map[netip.Addr]string{localA: adapterA, localB: adapterB}
		assert.Equal(t, both, working())

		require.Equal(t, 1, s.host.Remove(adapterA))
		assert.Equal(t, map[netip.Addr]string{localB: adapterB}, working())
		assert.Equal(t, []string{adapterB}, s.openAdapters())

		s.host.Restore(adapterA)
		assert.Equal(t, both, working())
		assert.Less(t, stop(), 2*time.Second)
	})
}

func TestStaleRejectIsDialledAgainAtOnce(t *testing.T) {
	eachSite(t, server.Linux, func(t *testing.T, s *site) {
		var handshakes atomic.Int32
		s.onHandshake(func() (time.Duration, error) {
			if handshakes.Add(1)%2 == 1 {
				return 0, verbs.ErrStaleConnection
			}
			return 0, nil
		})
		start := time.Now()
		transport := s.dial()
		assert.Zero(t, time.Since(start))
		time.Sleep(time.Minute)

		start = time.Now()
		require.Equal(t, 1, s.cutLinks())
		require.NoError(t, chunked().do(s.bounded(), transport))
		assert.Zero(t, time.Since(start))
		assert.EqualValues(t, 4, handshakes.Load())
	})
}

func TestEndlessStaleRejectsFailTheDial(t *testing.T) {
	eachSite(t, server.Linux, func(t *testing.T, s *site) {
		var handshakes atomic.Int32
		s.onHandshake(func() (time.Duration, error) {
			handshakes.Add(1)
			return time.Millisecond, verbs.ErrStaleConnection
		})
		_, err := nfsrdma.Dial(s.bounded(), siteServer.String(), nfs3.Program, nfs3.Version, s.options)
		require.ErrorIs(t, err, verbs.ErrStaleConnection)
		assert.Less(t, handshakes.Load(), int32(10))
	})
}

func TestSlowHandshakesAreGivenTime(t *testing.T) {
	// InfiniBand's connection manager sends a lost request again after this long.
	const resend = 4600 * time.Millisecond
	eachSite(t, server.Linux, func(t *testing.T, s *site) {
		s.onHandshake(func() (time.Duration, error) { return 2 * resend, nil })
		transport := s.dial()

		var handshakes atomic.Int32
		s.onHandshake(func() (time.Duration, error) {
			handshakes.Add(1)
			return 5 * resend, nil
		})
		require.Equal(t, 1, s.cutLinks())
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		require.NoError(t, chunked().do(ctx, transport))
		assert.Greater(t, handshakes.Load(), int32(1), "the first was to time out")
	})
}

func TestGaneshaRecognisesAResentRemove(t *testing.T) {
	for _, connections := range []int{1, 4} {
		t.Run(fmt.Sprint("nconnect=", connections), func(t *testing.T) {
			eachSite(t, server.Ganesha, func(t *testing.T, s *site) {
				const rounds = 8
				s.options.Connections = connections
				client := s.mount()
				var sent atomic.Int32
				s.onCall(func(x *server.Exchange) {
					if x.Procedure.Number != uint32(nfs3.ProcRemove) || sent.Add(1)%2 == 0 {
						answerCall(x)
						return
					}
					x.Run()
					x.Disconnect()
				})
				for range rounds {
					put(t, client, nil)
					require.NoError(t, client.Remove(s.bounded(), "file"))
				}
				assert.EqualValues(t, rounds, s.server.Stats().NFS["REMOVE"])
				assert.EqualValues(t, rounds, s.server.Stats().DuplicateHits)
			})
		})
	}
}

func TestCreditsShrinkUntilTheSendQueueCanBeMade(t *testing.T) {
	for _, credits := range []int{663, 1024, 16384} {
		synctest.Test(t, func(t *testing.T) {
			profile := hca.MLX5()
			profile.MaxPinned = 0
			s := newSite(t, reg.FRMR, server.Linux, profile)
			s.options.Credits = credits
			transport := s.dial()
			s.replySlowly()
			for range 2 {
				require.NoError(t, concurrently(700, func(int) error { return chunked().do(s.bounded(), transport) })())
				assert.Less(t, statsOf(transport).Credits, 663)
				assert.GreaterOrEqual(t, statsOf(transport).Credits, 663/2)
				require.Equal(t, 1, s.cutLinks())
			}
		})
	}
}
