package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
)

const export = "127.0.0.1:/export"

func TestMain(m *testing.M) {
	syscall.Umask(0o027)
	goleak.VerifyTestMain(m)
}

type outcome struct {
	status         int
	stdout, stderr string
}

func execute(ctx context.Context, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := run(ctx, args, &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// assertFails checks for status 1 and one line of message.
func (o outcome) assertFails(t *testing.T, message string) {
	t.Helper()
	assert.Equal(t, 1, o.status)
	assert.Regexp(t, "^nfsrdma-mount: [^\n]+\n$", o.stderr)
	assert.Contains(t, o.stderr, message)
}

// A rig is a server on free ports, and an empty working directory.
type rig struct {
	t     *testing.T
	ports string
}

func newRig(t *testing.T) rig {
	t.Helper()
	t.Chdir(t.TempDir())
	s, err := embedded.Start(embedded.Config{Host: "127.0.0.1", MaxBytes: 32 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return rig{t, fmt.Sprintf("-oport=%d,mountport=%d", s.RDMA.Port(), s.Mount.Port())}
}

func (r rig) run(args ...string) outcome {
	return execute(r.t.Context(), append([]string{r.ports}, args...)...)
}

// must returns the output of a command that has to succeed in silence.
func (r rig) must(args ...string) string {
	r.t.Helper()
	o := r.run(args...)
	require.Empty(r.t, o.stderr)
	require.Zero(r.t, o.status)
	return o.stdout
}

// upload puts files that hold their own names in the working directory and in the export.
func (r rig) upload(names ...string) {
	r.t.Helper()
	for _, name := range names {
		require.NoError(r.t, os.WriteFile(name, []byte(name), 0o666))
	}
	r.must("cp", "-a", ".", export+"/top")
}

func TestBadInputGetsOneLine(t *testing.T) {
	r := newRig(t)
	r.upload("file")
	for line, message := range map[string]string{
		"":                                   "missing command",
		"pnig":                               "did you mean 'ping'",
		"frobnicate":                         "unknown command",
		"cp file":                            "missing operand",
		"cp -z file copy":                    "cp --help",
		"cp -j 0 file copy":                  "--jobs must be from 1 to 1024",
		"cp -j 1025 file copy":               "--jobs must be from 1 to 1024",
		"cp -j many file copy":               "--jobs",
		"cp --json file copy":                "unknown flag",
		"cp missing " + export:               "cannot stat 'missing': no such file",
		"cp file " + export + "/no/file":     "cannot create '" + export + "/no/file'",
		"version now":                        "extra operand 'now'",
		"ls -o rszie=1 " + export:            "rszie",
		"ls -o memreg=allphysical " + export: "allphysical",
		"ls file":                            "file",
		"ls 127.0.0.1:/elsewhere":            "/elsewhere",
		"ls " + export + "/missing":          "cannot access '" + export + "/missing'",
		"cat " + export + "/top":             "is a directory",
		"ping -c 0 127.0.0.1":                "--count",
		"serve --port 65536":                 "--port",
		"serve --size lots":                  "512M",
		"serve --address=":                   "--address is empty",
		"demo missing":                       "no such file",
		"demo /dev/null":                     "not a file",
		"demo -o proto=tcp":                  "proto=tcp",
		"demo -o device=mlx5_0":              "device=soft",
	} {
		t.Run(line, func(t *testing.T) {
			o := r.run(strings.Fields(line)...)
			o.assertFails(t, message)
			assert.Empty(t, o.stdout)
		})
	}
	r.run("cp", "file", "").assertFails(t, "empty operand")
}

func TestCatJoinsFilesAndGoesOnAfterAnError(t *testing.T) {
	r := newRig(t)
	r.upload("one", "two\x1b")
	o := r.run("cat", export+"/top/one", export+"/top/missing", "nfs://127.0.0.1/export/top/one", export+"/top/two\x1b")
	o.assertFails(t, "missing")
	assert.Equal(t, "oneonetwo\x1b", o.stdout)
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestClosedPipeIsQuietAndOtherWriteErrorsAreNot(t *testing.T) {
	r := newRig(t)
	r.upload("file")
	for _, args := range [][]string{
		{"cat", export + "/top/file"}, {"ls", export}, {"cp", "-v", "file", export}, {"version", "--json"},
	} {
		write := func(err error) outcome {
			var stderr bytes.Buffer
			status := run(t.Context(), append([]string{r.ports}, args...), failingWriter{err}, &stderr)
			return outcome{status: status, stderr: stderr.String()}
		}
		assert.Equal(t, outcome{status: 141}, write(syscall.EPIPE), args)
		write(syscall.ENOSPC).assertFails(t, "standard output: no space")
	}
}

func TestPingReportsTheConnection(t *testing.T) {
	r := newRig(t)
	for _, operand := range []string{"127.0.0.1", "127.0.0.1:", export, "nfs://127.0.0.1"} {
		out := r.must("ping", "-c", "2", operand, "-o", "memreg=register", "-o", "inline=2048")
		assert.Regexp(t, `(?s)127\.0\.0\.1:\d+.*soft.*register.*2048.*[cC]redits.*2 calls`, out)
	}
	var report pingReport
	require.NoError(t, json.Unmarshal([]byte(r.must("ping", "--json", "127.0.0.1")), &report))
	assert.Equal(t, "frmr", report.Mode)
	assert.Positive(t, report.Credits)
	assert.Positive(t, report.Min)
	assert.IsNonDecreasing(t, []float64{report.Min, report.Mean, report.Max})
}

func TestServePrintsACommandThatWorksAndEndsOnASignal(t *testing.T) {
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	stdout, pipe := io.Pipe()
	var stderr bytes.Buffer
	done := make(chan int)
	go func() {
		status := run(ctx, strings.Fields("serve --port 0 --tcp-port 0 --mount-port 0 --size 1M"), pipe, &stderr)
		_ = pipe.Close()
		done <- status
	}()
	lines := bufio.NewScanner(stdout)
	var fields [4][]string
	for i := range fields {
		require.True(t, lines.Scan())
		fields[i] = strings.Fields(lines.Text())
	}
	pasted := fields[3][2:]
	assert.Equal(t, outcome{}, execute(ctx, pasted...))
	ports := pasted[len(pasted)-1]
	execute(ctx, "cp", "/dev/zero", export, "-o", ports).assertFails(t, "no space")
	assert.Equal(t, outcome{}, execute(ctx, "ls", export, "-o", ports))
	_, port, _ := strings.Cut(fields[0][1], ":")
	execute(ctx, "serve", "--port", port).assertFails(t, "in use")

	stop(signalError(syscall.SIGTERM))
	assert.Zero(t, <-done)
	assert.Regexp(t, "^[^\n]*no authentication.*1 MiB only in memory[^\n]*\n$", stderr.String())
	execute(t.Context(), "ping", "127.0.0.1", "-o", ports).assertFails(t, "refused")
}

func TestServeWarnsOfAnAddressThatIsNotLoopback(t *testing.T) {
	for address, source := range map[string]string{"[::]:1": "127.0.0.1:/export", "[fd00::1]:1": "'[fd00::1]:/export'"} {
		var stdout, stderr bytes.Buffer
		a := &app{console: newConsole(&stdout, &stderr, nil)}
		a.announce(&embedded.Server{RDMA: netip.MustParseAddrPort(address)}, 1)
		assert.Contains(t, stderr.String(), "not a loopback address")
		assert.Contains(t, stdout.String(), "ls -l "+source+" -o port=1,")
	}
}

func TestVersionIsAlsoAFlag(t *testing.T) {
	want := execute(t.Context(), "version")
	assert.Equal(t, want, execute(t.Context(), "--version"))
	assert.Equal(t, want, execute(t.Context(), arguments([]string{"/sbin/mount.nfsrdma", "-V"})...))
}

func TestVersionFallsBackOnTheRevision(t *testing.T) {
	assert.Contains(t, execute(t.Context(), "version").stdout, runtime.Version()+" "+runtime.GOOS+"/"+runtime.GOARCH)
	assert.True(t, json.Valid([]byte(execute(t.Context(), "version", "--json").stdout)))
	info := &debug.BuildInfo{Main: debug.Module{Version: "(devel)"}, Settings: []debug.BuildSetting{
		{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "true"},
	}}
	assert.Equal(t, "devel-0123456789ab+dirty", versionOf(info).Version)
	info.Main.Version = "v1.2.3"
	assert.Equal(t, "v1.2.3", versionOf(info).Version)
}
