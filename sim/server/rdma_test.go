package server_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func onBothLinks(t *testing.T, setup rdmaSetup, test func(*testing.T, *rdmaClient)) {
	for name, iwarp := range map[string]bool{"memory": false, "iwarp": true} {
		setup.iwarp = iwarp
		t.Run(name, func(t *testing.T) { test(t, dialRDMA(t, setup)) })
	}
}

// reduced returns an echo call without its data, and the position of that data.
func reduced(data []byte) (inline []byte, position int) {
	call := echoCall(data)
	position = len(call) - 4 - xdr.RoundUp(len(data))
	return append(call[:position], words(tailMark)...), position
}

func TestChunksOfSeveralSegmentsMoveExactBytesAndNoPad(t *testing.T) {
	onBothLinks(t, rdmaSetup{}, func(t *testing.T, c *rdmaClient) {
		for _, size := range []int{8192, 8193, 8194, 8195, 1 << 20} {
			data, room := noise(size), bytes.Repeat([]byte{0xee}, 2*size)
			inline, position := reduced(data)
			half := size/2 + 1
			writes := []rpcrdma.Chunk{c.sink(room, half), c.sink(make([]byte, 8), 4)}
			r := c.call(rpcrdma.Header{Reads: c.source(position, data, size/3), Writes: writes}, inline)
			assert.Equal(t, words(headMark, uint32(size), tailMark), results(t, r.inline))
			assert.Equal(t, []uint32{uint32(half), uint32(size - half), 0, 0}, lengths(r.Writes[0]))
			assert.Equal(t, []uint32{0, 0}, lengths(r.Writes[1]))
			assert.Equal(t, writes[0][3].Offset, r.Writes[0][3].Offset)
			assert.Equal(t, append(data, bytes.Repeat([]byte{0xee}, size)...), room)
		}
	})
}

func TestLongCallsAndRepliesCarryWholeMessages(t *testing.T) {
	onBothLinks(t, rdmaSetup{}, func(t *testing.T, c *rdmaClient) {
		for _, size := range []int{0, 5, 70_001} {
			data, room := noise(size), make([]byte, 80_000)
			h := rpcrdma.Header{Proc: rpcrdma.ProcNoMsg, Reads: c.source(0, echoCall(data), 9001), Reply: c.sink(room, 7001)}
			r := c.call(h, nil)
			require.Equal(t, rpcrdma.ProcNoMsg, r.Proc, "an offered Reply chunk is always used")
			assert.Empty(t, r.inline)
			assert.Equal(t, echoResults(data), results(t, room[:r.Reply.Length()]))
		}
	})
}

func TestAllKindsOfChunkWorkInOneCall(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{})
	data, bulk, rest := noise(5001), make([]byte, 5001), make([]byte, 100)
	inline, position := reduced(data)
	r := c.call(rpcrdma.Header{
		Proc:   rpcrdma.ProcNoMsg,
		Reads:  append(c.source(position, withData(nil, data), 3000), c.source(0, inline, 30)...),
		Writes: []rpcrdma.Chunk{c.sink(bulk, 4096)}, Reply: c.sink(rest, 100),
	}, nil)
	assert.Equal(t, data, bulk)
	assert.Equal(t, words(headMark, 5001, tailMark), results(t, rest[:r.Reply.Length()]))
}

func TestFileDataMovesByChunks(t *testing.T) {
	onBothLinks(t, rdmaSetup{}, func(t *testing.T, c *rdmaClient) {
		file, data := dialTCP(t, c.server).create(rootOf(c.server), "f"), noise(1<<20)
		write := nfsCall(nfs3.ProcWrite, nfs3.WriteArgs{File: file, Offset: 1 << 20, Count: 1 << 20})
		written, _ := decode[nfs3.WriteRes](t, c.call(rpcrdma.Header{Reads: c.source(len(write), data, 1<<19)}, write).inline)
		require.EqualValues(t, 1<<20, written.Count)

		read := func(file nfs3.Handle, offset uint64) (rdmaReply, []byte) {
			room := noise(1<<20 + 1)
			call := nfsCall(nfs3.ProcRead, nfs3.RangeArgs{File: file, Offset: offset, Count: 1 << 20})
			r := c.call(rpcrdma.Header{Writes: []rpcrdma.Chunk{c.sink(room, 300_000)}}, call)
			return r, room[:r.Writes[0].Length()]
		}
		_, got := read(file, 1<<20-5)
		assert.Equal(t, append(make([]byte, 5), data[:1<<20-5]...), got)
		_, got = read(file, 2<<20-5)
		assert.Equal(t, data[1<<20-5:], got)
		r, got := read(rootOf(c.server), 0)
		failed, _ := decode[nfs3.ReadRes](t, r.inline)
		assert.Equal(t, nfs3.ErrIsDir, failed.Status)
		assert.Empty(t, got)
	})
}

