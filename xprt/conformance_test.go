package xprt_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// headerOf returns the transport header of the first call of a procedure that act makes. "" is any procedure.
func headerOf(t *testing.T, h *harness.Harness, procedure string, act func() error) rpcrdma.Header {
	t.Helper()
	seen := make(chan rpcrdma.Header, 1)
	h.Inject(harness.AtServer("watch", func(x *harness.Exchange) {
		var header rpcrdma.Header // A copy, because the server reuses the lists.
		wire, _ := x.Call.Append(nil)
		_, err := header.Parse(wire)
		assert.NoError(t, err)
		header.Version = x.Call.Version
		seen <- header
		x.Serve()
	}), harness.Trigger{Procedure: procedure})
	require.NoError(t, act())
	require.Len(t, seen, 1)
	return <-seen
}

// readChunk returns the position and the length of a header's only Read chunk.
func readChunk(t *testing.T, header rpcrdma.Header) (position, length int) {
	t.Helper()
	require.NotEmpty(t, header.Reads)
	for _, r := range header.Reads {
		assert.Equal(t, header.Reads[0].Position, r.Position)
		length += int(r.Length)
	}
	return int(header.Reads[0].Position), length
}

func TestCallHeaderDescribesItsMessage(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Profile.MaxPages, config.Options.Credits = 16, 7
		h, transport := start(t, config)
		for _, shape := range shapes {
			call := newEcho(shape.before, shape.bulk, shape.after)
			header := headerOf(t, h, "", func() error { return call.do(t.Context(), transport) })
			assert.Equal(t, [3]uint32{binary.BigEndian.Uint32(call.Head), 1, 7},
				[3]uint32{header.XID, header.Version, header.Credits}, shape.name)
			if shape.want.InlineCalls > 0 {
				assert.Equal(t, rpcrdma.ProcMsg, header.Proc)
				assert.Zero(t, len(header.Reads)+len(header.Writes)+len(header.Reply))
				continue
			}
			position, length := readChunk(t, header)
			padded := xdr.RoundUp(shape.bulk)
			if shape.want.ReadChunks > 0 {
				assert.Equal(t, rpcrdma.ProcMsg, header.Proc, shape.name)
				assert.Equal(t, [2]int{len(call.Head), shape.bulk}, [2]int{position, length}, shape.name)
				require.Len(t, header.Writes, 1, shape.name)
				assert.EqualValues(t, padded, header.Writes[0].Length(), shape.name)
			} else {
				assert.Equal(t, rpcrdma.ProcNoMsg, header.Proc, shape.name)
				assert.Equal(t, [2]int{0, len(call.Head) + padded + len(call.Tail)}, [2]int{position, length}, shape.name)
				assert.EqualValues(t, len(call.Reply)+padded, header.Reply.Length(), shape.name)
			}
		}
	})
}

func TestShortHeadersAndUnknownErrorsAreDropped(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		h, transport := start(t, config)
		h.Inject(harness.AtServer("send scraps first", func(x *harness.Exchange) {
			reply := x.Run()
			header, _ := reply.Header.Append(nil)
			for n := range rpcrdma.MinHeaderSize {
				x.Send(&server.Reply{Raw: slices.Clone(header[:n])})
			}
			unknown := server.Reply{Header: reply.Header}
			retype(rpcrdma.ProcError, 99)(&unknown)
			x.Send(&unknown)
			x.Send(reply)
		}), harness.Trigger{})
		require.NoError(t, newEcho(0, 100, 0).do(t.Context(), transport))
		assert.EqualValues(t, rpcrdma.MinHeaderSize+1, h.Stats().DroppedReplies)
		assert.Zero(t, h.Stats().Reconnects)
	})
}

func TestNFSReducesOnlyEligibleItems(t *testing.T) {
	eachBubble(t, func(t *testing.T, config harness.Config) {
		config.Options.Inline = rpcrdma.MinInline
		h := harness.New(t, config)
		ctx, client, data, target := t.Context(), h.Client(), random(5001), strings.Repeat("a/", 500)+"a"
		file := put(t, client, nil)
		for _, c := range []struct {
			procedure string
			act       func() error
			read      int // Bytes in the Read chunk.
			writes    int
			long      bool
		}{
			{"WRITE", func() error { _, err := client.Handles().Write(ctx, file, data, 0, true); return err }, len(data), 0, false},
			{"READ", func() error { _, err := client.Handles().Read(ctx, file, data, 0); return err }, 0, 1, false},
			{"SYMLINK", func() error { return client.Symlink(ctx, target, "link") }, len(target), 0, false},
			{"READLINK", func() error { _, err := client.Readlink(ctx, "link"); return err }, 0, 0, true},
			{"READDIRPLUS", func() error { _, err := client.ReadDir(ctx, "."); return err }, 0, 0, true},
			{"GETATTR", func() error { _, err := client.Handles().Getattr(ctx, file); return err }, 0, 0, false},
		} {
			header := headerOf(t, h, c.procedure, c.act)
			if c.read > 0 {
				_, length := readChunk(t, header)
				assert.Equal(t, c.read, length, c.procedure)
			} else {
				assert.Empty(t, header.Reads, c.procedure)
			}
			assert.Len(t, header.Writes, c.writes, c.procedure)
			assert.Equal(t, c.long, len(header.Reply) > 0, c.procedure)
		}
	})
}
