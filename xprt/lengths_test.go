package xprt_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func eachPersonality(t *testing.T, test func(*testing.T, harness.Config)) {
	for _, p := range []server.Personality{server.RFC8166, server.Linux, server.RFC5666, server.WritesPad} {
		t.Run(p.String(), func(t *testing.T) {
			eachRig(t, func(t *testing.T, config harness.Config) {
				config.Server.Personality = p
				test(t, config)
			})
		})
	}
}

func TestWriteHasNoPadInItsChunk(t *testing.T) {
	eachPersonality(t, func(t *testing.T, config harness.Config) {
		h := harness.New(t, config)
		for size := 8192; size <= 8195; size++ {
			lengths := make(chan uint32, 1)
			h.Inject(harness.AtServer("watch", func(x *harness.Exchange) {
				lengths <- x.Call.Reads[0].Length
				x.Serve() // The server refuses a length word that is not the count.
			}), harness.Trigger{Procedure: "WRITE"})
			file := put(t, h.Client(), random(size))
			assert.EqualValues(t, size, <-lengths)

			got := make([]byte, 9000)
			result, err := h.Client().Handles().Read(t.Context(), file, got, 0)
			require.NoError(t, err)
			assert.Equal(t, random(size), got[:result.N])
		}
	})
}

func TestReadNeverTouchesTheBytesBehindItsBuffer(t *testing.T) {
	eachPersonality(t, func(t *testing.T, config harness.Config) {
		h := harness.New(t, config)
		file := put(t, h.Client(), random(9000))
		returned := make(chan uint64, 1)
		h.Inject(harness.Rewrite("watch", func(r *server.Reply) { returned <- r.Header.Writes[0].Length() }),
			harness.Trigger{Procedure: "READ"})
		got := append(make([]byte, 4097), guard...)
		result, err := h.Client().Handles().Read(t.Context(), file, got[:4097], 0)
		require.NoError(t, err)
		assert.Equal(t, 4097, result.N)
		assert.Equal(t, append(random(9000)[:4097], guard...), got)

		old := config.Server.Personality == server.RFC5666 || config.Server.Personality == server.WritesPad
		assert.Equal(t, map[bool]uint64{false: 4097, true: 4100}[old], <-returned)
		assert.Equal(t, map[bool]int{false: 4096, true: 1024}[old], h.Stats().ReceiveThreshold)
	})
}

func TestShortAndFailedReadsReturnTheirChunk(t *testing.T) {
	eachPersonality(t, func(t *testing.T, config harness.Config) {
		h := harness.New(t, config)
		handles, room := h.Client().Handles(), make([]byte, 1<<20)
		for _, size := range []int{0, 5} {
			result, err := handles.Read(t.Context(), put(t, h.Client(), random(size)), room, 0)
			require.NoError(t, err)
			assert.Equal(t, random(size), room[:result.N])
		}
		_, err := handles.Read(t.Context(), handles.Root(), room, 0)
		assert.ErrorIs(t, err, syscall.EISDIR)
		assert.Equal(t, uint64(3), h.Stats().WriteChunks)
		assert.Empty(t, h.Device.Exposed())
	})
}

// fromEnd alters a word of a READ reply, which ends with count, eof and the length word.
func fromEnd(words int, value uint32) func(*server.Reply) {
	return func(r *server.Reply) { binary.BigEndian.PutUint32(r.Body[len(r.Body)-4*words:], value) }
}

