package relay

import (
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// toEcho returns a relay to a server that sends back what it gets.
func toEcho(t *testing.T) *Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var echoes sync.WaitGroup
	echoes.Go(func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			echoes.Go(func() {
				defer c.Close()
				_, _ = io.Copy(c, c)
			})
		}
	})
	r, err := Start("127.0.0.1:0", listener.Addr().String(), Config{})
	require.NoError(t, err)
	t.Cleanup(func() {
		r.Close()
		assert.NoError(t, listener.Close())
		echoes.Wait()
	})
	return r
}

// connect returns a connection that has carried one byte each way.
func connect(t *testing.T, r *Relay) net.Conn {
	c, err := net.Dial("tcp", r.Address().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(time.Minute)))
	send(t, c)
	require.NoError(t, await(c))
	return c
}

func send(t *testing.T, c net.Conn) {
	_, err := c.Write([]byte{1})
	require.NoError(t, err)
}

func await(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

func TestRefusingKeepsOldConnectionsAndCutResetsThem(t *testing.T) {
	for state, want := range map[State]error{Refusing: nil, Cut: syscall.ECONNRESET} {
		r := toEcho(t)
		c := connect(t, r)
		require.NoError(t, r.Set(state))
		_, err := net.Dial("tcp", r.Address().String())
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		if want == nil {
			send(t, c)
		}
		assert.ErrorIs(t, await(c), want)
		assert.Equal(t, state == Cut, r.Stats().Cut == 1)
		require.NoError(t, r.Set(Working))
		connect(t, r)
	}
}

func TestHeldBytesArriveLateAndDiscardedOnesEndTheConnection(t *testing.T) {
	for state, want := range map[State]struct {
		stats Stats
		err   error
	}{
		Holding:    {Stats{Forwarded: 2, Held: 1}, nil},
		Discarding: {Stats{Forwarded: 2, Discarded: 1}, syscall.ECONNRESET},
	} {
		r := toEcho(t)
		c := connect(t, r)
		require.NoError(t, r.Set(state))
		send(t, c)
		require.Eventually(t, func() bool { return r.Stats() == want.stats }, time.Minute, time.Millisecond, state)
		require.NoError(t, r.Set(Working))
		assert.ErrorIs(t, await(c), want.err)
		connect(t, r)
	}
}

// cutConnection returns the server's end of a connection that a relay has just cut.
func cutConnection(t *testing.T, config Config) net.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	r, err := Start("127.0.0.1:0", listener.Addr().String(), config)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	client, err := net.Dial("tcp", r.Address().String())
	require.NoError(t, err)
	defer client.Close()
	send(t, client)
	server, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	require.NoError(t, await(server))
	send(t, server)
	require.NoError(t, await(client))
	require.NoError(t, r.Set(Cut))
	return server
}

func TestServerSeesACutAsAnOrderlyClose(t *testing.T) {
	server := cutConnection(t, Config{})
	_, err := server.Write(make([]byte, 2*maxSegments*segmentSize))
	assert.NoError(t, err)
	assert.ErrorIs(t, await(server), io.EOF)
}

func TestServerLearnsOfACutOnlyOnceItIsQuiet(t *testing.T) {
	const quiet = 100 * time.Millisecond
	began := time.Now()
	assert.ErrorIs(t, await(cutConnection(t, Config{CloseWhenQuiet: quiet})), io.EOF)
	assert.GreaterOrEqual(t, time.Since(began), quiet)

	synctest.Test(t, func(t *testing.T) {
		segments, began := make(chan segment, 1), time.Now()
		time.AfterFunc(quiet/2, func() { segments <- segment{} })
		drainUntilQuiet(segments, quiet)
		assert.Equal(t, quiet/2+quiet, time.Since(began))
	})
}

func TestWireAddsDelayOnceAndSavesUpNoRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := wire{rate: 1000, delay: time.Millisecond}
		assert.Equal(t, 501*time.Millisecond, time.Until(w.arrival(500)))
		assert.Equal(t, 1001*time.Millisecond, time.Until(w.arrival(500)))
		time.Sleep(time.Hour)
		assert.Equal(t, 501*time.Millisecond, time.Until(w.arrival(500)))
	})
}
