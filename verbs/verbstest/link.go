package verbstest

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// waitLimit bounds each wait. Only a failing test waits so long.
const waitLimit = 30 * time.Second

// An End is one side of a connection under test. The test's cleanup closes all that is made through it,
// in the order that package verbs lays down, and fails the test if any Close does.
type End struct {
	Device verbs.Device
	PD     verbs.ProtectionDomain
	// Config is used when the End connects. Its CQ feeds Next.
	Config verbs.QPConfig
	QP     verbs.QueuePair

	t           *testing.T
	completions chan verbs.Completion
	fast        []verbs.FastRegion
	regions     []verbs.MemoryRegion
}

// NewEnd prepares an End on device, with queues of 64 entries and 4 RDMA Reads each way.
func NewEnd(t *testing.T, device verbs.Device) *End {
	t.Helper()
	const cqDepth = 1024
	e := &End{Device: device, t: t, completions: make(chan verbs.Completion, 1<<16)}
	t.Cleanup(e.close)
	var err error
	e.PD, err = device.AllocPD()
	require.NoError(t, err)
	e.Config = verbs.QPConfig{SendDepth: 64, ReceiveDepth: 64, InboundReads: 4, OutboundReads: 4}
	e.UseCQ(verbs.CQConfig{Depth: cqDepth})
	return e
}

// UseCQ replaces the End's completion queue before it connects. Completions go to config.Handle, if set, and to Next.
func (e *End) UseCQ(config verbs.CQConfig) {
	e.t.Helper()
	if e.Config.CQ != nil {
		require.NoError(e.t, e.Config.CQ.Close())
	}
	handle := config.Handle
	config.Handle = func(completions []verbs.Completion) {
		if handle != nil {
			handle(completions)
		}
		for _, c := range completions {
			e.completions <- c
		}
	}
	var err error
	e.Config.CQ, err = e.Device.CreateCQ(config)
	require.NoError(e.t, err)
}

func (e *End) close() {
	if e.QP != nil {
		e.QP.Disconnect()
	}
	for _, r := range e.fast {
		assert.NoError(e.t, r.Close(), "close a fast region")
	}
	if e.QP != nil {
		assert.NoError(e.t, e.QP.Close(), "close the queue pair")
	}
	if e.Config.CQ != nil {
		assert.NoError(e.t, e.Config.CQ.Close(), "close the completion queue")
	}
	for _, r := range e.regions {
		assert.NoError(e.t, r.Close(), "close a region")
	}
	if e.PD != nil {
		assert.NoError(e.t, e.PD.Close(), "close the protection domain")
	}
}

// Connect has listener listen on address, and dialer dial it.
func Connect(dialer, listener *End, address string) {
	t := dialer.t
	t.Helper()
	var acceptErr error
	err := dialer.dial(listener, address, func(request verbs.ConnRequest) {
		listener.QP, acceptErr = request.Accept(listener.PD, listener.Config)
	})
	require.NoError(t, acceptErr)
	require.NoError(t, err)
}

// dial returns once answer has.
func (e *End) dial(listener *End, address string, answer func(verbs.ConnRequest)) (err error) {
	l, err := listener.Device.Listen(address)
	require.NoError(e.t, err)
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		if request, err := l.Next(); err == nil {
			answer(request)
		}
	}()
	ctx, cancel := context.WithTimeout(e.t.Context(), waitLimit)
	defer cancel()
	if e.QP, err = e.PD.Dial(ctx, l.Addr(), e.Config); err == nil {
		<-answered
	}
	assert.NoError(e.t, l.Close())
	<-answered
	return err
}

// Register registers buf.
func (e *End) Register(buf []byte, access verbs.Access) verbs.MemoryRegion {
	e.t.Helper()
	region, err := e.PD.Register(buf, access)
	require.NoError(e.t, err)
	e.regions = append(e.regions, region)
	return region
}

// FastRegion allocates a fast region.
func (e *End) FastRegion() verbs.FastRegion {
	e.t.Helper()
	region, err := e.PD.AllocFastRegion()
	require.NoError(e.t, err)
	e.fast = append(e.fast, region)
	return region
}

// Post posts requests to the send queue.
func (e *End) Post(requests ...verbs.SendRequest) {
	e.t.Helper()
	require.NoError(e.t, e.QP.PostSend(requests))
}

// Do posts one request, and waits for it to succeed.
func (e *End) Do(request verbs.SendRequest) {
	e.t.Helper()
	request.Signaled = true
	e.Post(request)
	c := e.Next()
	require.NoError(e.t, c.Err, "%v: %v", request.Op, e.QP.Err())
	require.Equal(e.t, request.Op, c.Op)
}

// Receive posts a Receive of size bytes, and returns its memory.
func (e *End) Receive(id uint64, size int) []byte {
	e.t.Helper()
	buf := make([]byte, size)
	require.NoError(e.t, e.QP.PostReceive([]verbs.ReceiveRequest{{ID: id, Local: e.Register(buf, verbs.LocalWrite).Local()}}))
	return buf
}

// Next waits for a completion.
func (e *End) Next() verbs.Completion {
	e.t.Helper()
	select {
	case c := <-e.completions:
		return c
	case <-time.After(waitLimit):
		require.FailNow(e.t, "no completion came", "the queue pair's error is %v", e.QP.Err())
		return verbs.Completion{}
	}
}

// Failure waits for the queue pair's error state, and returns the reason.
func (e *End) Failure() error {
	e.t.Helper()
	select {
	case <-e.QP.Done():
	case <-time.After(waitLimit):
		require.FailNow(e.t, "the connection did not end")
	}
	require.Error(e.t, e.QP.Err())
	return e.QP.Err()
}

// Sync returns once all that e has posted has taken effect at peer, by a Send that follows it.
func (e *End) Sync(peer *End) {
	e.t.Helper()
	peer.Receive(0, 1)
	e.Do(verbs.SendRequest{Op: verbs.OpSend, Local: e.Register([]byte{0}, 0).Local()})
	require.NoError(e.t, peer.Next().Err)
}

// pattern returns n bytes that depend on n alone.
func pattern(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(b) // It cannot fail.
	return b
}
