package sockio

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMeterCountsArrivalsAndADrainingBacklog(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer near.Close()
	far, err := listener.Accept()
	require.NoError(t, err)
	defer far.Close()
	raw, err := near.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	var m Meter
	pass := func(from, to net.Conn) {
		_, err := from.Write([]byte{1})
		require.NoError(t, err)
		_, err = to.Read(make([]byte, 1))
		require.NoError(t, err)
	}

	m.Moving(raw)
	pass(near, far)
	assert.False(t, m.Moving(raw), "a peer that only takes small writes may be stalled")
	pass(far, near)
	assert.True(t, m.Moving(raw))

	var vector Vector
	backlog := int64(0)
	require.NoError(t, raw.Control(func(fd uintptr) {
		for err == nil {
			var n int
			n, err = vector.Write(fd, [][]byte{make([]byte, 1<<20)})
			backlog += int64(n)
		}
	}))
	require.ErrorIs(t, err, ErrNotReady)
	require.Eventually(t, func() bool { return !m.Moving(raw) && m.last.backlog }, time.Minute, time.Millisecond)
	_, err = io.CopyN(io.Discard, far, backlog)
	require.NoError(t, err)
	assert.True(t, m.Moving(raw))
}
