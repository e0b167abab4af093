package xprt_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// The echo program takes three opaques and returns them. The middle one is the bulk, in both directions.
var echoProcedure = rpc.Procedure{Program: 0x20000001, Version: 1, Number: 1}

const maxOpaque = 4 << 20

func serveEcho(_ context.Context, request server.Request) (server.Response, error) {
	d := xdr.NewDecoder(request.Args)
	before, bulk, after := d.Opaque(maxOpaque), d.Opaque(maxOpaque), d.Opaque(maxOpaque)
	if d.Err() != nil || len(d.Rest()) > 0 {
		return server.Response{}, &rpc.AcceptError{Stat: rpc.GarbageArgs}
	}
	return server.Response{Head: xdr.AppendOpaque(nil, before), Bulk: bulk, Tail: xdr.AppendOpaque(nil, after)}, nil
}

func locateEcho(reply []byte) (offset int, ok bool) {
	results, err := rpc.ParseReply(reply)
	d := xdr.NewDecoder(results)
	d.Opaque(maxOpaque)
	return len(reply) - len(d.Rest()), err == nil && d.Err() == nil
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(b)
	return b
}

const guard = "guard bytes"

// An echo is one call with its expected reply.
type echo struct {
	rpc.Call
	results []byte
	guarded []byte // Sink, and the bytes behind it.
}

func newEcho(before, bulk, after int) *echo {
	e := &echo{guarded: append(make([]byte, bulk), guard...)}
	start := xdr.AppendUint32(xdr.AppendOpaque(nil, random(before)), uint32(bulk))
	e.Head = append(rpc.AppendCall(nil, echoProcedure, rpc.Credential{}), start...)
	e.Payload, e.Tail = random(bulk), xdr.AppendOpaque(nil, random(after))
	e.results = slices.Concat(start, e.Tail)
	e.Reply = make([]byte, rpc.ReplyHeaderSize+len(e.results))
	e.Sink, e.Locate = e.guarded[:bulk], locateEcho
	return e
}

// do makes the call, and checks every byte of the reply.
func (e *echo) do(ctx context.Context, t rpc.Transport) error {
	clear(e.Sink)
	result, err := t.RoundTrip(ctx, &e.Call)
	if err != nil {
		return err
	}
	results, err := rpc.ParseReply(e.Reply[:result.ReplyLen])
	switch {
	case err != nil:
		return err
	case !bytes.Equal(results, e.results):
		return fmt.Errorf("the %d bytes of results are not the %d sent", len(results), len(e.results))
	case !bytes.Equal(e.Sink[:result.SinkLen], e.Payload):
		return fmt.Errorf("the %d bytes of bulk are not the %d sent", result.SinkLen, len(e.Payload))
	case string(e.guarded[len(e.Sink):]) != guard:
		return fmt.Errorf("the bytes behind a Sink of %d were overwritten", len(e.Sink))
	}
	return nil
}
