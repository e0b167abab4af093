package xprt_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// The hello program tells a test the server's end of the connection that calls it.
var hello = rpc.Procedure{Program: 0x20000002, Version: 1, Number: 1}

func sayHello(ctx context.Context, conn rpc.Connection) error {
	_, err := conn.RoundTrip(ctx, &rpc.Call{Head: rpc.AppendCall(nil, hello, rpc.Credential{}), Reply: make([]byte, 64)})
	return err
}

func echoBack(_ context.Context, call rpc.Callback) ([]byte, error) { return call.Args, nil }

// callBack makes a callback to echoBack, and checks its results.
func callBack(ctx context.Context, conn server.Conn, size int) error {
	results, err := conn.Call(ctx, rpc.Callback{Procedure: echoProcedure, Args: random(size)})
	if err == nil && !bytes.Equal(results, random(size)) {
		err = fmt.Errorf("a callback of %d bytes came back changed", size)
	}
	return err
}

// A duplex is a server and a transport with a backchannel. Each new connection's two ends arrive on the channels.
type duplex struct {
	server     *server.Server
	transport  rpc.Transport
	serverEnds chan server.Conn
	clientEnds chan rpc.Connection
}

// prepare registers the server's programs, and returns backchannel with a Connected that says hello.
func (d *duplex) prepare(s *server.Server, backchannel rpc.Backchannel) rpc.Backchannel {
	d.server, d.serverEnds, d.clientEnds = s, make(chan server.Conn, 1000), make(chan rpc.Connection, 1000)
	s.Handle(echoProcedure.Program, echoProcedure.Version, serveEcho)
	s.Handle(hello.Program, hello.Version, func(ctx context.Context, _ server.Request) (server.Response, error) {
		conn, _ := server.ConnOf(ctx)
		d.serverEnds <- conn
		return server.Response{}, nil
	})
	then := backchannel.Connected
	backchannel.Connected = func(ctx context.Context, conn rpc.Connection) error {
		err := sayHello(ctx, conn)
		if d.clientEnds <- conn; err == nil && then != nil {
			err = then(ctx, conn)
		}
		return err
	}
	return backchannel
}

func (d *duplex) dial(t *testing.T, host string, options nfsrdma.Options) {
	var err error
	d.transport, err = nfsrdma.Dial(t.Context(), host, nfs3.Program, nfs3.Version, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.transport.Close()) })
}

func startDuplex(t *testing.T, config harness.Config, backchannel rpc.Backchannel) (*harness.Harness, *duplex) {
	h, d := harness.New(t, config), new(duplex)
	options := h.Options()
	options.Backchannel = d.prepare(h.Server, backchannel)
	d.dial(t, "127.0.0.1", options)
	return h, d
}

// forwardCredits is more than the server asks for in a callback, or than any of these tests grants it.
const forwardCredits = 6

// eachDuplex runs test in both modes on both links, and over TCP.
func eachDuplex(t *testing.T, test func(t *testing.T, start func(rpc.Backchannel) *duplex)) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Options.Credits = forwardCredits
		test(t, func(backchannel rpc.Backchannel) *duplex {
			_, d := startDuplex(t, config, backchannel)
			return d
		})
	})
	t.Run("TCP", func(t *testing.T) {
		test(t, func(backchannel rpc.Backchannel) *duplex {
			s, d := server.New(server.Config{}), new(duplex)
			t.Cleanup(func() { assert.NoError(t, s.Close()) })
			address, err := s.ListenTCP("")
			require.NoError(t, err)
			port := int(netip.MustParseAddrPort(address).Port())
			d.dial(t, "127.0.0.1", nfsrdma.Options{Proto: nfsrdma.TCP, Port: port, Backchannel: d.prepare(s, backchannel)})
			return d
		})
	})
}

