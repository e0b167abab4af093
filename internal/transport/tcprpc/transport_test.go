package tcprpc

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestDataOfEverySizeComesBack(t *testing.T) {
	transport := connect(t, Config{}, (*peer).echoAll)
	for size := range 70 {
		requireEcho(t, transport, size)
	}
	for _, size := range []int{record.BufferSize - 1, record.BufferSize + 1, maxPayload - 1, maxPayload} {
		requireEcho(t, transport, size)
	}
}

func TestTooLargeACallIsNotSent(t *testing.T) {
	transport := connect(t, Config{}, (*peer).echoAll)
	_, err := transport.RoundTrip(t.Context(), echoCall(make([]byte, transport.MaxPayload()+1), 0))
	require.ErrorIs(t, err, rpc.ErrNotSent)
	requireEcho(t, transport, 5)
}

func TestRepliesFindTheirCallsInAnyOrder(t *testing.T) {
	const calls = 32
	transport := connect(t, Config{}, func(p *peer) {
		var records [][]byte
		for range calls {
			records = append(records, frame(echo(p.receive()), 3, 0, 30))
		}
		for _, record := range slices.Backward(records) {
			p.send(slices.Concat(record, record)) // The duplicate has an XID that nobody waits for.
		}
		p.echoAll()
	})
	var callers sync.WaitGroup
	for i := range calls {
		callers.Go(func() {
			call := echoCall(pattern(i*4099), uint32(i))
			result, err := transport.RoundTrip(t.Context(), call)
			assert.NoError(t, err)
			assert.True(t, echoed(call, result))
		})
	}
	callers.Wait()
	assert.Zero(t, transport.Reconnects())
}

func TestBadReplyFailsOnlyItsCall(t *testing.T) {
	for name, results := range map[string][]byte{
		"more than Reply holds": append(xdr.AppendOpaque(nil, "12345678"), make([]byte, 100_000)...),
		"more than Sink holds":  xdr.AppendOpaque(nil, "123456789"),
		"a huge length word":    xdr.AppendUint32(nil, 0xffffffff),
		"data cut short":        xdr.AppendOpaque(nil, "12345678")[:8],
		"no length word":        nil,
	} {
		t.Run(name, func(t *testing.T) {
			transport := connect(t, Config{}, func(p *peer) {
				p.send(frame(replyTo(p.receive(), results)))
				p.echoAll()
			})
			_, err := transport.RoundTrip(t.Context(), echoCall(pattern(8), 0))
			require.ErrorIs(t, err, rpc.ErrProtocol)
			require.ErrorIs(t, err, rpc.ErrMayHaveRun)
			requireEcho(t, transport, 100)
			assert.Zero(t, transport.Reconnects())
		})
	}
}

func TestRecordOverTheBoundCostsTheConnection(t *testing.T) {
	transport := connect(t, Config{}, func(p *peer) {
		if p.index == 0 {
			p.send(slices.Concat(xdr.AppendUint32(nil, 4), p.receive()[:4], xdr.AppendUint32(nil, maxRecord)))
		}
		p.echoAll()
	})
	_, err := transport.RoundTrip(t.Context(), echoCall(nil, 0))
	require.ErrorIs(t, err, rpc.ErrProtocol)
	requireEcho(t, transport, 100)
	assert.EqualValues(t, 1, transport.Reconnects())
}

func TestPeerOfAnotherProtocolIsNotRetried(t *testing.T) {
	greeted := make(chan struct{}, 100)
	transport := connect(t, Config{}, func(p *peer) {
		p.send([]byte("220 mail.example ready\r\n"))
		greeted <- struct{}{}
		_, _ = io.Copy(io.Discard, p)
	})
	<-greeted
	_, err := transport.RoundTrip(t.Context(), echoCall(nil, 0))
	require.ErrorIs(t, err, rpc.ErrProtocol)
	assert.Zero(t, transport.Reconnects())
}

func TestResendKeepsTheXIDAndTheSourcePort(t *testing.T) {
	for name, lose := range map[string]func(p *peer, call []byte){
		"the server hangs up in mid-reply": func(p *peer, call []byte) { p.send(frame(echo(call))[:500]) },
		"the server stays silent":          func(p *peer, _ []byte) { p.receive() },
	} {
		t.Run(name, func(t *testing.T) {
			seen := make(chan string, 2)
			transport := connect(t, Config{Timeout: 200 * time.Millisecond}, func(p *peer) {
				call := p.receive()
				if p.index < 2 {
					seen <- p.RemoteAddr().String() + string(call)
				}
				if p.index == 0 {
					lose(p, call)
					return
				}
				p.send(frame(echo(call)))
				p.echoAll()
			})
			requireEcho(t, transport, 1000)
			first, second := <-seen, <-seen
			assert.Equal(t, first, second)
		})
	}
}

func TestSoftCallGivesUp(t *testing.T) {
	transport := connect(t, Config{Soft: true, Timeout: 20 * time.Millisecond}, func(p *peer) {
		_, _ = io.Copy(io.Discard, p)
	})
	_, err := transport.RoundTrip(t.Context(), echoCall(nil, 0))
	require.ErrorIs(t, err, syscall.EIO)
}

