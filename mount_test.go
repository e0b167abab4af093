package nfsrdma

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestFilesSurviveEveryTransport(t *testing.T) {
	content := strings.Repeat("0123456", 200_001)
	for options, mode := range map[string]reg.Mode{
		"":                                   reg.FRMR,
		"rw,intr,hard,nolock,rdma,vers=3":    reg.FRMR,
		"memreg=register,crc,nconnect=2":     reg.Register,
		"credits=1,inline=1024,device=soft":  reg.FRMR,
		"credits=1024,inline=8192,soft":      reg.FRMR,
		"proto=tcp":                          reg.Auto,
		"tcp,nconnect=3,noresvport,sec=none": reg.Auto,
	} {
		t.Run(options, func(t *testing.T) {
			s := newSite(t)
			client := s.mustMount("server:/export", options)
			s.writeFile(client, content)
			got, err := fs.ReadFile(client.FS(), "file")
			require.NoError(t, err)
			assert.Zero(t, strings.Compare(content, string(got)))

			stats, isRDMA := StatsOf(client.Transport())
			assert.Equal(t, mode != reg.Auto, isRDMA)
			assert.Equal(t, mode, stats.Mode)
			require.NoError(t, client.Close())
			s.requireNoConnections()
		})
	}
}

func TestEntryPointsWorkWithExplicitPorts(t *testing.T) {
	s := newSite(t)
	o := Options{Port: int(s.env.rdmaPort), MountPort: int(s.env.mountPort)}
	export, rest, err := MountExport(t.Context(), "127.0.0.1:/export/dir", o)
	require.NoError(t, err)
	defer export.Close()
	require.NoError(t, export.Mkdir(t.Context(), rest, 0o755))

	// The URL's ports and transport override those of the options.
	url := fmt.Sprintf("nfs://%s/export/dir?mountport=%d&proto=tcp", at(s.env.tcpPort), s.env.mountPort)
	dir, err := Mount(t.Context(), url, Options{Proto: RDMA, Port: int(s.closedPort()), MountPort: int(s.closedPort())})
	require.NoError(t, err)
	defer dir.Close()
	s.writeFile(dir, "hello")
	got, err := fs.ReadFile(export.FS(), "dir/file")
	require.NoError(t, err)
	assert.Equal(t, "hello", string(got))

	for _, o := range []Options{o, {Proto: TCP, Port: int(s.env.tcpPort)}} {
		transport, err := Dial(t.Context(), "127.0.0.1", nfs3.Program, nfs3.Version, o)
		require.NoError(t, err)
		require.NoError(t, plaincall.Call{Procedure: nfsNull}.Do(t.Context(), transport.RoundTrip))
		require.NoError(t, transport.Close())

		_, err = Dial(t.Context(), "127.0.0.1", nfs3.Program, 5, o)
		requireFailure(t, err, StageConnect, "RPC program")
	}
}

func TestOptionsReachTheClient(t *testing.T) {
	s := newSite(t)
	client := s.mustMount("nowhere:/export", "addr=server,mounthost=server,ro,rsize=9000,wsize=100")
	read, write := client.Sizes()
	assert.Equal(t, [2]int{8192, 4096}, [2]int{read, write})
	require.ErrorIs(t, client.Mkdir(t.Context(), "dir", 0o755), syscall.EROFS)
}

func TestSoftMountGivesUpOnADeadServer(t *testing.T) {
	for _, proto := range []string{"rdma", "tcp"} {
		s := newSite(t)
		client := s.mustMount("server:/export", proto+",soft,timeo=3,retrans=0")
		s.server.Handle(nfs3.Program, nfs3.Version, func(ctx context.Context, _ server.Request) (server.Response, error) {
			<-ctx.Done()
			return server.Response{}, ctx.Err()
		})
		require.ErrorIs(t, client.Mkdir(t.Context(), "dir", 0o755), syscall.EIO)
	}
}

func TestLongestExportThatHoldsThePathIsMounted(t *testing.T) {
	exports := []string{"/srv/data/", "/", "/srv", "/srv/data/deep", "relative"}
	for path, want := range map[string][2]string{
		"/srv":                 {"/srv", "."},
		"/srv/":                {"/srv", "."},
		"/srv/database":        {"/srv", "database"},
		"//srv/./data//new/":   {"/srv/data/", "new/"},
		"/srv/data/dir/.":      {"/srv/data/", "dir/"},
		"/srv/data/deep/../a":  {"/srv/data/", "a"},
		"/srv/data/deep/a/b.c": {"/srv/data/deep", "a/b.c"},
		"/other":               {"/", "other"},
		"":                     {"/", "."},
		"relative/a":           {"relative", "a"},
	} {
		s := newSite(t)
		mountd := s.script(&script{list: exports, handles: s.roots(exports...)})
		client, rest, err := s.run(mounter{}, "server:"+path)
		require.NoError(t, err, path)
		assert.Equal(t, want[1], rest, path)
		require.NoError(t, client.Close())
		assert.Equal(t, []string{"MNT " + want[0], "UMNT " + want[0]}, mountd.calls(), path)
	}
}

