package tcprpc

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestLoneCallGetsItsReplyHoweverItArrives(t *testing.T) {
	stray := frame(replyTo([]byte{1, 2, 3, 4}, pattern(40)))
	for name, answer := range map[string]func(p *peer, reply []byte){
		"in fragments":        func(p *peer, reply []byte) { p.send(frame(reply, 0, 5, 9)) },
		"after a stray reply": func(p *peer, reply []byte) { p.send(slices.Concat(stray, frame(reply))) },
		"before half a stray": func(p *peer, reply []byte) {
			p.send(slices.Concat(frame(reply), stray[:9]))
			p.send(stray[9:])
		},
		"after a large stray": func(p *peer, reply []byte) {
			p.send(slices.Concat(frame(pattern(2*record.BufferSize)), frame(reply)))
		},
		"byte by byte": func(p *peer, reply []byte) {
			for piece := range slices.Chunk(frame(reply), 1) {
				p.send(piece)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			transport := connect(t, Config{}, func(p *peer) {
				for call := p.receive(); call != nil; call = p.receive() {
					answer(p, echo(call))
				}
			})
			for size := range 100 {
				requireEcho(t, transport, size)
			}
			assert.Zero(t, transport.Reconnects())
		})
	}
}

func TestLoneCallIsResentAfterItsConnectionBreaks(t *testing.T) {
	for name, last := range map[string][]byte{"closed": nil, "an empty record": frame(nil)} {
		t.Run(name, func(t *testing.T) {
			transport := connect(t, Config{}, func(p *peer) {
				p.send(frame(echo(p.receive())))
				if p.index > 0 {
					p.echoAll()
				} else if p.receive() != nil {
					p.send(last)
				}
			})
			requireEcho(t, transport, 1)
			requireEcho(t, transport, 2)
			assert.EqualValues(t, 1, transport.Resends())
		})
	}
}

func TestCallThatTheSocketTakesInPartArrivesWhole(t *testing.T) {
	resume := make(chan struct{})
	socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", serve(t, func(p *peer) {
		p.send(frame(echo(p.receive())))
		<-resume
		for call := p.receive(); call != nil; call = p.receive() {
			p.send(frame(echo(call[:min(len(call), callHeaderSize+12)])))
		}
	}))
	require.NoError(t, err)
	c := newConn(socket.(*net.TCPConn), nil)
	defer c.Close()
	roundTrip := func(ctx context.Context, xid byte, extra int) error {
		call := echoCall(pattern(4), 7)
		call.Head[3], call.Tail = xid, append(call.Tail, make([]byte, extra)...)
		_, _, err := c.RoundTrip(ctx, call, time.Minute, nil)
		return err
	}
	require.NoError(t, roundTrip(t.Context(), 1, 0))

	// The peer is not reading, so its socket cannot take this call. Its caller leaves all the same.
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for sent := false; !sent; time.Sleep(time.Millisecond) {
			c.mu.Lock()
			sent = len(c.pending) > 0
			c.mu.Unlock()
		}
		cancel()
	}()
	assert.ErrorIs(t, roundTrip(ctx, 2, 12<<20), redial.ErrInterrupted)
	close(resume)
	assert.NoError(t, roundTrip(t.Context(), 3, 0))
}

// A reset wakes the reader as well, and the caller that sees it first must not wait for the reader, nor that for it.
func TestResetWhileALoneCallerPolls(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	call := func(c *conn, xid uint64) error {
		head := binary.BigEndian.AppendUint64(nil, xid<<32)
		_, _, err := c.RoundTrip(t.Context(), &rpc.Call{Head: head, Reply: make([]byte, 64)}, time.Minute, nil)
		return err
	}
	for range 500 {
		client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		server, err := listener.AcceptTCP()
		require.NoError(t, err)
		require.NoError(t, server.SetLinger(0))
		go func() {
			defer server.Close()
			message := make([]byte, record.MarkSize+8)
			_, _ = io.ReadFull(server, message) // The calls show any failure.
			message[len(message)-1] = 1         // The msg_type of a reply.
			_, _ = server.Write(message)
			_, _ = io.ReadFull(server, message)
		}()
		c := newConn(client, nil)
		require.NoError(t, call(c, 1))
		require.ErrorIs(t, call(c, 2), redial.ErrInterrupted)
		require.NoError(t, c.Close())
	}
}
