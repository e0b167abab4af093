package nfsrdma

import (
	"context"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func addresses(list string) (parsed []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func TestAddressListsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.1":                         "10.0.0.1",
		"10.0.0.1-10.0.0.1":                "10.0.0.1",
		"10.0.0.254-10.0.1.1~10.9.9.9":     "10.0.0.254 10.0.0.255 10.0.1.0 10.0.1.1 10.9.9.9",
		`" 10.0.0.1 - 10.0.0.2 ~ 1.1.1.1"`: "10.0.0.1 10.0.0.2 1.1.1.1",
		"[fd00::ffff]-[FD00::1:0]":         "fd00::ffff fd00::1:0",
		"fe80::1%ib-a~fe80::1%b-fe80::2%b": "fe80::1%ib-a fe80::1%b fe80::2%b",
		"::ffff:10.0.0.1~10.0.0.2":         "10.0.0.1 10.0.0.2",
		"255.255.255.254-255.255.255.255":  "255.255.255.254 255.255.255.255",
	} {
		o, err := ParseOptions("remoteports=dns,remoteports=" + text + ",localports=" + text)
		require.NoError(t, err)
		assert.Equal(t, Options{RemotePorts: addresses(want), LocalPorts: addresses(want)}, o)
	}
	o, err := ParseOptions("remoteports=10.0.0.1,remoteports=dns,nconnect=64,spread_reads,spread_writes,pconnect=4,mdconnect=2,noextend")
	require.NoError(t, err)
	assert.Equal(t, Options{RemotePortsDNS: true, Connections: 64, SpreadReads: true, SpreadWrites: true}, o)
}

func TestBadAddressListsNameTheirCause(t *testing.T) {
	for options, want := range map[string]string{
		"remoteports=10.0.0.1-4":                     `"10.0.0.1-4" is not an IP address, nor a range of two whole ones`,
		"remoteports=10.0.0.1~":                      `"" is not an IP address`,
		"remoteports=10.0.0.0/24":                    "is not an IP address",
		"remoteports=10.0.0.1:20049":                 "is not an IP address",
		"remoteports=node-1":                         "is not an IP address",
		"localports=dns":                             "is not an IP address",
		"remoteports=":                               "must be written remoteports=LIST or remoteports=dns",
		"remoteports=10.0.0.1,10.0.0.2":              `with "~", not with a comma`,
		"sloppy,remoteports=10.0.0.1,10.0.0.2":       `with "~", not with a comma`,
		"remoteports=10.0.0.9-10.0.0.1":              "is reversed",
		"remoteports=10.0.0.0-10.0.4.0":              "more than 1024 addresses",
		"localports=fd00::-fdff::":                   "more than 1024 addresses",
		"remoteports=10.0.0.1-fd00::1":               "mixes IPv4 and IPv6",
		"remoteports=10.0.0.1~fd00::1":               "cannot be mixed, as 10.0.0.1 and fd00::1 are",
		"remoteports=fe80::1%a-fe80::2%b":            "two zones",
		"remoteports=0.0.0.0":                        "not the address of one host",
		"remoteports=127.0.0.1,localports=::1":       "cannot be mixed",
		"remoteports=127.0.0.1,proto=tcp6":           "asks for IPv6",
		"remoteports=127.0.0.1,localports=192.0.2.7": "this host does not have the address 192.0.2.7",
	} {
		o, err := ParseOptions(options)
		if err == nil {
			_, err = newSite(t).mount("server:/export", o)
		}
		requireFailure(t, err, StageOption, want)
	}
	_, err := newSite(t).mount("server:/export", Options{RemotePorts: make([]netip.Addr, 1)})
	requireFailure(t, err, StageOption, "remoteports", "not the address of one host")
	_, _, failed := (&Options{LocalPorts: addresses("::1")}).paths(netip.MustParseAddrPort("127.0.0.1:1"))
	requireFailure(t, failed, StageOption, "cannot be mixed")
}

func TestPathsPairAddressesInOrder(t *testing.T) {
	describe := func(options string) (string, int) {
		o, err := ParseOptions(options)
		require.NoError(t, err)
		paths, connections, failed := o.paths(netip.MustParseAddrPort("1.0.0.9:7"))
		require.Nil(t, failed)
		var texts []string
		for _, p := range paths {
			texts = append(texts, p.String())
		}
		return strings.Join(texts, ", "), connections
	}
	paths, connections := describe("remoteports=1.0.0.1-1.0.0.3,localports=2.0.0.1~2.0.0.2")
	assert.Equal(t, "1.0.0.1:7 from 2.0.0.1, 1.0.0.2:7 from 2.0.0.2, 1.0.0.3:7 from 2.0.0.1", paths)
	assert.Equal(t, 3, connections)
	paths, connections = describe("localports=2.0.0.1~2.0.0.2,nconnect=5")
	assert.Equal(t, "1.0.0.9:7 from 2.0.0.1, 1.0.0.9:7 from 2.0.0.2", paths)
	assert.Equal(t, 5, connections)
	_, connections = describe("remoteports=1.0.0.1-1.0.0.200")
	assert.Equal(t, 64, connections)

	runs := map[string]bool{}
	for range 200 {
		paths, _ = describe("remoteports=1.0.0.1-1.0.0.3,nconnect=2")
		runs[paths] = true
	}
	assert.Len(t, runs, 3, "each address starts a run")
}