func TestExportIsFoundWithoutTheList(t *testing.T) {
	for name, m := range map[string]*script{
		"refused": {}, "empty": {list: []string{}}, "partial": {list: []string{"/other"}},
		"silent": {stall: mount3.ProcExport},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.env.optionalLimit, m.handles = 100*time.Millisecond, s.roots("/srv", "/")
			s.script(m)
			_, rest, err := s.run(mounter{}, "server:/srv/a/"+strings.Repeat("b", 2000))
			require.NoError(t, err)
			assert.Equal(t, "a/"+strings.Repeat("b", 2000), rest)
			assert.Equal(t, []string{"MNT /srv/a", "MNT /srv"}, m.calls())
		})
	}
}

func TestFileThatMNTAcceptsIsNotTheRoot(t *testing.T) {
	s := newSite(t)
	client := s.mustMount("server:/export", "")
	s.writeFile(client, "hello")
	handles := s.roots("/srv")
	handles["/srv/file"] = s.lookUp(client, "file")
	mountd := s.script(&script{handles: handles})

	_, rest, err := s.run(mounter{}, "server:/srv/file")
	require.NoError(t, err)
	assert.Equal(t, "file", rest)
	assert.Equal(t, []string{"MNT /srv/file", "UMNT /srv/file", "MNT /srv"}, mountd.calls())

	_, err = s.mount("server:/srv/file", Options{})
	require.ErrorIs(t, err, syscall.ENOTDIR)
}

// lookUp returns the handle of a file in the export's root.
func (s *site) lookUp(client *nfs.Client, name string) []byte {
	lookup := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: 3}
	head := xdr.AppendOpaque(xdr.AppendOpaque(rpc.AppendCall(nil, lookup, rpc.Credential{}), s.server.Root()), name)
	call := rpc.Call{Head: head, Reply: make([]byte, 512)}
	_, err := client.Transport().RoundTrip(s.t.Context(), &call)
	require.NoError(s.t, err)
	d := xdr.NewDecoder(call.Reply[rpc.ReplyHeaderSize:])
	require.Zero(s.t, d.Uint32())
	return d.Opaque(64)
}

func TestPortsComeFromPortmap(t *testing.T) {
	s := newSite(t)
	s.addPortmap(map[uint32]uint16{mount3.Program: s.env.mountPort, nfs3.Program: s.env.tcpPort})
	s.env.mountPort, s.env.tcpPort = s.closedPort(), s.closedPort()
	s.mustMount("server:/export", "rdma")
	s.mustMount("server:/export", "tcp")
}

func TestMountportSkipsPortmap(t *testing.T) {
	s := newSite(t)
	s.addPortmap(nil)
	s.mustMount("server:/export", fmt.Sprint("tcp,mountport=", s.env.mountPort))
	getport := rpc.Procedure{Program: portmap.Program, Version: portmap.Version, Number: portmap.ProcGetport}
	assert.Zero(t, s.server.Stats().Calls[getport])
}

func TestLineOfTheKernelWithMountprotoUDPMountsByTCP(t *testing.T) {
	const line = "rw,relatime,vers=3,rsize=1048576,wsize=1048576,namlen=255,hard,proto=tcp,timeo=600,retrans=2," +
		"sec=sys,mountaddr=127.0.0.1,mountvers=3,mountport=%d,mountproto=udp,local_lock=none,addr=127.0.0.1"
	s := newSite(t)
	tcpPort, udpPort := s.env.mountPort, s.closedPort()
	s.env.mountPort = s.closedPort()
	s.mustMount("server:/export", fmt.Sprintf(line, tcpPort))

	// Unless it is told a port, Linux's mountd takes one for UDP and another for TCP.
	s.addPortmap(map[uint32]uint16{mount3.Program: tcpPort})
	s.mustMount("server:/export", fmt.Sprintf(line, udpPort))

	o, err := ParseOptions(fmt.Sprintf(line+",mountproto=tcp", udpPort))
	require.NoError(t, err)
	_, err = s.mount("server:/export", o)
	requireFailure(t, err, StageMount, "check mountport=")
}