func TestIdleConnectionHearsCallbacksAndIsMadeAgainUnasked(t *testing.T) {
	eachDuplex(t, func(t *testing.T, start func(rpc.Backchannel) *duplex) {
		d := start(rpc.Backchannel{Handler: echoBack})
		conn := <-d.serverEnds
		for range 5 {
			require.NoError(t, repeat(t.Context(), d.transport, small(), 10)) // These may leave the device in polling mode.
			require.NoError(t, callBack(t.Context(), conn, 100))
		}
		d.server.Disconnect()
		require.Error(t, callBack(t.Context(), conn, 100))
		require.NoError(t, callBack(t.Context(), <-d.serverEnds, 100))
		if stats, ok := nfsrdma.StatsOf(d.transport); ok {
			assert.EqualValues(t, 6, stats.Callbacks)
			assert.Equal(t, forwardCredits, stats.Credits, "the request in a callback is no grant")
			assert.Zero(t, stats.DroppedReplies)
		}
	})
}

func TestBothDirectionsRunAtTheirLimitsAtOnce(t *testing.T) {
	eachDuplex(t, func(t *testing.T, start func(rpc.Backchannel) *duplex) {
		d := start(rpc.Backchannel{Handler: echoBack, Credits: 3})
		conn := <-d.serverEnds
		require.NoError(t, concurrently(16, func(i int) (err error) {
			if i%2 == 0 {
				return repeat(t.Context(), d.transport, newEcho(0, 8+i%4*8192, 0), 25)
			}
			for n := 0; n < 25 && err == nil; n++ {
				err = callBack(t.Context(), conn, 4*(i*25+n))
			}
			return err
		})())
		assert.Empty(t, d.serverEnds, "the connection was lost")
	})
}

func TestNeitherDirectionWaitsForTheOthersCredits(t *testing.T) {
	eachDuplex(t, func(t *testing.T, start func(rpc.Backchannel) *duplex) {
		var transport atomic.Pointer[rpc.Transport]
		d := start(rpc.Backchannel{Credits: 1, Handler: func(ctx context.Context, call rpc.Callback) ([]byte, error) {
			if len(call.Args) == 0 { // The only credit in reverse is taken while this call runs.
				return nil, chunked().do(ctx, *transport.Load())
			}
			return call.Args, nil
		}})
		transport.Store(&d.transport)
		conn := <-d.serverEnds
		require.NoError(t, callBack(t.Context(), conn, 0))

		arrived, release := make(chan struct{}), make(chan struct{})
		d.server.Handle(echoProcedure.Program, echoProcedure.Version, func(ctx context.Context, r server.Request) (server.Response, error) {
			arrived <- struct{}{}
			<-release
			return serveEcho(ctx, r)
		})
		wait := concurrently(forwardCredits, func(int) error { return chunked().do(t.Context(), d.transport) })
		for range forwardCredits {
			<-arrived
		}
		for range 10 {
			assert.NoError(t, callBack(t.Context(), conn, 8))
		}
		close(release)
		require.NoError(t, wait())
		assert.Empty(t, d.serverEnds, "the connection was lost")
	})
}

func TestCloseWaitsForHandlersAndAReconnectDoesNot(t *testing.T) {
	eachDuplex(t, func(t *testing.T, start func(rpc.Backchannel) *duplex) {
		steps, release := make(chan string, 3), make(chan struct{})
		d := start(rpc.Backchannel{Handler: func(ctx context.Context, _ rpc.Callback) ([]byte, error) {
			steps <- "started"
			<-ctx.Done()
			<-release
			steps <- "returned"
			return nil, nil
		}})
		wait := concurrently(1, func(int) error { return callBack(t.Context(), <-d.serverEnds, 0) })
		<-steps
		d.server.Disconnect()
		require.Error(t, wait())
		assert.NoError(t, small().do(t.Context(), d.transport))
		time.AfterFunc(20*time.Millisecond, func() { close(release) })
		require.NoError(t, d.transport.Close())
		assert.Len(t, steps, 1)
	})
}