func TestCancelledCallLeavesTheConnectionAndItsMemoryAlone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	transport := connect(t, Config{}, func(p *peer) {
		late := frame(echo(p.receive()))
		cancel()
		next := p.receive()
		p.send(slices.Concat(late, frame(echo(next))))
		p.echoAll()
	})
	call := echoCall(pattern(100), 0)
	_, err := transport.RoundTrip(ctx, call)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, rpc.ErrMayHaveRun)
	requireEcho(t, transport, 10)
	assert.Equal(t, make([]byte, 100), call.Sink)
	assert.Zero(t, transport.Reconnects())
}

func TestCancelWhileThePeerStallsInMidReply(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	returned, finished := make(chan struct{}), make(chan struct{})
	transport := connect(t, Config{}, func(p *peer) {
		if p.index == 0 {
			record := frame(echo(p.receive()))
			p.send(record[:1000])
			<-returned
			p.send(record[1000:])
			close(finished)
		}
		p.echoAll()
	})
	call := echoCall(pattern(100_000), 0)
	call.Locate = func([]byte) (int, bool) {
		cancel() // The reader has the call's memory now.
		return rpc.ReplyHeaderSize, true
	}
	_, err := transport.RoundTrip(ctx, call)
	refill := bytes.Repeat([]byte{0xee}, len(call.Sink))
	copy(call.Sink, refill)
	close(returned)
	<-finished
	require.ErrorIs(t, err, context.Canceled)
	requireEcho(t, transport, 10)
	assert.True(t, bytes.Equal(refill, call.Sink), "the Sink was written after the call returned")
	assert.EqualValues(t, 1, transport.Reconnects())
}

func TestCancelWhileThePeerDoesNotRead(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	returned, received := make(chan struct{}), make(chan []byte, 1)
	transport := connect(t, Config{}, func(p *peer) {
		if p.index > 0 {
			p.echoAll()
			return
		}
		_, _ = p.in.Peek(1)
		cancel()
		<-returned
		all, _ := io.ReadAll(p.in)
		received <- all
	})
	call := echoCall(nil, 0)
	call.Tail = make([]byte, maxRecord-1024) // More than socket buffers hold.
	_, err := transport.RoundTrip(ctx, call)
	copy(call.Tail, bytes.Repeat([]byte("secret"), len(call.Tail)/6))
	close(returned)
	require.ErrorIs(t, err, context.Canceled)
	requireEcho(t, transport, 10)
	assert.EqualValues(t, 1, transport.Reconnects())
	assert.False(t, bytes.Contains(<-received, []byte("secret")), "the call was read after it returned")
}

func TestRandomCancelsDisturbNoOtherCall(t *testing.T) {
	transport := connect(t, Config{Connections: 2}, (*peer).echoAll)
	var callers sync.WaitGroup
	for seed := range uint64(16) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range 60 {
				timeout := time.Minute
				if i%2 == 0 {
					timeout = time.Duration(random.IntN(1000)) * time.Microsecond
				}
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				call := echoCall(pattern(random.IntN(40_000)), uint32(i))
				if result, err := transport.RoundTrip(ctx, call); err == nil || i%2 == 1 {
					assert.NoError(t, err)
					assert.True(t, echoed(call, result))
				}
				cancel()
				clear(call.Payload) // The race detector sees any later use.
				clear(call.Sink)
				clear(call.Reply)
			}
		})
	}
	callers.Wait()
}

func TestCloseFailsWaitingCalls(t *testing.T) {
	arrived := make(chan struct{})
	transport := connect(t, Config{}, func(p *peer) {
		p.receive()
		close(arrived)
		p.receive()
	})
	failed := make(chan error)
	go func() {
		_, err := transport.RoundTrip(t.Context(), echoCall(nil, 0))
		failed <- err
	}()
	<-arrived
	require.NoError(t, transport.Close())
	require.ErrorIs(t, <-failed, net.ErrClosed)
}

func TestSteadyCallAllocatesNothing(t *testing.T) {
	transport := connect(t, Config{}, answerAll(xdr.AppendOpaque(nil, pattern(50_001))))
	call := echoCall(pattern(50_001), 0)
	var err error
	allocations := testing.AllocsPerRun(200, func() { _, err = transport.RoundTrip(t.Context(), call) })
	require.NoError(t, err)
	assert.Zero(t, allocations)
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, shape := range []struct {
		name          string
		payload, sink int
	}{{"small", 0, 0}, {"read-1MiB", 0, maxPayload}, {"write-1MiB", maxPayload, 0}} {
		b.Run(shape.name, func(b *testing.B) {
			transport := connect(b, Config{}, answerAll(xdr.AppendOpaque(nil, make([]byte, shape.sink))))
			b.SetBytes(int64(shape.payload + shape.sink))
			b.SetParallelism(8)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				call := echoCall(make([]byte, shape.payload), 0)
				call.Sink = make([]byte, shape.sink)
				for pb.Next() {
					if _, err := transport.RoundTrip(b.Context(), call); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
}
