//go:build fuse && linux

package fusefs

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func mounts(t *testing.T) string {
	text, err := os.ReadFile("/proc/mounts")
	require.NoError(t, err)
	return string(text)
}

func TestMountTableShowsSourceTypeAndFlags(t *testing.T) {
	s := newSite(t, cached())
	assert.Contains(t, mounts(t), "test:/export "+s.dir+" fuse.nfsrdma rw,nosuid,nodev,")
	s = mountOn(t, s.Harness, Config{ReadOnly: true, Suid: true, Dev: true, NoExec: true})
	assert.Contains(t, mounts(t), s.dir+" fuse.nfsrdma ro,noexec,")
	assert.ErrorIs(t, os.Mkdir(s.path("d"), 0o755), syscall.EROFS)
}

func TestBadMountPointGivesItsErrno(t *testing.T) {
	s := newSite(t, cached())
	s.write("file", "")
	for name, want := range map[string]error{"missing": syscall.ENOENT, "file": syscall.ENOTDIR} {
		_, err := Mount(s.Client(), s.path(name), Config{})
		assert.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, s.path(name))
	}
}

func TestWaitEndsWithAnUnmountFromOutside(t *testing.T) {
	s := newSite(t, cached())
	require.NoError(t, unix.Unmount(s.dir, 0))
	s.server.Wait()
	assert.NotContains(t, mounts(t), s.dir)
}

func TestUnmountOfABusyMountFlushesAndTidies(t *testing.T) {
	a, b := twoMounts(t, cached())
	_, err := a.open("f", os.O_CREATE|os.O_WRONLY).WriteString("text")
	require.NoError(t, err)
	a.open("unlinked", os.O_CREATE|os.O_WRONLY)
	require.NoError(t, os.Remove(a.path("unlinked")))
	require.NoError(t, a.server.Unmount())
	assert.NotContains(t, mounts(t), a.dir)
	a.Server.Reboot()
	assert.Equal(t, []string{"f"}, b.list("."))
	assert.Equal(t, "text", b.read("f"))
}

func TestFullDiskIsReportedByFsyncAndClose(t *testing.T) {
	s := fullAt64KiB(t)
	f := s.open("f", os.O_CREATE|os.O_WRONLY)
	_, err := f.Write(make([]byte, 128<<10))
	require.NoError(t, err)
	assert.ErrorIs(t, f.Sync(), syscall.ENOSPC)
	_, err = f.Write(make([]byte, 128<<10))
	require.NoError(t, err)
	assert.ErrorIs(t, f.Close(), syscall.ENOSPC)
	var stat unix.Statfs_t
	require.NoError(t, unix.Statfs(s.dir, &stat))
	assert.EqualValues(t, 64<<10, int64(stat.Blocks)*stat.Frsize)
}

func TestReadOnlyExportGivesEROFS(t *testing.T) {
	s := newSite(t, cached())
	s.write("f", "text")
	s.Inject(harness.Rewrite("no rights", func(r *server.Reply) { clear(r.Body[len(r.Body)-4:]) }),
		harness.Trigger{Procedure: "ACCESS"})
	s.Inject(harness.Rewrite("read-only", func(r *server.Reply) { r.Body = failure(r.Body, nfs3.ErrROFS, 2) }),
		harness.Trigger{Procedure: "WRITE"})
	_, err := os.OpenFile(s.path("f"), os.O_WRONLY, 0)
	assert.ErrorIs(t, err, syscall.EROFS)
	assert.Equal(t, "text", s.read("f"))
}

// refuseNextLink makes the server seem to have no hard links.
func (s *site) refuseNextLink() {
	s.Inject(harness.AtServer("no links", func(x *harness.Exchange) {
		reply := x.Run()
		for hidden := range s.server.fs.hiddenNames(func(nfs.Name, *node) bool { return true }) {
			assert.NoError(s.t, s.Client().Handles().Remove(x.Context, hidden))
		}
		reply.Body = failure(reply.Body, nfs3.ErrNotSupp, 3)
		x.Send(reply)
	}), harness.Trigger{Procedure: "LINK"})
}

