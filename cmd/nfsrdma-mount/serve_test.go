package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// A served is a running serve command, and rigs that reach it.
type served struct {
	rdma, tcp rig
	// tcpAddress is that of NFS over TCP.
	tcpAddress string
	stop       func() outcome
}

func startServe(t *testing.T, flags ...string) served {
	t.Helper()
	t.Chdir(t.TempDir())
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(t.Context()))
	stdout, pipe := io.Pipe()
	var stderr bytes.Buffer
	done := make(chan int, 1)
	go func() {
		done <- run(ctx, append(strings.Fields("serve --port 0 --tcp-port 0 --mount-port 0"), flags...), pipe, &stderr)
		_ = pipe.Close()
	}()
	stop := sync.OnceValue(func() outcome {
		cancel(signalError(syscall.SIGTERM))
		status := <-done
		return outcome{status: status, stderr: stderr.String()}
	})
	t.Cleanup(func() { stop() })
	lines := bufio.NewScanner(stdout)
	var ports [4]string
	for i := range ports {
		if !lines.Scan() {
			t.Fatal(stop().stderr)
		}
		_, ports[i], _ = strings.Cut(lines.Text(), ":")
	}
	return served{
		rdma: rig{t, "-oport=" + ports[0] + ",mountport=" + ports[2]}, tcp: rig{t, "-oproto=tcp,port=" + ports[1] + ",mountport=" + ports[2]},
		tcpAddress: "127.0.0.1:" + ports[1], stop: stop,
	}
}

func TestServeNamesWhatIsWrongWithAFault(t *testing.T) {
	for flags, message := range map[string]string{
		"--fault drop":                           "no fault is named 'drop'",
		"--fault=":                               "the form is",
		"--fault fail":                           "fail=STATUS",
		"--fault fail=EWHAT":                     `"fail with EWHAT" cannot happen: the status is none of ACCES`,
		"--fault reboot=1":                       "takes no argument",
		"--fault delay-call=5":                   "such as 50ms",
		"--fault grant=-1":                       "from 0 to 4294967295",
		"--fault flawed-callback=odd":            "none of misordered",
		"--fault reboot,proc=WRIT":               `proc="WRIT" is none of NULL`,
		"--fault reboot,proc=":                   "value is missing",
		"--fault reboot,proc=1.2":                "PROGRAM.VERSION.PROCEDURE",
		"--fault reboot,path=/etc":               "outside /export",
		"--fault reboot,path=../x":               "outside /export",
		"--fault reboot,times=0":                 "or 'always'",
		"--fault reboot,skip=1,skip=2":           "given twice",
		"--fault reboot,drop-call":               "its own --fault",
		"--fault fail=IO,proc=100005.3.1":        "program 100005 is not NFS",
		"--personality bsd":                      "none of ganesha, linux",
		"-o trace=/no/such/file":                 "cannot open the trace",
		"--lease 1500ms":                         "whole seconds",
		"--rate 0.5":                             "need --seed",
		"--seed 1 --rate 0":                      "--rate 0 is not",
		"--seed 1 --draw=":                       "names no fault",
		"--seed 1 --draw reboot,cut-before-cake": "cut-before-cake",
	} {
		execute(t.Context(), strings.Fields("serve --port 0 --tcp-port 0 --mount-port 0 "+flags)...).assertFails(t, message)
	}
}

func TestServeFailsTheCallsOnAPathOverBothTransports(t *testing.T) {
	s := startServe(t, "--fault", `fail=estale,proc=read,"path=top/a,b",times=always`, "--fault", "fail=EACCES,path=/export/top/hidden,times=always")
	s.rdma.upload("file", "a,b")
	for _, r := range []rig{s.rdma, s.tcp} {
		for _, version := range []string{"-overs=3", "-overs=4"} {
			assert.Equal(t, "file", r.must(version, "cat", export+"/top/file"))
			r.run(version, "cat", export+"/top/a,b").assertFails(t, "stale")
			r.run(version, "cat", export+"/top/hidden").assertFails(t, "permission denied")
		}
	}
	o := s.stop()
	assert.Zero(t, o.status, o.stderr)
	assert.Regexp(t, `fault at \S+: fail with ESTALE, at READ with XID 0x`, o.stderr)
}