func TestUsualPortIsTriedWhenPortmapIsOfNoUse(t *testing.T) {
	for name, arrange := range map[string]func(*site){
		"silent":       func(s *site) { s.env.portmapPort, s.env.optionalLimit = s.silentPort(), 100*time.Millisecond },
		"foreign":      func(s *site) { s.env.portmapPort = s.foreignPort() },
		"unregistered": func(s *site) { s.addPortmap(nil) },
		"stale":        func(s *site) { s.addPortmap(map[uint32]uint16{mount3.Program: s.closedPort()}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			arrange(s)
			require.NoError(t, s.mustMount("server:/export", "tcp").Ping(t.Context()))
		})
	}
}

func TestIPv6AsksRpcbind(t *testing.T) {
	s := newSite(t)
	bound, err := s.server.ListenTCP("[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback:", err)
	}
	port := s.portOf(bound, nil)
	s.server.Handle(portmap.Program, portmap.VersionRpcbind, func(context.Context, server.Request) (server.Response, error) {
		return server.Response{Head: portmap.GetaddrRes{Host: "::", Port: port}.Append(nil)}, nil
	})
	s.env.portmapPort = port
	require.NoError(t, s.mustMount("[::1]:/export", "proto=tcp6").Ping(t.Context()))
}

func TestEachAddressIsTried(t *testing.T) {
	s := newSite(t)
	fabric := hca.NewFabric()
	device, serverDevice := hca.New(hca.Config{Fabric: fabric}), hca.New(hca.Config{Fabric: fabric})
	// These addresses exist only on the fabric; MOUNT stays on loopback.
	_, err := s.server.ListenRDMA(serverDevice, "192.0.2.2:20049")
	require.NoError(t, err)
	s.env.lookup = func(context.Context, string) ([]net.IPAddr, error) {
		return []net.IPAddr{{IP: net.IPv4(192, 0, 2, 1)}, {IP: net.IPv4(192, 0, 2, 2)}}, nil
	}
	mountd := s.script(&script{list: []string{"/export"}, handles: s.roots("/export")})
	client, err := s.mount("server:/export", Options{Device: device, Port: 20049, MountHost: "127.0.0.1"})
	require.NoError(t, err)
	assert.Equal(t, []string{"MNT /export", "UMNT /export", "MNT /export"}, mountd.calls())

	require.NoError(t, client.Close())
	assert.Zero(t, device.Stats().Regions)
	pd, err := device.AllocPD()
	require.NoError(t, err, "a device that was handed in stays open")
	require.NoError(t, pd.Close())
}

func TestCredentialFitsTheExport(t *testing.T) {
	const nobody = 65534
	for _, c := range []struct {
		options string
		flavors []uint32
		owner   uint32
	}{
		{"", []uint32{390003, 0, 1}, uint32(os.Getuid())},
		{"", nil, uint32(os.Getuid())},
		{"", []uint32{0}, nobody},
		{"sec=none", []uint32{1, 0}, nobody},
		{"sec=sys,uid=1234", []uint32{0}, 1234},
	} {
		s := newSite(t)
		s.script(&script{handles: s.roots("/export"), flavors: c.flavors})
		client := s.mustMount("server:/export", c.options)
		s.writeFile(client, "")
		info, err := client.Stat(t.Context(), "file")
		require.NoError(t, err)
		assert.Equal(t, c.owner, info.Sys().(*nfs.Attr).UID, c)
	}
}

func TestIdentityIsTheProcessOrOnlyWhatWasGiven(t *testing.T) {
	groups, err := os.Getgroups()
	require.NoError(t, err)
	own := (&Options{}).Identity()
	assert.Equal(t, fmt.Sprint(os.Getuid(), os.Getgid(), groups), fmt.Sprint(own.UID, own.GID, own.Groups))
	given := (&Options{UID: new(uint32(7)), GID: new(uint32(8))}).Identity()
	assert.Equal(t, rpc.AuthSys{Machine: own.Machine, UID: 7, GID: 8}, given)
}

func TestCloseDoesNotWaitForUMNT(t *testing.T) {
	s := newSite(t)
	s.env.unmountLimit = standardEnvironment().unmountLimit
	s.script(&script{handles: s.roots("/export"), stall: mount3.ProcUmnt})
	require.NoError(t, s.mustMount("server:/export", "").Close())
	s.requireNoConnections()
}