// A fleet is servers on 127.0.25.1 and the addresses that follow, at the site's ports. The site's own server is no part of it.
func (s *site) fleet(servers ...*server.Server) {
	device := hca.New(hca.Config{})
	s.t.Cleanup(func() { assert.NoError(s.t, device.Close()) })
	for i, node := range servers {
		if node == nil {
			continue
		}
		s.t.Cleanup(func() { assert.NoError(s.t, node.Close()) })
		on := func(port uint16) string { return "127.0.25." + strconv.Itoa(i+1) + ":" + strconv.Itoa(int(port)) }
		s.portOf(node.ListenRDMA(device, on(s.env.rdmaPort)))
		s.portOf(node.ListenTCP(on(s.env.tcpPort)))
		s.portOf(node.ListenTCP(on(s.env.mountPort)))
	}
}

func pathsOf(client *nfs.Client) []rpc.PathStats {
	return client.Transport().(rpc.PathReporter).Paths()
}

func TestMountUsesTheAddressesThatServeTheExport(t *testing.T) {
	for _, proto := range []string{"rdma", "tcp"} {
		s, nodes, stranger := newSite(t), server.NewCluster(server.Config{}, server.Config{}), server.New(server.Config{})
		s.fleet(nil, nodes[0], stranger, nodes[1])
		o, err := ParseOptions(proto + ",remoteports=127.0.25.1-127.0.25.4,localports=127.0.25.101~127.0.25.102,nconnect=8")
		require.NoError(t, err)
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		require.NoError(t, err)
		defer log.Close()
		o.Logger = slog.New(slog.NewTextHandler(log, nil))
		client, err := s.mount("127.0.25.1:/export", o) // Nothing listens at the source's own address.
		require.NoError(t, err)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			paths := pathsOf(client)
			assert.Equal(t, []int{0, 2, 0, 2}, []int{paths[0].Live, paths[1].Live, paths[2].Live, paths[3].Live})
			text, _ := os.ReadFile(log.Name())
			assert.Regexp(t, `path down.*127.0.25.1:\d+ from 127.0.25.101.*refused`, string(text))
			assert.Regexp(t, `path left out.*127.0.25.3:.*refuses the export's handle`, string(text))
		}, time.Minute, 10*time.Millisecond)

		s.writeFile(client, "content")
		for range 8 {
			got, err := fs.ReadFile(client.FS(), "file")
			require.NoError(t, err)
			assert.Equal(t, "content", string(got))
		}
		assert.Zero(t, stranger.Stats().NFS["LOOKUP"])
		assert.Positive(t, min(nodes[0].Stats().NFS["LOOKUP"], nodes[1].Stats().NFS["LOOKUP"]))
		require.NoError(t, client.Close())
	}
}

func TestConnectionsComeFromTheLocalAddresses(t *testing.T) {
	for _, proto := range []Proto{RDMA, TCP} {
		s, from := newSite(t), make(chan string, 2)
		port := s.rawPort(func(c net.Conn) {
			from <- netip.MustParseAddrPort(c.RemoteAddr().String()).Addr().String()
			_, _ = c.Write([]byte("SSH-2.0-Some_Other_Server_1.0\r\n"))
		})
		_, err := s.env.dial(t.Context(), "server", nfsNull,
			&Options{Proto: proto, Port: int(port), LocalPorts: addresses("127.0.25.101 127.0.25.102")})
		requireFailure(t, err, StageConnect, "from 127.0.25.101 (none of the 2 paths works)")
		assert.ElementsMatch(t, []string{"127.0.25.101", "127.0.25.102"}, []string{<-from, <-from})
	}
}

func TestRemotePortsDNSTakesEachAddressOfTheName(t *testing.T) {
	s := newSite(t)
	s.fleet(server.NewCluster(server.Config{}, server.Config{})...)
	s.env.lookup = func(context.Context, string) ([]net.IPAddr, error) {
		return []net.IPAddr{{IP: net.IPv4(127, 0, 25, 2)}, {IP: net.IPv4(127, 0, 25, 1)}, {IP: net.IPv4(127, 0, 25, 2)}}, nil
	}
	assert.Len(t, pathsOf(s.mustMount("cluster:/export", "remoteports=dns")), 2)
	assert.Len(t, pathsOf(s.mustMount("cluster:/export", "")), 1)
}

func TestSilentMountServiceDoesNotHoldUpTheOthers(t *testing.T) {
	s := newSite(t)
	s.env.stageLimit, s.env.mountPort = time.Hour, s.silentPort()
	s.fleet(server.New(server.Config{}))
	s.writeFile(s.mustMount("server:/export", "remoteports=127.0.25.1"), "content")
}

func TestMountFailsIfNoAddressServesTheExport(t *testing.T) {
	s := newSite(t)
	s.fleet(nil, server.New(server.Config{}))
	_, err := s.mount("server:/export", Options{RemotePorts: addresses("127.0.25.1 127.0.25.2"), MountHost: "server"})
	requireFailure(t, err, StageNFS, "127.0.25.2:", "none of the 2 paths", "refuses the export's handle", "same server")
	assert.ErrorIs(t, err, syscall.ESTALE)
	s.requireNoConnections()
}

func TestVersionRefusedOverRDMANamesTheServersThatDoSo(t *testing.T) {
	s := newSite(t)
	_, err := s.env.dial(t.Context(), "server", rpc.Procedure{Program: nfs3.Program, Version: 9}, &Options{})
	requireFailure(t, err, StageConnect, "NFS_RDMA_Protocol_Versions", "ONTAP only from 9.15.1")
	assert.NotErrorIs(t, err, verbs.ErrRejected)
}