func TestConnectionSendsOnceAndSaysWhetherItDid(t *testing.T) {
	eachDuplex(t, func(t *testing.T, start func(rpc.Backchannel) *duplex) {
		d := start(rpc.Backchannel{})
		conn := <-d.clientEnds
		require.NoError(t, concurrently(8, func(int) error {
			return errors.Join(sayHello(t.Context(), conn), chunked().do(t.Context(), d.transport))
		})())
		_, err := conn.RoundTrip(t.Context(), &rpc.Call{})
		require.ErrorIs(t, err, rpc.ErrNotSent)

		arrived := make(chan struct{}, 2)
		d.server.Handle(echoProcedure.Program, echoProcedure.Version, func(ctx context.Context, _ server.Request) (server.Response, error) {
			arrived <- struct{}{}
			<-ctx.Done()
			return server.Response{}, ctx.Err()
		})
		wait := concurrently(1, func(int) error {
			_, err := conn.RoundTrip(t.Context(), &small().Call)
			return err
		})
		<-arrived
		d.server.Disconnect()
		require.ErrorIs(t, wait(), rpc.ErrMayHaveRun)
		<-conn.Done()
		require.ErrorIs(t, sayHello(t.Context(), conn), rpc.ErrNotSent)

		conn = <-d.clientEnds
		require.NoError(t, d.transport.Close())
		err = sayHello(t.Context(), conn)
		require.ErrorIs(t, err, rpc.ErrNotSent)
		require.ErrorIs(t, err, net.ErrClosed)
		assert.Empty(t, arrived)
	})
}

func TestCallsWaitForConnectedAndItsFailureCostsTheConnection(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		verdicts := make(chan error, 1)
		verdicts <- nil
		h, d := startDuplex(t, config, rpc.Backchannel{Connected: func(context.Context, rpc.Connection) error { return <-verdicts }})
		<-d.clientEnds
		h.Server.Disconnect()
		refused := <-d.clientEnds
		done := launch(t.Context(), d.transport, small())
		verdicts <- errors.New("refused")
		<-refused.Done()
		<-d.clientEnds
		synctest.Wait()
		assert.Empty(t, done)
		verdicts <- nil
		require.NoError(t, <-done)
	})
}

func TestConnectedFollowsAdmitAndCanFailTheDial(t *testing.T) {
	h, refused := harness.New(t, harness.Config{}), errors.New("refused")
	var admitted bool
	_, err := xprt.Dial(t.Context(), h.Address, xprt.Config{
		Device: h.Device, Registration: frmr.Open, Program: nfs3.Program, Version: nfs3.Version,
		Admit: func(context.Context, func(context.Context, *rpc.Call) (rpc.Result, error)) error {
			admitted = true
			return nil
		},
		Backchannel: rpc.Backchannel{Connected: func(context.Context, rpc.Connection) error {
			assert.True(t, admitted)
			return refused
		}},
	})
	require.ErrorIs(t, err, refused)
}

func TestDialsWithoutCallsBackOff(t *testing.T) {
	inBubble(t, modes[0], func(t *testing.T, config harness.Config) {
		h, d := startDuplex(t, config, rpc.Backchannel{Handler: echoBack})
		began := time.Now()
		for range 20 {
			<-d.clientEnds
			synctest.Wait()
			h.Server.Disconnect()
		}
		assert.Greater(t, time.Since(began), 20*time.Second, "connections that end at once")

		began = time.Now()
		synctest.Wait()
		require.NoError(t, small().do(t.Context(), d.transport))
		assert.Zero(t, time.Since(began), "a call does not wait for that backoff")
		<-d.clientEnds

		time.Sleep(time.Minute)
		began = time.Now()
		h.Inject(harness.FailDial(errors.New("down")), harness.Trigger{Times: 8})
		h.Server.Disconnect()
		<-d.clientEnds
		assert.InDelta(t, 1.9, time.Since(began).Seconds(), 0.7, "eight pauses that double from 10 ms")
	})
}

func TestCallbackFaultsFailNoCall(t *testing.T) {
	for name, backchannel := range map[string]rpc.Backchannel{"dropped": {}, "answered": {Handler: echoBack}} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, func(t *testing.T, config harness.Config) {
				h, d := startDuplex(t, config, backchannel)
				for _, fault := range []harness.Fault{harness.CallbackWithSameXID(), harness.MalformedCallback()} {
					h.Inject(fault, harness.Trigger{})
					require.NoError(t, chunked().do(t.Context(), d.transport))
				}
				stats, _ := nfsrdma.StatsOf(d.transport)
				if assert.Zero(t, stats.Reconnects); backchannel.Handler == nil {
					assert.EqualValues(t, 2, stats.DroppedReplies)
				} else {
					assert.EqualValues(t, 2, stats.Callbacks)
				}
				h.Inject(harness.ExceedCallbackCredits(50), harness.Trigger{})
				require.NoError(t, chunked().do(t.Context(), d.transport))
			})
		})
	}
}

