//go:build interop

package interop

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

func TestCopyToLinuxAndBack(t *testing.T) {
	sources := map[string]string{
		"tree": fixture.SourceTree(t, "encoding"),
		"file": fixture.TempFile(t, "file", fixture.Data(0, 32*fixture.MiB+1)),
	}
	for name, flags := range map[string][]string{
		"defaults": nil, "register": {"-o", "memreg=register"},
		"4.2": {"-o", "vers=4.2"}, "4.2, register": {"-o", "vers=4.2,memreg=register"},
		"4.1": {"-o", "vers=4.1,nconnect=2"},
	} {
		for kind, source := range sources {
			t.Run(name+"/"+kind, func(t *testing.T) {
				linux := lab.Open(t)
				dir := linux.TempDir(lab.Mem)
				want := fixture.CopyBothWays(t, source, linux.Source(dir), flags...)
				assert.Equal(t, want, linux.Sums(dir))
			})
		}
	}
}

func TestCommandReadsWhatLinuxWrote(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Mem)
	linux.Run("cd " + dir + " && mkdir sub && head -c 1048579 /dev/urandom >sub/noise && ln -s sub/noise link")
	want := linux.Sums(dir)["sub/noise"]

	for _, options := range []string{"proto=rdma", "proto=tcp", "vers=4,proto=rdma", "vers=4,proto=tcp"} {
		run := func(verb, name string) string {
			return fixture.Output(t, fixture.Command(t), verb, linux.Source(dir+name), "-o", options)
		}
		assert.Equal(t, []string{"link", "sub"}, strings.Fields(run("ls", "")), options)
		assert.Equal(t, want, fixture.Sum([]byte(run("cat", "/link"))), options)
	}
}

func TestSecureExportNeedsAReservedPortAndSquashesRoot(t *testing.T) {
	require.Zero(t, os.Geteuid(), "binding a reserved port needs root")
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Secure)
	want := fixture.CopyBothWays(t, fixture.TempFile(t, "file", fixture.Data(0, 8193)), linux.Source(dir))
	assert.Equal(t, want, linux.Sums(dir))
	assert.Equal(t, "65534", linux.Run("stat -c %u "+filepath.Join(dir, "file")))

	message := fixture.Refusal(t, "ls", linux.Source(dir), "-o", "noresvport")
	assert.Contains(t, message, "insecure")
}

func TestMistakesAgainstLinuxGetOneLine(t *testing.T) {
	linux := lab.Open(t)
	assert.Contains(t, fixture.Refusal(t, "ls", linux.Source("/nowhere")), lab.Mem, "it should list the exports")
	assert.Contains(t, fixture.Refusal(t, "cat", linux.Source(lab.Mem+"/missing")), "missing")
	assert.Contains(t, fixture.Refusal(t, "ls", linux.Source(lab.Mem), "-o", "port=2049"),
		net.JoinHostPort(linux.Host, "2049"))
}
