//go:build fuse

package integration

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

func TestDaemonHoldsNothingOfItsCaller(t *testing.T) {
	served, m := fixture.Serve(t), fixture.NewMountPoint(t)
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer read.Close()
	cmd := command(t, "-v", served.Source, filepath.Base(m.Dir), "-o", served.Options("logfile=log,trace=calls"))
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = filepath.Dir(m.Dir), read, write, write
	cmd.ExtraFiles = []*os.File{nil, nil, write}
	require.NoError(t, cmd.Run())
	require.NoError(t, write.Close())

	pid := m.Stats().PID
	for link, want := range map[string]string{"cwd": "/", "fd/0": os.DevNull, "fd/1": os.DevNull, "fd/2": m.Log} {
		got, err := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, link))
		require.NoError(t, err)
		require.Equal(t, want, got, link)
	}
	session, err := unix.Getsid(pid)
	require.NoError(t, err)
	assert.Equal(t, pid, session)
	deadline, _ := fixture.Context(t).Deadline()
	require.NoError(t, read.SetReadDeadline(deadline))
	said, err := io.ReadAll(read)
	require.NoError(t, err, "the pipe is still open")
	assert.Regexp(t, "^nfsrdma-mount: mounted .*proto=rdma.*memreg=frmr\n$", string(said))

	m.Unmount()
	log, err := os.ReadFile(m.Log)
	require.NoError(t, err)
	assert.Regexp(t, "^time=.*msg=mounted.*\ntime=.*msg=unmounted.*\n$", string(log))
	trace, err := os.ReadFile(filepath.Join(cmd.Dir, "calls"))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)proc=MOUNT.MNT .*proc=MOUNT.UMNT `, string(trace), "a relative path is the caller's to the end")
}

func TestDaemonRefusesToWriteToItsCaller(t *testing.T) {
	served, m := fixture.Serve(t), fixture.NewMountPoint(t)
	for _, option := range []string{"logfile=/dev/stderr", "logfile=/dev/stdout", "trace=/dev/stderr", "trace=-"} {
		assert.Contains(t, fixture.Refusal(t, served.Source, m.Dir, "-o", served.Options(option)), "add --foreground", option)
		assert.Empty(t, m.Entry(), option)
	}
}

func TestSIGTERMFlushesAnOpenFileAndUnmounts(t *testing.T) {
	served, data := fixture.Serve(t), fixture.Data(0, fixture.MiB+5)
	m := fixture.MountFUSE(t, served.Source, served.Options())
	pid := m.Stats().PID
	file, err := os.Create(m.Path("file"))
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(data)
	require.NoError(t, err)

	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	fixture.AwaitExit(t, pid)
	assert.Empty(t, m.Entry())
	assert.Equal(t, fixture.Sum(data), fixture.Sum(catOnServer(t, served, "file")))
}

func TestForegroundEndsWellOnASignal(t *testing.T) {
	served, m := fixture.Serve(t), fixture.NewMountPoint(t)
	_, interrupt := fixture.Start(t, regexp.MustCompile("mounted dir=.*source="), fixture.Command(t),
		served.Source, m.Dir, "--foreground", "-o", served.Options())
	require.NoError(t, os.WriteFile(m.Path("file"), nil, 0o644))
	interrupt()
	assert.Empty(t, m.Entry())
}

func TestSignalWhileMountingLeavesNothing(t *testing.T) {
	silent, err := net.Listen("tcp", anyLoopbackPort)
	require.NoError(t, err)
	defer silent.Close()
	m, port := fixture.NewMountPoint(t), portOf(t, silent.Addr().String())
	cmd := command(t, m.Args("127.0.0.1:/export", "port="+port+",mountport="+port)...)
	require.NoError(t, cmd.Start())
	conn, err := silent.Accept()
	require.NoError(t, err)
	defer conn.Close()
	daemon := strings.TrimSpace(fixture.Output(t, "pgrep", "-P", fmt.Sprint(cmd.Process.Pid)))

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.Error(t, cmd.Wait())
	assert.Equal(t, 143, cmd.ProcessState.ExitCode())
	assert.NoDirExists(t, "/proc/"+daemon)
	assert.Empty(t, m.Entry())
}

func TestMountPointInUseIsExplained(t *testing.T) {
	served := fixture.Serve(t)
	m := fixture.MountFUSE(t, served.Source, served.Options())
	again := m.Args(served.Source, served.Options())
	assert.Contains(t, fixture.Refusal(t, again...), "already mounted")

	pid := m.Stats().PID
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	fixture.AwaitExit(t, pid)
	assert.Contains(t, fixture.Refusal(t, again...), "unmount it first")
	fixture.Output(t, "umount", m.Dir)
}

// Each script hides a part of FUSE, in a mount namespace of its own.
func TestMissingFUSEIsNamed(t *testing.T) {
	served := fixture.Serve(t)
	for want, script := range map[string]string{
		"load the fuse module.*/dev/fuse": `mount -t tmpfs none /dev; mknod /dev/null c 1 3; exec "$@"`,
		"need fusermount3, from the package fuse3": `top=${1%/*}; cp "$(command -v setpriv)" "$top"; chmod 777 "$top"
			mount -t tmpfs none /bin; PATH=/bin exec "$top/setpriv" --reuid=65534 --regid=65534 --clear-groups "$@"`,
	} {
		m := fixture.NewMountPoint(t)
		args := append([]string{"--mount", "sh", "-ec", script, "sh", commandBeside(t, m)},
			m.Args(served.Source, served.Options())...)
		status, said := failure(t, exec.CommandContext(fixture.Context(t), "unshare", args...))
		assert.Equal(t, 32, status)
		assert.Regexp(t, "^nfsrdma-mount: cannot mount on .*"+want+".*\n$", said)
	}
}

// The script has a mount namespace of its own, so the helper is in /sbin for nobody else.
const withHelper = `
	command=$1 source=$2 options=$3 dir=$4/mnt fstab=$4/fstab
	mkdir "$dir" "$4/sbin"
	ln -s "$command" "$4/sbin/mount.nfsrdma"
	mount --bind "$4/sbin" /sbin
	trap 'while umount --lazy "$dir" 2>/dev/null; do :; done' EXIT
	try() { "$@" 2>&1 && echo status 0 || echo status $?; }

	mount -t nfsrdma "$source" "$dir" -o "$options"
	echo written >"$dir/file"
	umount "$dir"

	echo "$source $dir nfsrdma defaults,nofail,_netdev,x-systemd.automount,proto=rdma,ro,$options 0 0" >"$fstab"
	mount -n -T "$fstab" "$dir"
	mount -T "$fstab" -a
	cat "$dir/file"
	findmnt -no FSTYPE,VFS-OPTIONS "$dir"
	umount "$dir"

	try mount -t nfsrdma "$source" "$dir" -o "$options,rszie=1"
	try mount -t nfsrdma "$source/missing" "$dir" -o "$options"
	try mount -f -t nfsrdma "$source" "$dir" -o "$options"
	try findmnt "$dir"
	try mount -s -t nfsrdma "$source" "$dir" -o "$options,rszie=1"
	cat "$dir/file"
`

func TestMountAndFstabUseTheHelper(t *testing.T) {
	served, dir := fixture.Serve(t), t.TempDir()
	out := fixture.Output(t, "unshare", "--mount", "sh", "-ec", withHelper, "sh",
		fixture.Command(t), served.Source, served.Options("logfile="+dir+"/log"), dir)
	assert.Regexp(t, `^written
fuse.nfsrdma +ro,nosuid,nodev,relatime
.*did you mean rsize\?
status 1
.*missing.*
status 32
status 0
status 1
status 0
written
$`, out)
}