func TestCallbackBeyondTheCreditsEndsTheConnection(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		h, d := startDuplex(t, config, rpc.Backchannel{Credits: 40, Handler: func(ctx context.Context, _ rpc.Callback) ([]byte, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		for reconnects, n := range []int{40, 1} {
			h.Inject(harness.ExceedCallbackCredits(n), harness.Trigger{})
			require.NoError(t, chunked().do(t.Context(), d.transport))
			stats, _ := nfsrdma.StatsOf(d.transport)
			assert.EqualValues(t, reconnects, stats.Reconnects)
			assert.EqualValues(t, 40, stats.Callbacks)
		}
	})
}

func TestCallbackThatIsNoShortMessageGetsErrChunk(t *testing.T) {
	chunk := rpcrdma.Chunk{{Handle: 1, Length: 8}}
	faults := []func(*server.Reply){
		func(r *server.Reply) { r.Header.Reads = []rpcrdma.ReadSegment{{Position: 40, Segment: chunk[0]}} },
		func(r *server.Reply) { r.Header.Writes = []rpcrdma.Chunk{chunk} },
		func(r *server.Reply) { r.Header.Reply = chunk },
		func(r *server.Reply) {
			r.Header.Proc, r.Header.Reads, r.Body = rpcrdma.ProcNoMsg, []rpcrdma.ReadSegment{{Segment: chunk[0]}}, nil
		},
		func(r *server.Reply) { r.Body[0]++ }, // The two XIDs differ.
		func(r *server.Reply) {
			r.Raw = append(xdr.AppendWords(nil, r.Header.XID, 1, 1, uint32(rpcrdma.ProcMsgP), 0, 0, 0, 0, 0), r.Body...)
		},
	}
	eachBubble(t, func(t *testing.T, config harness.Config) {
		h, d := startDuplex(t, config, rpc.Backchannel{Credits: 5, Handler: echoBack})
		for i, alter := range faults {
			h.Inject(harness.AtServer("call back wrongly", func(x *harness.Exchange) {
				call := server.Reply{Header: rpcrdma.Header{XID: x.Call.XID}, Body: rpc.AppendCall(nil, echoProcedure, rpc.Credential{})}
				binary.BigEndian.PutUint32(call.Body, x.Call.XID)
				alter(&call)
				x.SendCallback(&call)
				x.Serve()
			}), harness.Trigger{})
			require.NoError(t, small().do(t.Context(), d.transport))
			synctest.Wait()
			require.Len(t, h.Answers(), i+1)
			answer := h.Answers()[i].Header
			assert.Equal(t, rpcrdma.CodeChunk, answer.Error.Code, "fault %d", i)
			assert.EqualValues(t, 5, answer.Credits)
		}
	})
}

func TestReplyToACallbackFitsInlineOrIsErrChunk(t *testing.T) {
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Options.Inline = 1024
		_, d := startDuplex(t, config, rpc.Backchannel{Handler: func(_ context.Context, call rpc.Callback) ([]byte, error) {
			return random(int(call.Procedure.Number)), nil
		}})
		const largest = 1024 - rpcrdma.MinHeaderSize - rpc.ReplyHeaderSize
		conn := <-d.serverEnds
		_, err := conn.Call(t.Context(), rpc.Callback{Procedure: rpc.Procedure{Number: largest + 4}})
		assert.Equal(t, &rpcrdma.Error{Code: rpcrdma.CodeChunk}, err)
		_, err = conn.Call(t.Context(), rpc.Callback{Args: random(1024)})
		require.ErrorContains(t, err, "does not fit")
		results, err := conn.Call(t.Context(), rpc.Callback{Procedure: rpc.Procedure{Number: largest}})
		require.NoError(t, err)
		assert.Equal(t, random(largest), results)
	})
}

