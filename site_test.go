package nfsrdma

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var nfsNull = rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}

// A site is a server named "server", and an environment whose every usual port belongs to the test.
// It has no portmap until a test adds one.
type site struct {
	t      *testing.T
	server *server.Server
	env    *environment
}

func newSite(t *testing.T) *site { return newSiteWith(t, server.Config{}) }

func newSiteWith(t *testing.T, config server.Config) *site {
	t.Helper()
	s := &site{t: t, server: server.New(config), env: standardEnvironment()}
	device := hca.New(hca.Config{})
	t.Cleanup(func() {
		assert.NoError(t, s.server.Close())
		assert.NoError(t, device.Close())
	})
	s.env.rdmaPort = s.portOf(s.server.ListenRDMA(device, "127.0.0.1:0"))
	s.env.tcpPort, s.env.mountPort, s.env.portmapPort = s.listenTCP(), s.listenTCP(), s.closedPort()
	s.env.hardware = hardware{installed: func() []string { return nil }}
	s.env.unmountLimit = time.Minute // So that a busy machine loses no UMNT.
	s.env.lookup = func(_ context.Context, host string) ([]net.IPAddr, error) {
		if host != "server" {
			return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
		}
		return []net.IPAddr{{IP: net.IPv4(127, 0, 0, 1)}}, nil
	}
	return s
}

func (s *site) portOf(address string, err error) uint16 {
	require.NoError(s.t, err)
	return netip.MustParseAddrPort(address).Port()
}

func (s *site) listenTCP() uint16 { return s.portOf(s.server.ListenTCP("127.0.0.1:0")) }

// closedPort holds a port that refuses connections, by binding it without listening.
func (s *site) closedPort() uint16 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = unix.Close(fd) })
	require.NoError(s.t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	require.NoError(s.t, err)
	return uint16(bound.(*unix.SockaddrInet4).Port)
}

// rawPort runs greet on each connection to a new port, and then reads from it until the client leaves.
func (s *site) rawPort(greet func(net.Conn)) uint16 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			running.Go(func() {
				defer socket.Close()
				greet(socket)
				_, _ = io.Copy(io.Discard, socket)
			})
		}
	})
	s.t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return s.portOf(listener.Addr().String(), nil)
}

func (s *site) silentPort() uint16 { return s.rawPort(func(net.Conn) {}) }

func (s *site) foreignPort() uint16 {
	return s.rawPort(func(c net.Conn) { _, _ = io.WriteString(c, "SSH-2.0-Some_Other_Server_1.0\r\n") })
}

// addPortmap starts a portmap that knows the TCP port of some programs' version 3.
func (s *site) addPortmap(ports map[uint32]uint16) {
	s.env.portmapPort = s.listenTCP()
	s.server.Handle(portmap.Program, portmap.Version, func(_ context.Context, r server.Request) (server.Response, error) {
		var mapping portmap.Mapping
		var result portmap.GetportRes
		mapping.Parse(new(xdr.NewDecoder(r.Args)))
		if r.Procedure.Number == portmap.ProcGetport && mapping.Version == 3 && mapping.Protocol == portmap.ProtocolTCP {
			result.Port = ports[mapping.Program]
		}
		return server.Response{Head: result.Append(nil)}, nil
	})
}

// A script stands in for the server's MOUNT service.
type script struct {
	list    []string // Nil refuses EXPORT.
	handles map[string][]byte
	flavors []uint32
	stall   uint32 // A procedure that never answers.

	mu  sync.Mutex
	log []string
}

func (s *site) script(m *script) *script {
	s.server.Handle(mount3.Program, mount3.Version, m.answer)
	return m
}

func (m *script) answer(ctx context.Context, r server.Request) (server.Response, error) {
	var dir mount3.Path
	dir.Parse(new(xdr.NewDecoder(r.Args)))
	if verb := map[uint32]string{mount3.ProcMnt: "MNT ", mount3.ProcUmnt: "UMNT "}[r.Procedure.Number]; verb != "" {
		m.mu.Lock()
		m.log = append(m.log, verb+string(dir))
		m.mu.Unlock()
	}
	switch r.Procedure.Number {
	case m.stall:
		<-ctx.Done()
	case mount3.ProcMnt:
		result := mount3.MntRes{Handle: m.handles[string(dir)], Flavors: m.flavors}
		if result.Handle == nil {
			result.Status = mount3.ErrAcces // As Linux says for all that it does not export.
		}
		return server.Response{Head: result.Append(nil)}, nil
	case mount3.ProcExport:
		if m.list == nil {
			return server.Response{}, &rpc.AcceptError{Stat: rpc.ProcUnavail}
		}
		var list mount3.Exports
		for _, dir := range m.list {
			list = append(list, mount3.Export{Dir: dir})
		}
		return server.Response{Head: list.Append(nil)}, nil
	}
	return server.Response{}, nil
}

func (m *script) calls() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.log)
}

// roots gives the server's one export each of these names.
func (s *site) roots(names ...string) map[string][]byte {
	handles := make(map[string][]byte)
	for _, name := range names {
		handles[name] = s.server.Root()
	}
	return handles
}

func (s *site) run(m mounter, source string) (*nfs.Client, string, error) {
	m.env = s.env
	client, rest, err := m.mount(s.t.Context(), source)
	if err == nil {
		s.t.Cleanup(func() { _ = client.Close() })
	}
	return client, rest, err
}

func (s *site) mount(source string, o Options) (*nfs.Client, error) {
	client, _, err := s.run(mounter{options: o, descend: true}, source)
	return client, err
}

func (s *site) mustMount(source, options string) *nfs.Client {
	s.t.Helper()
	o, err := ParseOptions(options)
	require.NoError(s.t, err)
	client, err := s.mount(source, o)
	require.NoError(s.t, err)
	return client
}

// writeFile makes the file named "file".
func (s *site) writeFile(client *nfs.Client, content string) {
	s.t.Helper()
	file, err := client.Create(s.t.Context(), "file")
	require.NoError(s.t, err)
	_, err = io.WriteString(file, content)
	require.NoError(s.t, err)
	require.NoError(s.t, file.Close())
}

func (s *site) requireNoConnections() {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return s.server.Stats().OpenConnections == 0 }, time.Minute, time.Millisecond)
}

func at(port uint16) string { return "127.0.0.1:" + strconv.Itoa(int(port)) }

// requireFailure checks that err is one printable line from stage, which holds all of parts.
func requireFailure(t require.TestingT, err error, stage Stage, parts ...string) {
	var failed *Error
	require.ErrorAs(t, err, &failed, "wanted %q", parts)
	require.Equal(t, stage, failed.Stage, err.Error())
	require.Regexp(t, `^`+stage.String()+` [^\pC]+$`, err.Error())
	for _, part := range parts {
		require.ErrorContains(t, err, part)
	}
}
