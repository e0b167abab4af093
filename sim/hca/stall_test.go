package hca_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

// flood is more than the sockets hold when the peer does not read.
const flood = 2 << 20

// eachRevocation runs test with a copy of contents exposed to a raw peer, for each way of taking it back.
// A revocation that waited for the peer would never return.
func eachRevocation(t *testing.T, contents []byte, test func(t *testing.T, p *rawPeer, e *verbstest.End, x exposure)) {
	for _, way := range []string{"invalidate", "close a fast region", "deregister", "disconnect"} {
		t.Run(way, func(t *testing.T) {
			p, e := rawPair(t)
			x := exposure{memory: aligned(flood), err: verbs.ErrRemoteAccess}
			copy(x.memory, contents)
			var fast verbs.FastRegion
			fast, x.segment = bind(t, e, remote, x.memory)
			switch way {
			case "invalidate":
				x.revoke = func() { e.Do(verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: fast}) }
			case "close a fast region":
				x.revoke = func() { require.NoError(t, fast.Close()) }
			case "deregister":
				region := e.Register(x.memory, remote)
				x.segment, x.revoke = region.Remote(), func() { require.NoError(t, region.Close()) }
			default:
				x.revoke, x.err = e.QP.Disconnect, verbs.ErrDisconnected
			}
			test(t, p, e, x)
		})
	}
}

type exposure struct {
	memory  []byte
	segment verbs.Segment
	revoke  func()
	err     error // What the connection ends with if the peer goes on.
}

func TestNoByteOfAStalledWriteLandsAfterRevocation(t *testing.T) {
	// A short rest is copied from the link's buffer, and a long one is read straight into the region.
	for name, size := range map[string]int{"buffered": 1000, "direct": 30000} {
		t.Run(name, func(t *testing.T) {
			eachRevocation(t, nil, func(t *testing.T, p *rawPeer, e *verbstest.End, x exposure) {
				const header, early = 16, 100
				data := noise(size)
				whole := writeFrame(x.segment, data)
				p.write(whole[:header+early])
				require.Eventually(t, func() bool { return e.Device.(*hca.Device).Stats().BufferedBytes == early },
					waitLimit, time.Millisecond)
				x.revoke()
				require.Equal(t, data[:early], x.memory[:early])
				clear(x.memory)

				_, _ = p.conn.Write(whole[header+early:]) // The link may have hung up.
				p.rest()
				require.ErrorIs(t, e.Failure(), x.err)
				assert.True(t, zero(x.memory))
			})
		})
	}
}

func TestStalledReadResponseIsCutShortByRevocation(t *testing.T) {
	data := noise(flood)
	var want []byte
	for offset := 0; offset+iwarp.MaxPayload < flood; offset += iwarp.MaxPayload {
		piece := data[offset:][:iwarp.MaxPayload]
		want = append(want, frame(iwarp.Header{Op: iwarp.OpReadResponse, Offset: uint64(offset)}, piece)...)
	}
	eachRevocation(t, data, func(t *testing.T, p *rawPeer, e *verbstest.End, x exposure) {
		p.write(readFrame(1, x.segment))
		h, payload := p.next()
		x.revoke()
		clear(x.memory)

		got := append(frame(h, payload), p.rest()...)
		got = bytes.TrimSuffix(got, terminate(0x01, 0)) // Sent only if the stall fell between batches.
		require.ErrorIs(t, e.Failure(), x.err)
		assert.Less(t, len(got), flood, "the response was finished")
		assert.True(t, bytes.HasPrefix(want, got), "filler, or memory read after the revocation")
	})
}

func TestTooManyReadsEndTheConnection(t *testing.T) {
	p, e := rawPair(t)
	source := e.Register(aligned(flood), verbs.RemoteRead).Remote()
	var requests []byte
	for i := range uint32(2 * e.Config.InboundReads) {
		requests = append(requests, readFrame(i+1, source)...)
	}
	p.write(requests)
	assert.ErrorIs(t, e.Failure(), verbs.ErrLink)
	assert.ErrorContains(t, e.Failure(), "too many RDMA Reads")
}

func TestPostingAndReceivingGoOnWhileTheSocketIsFull(t *testing.T) {
	p, e := rawPair(t)
	write := rdma(e, verbs.OpWrite, aligned(flood), verbs.Segment{})
	for range e.Config.SendDepth {
		e.Post(write)
	}
	require.ErrorIs(t, e.QP.PostSend([]verbs.SendRequest{write}), verbs.ErrQueueFull)
	e.Receive(7, 1)
	p.write(sendFrame(1, nil))
	assert.Equal(t, verbs.Completion{ID: 7, Op: verbs.OpReceive}, e.Next())
	require.NoError(t, e.QP.Close())
	for range e.Config.SendDepth {
		require.ErrorIs(t, e.Next().Err, verbs.ErrFlushed)
	}
}

func TestSaturatingBothDirectionsDoesNotDeadlock(t *testing.T) {
	const rounds, size = 8, 70001
	_, a, b := pair(t, hca.Config{SocketBuffer: 4096, CRC: true})
	a.Sync(b)
	data := noise(size)
	var landed [][]byte
	work := map[*verbstest.End][]verbs.SendRequest{}
	for near, far := range map[*verbstest.End]*verbstest.End{a: b, b: a} {
		for range rounds {
			written, read := aligned(size), aligned(size)
			landed = append(landed, written, read, far.Receive(0, size))
			work[near] = append(work[near],
				rdma(near, verbs.OpWrite, data, far.Register(written, verbs.RemoteWrite).Remote()),
				rdma(near, verbs.OpRead, read, far.Register(data, verbs.RemoteRead).Remote()),
				rdma(near, verbs.OpSend, data, verbs.Segment{}))
		}
	}
	a.Post(work[a]...)
	b.Post(work[b]...)
	for range 4 * rounds {
		require.NoError(t, a.Next().Err)
		require.NoError(t, b.Next().Err)
	}
	assert.False(t, slices.ContainsFunc(landed, func(got []byte) bool { return !bytes.Equal(data, got) }))
}