func TestServerUsesOneCreditAndThenTheGrant(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		var started atomic.Int32
		release := make(chan struct{})
		_, d := startDuplex(t, config, rpc.Backchannel{Credits: 3, Handler: func(context.Context, rpc.Callback) ([]byte, error) {
			started.Add(1)
			<-release
			return nil, nil
		}})
		conn := <-d.serverEnds
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, callBack(ctx, conn, 0), context.DeadlineExceeded)
		wait := concurrently(8, func(int) error { return callBack(t.Context(), conn, 0) })
		synctest.Wait()
		assert.EqualValues(t, 1, started.Load(), "a callback that was given up keeps its credit")
		release <- struct{}{}
		synctest.Wait()
		assert.EqualValues(t, 1+3, started.Load())
		close(release)
		require.NoError(t, wait())
	})
}

func TestPollingModeLastsBetweenCallsAndEndsWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adapter := hca.Config{Fabric: hca.NewFabric()}
		device, s, d := &pollDevice{Device: hca.New(adapter)}, server.New(server.Config{}), new(duplex)
		defer s.Close()
		address, err := s.ListenRDMA(hca.New(adapter), "127.0.0.1:0")
		require.NoError(t, err)
		transport, err := xprt.Dial(t.Context(), address, xprt.Config{
			Device: device, Registration: frmr.Open, Program: echoProcedure.Program, Version: echoProcedure.Version,
			Backchannel: d.prepare(s, rpc.Backchannel{Handler: echoBack, Credits: 1}),
		})
		require.NoError(t, err)
		defer transport.Close()
		conn := <-d.serverEnds
		for range 3 {
			for range 20 {
				time.Sleep(batch.PollLinger / 3)
				require.NoError(t, small().do(t.Context(), transport))
				time.Sleep(batch.PollLinger / 3)
				require.True(t, device.polling.Load())
			}
			began := time.Now()
			require.NoError(t, errors.Join(callBack(t.Context(), conn, 8), callBack(t.Context(), conn, 8)))
			assert.LessOrEqual(t, time.Since(began), 2*batch.PollLinger)
			assert.False(t, device.polling.Load())
		}
	})
}

func TestEveryCallbackCreditHasItsOwnQueueEntriesAndMemory(t *testing.T) {
	const credits = 64
	eachRig(t, func(t *testing.T, config harness.Config) {
		config.Options.Credits, config.Profile.MaxPinned = 1, 4<<20
		release := make(chan struct{})
		h, d := startDuplex(t, config, rpc.Backchannel{Credits: credits, Handler: func(context.Context, rpc.Callback) ([]byte, error) {
			<-release
			return random(4000), nil
		}})
		h.Inject(harness.ExceedCallbackCredits(credits), harness.Trigger{})
		assert.NoError(t, chunked().do(t.Context(), d.transport))
		close(release)
		for len(h.Answers()) < credits && len(d.serverEnds) == 1 {
			require.NoError(t, newEcho(0, d.transport.MaxPayload()/4, 0).do(t.Context(), d.transport))
		}
		assert.Len(t, d.serverEnds, 1, "the connection was lost")
	})
}

// Whatever a server sends ahead of a reply, the call succeeds and the harness finds no fault with the client's answer.
func FuzzMessageFromTheServer(f *testing.F) {
	call := rpc.AppendCall(nil, echoProcedure, rpc.AuthSys{Machine: "server"}.Credential())
	f.Add(append(xdr.AppendWords(nil, 0, 1, 2, 0, 0, 0, 0), call...))
	f.Add(append(xdr.AppendWords(nil, 0, 1, 0, 0, 0, 0, 0), call[:8]...))
	f.Add(xdr.AppendWords(nil, 9, 1, 2, 1, 1, 0, 1, 8, 0, 0, 0, 0, 0))
	f.Fuzz(func(t *testing.T, message []byte) {
		inBubble(t, modes[0], func(t *testing.T, config harness.Config) {
			config.Parallel, config.Options.Credits, config.Server.Credits = true, 2, 2
			h, d := startDuplex(t, config, rpc.Backchannel{Handler: echoBack})
			raw := server.Reply{Raw: append([]byte{}, message...)}
			_, _ = raw.Header.Parse(message) // Only the XID matters.
			h.Inject(harness.AtServer("send the message", func(x *harness.Exchange) {
				x.SendCallback(&raw)
				x.Serve()
			}), harness.Trigger{})
			require.NoError(t, small().do(t.Context(), d.transport))
			synctest.Wait()
		})
	})
}