// Each fault fires over each transport that the list gives it, and over no other. Those that cost a timeout leave the copy
// to be cancelled.
func TestServePlaysEachListedFault(t *testing.T) {
	arguments := map[string]string{
		"STATUS": "JUKEBOX", "TIME": "1ms", "FLAW": "truncated", "CREDITS": "1", "N": "2", "chunk|vers": "chunk", "BYTES": "-4",
	}
	list := execute(t.Context(), "serve", "--list-faults").stdout
	for _, f := range embedded.Faults {
		assert.Contains(t, list, "\n"+f.Usage()+" ")
		rule, err := embedded.ParseRule(strings.TrimSuffix(f.Name+"="+arguments[f.Argument], "=") + ",proc=READ")
		require.NoError(t, err)
		for _, tcp := range []bool{false, true} {
			assert.Equal(t, !tcp || f.Scope != embedded.OnlyRDMA, firesAtARead(t, rule, tcp), "%s, TCP: %v", f.Name, tcp)
		}
	}
}

func firesAtARead(t *testing.T, rule embedded.Rule, tcp bool) bool {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	script := &embedded.Script{Rules: []embedded.Rule{rule}}
	script.Harness.Fired = func(harness.Event) { cancel() }
	s, err := embedded.Start(embedded.Config{Host: "127.0.0.1", Script: script})
	require.NoError(t, err)
	options := nfsrdma.Options{Port: int(s.RDMA.Port()), MountPort: int(s.Mount.Port())}
	if tcp {
		options.Proto, options.Port = nfsrdma.TCP, int(s.TCP.Port())
	}
	if rule.Scope == embedded.OnlyVersion4 {
		options.Version = nfs.Version4
	}
	client, err := nfsrdma.Mount(ctx, export, options)
	require.NoError(t, err)
	_, _ = client.Handles().Read(ctx, client.Handles().Root(), make([]byte, 64<<10), 0)
	_ = client.Close()
	return s.Close() == nil
}

// A reboot as a client leaves keeps it on record, so the next one waits out the grace period.
func TestServeEndsItsGracePeriodWithTheLease(t *testing.T) {
	s := startServe(t, "--lease", "1s", "--fault", "reboot,proc=DESTROY_SESSION")
	s.rdma.upload("file")
	s.rdma.run("-overs=4", "ls", export)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // The default is longer.
	defer cancel()
	assert.Equal(t, "file", execute(ctx, s.rdma.ports, "-overs=4", "cat", export+"/top/file").stdout)
	assert.Zero(t, s.stop().status)
}

func TestServeRepeatsASeed(t *testing.T) {
	fired := func(seed string) []string {
		s := startServe(t, "--seed", seed, "--rate", "0.3", "--draw", "delay-call=1us,delay-reply=1us,duplicate-reply")
		for range 10 {
			s.tcp.must("ls", export)
		}
		return regexp.MustCompile(`: [a-z][^:]*, at [A-Z]+`).FindAllString(s.stop().stderr, -1)
	}
	first := fired("7")
	assert.NotEmpty(t, first)
	assert.Equal(t, first, fired("7"))
	assert.NotEqual(t, first, fired("8"))
}

func TestServeSaysWhatMissesTCPAndWhatNeverFired(t *testing.T) {
	s := startServe(t, "--personality", "rfc5666", "--fault", "grant=1,proc=MKNOD")
	assert.Contains(t, s.rdma.must("ping", "127.0.0.1"), "1024")
	o := s.stop()
	assert.Equal(t, 1, o.status)
	for _, words := range []string{"rfc5666 applies only over RDMA", "grant=1,proc=MKNOD applies only over RDMA", "never fired"} {
		assert.Contains(t, o.stderr, words)
	}
}

