package verbstest

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/verbs"
)

func queueCases() []testCase {
	return []testCase{
		{"SendsArriveWholeAndInOrder", sends},
		{"OnlySignalledRequestsComplete", unsignaled},
		{"UnsignalledRequestsFillTheSendQueue", fullSendQueue},
		{"FullReceiveQueueRefusesThePost", fullReceiveQueue},
		{"SendWithoutAReceiveEndsTheConnection", noReceive},
		{"OversizedSendEndsTheConnection", oversizedSend},
		{"BadLocalKeyFailsTheRequest", badLocalKey},
		{"FlushIsInOrder", flush},
		{"AnyVectorIsAccepted", anyVector},
		{"PollingLosesNoCompletion", polling},
	}
}

func sends(t *testing.T, p pair) {
	a, b := p.connect()
	sizes := []int{0, 1, 2, 3, 4, 1023, 4096, 4097, 70001, 200000}
	var rooms [][]byte
	for i, size := range sizes {
		rooms = append(rooms, b.Receive(uint64(i), size+1))
	}
	for _, size := range sizes {
		a.Post(verbs.SendRequest{Op: verbs.OpSend, Local: a.Register(append(pattern(size), 0), 0).Local().Slice(0, size)})
	}
	for i, size := range sizes {
		require.Equal(t, verbs.Completion{ID: uint64(i), Op: verbs.OpReceive, Length: uint32(size)}, b.Next())
		assert.True(t, bytes.Equal(append(pattern(size), 0), rooms[i]), "%d bytes", size)
	}
}

func unsignaled(t *testing.T, p pair) {
	a, b := p.connect()
	message := a.Register(pattern(8), 0).Local()
	for id := range uint64(6) {
		b.Receive(id, 8)
		a.Post(verbs.SendRequest{ID: id, Op: verbs.OpSend, Local: message, Signaled: id%3 == 2})
	}
	assert.Equal(t, verbs.Completion{ID: 2, Op: verbs.OpSend}, a.Next())
	assert.Equal(t, verbs.Completion{ID: 5, Op: verbs.OpSend}, a.Next())
}

// fill posts until post refuses, which must be after depth entries and before a generous rounding of it.
func fill(t *testing.T, depth int, post func() error) {
	posted := 0
	for ; posted <= 4*depth; posted++ {
		if err := post(); err != nil {
			require.ErrorIs(t, err, verbs.ErrQueueFull)
			break
		}
	}
	assert.GreaterOrEqual(t, posted, depth)
	assert.LessOrEqual(t, posted, 4*depth)
}

func fullSendQueue(t *testing.T, p pair) {
	p.a.Config.SendDepth = 8
	a, b := p.connect()
	message := []verbs.SendRequest{{Op: verbs.OpSend, Local: a.Register(pattern(8), 0).Local()}}
	fill(t, 8, func() error {
		b.Receive(0, 8)
		err := a.QP.PostSend(message)
		if err == nil {
			require.NoError(t, b.Next().Err, "the Send is done, but its entry is not free")
		}
		return err
	})
	assert.NoError(t, a.QP.Err(), "a refused post does no harm")
}

func fullReceiveQueue(t *testing.T, p pair) {
	p.a.Config.ReceiveDepth = 8
	a, _ := p.connect()
	room := []verbs.ReceiveRequest{{Local: a.Register(make([]byte, 8), verbs.LocalWrite).Local()}}
	fill(t, 8, func() error { return a.QP.PostReceive(room) })
}

func noReceive(_ *testing.T, p pair) {
	a, b := p.connect()
	a.Post(verbs.SendRequest{Op: verbs.OpSend, Local: a.Register(pattern(8), 0).Local()})
	_, _ = a.Failure(), b.Failure() // Which side learns the reason depends on the kind of link.
}

func oversizedSend(t *testing.T, p pair) {
	a, b := p.connect()
	room := make([]byte, 65)
	require.NoError(t, b.QP.PostReceive([]verbs.ReceiveRequest{{ID: 1, Local: b.Register(room, verbs.LocalWrite).Local().Slice(0, 64)}}))
	a.Post(verbs.SendRequest{Op: verbs.OpSend, Local: a.Register(bytes.Repeat([]byte{1}, 65), 0).Local()})
	c := b.Next()
	assert.Equal(t, uint64(1), c.ID)
	assert.ErrorIs(t, c.Err, verbs.ErrTooLong)
	_, _ = a.Failure(), b.Failure()
	assert.Zero(t, room[64])
}

func badLocalKey(t *testing.T, p pair) {
	a, b := p.connect()
	b.Receive(0, 16)
	message := a.Register(pattern(8), 0).Local()
	message.Key ^= 1
	a.Post(verbs.SendRequest{ID: 3, Op: verbs.OpSend, Local: message})
	c := a.Next()
	assert.Equal(t, uint64(3), c.ID, "a failure completes even if unsignalled")
	if p.FlushesLocalErrors {
		assert.ErrorIs(t, c.Err, verbs.ErrFlushed)
		_ = a.Failure()
		return
	}
	assert.ErrorIs(t, c.Err, verbs.ErrLocalProtection)
	assert.ErrorIs(t, a.Failure(), verbs.ErrLocalProtection)
}

func flush(t *testing.T, p pair) {
	a, _ := p.connect()
	for id := range uint64(3) {
		a.Receive(id, 8)
	}
	a.QP.Disconnect()
	for id := range uint64(3) {
		assert.Equal(t, verbs.Completion{ID: id, Op: verbs.OpReceive, Err: verbs.ErrFlushed}, a.Next())
	}
	message := a.Register(pattern(8), 0).Local()
	a.Post(verbs.SendRequest{ID: 10, Op: verbs.OpSend, Local: message}, verbs.SendRequest{ID: 11, Op: verbs.OpSend, Local: message})
	assert.Equal(t, verbs.Completion{ID: 10, Op: verbs.OpSend, Err: verbs.ErrFlushed}, a.Next())
	assert.Equal(t, verbs.Completion{ID: 11, Op: verbs.OpSend, Err: verbs.ErrFlushed}, a.Next())
}

func anyVector(_ *testing.T, p pair) {
	p.a.UseCQ(verbs.CQConfig{Depth: 128, Vector: math.MaxInt32})
	p.b.UseCQ(verbs.CQConfig{Depth: 128, Vector: -3})
	a, b := p.connect()
	b.Sync(a)
}

// polling tests [verbs.Poller]. On a queue pair that is no Poller, it checks only that completions reach the handler.
func polling(t *testing.T, p pair) {
	a, b := p.connect()
	poller, ok := a.QP.(verbs.Poller)
	if !ok {
		b.Sync(a)
		return
	}
	message := verbs.SendRequest{Op: verbs.OpSend, Local: b.Register(pattern(8), 0).Local()}
	poller.SetPolling(true)
	for id := range uint64(3) {
		a.Receive(id, 8)
		b.Do(message)
		for start := time.Now(); len(a.completions) == 0 && time.Since(start) < waitLimit; {
			poller.Poll()
		}
		assert.Equal(t, id, a.Next().ID)
	}

	a.Receive(9, 8)
	b.Do(message)
	poller.SetPolling(false)
	assert.Equal(t, uint64(9), a.Next().ID, "what came unpolled is handed over")
	b.Sync(a)

	poller.SetPolling(true)
	b.QP.Disconnect()
	assert.ErrorIs(t, a.Failure(), verbs.ErrDisconnected)
}