func TestTheHandshakeAndTheGrantFollowTheConfig(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{})
	assert.Equal(t, "\xf6\xab\x0e\x18\x01\x00\x03\x03", string(c.qp.Peer().PrivateData[:8]))
	assert.EqualValues(t, 64, c.call(rpcrdma.Header{}, echoCall(nil)).Credits)

	c = dialRDMA(t, rdmaSetup{
		server: server.Config{Credits: 2, Inline: 2500}, private: &rpcrdma.PrivateData{RemoteInvalidation: true},
	})
	assert.Equal(t, "\xf6\xab\x0e\x18\x01\x01\x01\x01", string(c.qp.Peer().PrivateData[:8]))
	assert.EqualValues(t, 2, c.call(rpcrdma.Header{}, echoCall(nil)).Credits)
}

func TestAClientThatServesNoReadsIsRejected(t *testing.T) {
	_, err := tryRDMA(t, rdmaSetup{}, 0)
	require.ErrorIs(t, err, verbs.ErrRejected)
}

func TestRemoteInvalidationNeedsTheFlagTheDeviceAndOneKey(t *testing.T) {
	for _, test := range []struct {
		flag    bool
		profile hca.Profile
		keys    int
		want    bool
	}{
		{true, hca.BothModes(), 1, true}, {false, hca.BothModes(), 1, false}, {true, hca.RegisterOnly(), 1, false},
		{true, hca.BothModes(), 0, false}, {true, hca.BothModes(), 2, false},
	} {
		c := dialRDMA(t, rdmaSetup{profile: test.profile, private: &rpcrdma.PrivateData{RemoteInvalidation: test.flag}})
		var h rpcrdma.Header
		for range test.keys {
			h.Writes = append(h.Writes, c.fastSink(make([]byte, 64)))
		}
		r := c.call(h, echoCall(noise(9)))
		require.Equal(t, test.want, r.completion.HasInvalidated, "%+v", test)
		if test.want {
			assert.EqualValues(t, h.Writes[0][0].Handle, r.completion.Invalidated)
		}
	}
}

func TestNoReplyExceedsTheClientsReceiveSize(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{private: &rpcrdma.PrivateData{SendSize: 4096, ReceiveSize: 1024}})
	fits := 1024 - rpcrdma.MinHeaderSize - rpc.ReplyHeaderSize - len(echoResults(nil))
	assert.EqualValues(t, 1024, c.call(rpcrdma.Header{}, echoCall(noise(fits))).completion.Length)
	assert.Equal(t, rpcrdma.CodeChunk, c.call(rpcrdma.Header{}, echoCall(noise(fits+1))).Error.Code)
}

func TestBadHeadersGetAnErrorAndKeepTheConnection(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{server: server.Config{Credits: 1, MaxPayload: 4096}})
	errChunk := rpcrdma.Header{XID: 9, Version: 1, Credits: 1, Proc: rpcrdma.ProcError, Error: rpcrdma.Error{Code: 2}}
	errVers := errChunk
	errVers.Version, errVers.Error = 2, rpcrdma.Error{Code: 1, Low: 1, High: 1}
	c.sendBytes(words(9, 2, 1, 0, 0, 0, 0))
	assert.Equal(t, errVers, c.next().Header)
	for name, message := range map[string][]byte{
		"truncated":          words(9, 1, 1, 0, 0),
		"MSGP":               words(9, 1, 1, 2, 0, 0, 0, 0, 0),
		"unknown type":       words(9, 1, 1, 5, 0, 0, 0),
		"NOMSG and no chunk": words(9, 1, 1, 1, 0, 0, 0),
		"unaligned position": words(9, 1, 1, 0, 1, 2, 5, 4, 0, 0, 0, 0, 0),
		"Read list too long": words(9, 1, 1, 1, 1, 0, 5, 0xffffffff, 0, 0, 0, 0, 0),
		"no segments":        words(9, 1, 1, 0, 0, 1, 0, 0, 0),
		"empty Reply chunk":  words(9, 1, 1, 0, 0, 0, 1, 0),
		"too many segments":  append(words(9, 1, 1, 0, 0, 0, 1, 6), make([]byte, 6*16)...),
	} {
		c.sendBytes(message)
		assert.Equal(t, errChunk, c.next().Header, name)
	}
	c.requireServing()
}

