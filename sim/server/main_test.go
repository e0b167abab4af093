package server_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo returns its opaque argument as its bulk result, between two marks.
var echo = rpc.Procedure{Program: 0x20000001, Version: 1, Number: 1}

const headMark, tailMark = 0x68656164, 0x7461696c

func serveEcho(_ context.Context, request server.Request) (server.Response, error) {
	d := xdr.NewDecoder(request.Args)
	data := d.Opaque(len(request.Args))
	if d.Uint32() != tailMark {
		return server.Response{}, &rpc.AcceptError{Stat: rpc.GarbageArgs}
	}
	return server.Response{Head: words(headMark), Bulk: data, Tail: words(tailMark)}, nil
}

func echoCall(data []byte) []byte {
	return callMessage(echo, xdr.AppendUint32(xdr.AppendOpaque(nil, data), tailMark))
}

func echoResults(data []byte) []byte {
	return xdr.AppendUint32(xdr.AppendOpaque(words(headMark), data), tailMark)
}

func newServer(t testing.TB, config server.Config) *server.Server {
	s := server.New(config)
	s.Handle(echo.Program, echo.Version, serveEcho)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = xdr.AppendUint32(b, v)
	}
	return b
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

var (
	alice   = rpc.AuthSys{Machine: "test", UID: 1000, GID: 100, Groups: []uint32{7}}
	lastXID uint32
)

// callMessage returns a call from alice with a new XID.
func callMessage(p rpc.Procedure, args []byte) []byte {
	lastXID++
	message := append(rpc.AppendCall(nil, p, alice.Credential()), args...)
	copy(message, words(lastXID))
	return message
}

type encoder interface{ Append([]byte) []byte }

func nfsCall(p nfs3.Proc, args encoder) []byte {
	return callMessage(rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: uint32(p)}, args.Append(nil))
}

// withData adds the bulk bytes of WRITE or SYMLINK to a call.
func withData(message, data []byte) []byte { return xdr.AppendPad(append(message, data...), len(data)) }

func results(t testing.TB, reply []byte) []byte {
	t.Helper()
	b, err := rpc.ParseReply(reply)
	require.NoError(t, err)
	return b
}

// decode parses the start of a reply's results, and returns what follows.
func decode[T any, P interface {
	*T
	Parse(*xdr.Decoder)
}](t testing.TB, reply []byte) (result T, rest []byte) {
	t.Helper()
	d := xdr.NewDecoder(results(t, reply))
	P(&result).Parse(&d)
	require.NoError(t, d.Err())
	return result, d.Rest()
}

func rootOf(s *server.Server) nfs3.Handle {
	h, _ := nfs3.NewHandle(s.Root())
	return h
}
