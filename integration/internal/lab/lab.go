// Package lab drives the Linux guest that integration/lab/linux-nfs-lab boots. docs/lab.md describes the guest.
package lab

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

// The guest's exports.
const (
	// Mem is a tmpfs that is open to everyone.
	Mem = "/export/mem"
	// Disk is an ext4 file system: what was synced survives [Lab.Crash].
	Disk = "/export/disk"
	// Secure has the default export options: MOUNT needs a reserved port, and root is squashed.
	Secure = "/export/secure"
)

// RDMAPort is where the guest's server listens for iWARP.
const RDMAPort = "20049"

// TCPPort is where it listens for NFS over TCP.
const TCPPort = "2049"

// A Lab is the running guest, as one test sees it. Its methods fail that test on any error.
type Lab struct {
	// Host is the loopback address to which the guest's ports are forwarded.
	Host string

	t      testing.TB
	script string
}

// Open fails the test unless the guest is up. If the test fails later, it logs the end of the guest's console.
func Open(t testing.TB) *Lab {
	t.Helper()
	l := &Lab{t: t, script: filepath.Join(fixture.ModuleRoot(t), "integration", "lab", "linux-nfs-lab")}
	host, err := l.invoke("status")
	require.NoError(t, err, "%s\nuse `%s test`, which boots the guest", host, l.script)
	l.Host = host
	t.Cleanup(func() {
		if t.Failed() {
			l.logConsole()
		}
	})
	return l
}

// logConsole does not ask the guest, which may have crashed.
func (l *Lab) logConsole() {
	const tailLines = 80
	status, _ := l.invoke("status")
	console, err := os.ReadFile(filepath.Join(filepath.Dir(l.must("share")), "console.log"))
	assert.NoError(l.t, err)
	lines := strings.SplitAfter(string(console), "\n")
	l.t.Logf("the guest's status: %s\nits console ends with:\n%s", status, strings.Join(lines[max(len(lines)-tailLines, 0):], ""))
}

// Source returns the SERVER:/PATH name of a path in the guest.
func (l *Lab) Source(guestPath string) string { return l.Host + ":" + guestPath }

// Run runs a shell command in the guest, and returns its output and standard error, without the last newline.
func (l *Lab) Run(command string) string {
	l.t.Helper()
	return l.must("run", command)
}

// Crash cuts the guest's power, and returns once it has booted again.
func (l *Lab) Crash() {
	l.t.Helper()
	l.must("crash")
}

// AwaitGraceEnd waits until the server's grace period is over. When that ends, Linux drops its record of a version 4
// client that first came during it, and that client can reclaim nothing after the next restart.
func (l *Lab) AwaitGraceEnd() {
	l.t.Helper()
	l.Run(AwaitGraceEnd)
}

// AwaitGraceEnd is the shell command of [Lab.AwaitGraceEnd].
const AwaitGraceEnd = "until grep -q Y /proc/fs/nfsd/v4_end_grace; do sleep 0.2; done"

// UseGanesha has nfs-ganesha serve [Disk] until the test ends, in place of the kernel's server. It speaks only version 4
// over TCP.
func (l *Lab) UseGanesha() {
	l.t.Helper()
	l.t.Cleanup(func() { l.must("ganesha", "stop") })
	l.must("ganesha", "start")
}

// TempDir makes a directory in an export, which anyone may write to and which is removed when the test ends.
func (l *Lab) TempDir(export string) string {
	l.t.Helper()
	dir := l.Run(`d=$(mktemp -d -p ` + export + `) && chmod 777 "$d" && echo "$d"`)
	l.t.Cleanup(func() { l.Run("rm -rf " + dir) })
	return dir
}

// Share makes a directory that both sides see, such as for a program to run in the guest, and returns its name on
// each side. It is removed when the test ends.
func (l *Lab) Share() (host, guest string) {
	l.t.Helper()
	host, err := os.MkdirTemp(l.must("share"), "test")
	require.NoError(l.t, err)
	l.t.Cleanup(func() { require.NoError(l.t, os.RemoveAll(host)) })
	require.NoError(l.t, os.Chmod(host, 0o755))
	return host, path.Join("/share", filepath.Base(host))
}

