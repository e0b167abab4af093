package tcprpc

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestCancellingTheCallerThatTriggeredAReconnectFailsNoOther(t *testing.T) {
	address := serve(t, func(p *peer) {
		if p.index == 0 {
			p.receive() // The first call loses its connection.
			return
		}
		p.echoAll()
	})
	// Connecting on loopback takes no time, so the test holds the second dial itself.
	var lane dialer
	var dials atomic.Int32
	redialing, proceed := make(chan struct{}), make(chan struct{})
	dial := func(ctx context.Context, a redial.Attempt) (redial.Conn, error) {
		if dials.Add(1) == 2 {
			close(redialing)
			select {
			case <-proceed:
			case <-ctx.Done():
			}
		}
		socket, err := lane.dial(ctx, a.Path, AnyPort)
		if err != nil {
			return nil, err
		}
		return newConn(socket, nil), nil
	}
	transport, err := redial.Dial(t.Context(), redial.Config{Dial: dial, Paths: []rpc.Path{{Server: address}}})
	require.NoError(t, err)
	defer transport.Close()
	launch := func(ctx context.Context) <-chan error {
		done := make(chan error, 1)
		go func() {
			call := echoCall(pattern(100), 7)
			result, err := transport.RoundTrip(ctx, call)
			assert.Equal(t, err == nil, echoed(call, result))
			done <- err
		}()
		return done
	}

	ctx, cancel := context.WithCancel(t.Context())
	trigger := launch(ctx)
	<-redialing
	other := launch(t.Context())
	cancel()
	err = <-trigger
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, rpc.ErrMayHaveRun)
	close(proceed)
	require.NoError(t, <-other)
	assert.EqualValues(t, 2, dials.Load(), "the dial outlives the caller that asked for it")
	assert.Zero(t, transport.Resends(), "the cancelled call is not sent again")
}