func TestServeTracesWhatTheClientDoes(t *testing.T) {
	s := startServe(t, "-o", "trace=server.trace", "--fault", "cut-before-reply,proc=RENAME")
	require.NoError(t, os.WriteFile("file", make([]byte, 100_001), 0o666))
	require.Zero(t, s.rdma.run("cp", "file", export, "-o", "trace=client.trace").status)
	s.rdma.must("cat", export+"/file", "-o", "trace=client.trace")
	s.tcp.run("ls", export+"/missing")
	require.Zero(t, s.stop().status)
	read := func(name string) string {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		return string(text)
	}
	atServer := read("server.trace")
	bulk := regexp.MustCompile(`xid=\S+ proc=NFS3.(WRITE|READ) .* credits=\S+`).FindAllString(read("client.trace"), -1)
	require.GreaterOrEqual(t, len(bulk), 2)
	for _, line := range bulk {
		assert.Contains(t, atServer, line)
	}
	assert.Regexp(t, `RENAME status=FAILED .*sent no reply(.|\n)*RENAME status=OK`, atServer)
	assert.Contains(t, atServer, "LOOKUP status=NFS3ERR_NOENT resends=0")
}

func TestServeReportsBreachesAndNoHabits(t *testing.T) {
	compound := func(ops ...uint32) []byte {
		return xdr.AppendWords(rpc.AppendCall(nil, rpc.Procedure{Program: nfs4.Program, Version: 4, Number: 1}, rpc.Credential{}), ops...)
	}
	getattr := rpc.AppendCall(nil, rpc.Procedure{Program: nfs4.Program, Version: 3, Number: 1}, rpc.Credential{})
	for breach, call := range map[string][]byte{
		"":                             xdr.AppendWords(bytes.Clone(getattr), 0),
		"cannot be decoded (RFC 5531":  getattr,
		"does not begin with SEQUENCE": compound(0, 1, 1, uint32(nfs4.OpPutRootFH)),
		"cannot be decoded (RFC 8881":  compound(0, 1, 1, uint32(nfs4.OpSequence)),
	} {
		s := startServe(t, "--check")
		conn, err := net.Dial("tcp", s.tcpAddress)
		require.NoError(t, err)
		for range 2 { // Neither to open without NULL nor to repeat an XID is a breach.
			_, err = conn.Write(append(record.AppendMark(nil, len(call)), call...))
			require.NoError(t, err)
			var mark uint32
			require.NoError(t, binary.Read(conn, binary.BigEndian, &mark))
			_, err = io.CopyN(io.Discard, conn, int64(mark<<1>>1))
			require.NoError(t, err)
		}
		require.NoError(t, conn.Close())
		o := s.stop()
		assert.Equal(t, breach != "", o.status == 1, o.stderr)
		assert.Equal(t, breach != "", strings.Contains(o.stderr, "breach: "), o.stderr)
		assert.Contains(t, o.stderr, breach)
	}
}

// The harness is linked for its faults. Package testing would bring its flags and its weight along.
func TestCommandDoesNotLinkPackageTesting(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(packages), "/sim/harness\n")
	assert.NotContains(t, strings.Fields(string(packages)), "testing")
}

func TestServeEndsWellOnASignalThatComesWhileItPrintsItsPorts(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	stdout, pipe := io.Pipe()
	go func() {
		_, _ = stdout.Read(make([]byte, 1)) // The write of that line has not returned yet.
		cancel(signalError(syscall.SIGTERM))
		_, _ = io.Copy(io.Discard, stdout)
	}()
	assert.Zero(t, run(ctx, strings.Fields("serve --port 0 --tcp-port 0 --mount-port 0"), pipe, io.Discard))
	assert.NoError(t, pipe.Close())
}
