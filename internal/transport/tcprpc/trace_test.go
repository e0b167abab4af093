package tcprpc

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestResentCallIsActiveAndThenTracedWithItsCallback(t *testing.T) {
	traces, held, release := make(chan rpc.Trace, 2), make(chan struct{}), make(chan struct{})
	config := Config{Backchannel: echoBack, Trace: func(_ context.Context, trace *rpc.Trace) {
		kept := *trace
		kept.Args, kept.Reply = slices.Clone(trace.Args), slices.Clone(trace.Reply)
		traces <- kept
	}}
	transport := connect(t, config, func(p *peer) {
		call := slices.Clone(p.receive())
		if p.index == 0 {
			return
		}
		p.send(frame(callbackOf(9, pattern(8))))
		p.receive()
		close(held)
		<-release
		p.send(frame(echo(call)))
		p.echoAll()
	})
	call, done := echoCall(pattern(100), 7), make(chan error, 1)
	go func() {
		_, err := transport.RoundTrip(t.Context(), call)
		done <- err
	}()
	<-held
	back, active := <-traces, transport.Activity()
	close(release)
	require.NoError(t, <-done)

	assert.True(t, back.Callback)
	assert.Equal(t, echo(callbackOf(9, pattern(8))), back.Reply)
	assert.Equal(t, 1, active.InFlight)
	assert.Equal(t, 1, active.Connections[0].InFlight)
	assert.Equal(t, errPeerClosed.Error(), active.Connections[0].Error)
	assert.Zero(t, active.Connections[0].SinceReply, "a callback is no reply")
	assert.Positive(t, transport.Activity().Connections[0].SinceReply)

	trace := <-traces
	assert.Equal(t, xidOf(call), trace.XID)
	assert.Equal(t, slices.Concat(call.Head[callHeaderSize:], call.Tail), trace.Args)
	assert.Equal(t, []int{2, 100, 100}, []int{trace.Sends, trace.PayloadLen, trace.SinkLen})
	assert.ErrorIs(t, trace.Lost, errPeerClosed)
	assert.Positive(t, trace.OnWire)
	assert.Greater(t, trace.Total, trace.OnWire)
}
