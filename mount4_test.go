package nfsrdma

import (
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const bothMinors = server.Version41 | server.Version42

func TestVersionIsChosenByTheOptionAndTheServer(t *testing.T) {
	for name, c := range map[string]struct {
		server  server.Config
		options string
		want    nfs.Version
	}{
		"3 comes first":       {want: nfs.Version3},
		"3 is refused":        {server: server.Config{Versions: bothMinors}, want: nfs.Version42},
		"there is no MOUNT":   {server: server.Config{NoMount: true}, want: nfs.Version42},
		"there is only 4.1":   {server: server.Config{Versions: server.Version41}, want: nfs.Version41},
		"4 is the highest":    {options: "vers=4", want: nfs.Version42},
		"4.1 is named":        {options: "vers=4.1", want: nfs.Version41},
		"there is one credit": {options: "vers=4.2,credits=1", want: nfs.Version42},
		"several connections": {options: "vers=4.2,nconnect=3", want: nfs.Version42},
		"sec=none":            {options: "vers=4.2,sec=none", want: nfs.Version42},
	} {
		for _, proto := range []string{"rdma", "tcp"} {
			t.Run(name+"/"+proto, func(t *testing.T) {
				s := newSiteWith(t, c.server)
				client := s.mustMount("server:/export", proto+","+c.options)
				assert.Equal(t, c.want, client.Version())
				s.writeFile(client, "content")
				require.NoError(t, client.Close())
				assert.Zero(t, s.server.Stats().Clients)
				s.requireNoConnections()
			})
		}
	}
}

func TestVersion4IsTakenIfMountIsClosedOrSilent(t *testing.T) {
	for _, port := range []func(*site) uint16{(*site).closedPort, (*site).silentPort} {
		s := newSite(t)
		s.env.mountPort, s.env.stageLimit = port(s), time.Second
		assert.Equal(t, nfs.Version42, s.mustMount("server:/export", "").Version())
	}
}

func TestVersion4AsksNeitherPortmapNorMount(t *testing.T) {
	s := newSite(t)
	s.env.portmapPort = s.rawPort(func(net.Conn) { t.Error("portmap or MOUNT was dialled") })
	s.env.mountPort = s.env.portmapPort
	s.mustMount("server:/export", "vers=4,proto=tcp")
}

func TestRefusalByMountDoesNotLeadToVersion4(t *testing.T) {
	s := newSite(t)
	s.script(&script{list: []string{"/export"}})
	_, err := s.mount("server:/export", Options{})
	requireFailure(t, err, StageMount, "permission denied")
	assert.Zero(t, s.server.Stats().Compounds)
}

func TestFailureNamesTheVersionOrThePath(t *testing.T) {
	only := func(v server.Versions) server.Config { return server.Config{Versions: v} }
	for name, c := range map[string]struct {
		server        server.Config
		path, options string
		stage         Stage
		parts         []string
	}{
		"3 is named":   {only(bothMinors), "/export", "vers=3", StageConnect, []string{"version turned on"}},
		"4 is named":   {only(server.Version3), "/export", "vers=4", StageConnect, []string{"has version 4 turned on"}},
		"4.2 is named": {only(server.Version41), "/export", "vers=4.2", StageNFS, []string{"does not speak version 4.2"}},
		"no MOUNT and no 4": {
			server.Config{Versions: server.Version3, NoMount: true}, "/export", "", StageMount,
			[]string{"mountport=", "no version in common"},
		},
		"missing path": {only(0), "/export/a/b", "vers=4", StageNFS, []string{"/export/a/b", "a directory that exists", "fsid=0"}},
		"missing path, and no MOUNT": {
			server.Config{NoMount: true}, "/elsewhere", "", StageNFS, []string{"/elsewhere", "version 3 failed first: MOUNT"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSiteWith(t, c.server)
			o, err := ParseOptions(c.options)
			require.NoError(t, err)
			_, err = s.mount("server:"+c.path, o)
			t.Log(err)
			requireFailure(t, err, c.stage, c.parts...)
			assert.Zero(t, s.server.Stats().Clients)
			s.requireNoConnections()
		})
	}
}

func TestVersion4FindsTheExportAndFollowsLinksFromTheServersRoot(t *testing.T) {
	s, o := newSite(t), Options{Version: nfs.Version4}
	top := s.mustMount("server:/export", "vers=4")
	require.NoError(t, top.MkdirAll(t.Context(), "a/b", 0o755))
	require.NoError(t, top.WriteFile(t.Context(), "a/b/file", []byte("content"), 0o644))
	for name, text := range map[string]string{"absolute": "/export/a/b", "up": "../export/a/b/..", "loop": "loop"} {
		require.NoError(t, top.Symlink(t.Context(), text, name))
	}
	for source, want := range map[string]string{
		"": ".", "/a/b/": "a/b/", "/a/missing/c": "a/missing/c", "/absolute": "absolute", "/absolute/file": "a/b/file", "/up/b": "a/b",
	} {
		client, rest, err := s.run(mounter{options: o}, "server:/export"+source)
		require.NoError(t, err, source)
		assert.Equal(t, want, rest, source)
		assert.Equal(t, top.Handles().Root(), client.Handles().Root(), source)
	}
	got, err := fs.ReadFile(s.mustMount("server:/export/absolute", "vers=4").FS(), "file")
	require.NoError(t, err)
	assert.Equal(t, "content", string(got))

	_, _, err = s.run(mounter{options: o}, "server:/export/loop/file")
	require.ErrorIs(t, err, syscall.ELOOP)
	_, err = s.mount("server:/export/a/b/file", o)
	require.ErrorIs(t, err, syscall.ENOTDIR)
}

func TestVersion4LeavesOutTheAddressesOfAnotherServer(t *testing.T) {
	for _, proto := range []string{"rdma", "tcp"} {
		s, named, stranger := newSite(t), server.New(server.Config{}), server.New(server.Config{})
		s.fleet(stranger, named, named)
		o, err := ParseOptions(proto + ",vers=4,remoteports=127.0.25.1-127.0.25.3")
		require.NoError(t, err)
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		require.NoError(t, err)
		defer log.Close()
		o.Logger = slog.New(slog.NewTextHandler(log, nil))
		client, err := s.mount("127.0.25.3:/export", o)
		require.NoError(t, err)
		s.writeFile(client, "content")
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			paths := pathsOf(client)
			assert.Equal(t, []int{0, 1, 1}, []int{paths[0].Live, paths[1].Live, paths[2].Live})
			text, _ := os.ReadFile(log.Name())
			assert.Regexp(t, `path left out.*127.0.25.1:.*another server`, string(text))
		}, 20*time.Second, 10*time.Millisecond)
		assert.Zero(t, stranger.Stats().Operations["SEQUENCE"])
		require.NoError(t, client.Close())
	}
}

func TestMinorVersionIsRefusedByNameWithSeveralAddresses(t *testing.T) {
	s, node := newSite(t), server.New(server.Config{Versions: server.Version42})
	s.fleet(node, node)
	_, err := s.mount("server:/export", Options{Version: nfs.Version41, RemotePorts: addresses("127.0.25.1 127.0.25.2")})
	requireFailure(t, err, StageNFS, "does not speak version 4.1")
}
