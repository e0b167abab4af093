package tcprpc

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The tests' procedure takes opaque data and a word, and returns both.
const callHeaderSize = 40

func echoCall(payload []byte, tail uint32) *rpc.Call {
	head := rpc.AppendCall(nil, rpc.Procedure{Program: 0x20000000, Version: 1, Number: 1}, rpc.Credential{})
	return &rpc.Call{
		Head:    xdr.AppendUint32(head, uint32(len(payload))),
		Payload: payload,
		Tail:    xdr.AppendUint32(nil, tail),
		Reply:   make([]byte, 64),
		Sink:    make([]byte, max(len(payload), 1)),
		Locate:  func([]byte) (int, bool) { return rpc.ReplyHeaderSize, true },
	}
}

// replyTo returns a successful reply with the XID of call.
func replyTo(call, results []byte) []byte {
	return slices.Concat(call[:4], []byte{0, 0, 0, 1}, make([]byte, 16), results)
}

func echo(call []byte) []byte { return replyTo(call, call[callHeaderSize:]) }

// frame makes a record of message: fragments of the given sizes, then a last one with the rest.
func frame(message []byte, sizes ...int) []byte {
	var record []byte
	for _, size := range sizes {
		size = min(size, len(message))
		record = append(xdr.AppendUint32(record, uint32(size)), message[:size]...)
		message = message[size:]
	}
	return append(xdr.AppendUint32(record, 0x80000000|uint32(len(message))), message...)
}

func pattern(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i%251 + 1)
	}
	return b
}

// A peer is the server's end of one connection.
type peer struct {
	net.Conn
	in     *bufio.Reader
	buffer []byte
	index  int // Counts the server's connections from 0.
}

// receive returns the next call, valid until the one after it, or nil once the client has gone.
func (p *peer) receive() []byte {
	mark, err := p.in.Peek(4)
	if err != nil {
		return nil
	}
	size := 4 + int(binary.BigEndian.Uint32(mark)-0x80000000)
	p.buffer = slices.Grow(p.buffer[:0], size)[:size]
	if _, err := io.ReadFull(p.in, p.buffer); err != nil {
		return nil
	}
	return p.buffer[4:]
}

func (p *peer) send(b []byte) { _, _ = p.Write(b) }

func (p *peer) echoAll() {
	for call := p.receive(); call != nil; call = p.receive() {
		p.send(frame(echo(call)))
	}
}

// answerAll gives every call the same results, without allocating.
func answerAll(results []byte) func(*peer) {
	return func(p *peer) {
		record := frame(replyTo(make([]byte, 4), results))
		for call := p.receive(); call != nil; call = p.receive() {
			copy(record[4:8], call)
			p.send(record)
		}
	}
}

// serve runs script on each connection to a new loopback port, and closes the connection when it returns.
func serve(tb testing.TB, script func(*peer)) (address string) {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	var running sync.WaitGroup
	running.Go(func() {
		for index := 0; ; index++ {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer socket.Close()
				script(&peer{Conn: socket, in: bufio.NewReader(socket), index: index})
			})
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().String()
}

func connect(tb testing.TB, config Config, script func(*peer)) *Transport {
	tb.Helper()
	transport, err := Dial(tb.Context(), serve(tb, script), config)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = transport.Close() })
	return transport
}

// echoed reports whether the reply to an echoCall is what it sent.
func echoed(call *rpc.Call, result rpc.Result) bool {
	want := slices.Concat(call.Head[callHeaderSize:], call.Tail)
	results, err := rpc.ParseReply(call.Reply[:result.ReplyLen])
	return err == nil && bytes.Equal(want, results) && bytes.Equal(call.Payload, call.Sink[:result.SinkLen])
}

func requireEcho(tb testing.TB, transport rpc.Transport, size int) {
	tb.Helper()
	call := echoCall(pattern(size), 7)
	result, err := transport.RoundTrip(tb.Context(), call)
	require.NoError(tb, err)
	require.True(tb, echoed(call, result), "%d bytes came back changed", size)
}