func TestMessagesThatAreNoCallsAreDropped(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{})
	for _, message := range [][]byte{words(9, 1, 1, 3), words(9, 1, 1, 4, 2), words(9, 1, 1, 0, 0, 0, 0, 9, 1, 0)} {
		c.sendBytes(message)
		c.requireServing()
	}
}

func TestShortChunksFailOnlyTheirCall(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{})
	r := c.call(rpcrdma.Header{Writes: []rpcrdma.Chunk{c.sink(make([]byte, 99), 50)}}, echoCall(noise(100)))
	_, err := rpc.ParseReply(r.inline)
	assert.Equal(t, &rpc.AcceptError{Stat: rpc.SystemErr}, err)
	assert.Zero(t, r.Writes[0].Length())

	room := c.sink(make([]byte, 100), 50)
	assert.Equal(t, rpcrdma.CodeChunk, c.call(rpcrdma.Header{Reply: room}, echoCall(noise(100))).Error.Code)
	gapped := slices.Insert(room, 1, rpcrdma.Segment{})
	assert.Equal(t, rpcrdma.CodeChunk, c.call(rpcrdma.Header{Reply: gapped}, echoCall(noise(40))).Error.Code)
	c.requireServing()
}

func TestGraveMistakesEndTheConnection(t *testing.T) {
	unknown := rpcrdma.Segment{Handle: 0x7777, Length: 8}
	for name, h := range map[string]rpcrdma.Header{
		"Read key":      {Reads: []rpcrdma.ReadSegment{{Position: 4, Segment: unknown}}},
		"Write key":     {Writes: []rpcrdma.Chunk{{unknown}}},
		"empty segment": {Writes: []rpcrdma.Chunk{{{}, unknown}}},
		"position":      {Reads: []rpcrdma.ReadSegment{{Position: 4000, Segment: unknown}}},
	} {
		t.Run(name, func(t *testing.T) {
			onBothLinks(t, rdmaSetup{}, func(_ *testing.T, c *rdmaClient) {
				c.send(h, echoCall(noise(8)))
				c.requireClosed()
			})
		})
	}
}

func TestAShortSendQueueNeverOverflows(t *testing.T) {
	for _, depth := range []int{1, 2, 5, 16, 256} {
		profile := hca.BothModes()
		profile.MaxSendDepth = depth
		t.Run(fmt.Sprint(depth), func(t *testing.T) {
			onBothLinks(t, rdmaSetup{profile: profile}, func(t *testing.T, c *rdmaClient) {
				for round := range 4 {
					fullWindow(t, c, round%2 == 0)
				}
			})
		})
	}
}

// fullWindow uses every credit at once, on inline calls or on calls of many segments.
func fullWindow(t *testing.T, c *rdmaClient, chunks bool) {
	type expected struct{ data, room []byte }
	calls := map[uint32]expected{}
	for i := range server.DefaultCredits {
		want := expected{data: noise(200 + i)}
		h, inline := rpcrdma.Header{}, echoCall(want.data)
		if chunks {
			var position int
			inline, position = reduced(want.data)
			want.room = make([]byte, len(want.data))
			h.Reads, h.Writes = c.source(position, want.data, 31), []rpcrdma.Chunk{c.sink(want.room, 23)}
		}
		calls[lastXID] = want
		c.send(h, inline)
	}
	for range calls {
		r := c.next()
		if want := calls[r.XID]; chunks {
			require.Equal(t, want.data, want.room)
		} else {
			require.Equal(t, echoResults(want.data), results(t, r.inline))
		}
	}
}

func TestRebootNeedsNoCompletion(t *testing.T) {
	c := dialRDMA(t, rdmaSetup{})
	release := make(chan func(), 1)
	c.server.Handle(echo.Program, echo.Version, func(ctx context.Context, r server.Request) (server.Response, error) {
		release <- c.device.HoldCompletions()
		return serveEcho(ctx, r)
	})
	// The reply arrives, but its worker never hears that the RDMA Write is complete.
	c.call(rpcrdma.Header{Writes: []rpcrdma.Chunk{c.sink(make([]byte, 8), 8)}}, echoCall(noise(8)))
	defer (<-release)()
	c.server.Reboot()
	c.requireClosed()
	assert.Zero(t, c.device.Stats().Pinned)
}
