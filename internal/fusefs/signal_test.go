//go:build fuse && linux

package fusefs

import (
	"bytes"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// longPause is a pause of the server that outlasts the time for which a request ignores signals.
const longPause = 1300 * time.Millisecond

// pauseAt holds the reply to the next call of a procedure. await returns once the call has come.
func (s *site) pauseAt(procedure string) (await, resume func()) {
	release := make(chan struct{})
	rule := s.Inject(harness.HoldReply(release), harness.Trigger{Procedure: procedure})
	return func() { require.True(s.t, rule.Await(1)) }, func() { close(release) }
}

// signalDuringPause signals a thread while its call waits for the server, and returns the result of the call.
func (s *site) signalDuringPause(procedure string, call func() error) error {
	await, resume := s.pauseAt(procedure)
	thread, result := make(chan int, 1), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		result <- call()
	}()
	await()
	require.NoError(s.t, unix.Tgkill(os.Getpid(), <-thread, unix.SIGURG))
	time.Sleep(longPause)
	resume()
	return <-result
}

func TestHandledSignalDoesNotFailACall(t *testing.T) {
	for procedure, call := range map[string]func(s *site) error{
		"FSSTAT": func(s *site) error { return unix.Statfs(s.dir, new(unix.Statfs_t)) },
		"MKDIR":  func(s *site) error { return unix.Mkdir(s.path("d"), 0o755) },
		"CREATE": func(s *site) error { return unix.Mknod(s.path("f"), 0o644, 0) },
	} {
		t.Run(procedure, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cached())
			assert.NoError(t, s.signalDuringPause(procedure, func() error { return call(s) }))
		})
	}
}

func TestSignalledAppendIsStoredOnce(t *testing.T) {
	for name, flag := range map[string]int{
		"O_DSYNC": os.O_WRONLY | unix.O_DSYNC, "O_SYNC": os.O_RDWR | unix.O_SYNC, "O_DIRECT": os.O_WRONLY | unix.O_DIRECT,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := twoMounts(t, cached())
			a.write("log", "one ")
			fd := int(a.open("log", os.O_APPEND|flag).Fd())
			require.NoError(t, a.signalDuringPause("WRITE", func() error {
				_, err := unix.Write(fd, []byte("two"))
				return err
			}))
			assert.Equal(t, "one two", b.read("log"))
		})
	}
}

func TestOnlyAFatalSignalEndsAWaitingProgram(t *testing.T) {
	for _, fatal := range []syscall.Signal{unix.SIGTERM, unix.SIGKILL} {
		t.Run(fatal.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cached())
			await, resume := s.pauseAt("MKDIR")
			defer resume()
			mkdir := exec.Command("mkdir", s.path("d"))
			require.NoError(t, mkdir.Start())
			await()
			// These use up the one interrupt that the kernel sends for a request.
			require.NoError(t, mkdir.Process.Signal(unix.SIGSTOP))
			time.Sleep(longPause)
			require.NoError(t, mkdir.Process.Signal(unix.SIGCONT))
			time.Sleep(longPause / 4)
			require.NoError(t, mkdir.Process.Signal(fatal))
			assert.EqualError(t, mkdir.Wait(), "signal: "+fatal.String())
		})
	}
}

func TestDataOfAKilledWriterArrivesWithNothingLogged(t *testing.T) {
	var log bytes.Buffer
	config := cached()
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	a := newSite(t, config)
	await, resume := a.pauseAt("WRITE")
	writer := exec.Command("sh", "-c", `echo text >"$0"`, a.path("f"))
	require.NoError(t, writer.Start())
	await()
	require.NoError(t, writer.Process.Kill())
	require.EqualError(t, writer.Wait(), "signal: killed")

	time.Sleep(longPause / 4) // The kernel sends the release in its own time, and would drop it at the unmount.
	require.NoError(t, unix.Unmount(a.dir, 0))
	time.Sleep(longPause)
	resume()
	a.server.Wait()
	assert.Equal(t, "text\n", mountOn(t, a.Harness, cached()).read("f"))
	assert.Empty(t, log.String())
}

func TestKillEndsAChmodThatWaitsForAnothersRead(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("f", "text")
	f := b.open("f", os.O_RDWR)
	await, resume := b.pauseAt("READ")
	data, read := make([]byte, 4), make(chan error)
	go func() {
		_, err := f.ReadAt(data, 0)
		read <- err
	}()
	await()
	chmod := exec.Command("chmod", "600", b.path("f"))
	require.NoError(t, chmod.Start())
	time.Sleep(longPause / 4)
	require.NoError(t, chmod.Process.Kill())
	assert.EqualError(t, chmod.Wait(), "signal: killed")
	resume()
	require.NoError(t, <-read)
	assert.Equal(t, "text", string(data))
}
