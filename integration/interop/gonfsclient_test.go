//go:build interop

package interop

import (
	"bytes"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gonfs "github.com/willscott/go-nfs-client/nfs"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/gonfsclient"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// bridgeRole tells a copy of this program to be the library's "user", or else the bridge to call as a stranger.
const bridgeRole = "NFSRDMA_TEST_BRIDGE_ROLE"

// The library runs in a process of its own, so that the goroutine that it leaks is excused there and nowhere else.
func TestGoNFSClientCopiesToLinuxOverRDMA(t *testing.T) {
	switch role := os.Getenv(bridgeRole); role {
	case "":
		playBridgeRole(t, "user")
	case "user":
		forEachMode(t, copyThroughBridge)
		goleak.VerifyNone(t, goleak.IgnoreAnyFunction("github.com/willscott/go-nfs-client/nfs.(*Target).cleanupCache"))
		if !t.Failed() {
			os.Exit(0)
		}
	default:
		callAsStranger(t, role)
	}
}

func playBridgeRole(t *testing.T, role string) {
	test, _, _ := strings.Cut(t.Name(), "/")
	child := exec.CommandContext(fixture.Context(t), os.Args[0], "-test.v", "-test.run=^"+test+"$")
	child.Env = append(os.Environ(), bridgeRole+"="+role)
	out, err := child.CombinedOutput()
	t.Logf("%s", out)
	require.NoError(t, err)
	require.Contains(t, string(out), "=== RUN")
}

func callAsStranger(t *testing.T, address string) {
	conn, err := net.Dial("tcp4", address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	mark, null := []byte{0x80, 0, 0, 40}, rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}
	_, _ = conn.Write(rpc.AppendCall(mark, null, rpc.Credential{})) // The bridge may have hung up already.
	got, err := io.ReadAll(conn)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Empty(t, got)
}

func copyThroughBridge(t *testing.T, linux *lab.Lab, dir string, mode reg.Mode) {
	local := fixture.SourceTree(t, "container")
	require.NoError(t, os.WriteFile(filepath.Join(local, "large"), fixture.Data(1, 8*fixture.MiB+3), 0o644))
	volume, err := gonfsclient.Mount(fixture.Context(t), linux.Source(dir), nfsrdma.Options{MemReg: mode})
	require.NoError(t, err)
	defer func() { assert.NoError(t, volume.Close()) }()

	playBridgeRole(t, volume.BridgeAddr().String())
	require.NoError(t, putTree(volume.Target, os.DirFS(local)))
	want, got := fixture.Sums(t, local), map[string]string{}
	assert.Equal(t, want, linux.Sums(dir))
	sumTree(t, volume.Target, ".", got)
	assert.Equal(t, want, got)

	target := strings.Repeat("a/", 2047) + "z"
	require.NoError(t, volume.Symlink(target, "link"))
	assert.Equal(t, target, linux.Run("readlink "+dir+"/link"))
	link, err := volume.Open("link")
	require.NoError(t, err)
	read, err := link.Readlink()
	require.NoError(t, err)
	assert.Equal(t, target, read)

	stats := fixture.Stats(t, volume.Transport())
	t.Logf("%+v", stats)
	assert.Equal(t, mode, stats.Mode)
	assert.GreaterOrEqual(t, stats.ReadChunks, uint64(8))
	assert.GreaterOrEqual(t, stats.WriteChunks, uint64(8))
	assert.NotZero(t, stats.ReplyChunks)
	assert.Greater(t, stats.DirectBytes, uint64(16*fixture.MiB))
}

func putTree(target *gonfs.Target, tree fs.FS) error {
	return fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			_, err := target.Mkdir(name, 0o755)
			return err
		}
		data, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := target.OpenFile(name, 0o644)
		if err != nil {
			return err
		}
		if _, err := file.Write(data); err != nil {
			return err
		}
		return file.Close()
	})
}

func sumTree(t *testing.T, target *gonfs.Target, dir string, sums map[string]string) {
	entries, err := target.ReadDirPlus(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.IsDir() {
			sumTree(t, target, name, sums)
			continue
		}
		file, err := target.Open(name)
		require.NoError(t, err)
		data := bytes.NewBuffer(make([]byte, 0, entry.Size()+bytes.MinRead))
		_, err = data.ReadFrom(file)
		require.NoError(t, err)
		sums[name] = fixture.Sum(data.Bytes())
	}
}
