package check

import (
	"context"
	"net/netip"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const source = "127.0.0.1:" + server.Export

// A fault is a way for the server to be wrong. It spares the ordinary mount, apart from config and accept.
type fault struct {
	config server.Config
	// accept may change the server's half of the handshake.
	accept func(*verbs.QPConfig)
	// before and after run around the calls that when picks. If before makes a reply, the call does not run.
	when          func(*exchange) bool
	before, after func(*exchange)
}

// A rig is a server, and a client that changes its files behind the checks' back.
type rig struct {
	t       *testing.T
	server  *server.Server
	side    *nfs.Client
	options nfsrdma.Options
	fault   fault
	// peers holds the private data of each peer's address, and xids the calls that have come.
	peers, xids sync.Map
	// overGranted is set once the server has granted more credits than it has.
	overGranted atomic.Bool
}

type exchange struct {
	*server.Exchange
	rig *rig
	// name is the procedure of version 3, or the operations of a COMPOUND.
	name   string
	resent bool
	reply  *server.Reply
}

func newRig(t *testing.T, f fault) *rig {
	r, device := &rig{t: t, fault: f}, hca.New(hca.Config{})
	f.config.Intercept = r.intercept
	r.server = server.New(f.config)
	t.Cleanup(func() {
		assert.NoError(t, r.server.Close())
		assert.NoError(t, device.Close())
	})
	port := func(address string, err error) int {
		require.NoError(t, err)
		return int(netip.MustParseAddrPort(address).Port())
	}
	tcp := port(r.server.ListenTCP("127.0.0.1:0"))
	r.options = nfsrdma.Options{Proto: nfsrdma.TCP, Port: tcp, MountPort: tcp, ReservedPort: nfsrdma.ReservedPortNever}
	var err error
	r.side, err = nfsrdma.Mount(t.Context(), source, r.options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.side.Close()) })
	r.options.Proto, r.options.Port = "", port(r.server.ListenRDMA(watchedDevice{device, r}, "127.0.0.1:0"))
	r.options.ReadSize, r.options.WriteSize, r.options.Timeout = 64<<10, 64<<10, time.Minute
	return r
}

// run also checks that nothing is left, on the server or on the client's device.
func (r *rig) run(ctx context.Context) ([]Result, error) {
	device, clients := hca.New(hca.Config{}), r.server.Stats().Clients
	options := r.options
	if options.Proto != nfsrdma.TCP {
		options.Device = device
	}
	results, err := Run(ctx, source, options)
	assert.NoError(r.t, device.Close())
	left, listErr := r.side.ReadDir(r.t.Context(), ".")
	assert.NoError(r.t, listErr)
	assert.Empty(r.t, left)
	assert.Equal(r.t, clients, r.server.Stats().Clients)
	return results, err
}

// having runs the checks, and returns the names of those that get each verdict.
func (r *rig) having() map[Verdict][]string {
	results, err := r.run(r.t.Context())
	require.NoError(r.t, err)
	names := map[Verdict][]string{}
	for _, result := range results {
		if names[result.Verdict] = append(names[result.Verdict], result.Check); result.Verdict == Wrong {
			r.t.Log(result)
		}
	}
	return names
}

func (r *rig) intercept(inner *server.Exchange) {
	x := &exchange{Exchange: inner, rig: r, name: nfs3.Proc(inner.Procedure.Number).String()}
	if d := xdr.NewDecoder(x.Args); x.Procedure.Version == 4 && x.Procedure.Number != 0 {
		x.name = d.String(len(x.Args))
	}
	_, x.resent = r.xids.LoadOrStore(x.Call.XID, true)
	f := r.fault
	picked := x.Call.Credits != mountCredits && f.when != nil && f.when(x)
	if picked && f.before != nil {
		f.before(x)
	}
	if x.reply == nil {
		x.reply = x.Run()
	}
	if picked && f.after != nil && x.reply != nil {
		f.after(x)
	}
	if x.reply != nil {
		x.Send(x.reply)
	}
}

// eachFile runs change on the files of the check that is running.
func (x *exchange) eachFile(change func(ctx context.Context, name string) error) {
	ctx := x.rig.t.Context()
	entries, err := x.rig.side.ReadDir(ctx, x.dir())
	assert.NoError(x.rig.t, err)
	for _, entry := range entries {
		assert.NoError(x.rig.t, change(ctx, x.dir()+"/"+entry.Name()))
	}
}

func (x *exchange) dir() string {
	entries, err := x.rig.side.ReadDir(x.rig.t.Context(), ".")
	if !assert.NoError(x.rig.t, err) || !assert.Len(x.rig.t, entries, 1) {
		return ""
	}
	return entries[0].Name()
}

var madeName = regexp.MustCompile(`a-name[a-z-]+\d+`)

type watchedDevice struct {
	verbs.Device
	rig *rig
}

func (d watchedDevice) Listen(address string) (verbs.Listener, error) {
	l, err := d.Device.Listen(address)
	return watchedListener{l, d.rig}, err
}

type watchedListener struct {
	verbs.Listener
	rig *rig
}

func (l watchedListener) Next() (verbs.ConnRequest, error) {
	request, err := l.Listener.Next()
	if err == nil {
		l.rig.peers.Store(request.Peer().Addr, request.Peer().PrivateData)
	}
	return watchedRequest{request, l.rig}, err
}

type watchedRequest struct {
	verbs.ConnRequest
	rig *rig
}

func (r watchedRequest) Accept(pd verbs.ProtectionDomain, config verbs.QPConfig) (verbs.QueuePair, error) {
	if r.rig.fault.accept != nil {
		r.rig.fault.accept(&config)
	}
	return r.ConnRequest.Accept(pd, config)
}