func TestRepliesThatContradictTheCallAreProtocolErrors(t *testing.T) {
	lies := map[string]func(*server.Reply){
		"count":                fromEnd(3, 4999),
		"length word":          fromEnd(1, 4999),
		"huge length word":     fromEnd(1, 0xffffffff),
		"short chunk":          func(r *server.Reply) { r.Header.Writes[0][0].Length-- },
		"long chunk":           func(r *server.Reply) { r.Header.Writes[0][0].Length += 4 },
		"huge chunk":           func(r *server.Reply) { r.Header.Writes[0][0].Length = 0xffffffff },
		"empty chunk":          func(r *server.Reply) { r.Header.Writes[0][0].Length = 0 },
		"no chunk":             func(r *server.Reply) { r.Header.Writes = nil },
		"another handle":       func(r *server.Reply) { r.Header.Writes[0][0].Handle++ },
		"an extra segment":     func(r *server.Reply) { r.Header.Writes[0] = slices.Repeat(r.Header.Writes[0], 2) },
		"two chunks":           func(r *server.Reply) { r.Header.Writes = slices.Repeat(r.Header.Writes, 2) },
		"an unasked for Reply": func(r *server.Reply) { r.Header.Reply = r.Header.Writes[0] },
		"RDMA_NOMSG":           func(r *server.Reply) { r.Header.Proc = rpcrdma.ProcNoMsg },
		"another inner XID":    func(r *server.Reply) { r.Body[3]++ },
		"no message":           func(r *server.Reply) { r.Body = nil },
		"too much message":     func(r *server.Reply) { r.Body = append(r.Body, make([]byte, 1000)...) },
	}
	eachRig(t, func(t *testing.T, config harness.Config) {
		h := harness.New(t, config)
		file := put(t, h.Client(), random(5000))
		for name, lie := range lies {
			h.Inject(harness.Rewrite(name, lie), harness.Trigger{Procedure: "READ"})
			_, err := h.Client().Handles().Read(t.Context(), file, make([]byte, 8192), 0)
			assert.ErrorIs(t, err, rpc.ErrProtocol, name)
			assert.Empty(t, h.Device.Exposed(), name)
		}
		assert.Zero(t, h.Stats().Reconnects)
	})
}

// A longHandleServer has one file, which any handle names. Its FSINFO is the real server's.
type longHandleServer struct{ data []byte }

func (s *longHandleServer) serve(_ context.Context, request server.Request) (server.Response, error) {
	d := xdr.NewDecoder(request.Args)
	if nfs3.Proc(request.Procedure.Number) == nfs3.ProcWrite {
		var args nfs3.WriteArgs
		args.Parse(&d)
		s.data = bytes.Clone(d.Fixed(int(args.Count)))
		return server.Response{Head: nfs3.WriteRes{Count: args.Count, Committed: nfs3.FileSync}.Append(nil)}, d.Err()
	}
	head := nfs3.ReadRes{Count: uint32(len(s.data))}.Append(nil)
	return server.Response{Head: head[:len(head)-4], Bulk: s.data}, nil
}

func TestEverySizeNearAThresholdFitsItsSend(t *testing.T) {
	eachPersonality(t, func(t *testing.T, config harness.Config) {
		h := harness.New(t, config)
		root, err := nfs.NewHandle(h.Server.Root())
		require.NoError(t, err)
		client, err := nfs.NewClient(t.Context(), h.Transport(), root, nfs.Config{
			Credential: rpc.AuthSys{Machine: "a-client.example", Groups: make([]uint32, 16)}.Credential(),
		})
		require.NoError(t, err)
		defer client.Close()
		h.Server.Handle(nfs3.Program, nfs3.Version, new(longHandleServer).serve)
		file, err := nfs.NewHandle(random(64))
		require.NoError(t, err)

		threshold, before := h.Stats().SendThreshold, h.Stats()
		data := random(threshold + 300)
		for size := threshold - 600; size <= threshold+300; size++ {
			_, err := client.Handles().Write(t.Context(), file, data[:size], 0, true)
			require.NoError(t, err, "WRITE of %d", size)
			got := make([]byte, size)
			_, err = client.Handles().Read(t.Context(), file, got, 0)
			require.NoError(t, err, "READ of %d", size)
			require.True(t, bytes.Equal(data[:size], got), "%d bytes", size)
		}
		s := h.Stats()
		assert.Zero(t, s.Reconnects, "a Send over the limit would have ended the connection")
		for _, chunks := range []uint64{s.ReadChunks - before.ReadChunks, s.WriteChunks - before.WriteChunks} {
			assert.True(t, 300 < chunks && chunks < 901, "the sizes cross the threshold: %d of 901 had a chunk", chunks)
		}
	})
}