func TestRenameOverAnOpenFileWorksWithoutHardLinks(t *testing.T) {
	s := newSite(t, cached())
	s.write("f", "old")
	s.write("new", "new")
	f := s.open("f", os.O_RDONLY)
	s.refuseNextLink()
	require.NoError(t, os.Rename(s.path("new"), s.path("f")))
	data, err := io.ReadAll(f)
	require.NoError(t, err)
	assert.Equal(t, "old"+"new", string(data)+s.read("f"))
	require.NoError(t, f.Close())
	s.awaitNames("f")
}

func TestLocksExcludeOtherOpens(t *testing.T) {
	s := newSite(t, cached())
	first, second := s.open("f", os.O_CREATE|os.O_RDWR).Fd(), s.open("f", os.O_RDWR).Fd()
	require.NoError(t, unix.Flock(int(first), unix.LOCK_EX))
	assert.ErrorIs(t, unix.Flock(int(second), unix.LOCK_EX|unix.LOCK_NB), syscall.EAGAIN)
	require.NoError(t, unix.FcntlFlock(first, unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	assert.ErrorIs(t, unix.FcntlFlock(second, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}), syscall.EAGAIN)
}

func TestStatsNeedNoServer(t *testing.T) {
	s := newSite(t, Config{Stats: func() []byte { return []byte("figures") }})
	require.NoError(t, os.Mkdir(s.path("d"), 0o755))
	assert.Empty(t, s.calls(func() {
		stats, err := ReadStats(s.dir)
		require.NoError(t, err)
		assert.Equal(t, "figures", string(stats))
	}))
	_, err := ReadStats(s.path("d"))
	assert.ErrorContains(t, err, "not the mount point")
}

func TestEachReaderGetsOneWholeReportOfAnySize(t *testing.T) {
	for _, size := range []int{maxAttribute - 1, maxAttribute, 3*maxAttribute + 1} {
		var made atomic.Int32
		s := newSite(t, Config{Stats: func() []byte { return bytes.Repeat([]byte{byte(made.Add(1))}, size) }})
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				if report, err := ReadStats(s.dir); assert.NoError(t, err) && assert.Len(t, report, size) {
					assert.Equal(t, size, bytes.Count(report, report[:1]))
				}
			})
		}
		readers.Wait()
		pager := &s.server.fs.reports
		pager.mu.Lock()
		assert.Empty(t, pager.reports)
		pager.mu.Unlock()
	}
}

// as runs a script in the mount as a user, and returns its output.
func (s *site) as(uid uint32, groups []uint32, script string) string {
	cmd := exec.Command("sh", "-c", `cd "$0" && `+script, s.dir)
	cmd.Env = []string{"LC_ALL=C", "PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: groups}}
	output, _ := cmd.CombinedOutput() // The output says what failed.
	return string(output)
}

func TestNothingCachedForOneUserServesAnother(t *testing.T) {
	const team = 4100
	s := newSite(t, sharedByAll())
	require.Equal(t, "4001 4001\n", s.as(alice, []uint32{team}, `set -e
		mkdir -m 700 private; echo secret >private/f; ln -s f private/link; echo secret >own; chmod 600 own
		echo shared >team; chgrp 4100 team; chmod 640 team; cp /bin/true run; chmod 744 run; stat -c '%u %g' own`))
	for _, script := range []string{
		"cat private/f", "stat private/f", "stat private/missing", "readlink -v private/link", "ls private",
		"cd private 2>/dev/null || echo Permission denied", "cat own", "cat team", "echo >>team", "./run",
		"test -r own || echo Permission denied",
	} {
		require.NotContains(t, s.as(alice, nil, script), "Permission denied", script)
		assert.Contains(t, s.as(bob, nil, script), "Permission denied", script)
	}
	assert.Equal(t, "shared\n\n", s.as(bob, []uint32{team}, "cat team"))
	assert.Contains(t, s.as(bob, nil, "cat team"), "Permission denied")

	assert.Equal(t, "secret\n", s.as(alice, nil, "chmod 755 private")+s.as(bob, nil, "cat private/f"))
	assert.Contains(t, s.as(alice, nil, "chmod 700 private")+s.as(bob, nil, "cat private/f"), "Permission denied")
}

func TestStatsAreOnlyForTheOwnerAndRoot(t *testing.T) {
	s := newSite(t, Config{AllowOther: true, Stats: func() []byte { return []byte("figures") }})
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and its identity with it.
		assert.NoError(t, unix.Setfsuid(4002))
		_, err := ReadStats(s.dir)
		result <- err
	}()
	assert.ErrorContains(t, <-result, "only the mount's owner and root")
}