// Sums returns the guest's own SHA-256 of each regular file below dir, in the form of [fixture.Sums].
func (l *Lab) Sums(dir string) map[string]string {
	l.t.Helper()
	sums := map[string]string{}
	for line := range strings.Lines(l.Run("cd " + dir + " && find . -type f -exec sha256sum {} +")) {
		sum, name, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "  ./")
		require.True(l.t, ok, "sha256sum printed %q", line)
		sums[name] = sum
	}
	return sums
}

func (l *Lab) must(args ...string) string {
	l.t.Helper()
	out, err := l.invoke(args...)
	require.NoError(l.t, err, "linux-nfs-lab %q:\n%s", args, out)
	return out
}

// invoke does not use the test's context, which is over before cleanups run. The script bounds its own waits.
func (l *Lab) invoke(args ...string) (string, error) {
	out, err := exec.Command(l.script, args...).CombinedOutput()
	return strings.TrimSuffix(string(out), "\n"), err
}

// The guest's own addresses. They are for programs that run in the guest, and never for the host.
const (
	// RoCE is on rxe0.
	RoCE = "192.0.2.1"
	// IWARP is on siw0.
	IWARP = "10.0.2.15"
)

// Shell commands that stop and start the guest's NFS server. The exports keep their files.
const (
	StopServer  = "rpc.nfsd 0"
	StartServer = "rpc.nfsd --rdma=" + RDMAPort + " --grace-time 10 --lease-time 10 8"
)

// Install runs the go command in the module, with the given additions to its environment, to make a program for the
// guest. It returns the program's path there. The first argument is "build" or "test".
func (l *Lab) Install(env []string, args ...string) string {
	l.t.Helper()
	host, guest := l.Share()
	build := exec.Command("go", append([]string{args[0], "-buildvcs=false", "-o", filepath.Join(host, "program")},
		args[1:]...)...)
	build.Dir, build.Env = fixture.ModuleRoot(l.t), append(os.Environ(), env...)
	out, err := build.CombinedOutput()
	require.NoError(l.t, err, "go %q:\n%s", args, out)
	return path.Join(guest, "program")
}

// Refusal runs a shell command in the guest, which must print one line and exit with status 1, and returns that line.
func (l *Lab) Refusal(command string) string {
	l.t.Helper()
	line, rest, _ := strings.Cut(l.Run(command+"; echo status $?"), "\n")
	l.t.Log(line)
	assert.Equal(l.t, "status 1", rest)
	return line
}

// damageTaints are the kernel's marks for a bad page, an oops, a WARNING and a soft lockup. They outlast the log.
const damageTaints = 1<<5 | 1<<7 | 1<<9 | 1<<14

// CheckKernel fails the test if the guest's kernel has had an oops, a BUG or a WARNING since it booted.
func (l *Lab) CheckKernel() {
	l.t.Helper()
	taints, log, _ := strings.Cut(l.Run("cat /proc/sys/kernel/tainted && dmesg"), "\n")
	require.NotEmpty(l.t, log)
	assert.NotRegexp(l.t, `\b(Oops|BUG|WARNING)\b`, log)
	bits, err := strconv.Atoi(taints)
	require.NoError(l.t, err)
	assert.Zero(l.t, bits&damageTaints, "the kernel is tainted")
}

// RebootIfDamaged keeps damage that the test has reason to expect from failing [Lab.CheckKernel] in later tests.
func (l *Lab) RebootIfDamaged() {
	l.t.Helper()
	bits, err := strconv.Atoi(l.Run("cat /proc/sys/kernel/tainted"))
	require.NoError(l.t, err)
	if bits&damageTaints != 0 {
		l.logConsole()
		l.Crash()
	}
}
