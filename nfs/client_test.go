package nfs

import (
	"context"
	"math"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// canned is a transport that answers at once, and allocates nothing.
type canned struct {
	results [nfs3.NumProcs][]byte
	writes  chan int // gets the size of a WRITE, if anyone listens
}

func newCanned(info nfs3.FsinfoRes) *canned {
	return &canned{writes: make(chan int, 1), results: [nfs3.NumProcs][]byte{
		nfs3.ProcFsinfo:  info.Append(nil),
		nfs3.ProcGetattr: nfs3.GetattrRes{Attr: nfs3.Attr{Type: nfs3.TypeReg}}.Append(nil),
		nfs3.ProcAccess:  nfs3.AccessRes{Access: math.MaxUint32}.Append(nil),
		nfs3.ProcRead:    nfs3.ReadRes{Count: block}.Append(nil),
		nfs3.ProcWrite:   nfs3.WriteRes{Count: block, Committed: nfs3.FileSync}.Append(nil),
	}}
}

func (c *canned) RoundTrip(_ context.Context, call *rpc.Call) (rpc.Result, error) {
	if len(call.Payload) > 0 && len(c.writes) == 0 {
		c.writes <- len(call.Payload)
	}
	return request{Call: call}.answer(c.results[call.Head[23]], len(call.Sink))
}

func (*canned) MaxPayload() int { return 512 << 10 }
func (*canned) Close() error    { return nil }

var roomy = nfs3.FsinfoRes{RtMax: 1 << 20, WtMax: 1 << 20}

func TestSizesRespectServerTransportAndConfig(t *testing.T) {
	for _, test := range []struct {
		info        nfs3.FsinfoRes
		config      Config
		read, write int
	}{
		{nfs3.FsinfoRes{RtMax: math.MaxUint32, WtMax: 1 << 20, WtPref: 8192}, Config{}, 512 << 10, 8192},
		{nfs3.FsinfoRes{RtMax: 8192, RtPref: 1 << 20, WtMax: 1000}, Config{WriteSize: 1 << 20}, 8192, 1000},
		{roomy, Config{ReadSize: 10_000, WriteSize: 1 << 30}, 8192, 512 << 10},
	} {
		c, err := NewClient(t.Context(), newCanned(test.info), Handle{}, test.config)
		require.NoError(t, err)
		read, write := c.Sizes()
		assert.Equal(t, []int{test.read, test.write}, []int{read, write})
		require.NoError(t, c.Close())
	}
	_, err := NewClient(t.Context(), newCanned(nfs3.FsinfoRes{}), Handle{}, Config{})
	assert.ErrorIs(t, err, rpc.ErrProtocol)
}

func TestHandleHasOneTo64Bytes(t *testing.T) {
	for size, valid := range map[int]bool{0: false, 1: true, 64: true, 65: false} {
		h, err := NewHandle(random(size))
		if assert.Equal(t, valid, err == nil, size) && valid {
			assert.Equal(t, random(size), h.Bytes())
		}
	}
}

func TestTruncatedResultIsAProtocolError(t *testing.T) {
	transport := newCanned(roomy)
	c, err := NewClient(t.Context(), transport, Handle{}, Config{})
	require.NoError(t, err)
	defer c.Close()
	whole := transport.results[nfs3.ProcGetattr]
	for n := range whole {
		transport.results[nfs3.ProcGetattr] = whole[:n]
		_, err := c.Stat(t.Context(), ".")
		require.ErrorIs(t, err, rpc.ErrProtocol)
	}
}

func TestLingeringDataIsWrittenWithoutAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := newCanned(roomy)
		c, err := NewClient(t.Context(), transport, Handle{}, Config{})
		require.NoError(t, err)
		defer c.Close()
		f, err := c.OpenFile(t.Context(), ".", os.O_WRONLY, 0)
		require.NoError(t, err)
		start := time.Now()
		write(t, f, random(block))
		assert.Equal(t, block, <-transport.writes)
		assert.Equal(t, writeBackDelay, time.Since(start))
		assert.NoError(t, f.Close())
	})
}

func TestSteadyCallsByHandleHardlyAllocate(t *testing.T) {
	ctx, p := t.Context(), make([]byte, block)
	c, err := NewClient(ctx, newCanned(roomy), Handle{}, Config{})
	require.NoError(t, err)
	defer c.Close()
	h := c.Handles()
	for name, call := range map[string]func(){
		"GETATTR": func() { _, err = h.Getattr(ctx, h.Root()) },
		"READ":    func() { _, err = h.Read(ctx, h.Root(), p, 0) },
		"WRITE":   func() { _, err = h.Write(ctx, h.Root(), p, 0, false) },
	} {
		// It is none, but under the race detector a sync.Pool drops some of what it is given.
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, call), 2.0, name)
		require.NoError(t, err)
	}
}
