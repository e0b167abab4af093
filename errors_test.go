package nfsrdma

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const briefly = 300 * time.Millisecond

type failureCase struct {
	source  string // The default is the server's export.
	options Options
	arrange func(*site)
	stage   Stage
	cause   error
	parts   []string
}

var failureCases = map[string]failureCase{
	"unknown host": {source: "typo:/export", stage: StageResolve, parts: []string{`"typo": no such host; check the name`}},
	"no IPv6":      {options: Options{IPv6: true}, stage: StageResolve, parts: []string{"proto=rdma6"}},
	"nothing listens": {
		arrange: func(s *site) { s.env.mountPort = s.closedPort() },
		stage:   StageMount, cause: syscall.ECONNREFUSED,
		parts: []string{"{mount}: connection refused; portmap {portmap}: connection refused", "mountport="},
	},
	"MOUNT is silent": {
		arrange: func(s *site) { s.env.mountPort, s.env.stageLimit = s.silentPort(), briefly },
		stage:   StageMount, cause: context.DeadlineExceeded, parts: []string{"{mount}: no answer in time"},
	},
	"MOUNT is another protocol": {
		arrange: func(s *site) { s.env.mountPort = s.foreignPort() },
		stage:   StageMount, cause: rpc.ErrProtocol, parts: []string{"{mount}", "not an RPC record"},
	},
	"MNT is silent": {
		arrange: func(s *site) { s.script(&script{stall: mount3.ProcMnt}); s.env.stageLimit = briefly },
		stage:   StageMount, cause: context.DeadlineExceeded, parts: []string{"{mount}"},
	},
	"unknown export": {
		source: "server:/exports/a", stage: StageMount, cause: fs.ErrNotExist,
		parts: []string{`{mount}: no export holds "/exports/a"; the server exports "/export"`},
	},
	"many exports, with control characters": {
		arrange: func(s *site) { s.script(&script{list: slices.Repeat([]string{"/\x1b[2J\n\u009b"}, 20)}) },
		stage:   StageMount, cause: fs.ErrNotExist, parts: []string{`"/\x1b[2J\n\u009b" and 12 more`},
	},
	"access denied": {
		arrange: func(s *site) { s.script(&script{list: []string{"/export"}}) },
		stage:   StageMount, cause: fs.ErrPermission,
		parts: []string{`{mount}: "/export": permission denied`, "insecure", "CAP_NET_BIND_SERVICE"},
	},
	"only Kerberos": {
		arrange: func(s *site) { s.script(&script{handles: s.roots("/export"), flavors: []uint32{390003, 390005, 77}}) },
		stage:   StageMount, parts: []string{"takes only sec=krb5:krb5p:77"},
	},
	"sec=none is not offered": {
		options: Options{Security: SecurityNone},
		arrange: func(s *site) { s.script(&script{handles: s.roots("/export"), flavors: []uint32{1}}) },
		stage:   StageMount, parts: []string{"takes only sec=sys"},
	},
	"unknown device": {options: Options{DeviceName: "mlx9"}, stage: StageDevice, parts: []string{`"mlx9"`, "device=soft"}},
	"a mode that the device lacks": {
		options: Options{MemReg: reg.FRMR, Device: hca.New(hca.Config{Profile: hca.RegisterOnly()})},
		stage:   StageDevice, parts: []string{"memreg=auto"},
	},
	"RDMA is refused": {
		arrange: func(s *site) { s.env.rdmaPort = s.closedPort() },
		stage:   StageConnect, cause: syscall.ECONNREFUSED, parts: []string{"{rdma}", "portlist", "proto=tcp"},
	},
	"RDMA to the TCP port": {
		arrange: func(s *site) { s.env.rdmaPort = s.env.tcpPort },
		stage:   StageConnect, cause: verbs.ErrNotRDMA, parts: []string{"{rdma}", "does not speak iWARP", "proto=tcp"},
	},
	"TCP is refused": {
		options: Options{Proto: TCP}, arrange: func(s *site) { s.env.tcpPort = s.closedPort() },
		stage: StageConnect, cause: syscall.ECONNREFUSED, parts: []string{"{tcp}: connection refused", "port="},
	},
	"TCP to the RDMA port": {
		options: Options{Proto: TCP}, arrange: func(s *site) { s.env.tcpPort, s.env.connectLimit = s.env.rdmaPort, briefly },
		stage: StageConnect, parts: []string{"{tcp}", "port="},
	},
	"the first call is not answered, under hard": {
		arrange: func(s *site) {
			s.env.stageLimit = time.Second
			s.server.Handle(nfs3.Program, nfs3.Version, func(ctx context.Context, _ server.Request) (server.Response, error) {
				<-ctx.Done()
				return server.Response{}, ctx.Err()
			})
		},
		stage: StageNFS, cause: context.DeadlineExceeded, parts: []string{"{rdma}: no answer in time", "its log"},
	},
	"the handle is another server's": {
		arrange: func(s *site) { s.script(&script{handles: newSite(s.t).roots("/export")}) },
		stage:   StageNFS, cause: syscall.ESTALE, parts: []string{"{rdma}", "same server"},
	},
	"missing directory": {
		source: "server:/export/no\x1bne", stage: StageNFS, cause: fs.ErrNotExist,
		parts: []string{"{rdma}", `no\x1bne`, "a directory that exists"},
	},
}

