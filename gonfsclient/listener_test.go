package gonfsclient

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

func dial(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp4", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func checkRefused(t *testing.T, conn net.Conn) {
	got, err := io.ReadAll(conn)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Empty(t, got)
}

func TestSecondProcessIsRefused(t *testing.T) {
	const variable = "GONFSCLIENT_TEST_BRIDGE"
	if address := os.Getenv(variable); address != "" {
		conn := dial(t, address)
		_, _ = conn.Write(framed(callOf(1, nfs3.ProcNull))) // The bridge may have hung up already.
		checkRefused(t, conn)
		fmt.Println("refused")
		return
	}
	_, v := mount(t, nfsrdma.Options{})
	calls := statsOf(t, v).Calls
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+v.BridgeAddr().String())
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "refused")
	assert.Equal(t, calls, statsOf(t, v).Calls)
	checkRoundTrip(t, v, "file", 10)
}

func TestStrangersWhoComeFirstNeitherBlockNorEnter(t *testing.T) {
	l, err := listenPrivately()
	require.NoError(t, err)
	defer l.close()
	address := l.socket.Addr().String()
	silent, talker := dial(t, address), dial(t, address)
	_, err = talker.Write(framed(callOf(1, nfs3.ProcNull)))
	require.NoError(t, err)

	own := dial(t, address)
	admitted, err := l.admit(t.Context(), own)
	require.NoError(t, err)
	defer admitted.Close()
	assert.Equal(t, own.LocalAddr().String(), admitted.RemoteAddr().String())
	checkRefused(t, silent)
	checkRefused(t, talker)
}

func TestTheRightPortWithoutTheTokenIsRefused(t *testing.T) {
	l, err := listenPrivately()
	require.NoError(t, err)
	defer l.close()
	stranger := dial(t, l.socket.Addr().String())
	l.decide.Do(func() {
		l.peer, l.token = stranger.LocalAddr().String(), []byte("right")
		close(l.decided)
	})
	_, err = stranger.Write([]byte("wrong"))
	require.NoError(t, err)
	checkRefused(t, stranger)
	assert.Empty(t, l.admitted)
}
