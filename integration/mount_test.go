//go:build fuse

package integration

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// These tests need root and /dev/fuse.

const nobody = 65534

// failure runs a command that must fail, and returns its status and all that it printed.
func failure(t *testing.T, cmd *exec.Cmd) (status int, said string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit, string(out))
	return exit.ExitCode(), string(out)
}

func command(t *testing.T, args ...string) *exec.Cmd {
	return exec.CommandContext(fixture.Context(t), fixture.Command(t), args...)
}

// commandBeside returns a copy of the command that every user can run.
func commandBeside(t *testing.T, m *fixture.MountPoint) string {
	path := filepath.Join(filepath.Dir(m.Dir), "nfsrdma-mount")
	fixture.Output(t, "install", fixture.Command(t), path)
	return path
}

func catOnServer(t *testing.T, served fixture.Served, name string) []byte {
	return []byte(fixture.Output(t, fixture.Command(t), "cat", served.Source+"/"+name, "-o", served.Options()))
}

func TestPastedOptionsMount(t *testing.T) {
	served := fixture.Serve(t)
	for _, pasted := range []string{
		"async,vers=3,rsize=1048576,wsize=1048576,rdma,port=20049",
		"rw,intr,hard,nolock,rdma,port=20049,vers=3",
		"defaults,nofail,_netdev,noauto,x-systemd.automount,proto=rdma",
	} {
		m := fixture.MountFUSE(t, served.Source, pasted+","+served.Options()) // The later port wins.
		require.NoError(t, os.WriteFile(m.Path("file"), []byte(pasted), 0o644))
		assert.Equal(t, pasted, string(catOnServer(t, served, "file")))
		m.Unmount()
	}
	assert.Contains(t, fixture.Refusal(t, fixture.NewMountPoint(t).Args(served.Source, served.Options("vers=4.0"))...),
		`"vers=4.0": not supported`)
}

func TestTypoMountsOnlyIfSloppy(t *testing.T) {
	served, m := fixture.Serve(t), fixture.NewMountPoint(t)
	args := m.Args(served.Source, served.Options("rszie=4096"), "-n")
	assert.Contains(t, fixture.Refusal(t, args...), "did you mean rsize?")
	fixture.Output(t, fixture.Command(t), append(args, "-s", "-f")...)
	assert.Empty(t, m.Entry())
	fixture.Output(t, fixture.Command(t), append(args, "-s")...)
	assert.NotEmpty(t, m.Entry())
}

// The root package tests the wording of every stage. Here it has to come back from another process.
func TestFailedMountReturnsTheRealError(t *testing.T) {
	served, m := fixture.Serve(t), fixture.NewMountPoint(t)
	for want, args := range map[string][]string{
		"MOUNT 127.0.0.1:" + served.MountPort + `: .*exports "/export"`: m.Args("127.0.0.1:/nowhere", served.Options()),
		"connect 127.0.0.1:" + served.TCPPort + ": .*; ":                m.Args(served.Source, served.Options("port="+served.TCPPort)),
		"NFS 127.0.0.1:" + served.RDMAPort + ": .*missing":              m.Args(served.Source+"/missing", served.Options()),
		"cannot open the log": m.Args(served.Source, served.Options("logfile="+m.Path("no/log"))),
	} {
		for _, flag := range []string{"-n", "--foreground"} {
			status, said := failure(t, command(t, append(args, flag)...))
			assert.Equal(t, 32, status, said)
			assert.Regexp(t, "^nfsrdma-mount: .*"+want+".*\n$", said)
			assert.Empty(t, m.Entry())
		}
	}
}

func TestMountFlagsReachTheKernel(t *testing.T) {
	served := fixture.Serve(t)
	for options, want := range map[string]string{
		"defaults":             "rw,nosuid,nodev,relatime,",
		"ro,noexec":            "ro,nosuid,nodev,noexec,relatime,",
		"suid,dev,allow_other": "rw,relatime,.*allow_other",
	} {
		m := fixture.MountFUSE(t, served.Source, served.Options(options))
		assert.Regexp(t, "^"+served.Source+` \S+ fuse.nfsrdma `+want, m.Entry())
	}
}

