package server_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// patience is how long a test waits for what should come at once.
const patience = 30 * time.Second

// A tcpClient sends the bytes that it is given, so that tests control XIDs and marks.
type tcpClient struct {
	t      testing.TB
	socket net.Conn
}

func dialTCP(t testing.TB, s *server.Server) *tcpClient {
	address, err := s.ListenTCP(":0")
	require.NoError(t, err)
	socket, err := net.Dial("tcp", address)
	require.NoError(t, err)
	require.NoError(t, socket.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { socket.Close() })
	return &tcpClient{t, socket}
}

func record(message []byte) []byte { return append(words(1<<31|uint32(len(message))), message...) }

func (c *tcpClient) write(pieces ...[]byte) {
	_, err := c.socket.Write(slices.Concat(pieces...))
	require.NoError(c.t, err)
}

func (c *tcpClient) next() []byte {
	var mark [4]byte
	_, err := io.ReadFull(c.socket, mark[:])
	require.NoError(c.t, err)
	reply := make([]byte, binary.BigEndian.Uint32(mark[:])-1<<31)
	_, err = io.ReadFull(c.socket, reply)
	require.NoError(c.t, err)
	return reply
}

func (c *tcpClient) call(message []byte) []byte {
	c.write(record(message))
	reply := c.next()
	require.Equal(c.t, message[:4], reply[:4], "XID")
	return reply
}

func (c *tcpClient) requireClosed() {
	_, err := c.socket.Read(make([]byte, 1))
	require.Error(c.t, err)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
}

func TestTCPEchoesEverySize(t *testing.T) {
	c := dialTCP(t, newServer(t, server.Config{}))
	for _, size := range []int{0, 1, 1023, 1024, 16383, 70001, 1 << 20} {
		data := noise(size)
		assert.Equal(t, echoResults(data), results(t, c.call(echoCall(data))), "%d bytes", size)
	}
}

func TestTCPJoinsFragments(t *testing.T) {
	c := dialTCP(t, newServer(t, server.Config{}))
	data := noise(100_001)
	c.write(words(0))
	for fragment := range slices.Chunk(echoCall(data), 7001) {
		c.write(words(uint32(len(fragment))), fragment)
	}
	c.write(record(nil))
	assert.Equal(t, echoResults(data), results(t, c.next()))
}

func TestTCPAnswersPipelinedCalls(t *testing.T) {
	s := newServer(t, server.Config{})
	c := dialTCP(t, s)
	data := noise(3001)
	file := c.create(rootOf(s), "f")
	c.store(file, 0, data, nfs3.FileSync)
	var batch [][]byte
	for i := range 300 {
		batch = append(batch, record(nfsCall(nfs3.ProcRead, nfs3.RangeArgs{File: file, Count: uint32(10*i + 1)})))
	}
	c.write(batch...)
	for i := range batch {
		_, rest := decode[nfs3.ReadRes](t, c.next())
		require.Equal(t, withData(nil, data[:10*i+1]), rest)
	}
}

func TestTCPHangsUpOnAnOversizedCall(t *testing.T) {
	c := dialTCP(t, newServer(t, server.Config{}))
	c.write(words(0xffffffff))
	c.requireClosed()
}

func TestTCPIgnoresWhatIsNoCall(t *testing.T) {
	c := dialTCP(t, newServer(t, server.Config{}))
	c.write(record(nil), record(words(1, 1, 0, 0, 0, 0)))
	assert.Equal(t, echoResults(nil), results(t, c.call(echoCall(nil))))
}

func TestRefusedCallsGetTheRightReply(t *testing.T) {
	s := newServer(t, server.Config{})
	s.Handle(echo.Program, 4, func(context.Context, server.Request) (server.Response, error) {
		return server.Response{}, errors.New("broken")
	})
	s.Handle(echo.Program, 3, func(context.Context, server.Request) (server.Response, error) {
		return server.Response{Head: []byte{1}}, nil
	})
	c := dialTCP(t, s)
	header := func(program, version, number uint32) []byte {
		return words(9, 0, 2, program, version, number, 0, 0, 0, 0)
	}
	for name, test := range map[string]struct {
		call []byte
		want error
	}{
		"NULL":            {header(echo.Program, 4, 0), nil},
		"program":         {header(5, 1, 0), &rpc.AcceptError{Stat: rpc.ProgUnavail}},
		"version":         {header(echo.Program, 2, 0), &rpc.AcceptError{Stat: rpc.ProgMismatch, Low: 1, High: 4}},
		"NFS version 5":   {header(nfs3.Program, 5, 0), &rpc.AcceptError{Stat: rpc.ProgMismatch, Low: 3, High: 4}},
		"procedure":       {header(nfs3.Program, 3, 22), &rpc.AcceptError{Stat: rpc.ProcUnavail}},
		"arguments":       {header(echo.Program, 1, 1), &rpc.AcceptError{Stat: rpc.GarbageArgs}},
		"handler's error": {header(echo.Program, 4, 1), &rpc.AcceptError{Stat: rpc.SystemErr}},
		"unaligned Head":  {header(echo.Program, 3, 1), &rpc.AcceptError{Stat: rpc.SystemErr}},
		"RPC version":     {words(9, 0, 3), &rpc.VersionError{Low: 2, High: 2}},
		"flavor":          {words(9, 0, 2, nfs3.Program, 3, 0, 6, 0, 0, 0), &rpc.AuthError{Stat: rpc.AuthBadCred}},
		"empty AUTH_SYS":  {words(9, 0, 2, nfs3.Program, 3, 0, 1, 0, 0, 0), &rpc.AuthError{Stat: rpc.AuthBadCred}},
		"verifier":        {words(9, 0, 2, nfs3.Program, 3, 0, 0, 0, 1, 0), &rpc.AuthError{Stat: rpc.AuthBadVerf}},
	} {
		_, err := rpc.ParseReply(c.call(test.call))
		assert.Equal(t, test.want, err, name)
	}
}

func TestAWaitingHandlerHoldsUpNoOtherCallAndEndsWithItsConnection(t *testing.T) {
	s := newServer(t, server.Config{})
	started := make(chan server.Request)
	s.Handle(7, 1, func(ctx context.Context, request server.Request) (server.Response, error) {
		started <- request
		<-ctx.Done()
		return server.Response{}, ctx.Err()
	})
	c := dialTCP(t, s)
	c.write(record(callMessage(rpc.Procedure{Program: 7, Version: 1, Number: 2}, words(5))))
	request := <-started
	assert.Equal(t, alice, request.Credential)
	assert.Equal(t, words(5), request.Args)
	assert.Equal(t, echoResults(nil), results(t, c.call(echoCall(nil))))
	s.Disconnect()
	c.requireClosed()
	assert.Zero(t, s.Stats().OpenConnections)
}

func TestAnAddressWithNoHostIsLoopback(t *testing.T) {
	s := newServer(t, server.Config{})
	for _, address := range []string{"", ":", ":0"} {
		bound, err := s.ListenTCP(address)
		require.NoError(t, err)
		assert.Regexp(t, `^127\.0\.0\.1:[1-9]`, bound)
	}
	_, err := s.ListenTCP("2049")
	require.ErrorContains(t, err, "missing port")
	require.NoError(t, s.Close())
	_, err = s.ListenTCP(":0")
	require.ErrorIs(t, err, net.ErrClosed)
}