func TestFailureNamesTheStageTheAddressAndWhatToTry(t *testing.T) {
	for name, c := range failureCases {
		t.Run(name, func(t *testing.T) {
			s := newSiteWith(t, server.Config{Versions: server.Version3}) // Version 4 would make up for MOUNT.
			if c.arrange != nil {
				c.arrange(s)
			}
			_, err := s.mount(cmp.Or(c.source, "server:/export"), c.options)
			t.Log(err)
			addresses := strings.NewReplacer("{portmap}", at(s.env.portmapPort), "{mount}", at(s.env.mountPort),
				"{rdma}", at(s.env.rdmaPort), "{tcp}", at(s.env.tcpPort))
			for _, part := range c.parts {
				requireFailure(t, err, c.stage, addresses.Replace(part))
			}
			if c.cause != nil {
				require.ErrorIs(t, err, c.cause)
			}
			s.requireNoConnections()
		})
	}
}

func TestCancellingEndsTheMountAtOnce(t *testing.T) {
	s := newSite(t)
	ctx, cancel := context.WithCancel(t.Context())
	s.env.optionalLimit, s.env.stageLimit = time.Hour, time.Hour
	s.env.portmapPort = s.rawPort(func(net.Conn) { cancel() })
	_, _, err := (&mounter{env: s.env}).mount(ctx, "server:/export")
	require.ErrorIs(t, err, context.Canceled)
}

func TestReservedPortOptionsAreHonoured(t *testing.T) {
	s := newSite(t)
	from := make(chan uint16, 1)
	s.env.mountPort = s.rawPort(func(c net.Conn) {
		from <- netip.MustParseAddrPort(c.RemoteAddr().String()).Port()
		_, _ = c.Write([]byte("not RPC"))
	})
	sourceIsReserved := func(policy ReservedPort) bool {
		_, err := s.mount("server:/export", Options{ReservedPort: policy})
		if len(from) == 0 {
			requireFailure(t, err, StageMount, "cannot bind a reserved port", "CAP_NET_BIND_SERVICE")
			require.Equal(t, ReservedPortAlways, policy)
			return false
		}
		reserved := <-from < 1024
		require.True(t, reserved || policy != ReservedPortAlways)
		return reserved
	}
	permitted := sourceIsReserved(ReservedPortAlways)
	assert.Equal(t, permitted, sourceIsReserved(ReservedPortIfPermitted))
	assert.False(t, sourceIsReserved(ReservedPortNever))
}

func TestSomeCausesHaveTheirOwnHint(t *testing.T) {
	for cause, want := range map[error]string{
		&rpc.AuthError{Stat: rpc.AuthTooWeak}:                          "insecure",
		fmt.Errorf("%w: %w", tcprpc.ErrNoReservedPort, syscall.EACCES): "CAP_NET_BIND_SERVICE",
		syscall.EHOSTUNREACH:                                           "firewall",
	} {
		assert.Contains(t, failure(StageMount, netip.AddrPort{}, cause, "").Hint, want)
	}
}

func TestAddressThatGotFurthestIsReported(t *testing.T) {
	env := &environment{stageLimit: time.Minute, lookup: func(context.Context, string) ([]net.IPAddr, error) {
		return slices.Repeat([]net.IPAddr{{IP: net.IPv6loopback}}, 3), nil
	}}
	refused := &Error{Stage: StageMount, Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}
	answered := &Error{Stage: StageMount, Err: fs.ErrPermission}
	outcomes := []*Error{refused, answered, refused}
	_, err := eachAddress(t.Context(), env, "server", false, func(netip.Addr) (_ bool, err *Error) {
		err, outcomes = outcomes[0], outcomes[1:]
		return false, err
	})
	assert.Same(t, answered, err)
	assert.Empty(t, outcomes)
}