func TestReadOnlyMountAndFullDiskGiveTheUsualErrno(t *testing.T) {
	served := fixture.Serve(t, "--size", "1M")
	readOnly := fixture.MountFUSE(t, served.Source, served.Options("ro"))
	assert.ErrorIs(t, os.WriteFile(readOnly.Path("file"), nil, 0o644), syscall.EROFS)
	m := fixture.MountFUSE(t, served.Source, served.Options())
	assert.ErrorIs(t, os.WriteFile(m.Path("file"), make([]byte, 3*fixture.MiB), 0o644), syscall.ENOSPC)
}

func TestOptionsSayWhetherAnotherMountSeesALock(t *testing.T) {
	served := fixture.Serve(t)
	other := fixture.MountFUSE(t, served.Source, served.Options("vers=4"))
	for options, want := range map[string]error{
		"vers=3": nil, "vers=4,nolock": nil, "vers=4,local_lock=flock": nil,
		"vers=4,local_lock=posix": syscall.EWOULDBLOCK, "lock,local_lock=all": syscall.EWOULDBLOCK,
	} {
		t.Run(strings.ReplaceAll(options, ",", "+"), func(t *testing.T) {
			one := fixture.MountFUSE(t, served.Source, served.Options(options)) // The test's name goes into logfile=.
			lock := func(m *fixture.MountPoint) error {
				file, err := os.OpenFile(m.Path(options), os.O_CREATE|os.O_RDWR, 0o644)
				require.NoError(t, err)
				t.Cleanup(func() { assert.NoError(t, file.Close()) })
				return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
			}
			require.NoError(t, lock(one))
			assert.ErrorIs(t, lock(one), syscall.EWOULDBLOCK)
			assert.Equal(t, want, lock(other))
		})
	}
}

func TestStatsCountWhatMoved(t *testing.T) {
	served := fixture.Serve(t)
	for _, mode := range fixture.Modes {
		m := fixture.MountFUSE(t, served.Source, served.Options("memreg="+mode.String()))
		require.NoError(t, os.WriteFile(m.Path("file"), fixture.Data(0, fixture.MiB), 0o644))
		stats := m.Stats()
		assert.Equal(t, mode, stats.Transport.Mode)
		assert.NotZero(t, stats.Transport.ReadChunks)
		assert.Equal(t, uint64(fixture.MiB), stats.Transport.DirectBytes+stats.Transport.CopiedBytes)
		assert.Positive(t, procedure(stats, "WRITE").MeanLatency)
		assert.Regexp(t, `(?s)Device +soft.*Mode +`+mode.String()+`.*Thresholds.*Credits.*0 reconnects.*Chunks.*`+
			`Registrations.*Invalidations.*copied.*\nWRITE +[1-9]`, fixture.Output(t, fixture.Command(t), "stats", m.Dir))
	}
	m := fixture.MountFUSE(t, served.Source, served.Options("proto=tcp,port="+served.TCPPort))
	assert.Nil(t, m.Stats().Transport)
	assert.Regexp(t, `(?s)Transport +tcp.*FSINFO +1 `, fixture.Output(t, fixture.Command(t), "stats", m.Dir))
}

func procedure(stats fixture.MountStats, name string) nfs.ProcStats {
	for _, p := range stats.Procedures {
		if p.Name == name {
			return p
		}
	}
	return nfs.ProcStats{}
}

func TestOtherUsersNeedAllowOtherAndGetNoStats(t *testing.T) {
	served := fixture.Serve(t)
	private := fixture.MountFUSE(t, served.Source, served.Options())
	shared := fixture.MountFUSE(t, served.Source, served.Options("allow_other"))
	require.NoError(t, errors.Join(os.Mkdir(shared.Path("tmp"), 0o777), os.Chmod(shared.Path("tmp"), 0o777)))
	asNobody := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(fixture.Context(t), program, args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return cmd
	}

	require.Error(t, asNobody("touch", private.Path("tmp/refused")).Run())
	_, err := os.Stat(shared.Path("tmp/refused"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, asNobody("touch", shared.Path("tmp/file")).Run())
	assert.Equal(t, "65534\n", private.Shell("stat -c %u tmp/file"))
	_, said := failure(t, asNobody(commandBeside(t, shared), "stats", shared.Dir))
	assert.Contains(t, said, "only the mount's owner and root")
}
