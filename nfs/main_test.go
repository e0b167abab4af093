package nfs

import (
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// block is the transfer size of most tests: small, so that little data fills every window and pool.
const block = 4096

// A request is a call as a fault sees it.
type request struct {
	*rpc.Call
	ctx  context.Context
	next rpc.Transport
}

// args returns a decoder at the arguments, which are a view of Head.
func (r request) args() *xdr.Decoder {
	d := xdr.NewDecoder(r.Head[28:])
	d.Opaque(400)
	d.Uint64()
	return &d
}

func (r request) writeArgs() (args nfs3.WriteArgs) {
	args.Parse(r.args())
	return args
}

func (r request) forward() (rpc.Result, error) { return r.next.RoundTrip(r.ctx, r.Call) }

// forwardWith sends other arguments in place of the call's own.
func (r request) forwardWith(args encodeFunc, payload []byte) (rpc.Result, error) {
	call, header := *r.Call, len(r.Head)-len(r.args().Rest())
	call.Head, call.Payload = args(r.Head[:header:header]), payload
	return r.next.RoundTrip(r.ctx, &call)
}

// answer makes up the reply.
func (r request) answer(results []byte, sinkLen int) (rpc.Result, error) {
	clear(r.Reply[:rpc.ReplyHeaderSize])
	r.Reply[7] = 1
	return rpc.Result{ReplyLen: rpc.ReplyHeaderSize + copy(r.Reply[rpc.ReplyHeaderSize:], results), SinkLen: sinkLen}, nil
}

func (r request) refuse(status nfs3.Status) (rpc.Result, error) {
	return r.answer(nfs3.WccRes{Status: status}.Append(nil), 0)
}

// alter forwards the call and edits the server's result.
func alter[R interface{ Append([]byte) []byte }, P interface {
	*R
	Parse(*xdr.Decoder)
}](r request, edit func(P)) (rpc.Result, error) {
	used, err := r.forward()
	if err != nil {
		return used, err
	}
	var res R
	d := xdr.NewDecoder(r.Reply[rpc.ReplyHeaderSize:used.ReplyLen])
	P(&res).Parse(&d)
	edit(&res)
	return r.answer(res.Append(nil), used.SinkLen)
}

type fault func(request) (rpc.Result, error)

// A rig is a client on the embedded server, with a transport between them that counts calls and can misbehave.
type rig struct {
	rpc.Transport
	t      *testing.T
	server *server.Server
	client *Client

	calls  [nfs3.NumProcs]atomic.Int64
	mu     sync.Mutex
	faults map[nfs3.Proc]fault
}

func newRig(t *testing.T, config Config) *rig { return newRigOver(t, config, overTCP) }

func overTCP(t *testing.T, s *server.Server) (rpc.Transport, error) {
	address, err := s.ListenTCP("127.0.0.1:0")
	require.NoError(t, err)
	return tcprpc.Dial(t.Context(), address, tcprpc.Config{})
}

// inProcess is for a test on a fake clock, which stands still while any goroutine waits on a socket.
func inProcess(t *testing.T, s *server.Server) (rpc.Transport, error) {
	device := hca.New(hca.Config{Fabric: hca.NewFabric()})
	address, err := s.ListenRDMA(device, "127.0.0.1:0")
	require.NoError(t, err)
	return xprt.Dial(t.Context(), address, xprt.Config{Device: device, Registration: frmr.Open, Program: nfs3.Program, Version: nfs3.Version})
}

func newRigOver(t *testing.T, config Config, connect func(*testing.T, *server.Server) (rpc.Transport, error)) *rig {
	r := &rig{t: t, server: server.New(server.Config{}), faults: map[nfs3.Proc]fault{}}
	t.Cleanup(func() { assert.NoError(t, r.server.Close()) })
	var err error
	r.Transport, err = connect(t, r.server)
	require.NoError(t, err)
	root, err := NewHandle(r.server.Root())
	require.NoError(t, err)
	config.Credential = rpc.AuthSys{UID: 1000, GID: 1000}.Credential()
	r.client, err = NewClient(t.Context(), r, root, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		r.client.Close()
		assert.Zero(t, r.client.readPool.loans.Load(), "read buffers on loan")
		assert.Zero(t, r.client.writePool.loans.Load(), "write buffers on loan")
		assert.Empty(t, r.client.inodes.all())
		assert.Empty(t, r.client.readingAhead.members)
		assert.Empty(t, r.client.unflushed.members)
	})
	return r
}

func (t *inodeTable) all() []*inode {
	inodes, _ := t.snapshot()
	return inodes
}

func smallRig(t *testing.T) *rig { return newRig(t, Config{ReadSize: block, WriteSize: block}) }

func (r *rig) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	proc := nfs3.Proc(call.Head[23])
	r.calls[proc].Add(1)
	r.mu.Lock()
	f := r.faults[proc]
	r.mu.Unlock()
	if f == nil {
		f = request.forward
	}
	return f(request{call, ctx, r.Transport})
}

// on hands the calls of proc to f, or with nil back to the server.
func (r *rig) on(proc nfs3.Proc, f fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[proc] = f
}

func (r *rig) count(proc nfs3.Proc) int { return int(r.calls[proc].Load()) }

// hold stalls the calls of proc until release. Each sends on arrived first.
func (r *rig) hold(proc nfs3.Proc) (arrived <-chan request, release func()) {
	calls, gate := make(chan request, 1024), make(chan struct{})
	r.on(proc, func(q request) (rpc.Result, error) {
		calls <- q
		select {
		case <-gate:
			return q.forward()
		case <-q.ctx.Done():
			return rpc.Result{}, q.ctx.Err()
		}
	})
	return calls, func() {
		r.on(proc, nil)
		close(gate)
	}
}

func (r *rig) open(name string, flag int) *File {
	f, err := r.client.OpenFile(r.t.Context(), name, flag, 0o644)
	require.NoError(r.t, err)
	return f
}

func (r *rig) create(name string) *File {
	f, err := r.client.Create(r.t.Context(), name)
	require.NoError(r.t, err)
	return f
}

func (r *rig) put(name string, data []byte) {
	f := r.create(name)
	write(r.t, f, data)
	require.NoError(r.t, f.Close())
}

func (r *rig) get(name string) []byte {
	f := r.open(name, 0)
	defer f.Close()
	data, err := io.ReadAll(f)
	require.NoError(r.t, err)
	return data
}

// survives checks what a file holds after a power cut.
func (r *rig) survives(name string, want []byte) {
	r.server.Reboot()
	require.Equal(r.t, want, r.get(name))
}

func write(t *testing.T, w io.Writer, data []byte) {
	n, err := w.Write(data)
	require.NoError(t, err)
	require.Len(t, data, n)
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(b)
	return b
}
