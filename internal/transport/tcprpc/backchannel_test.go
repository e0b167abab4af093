package tcprpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/callback"
	"github.com/nfsrdma/nfsrdma/rpc"
)

var echoBack = rpc.Backchannel{Handler: func(_ context.Context, call rpc.Callback) ([]byte, error) { return call.Args, nil }}

func callbackOf(xid uint32, args []byte) []byte {
	call := rpc.AppendCall(nil, rpc.Procedure{Program: 0x40000000, Version: 1, Number: 1}, rpc.Credential{})
	binary.BigEndian.PutUint32(call, xid)
	return append(call, args...)
}

func TestCallbackWithAWaitingCallsXIDIsNotItsReply(t *testing.T) {
	for name, backchannel := range map[string]rpc.Backchannel{"dropped": {}, "answered": echoBack} {
		t.Run(name, func(t *testing.T) {
			transport := connect(t, Config{Backchannel: backchannel}, func(p *peer) {
				for call := p.receive(); call != nil; call = p.receive() {
					reply, back := echo(call), callbackOf(binary.BigEndian.Uint32(call), pattern(8))
					if p.send(frame(back)); backchannel.Handler != nil {
						assert.Equal(t, echo(back), p.receive())
					}
					p.send(frame(reply))
				}
			})
			for range 20 { // From the second call on, the caller may be the one that reads the callback.
				requireEcho(t, transport, 8)
			}
			assert.Zero(t, transport.Reconnects())
		})
	}
}

func TestCallbacksOfAnySizeAndFragmentsReachAConnectionThatHasMadeNoCall(t *testing.T) {
	done := make(chan struct{})
	connect(t, Config{Backchannel: echoBack}, func(p *peer) {
		if p.index > 0 {
			return
		}
		defer close(done)
		for _, size := range []int{0, 8, 40_000, maxCallback - callHeaderSize} {
			for _, fragments := range [][]int{nil, {1, 2, 3}, {4, 0, 4}, {8}, {maxCallback}} {
				call := callbackOf(7, pattern(size))
				p.send(frame(call, fragments...))
				assert.True(t, bytes.Equal(echo(call), p.receive()), "%d bytes in fragments of %v", size, fragments)
			}
		}
		p.send(frame(callbackOf(8, nil)[:8])) // Too short for any answer.
		p.send(frame(callbackOf(9, pattern(maxCallback-callHeaderSize+4))))
		assert.Equal(t, callback.Refusal(9, rpc.AcceptError{Stat: rpc.GarbageArgs}), p.receive())
	})
	<-done
}

func TestCallbackBeyondTheCreditsEndsTheConnectionButNoCall(t *testing.T) {
	wait := rpc.Backchannel{Credits: 3, Handler: func(ctx context.Context, _ rpc.Callback) ([]byte, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	transport := connect(t, Config{Backchannel: wait}, func(p *peer) {
		if p.index == 0 {
			p.receive()
			p.send(slices.Repeat(frame(callbackOf(1, nil)), 100))
		}
		p.echoAll()
	})
	requireEcho(t, transport, 8)
	require.EqualValues(t, 1, transport.Reconnects())
	assert.EqualValues(t, 3, transport.callbacks.Accepted())
}

func FuzzCallbackRecords(f *testing.F) {
	f.Add(frame(callbackOf(1, pattern(8))))
	f.Add(slices.Concat(frame(callbackOf(1, nil), 3, 0, 6), frame(replyTo(pattern(4), nil)), frame(callbackOf(2, nil)[:9])))
	f.Fuzz(func(t *testing.T, stream []byte) {
		service, err := callback.NewService(echoBack)
		require.NoError(t, err)
		c := &conn{responder: service.NewResponder()}
		for r := newRecordReader(bytes.NewReader(stream)); c.readRecord(r) == nil; {
			continue
		}
		c.responder.End()
		service.Close()
		require.LessOrEqual(t, len(c.answers), service.Credits())
		for _, answer := range c.answers {
			require.Equal(t, frame(answer[4:]), answer)
			_, err := rpc.ParseReply(answer[4:])
			require.NotErrorIs(t, err, rpc.ErrProtocol)
		}
	})
}
