//go:build fuse && linux

package fusefs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/fusefs/fusetest"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// cached returns a Config under which nothing expires during a test.
func cached() Config {
	return Config{Source: "test:/export", FileMin: time.Hour, FileMax: time.Hour, DirMin: time.Hour, DirMax: time.Hour}
}

// A site is a mount of an embedded server.
type site struct {
	*harness.Harness
	t      testing.TB
	dir    string
	server *Server
}

func newSite(t testing.TB, config Config) *site {
	return mountOn(t, newHarness(t, server.Config{}), config)
}

func newHarness(t testing.TB, config server.Config) *harness.Harness {
	return harness.New(t, harness.Config{Parallel: true, Server: config, Options: nfsrdma.Options{Version: versionFor(t)}})
}

// mountOn adds a mount, which learns of the changes of any other only from the server.
func mountOn(t testing.TB, h *harness.Harness, config Config) *site {
	return mountClient(t, h, h.Client(), config)
}

func mountClient(t testing.TB, h *harness.Harness, client *nfs.Client, config Config) *site {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	server, err := Mount(client, dir, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Unmount()) })
	return &site{h, t, dir, server}
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, text string) {
	s.t.Helper()
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(text), 0o644))
}

func (s *site) read(name string) string {
	s.t.Helper()
	data, err := os.ReadFile(s.path(name))
	require.NoError(s.t, err)
	return string(data)
}

func (s *site) open(name string, flag int) *os.File {
	s.t.Helper()
	f, err := os.OpenFile(s.path(name), flag, 0o644)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { f.Close() })
	return f
}

// calls returns how often the server ran each procedure during do.
func (s *site) calls(do func()) map[string]uint64 {
	before := s.Server.Stats().NFS
	do()
	made := map[string]uint64{}
	for name, n := range s.Server.Stats().NFS {
		if n > before[name] {
			made[name] = n - before[name]
		}
	}
	return made
}

func TestPosixSuite(t *testing.T) {
	perCaller := cached()
	perCaller.PerCaller = true
	for name, config := range map[string]Config{"cached": cached(), "noac": {}, "per caller": perCaller} {
		t.Run(name, func(t *testing.T) { fusetest.Posix(t, newSite(t, config).dir, versionFor(t)) })
	}
}
