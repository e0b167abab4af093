//go:build guest

package differential

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// pauseLength is long enough for a client to take the server for silent.
const pauseLength = 1500 * time.Millisecond

// A waitingCall is a step that waits for the server, with the steps that come before and after it.
type waitingCall struct {
	name, before, step, after string
	// ran tells from the server's files whether the call has been carried out.
	ran func(*side) bool
}

func created(s *side) bool { return s.exists("new") }

func appended(s *side) bool {
	data, _ := os.ReadFile(path.Join(s.dir, "log"))
	return bytes.Contains(data, []byte("two"))
}

func writing(name, flags string) waitingCall {
	return waitingCall{name, "open f log w,creat," + flags + "; write f one", "write f two",
		"write f three; close f; cat log", appended}
}

var (
	waitingMkdir  = waitingCall{"mkdir", "stat new", "mkdir new 755", "stat new", created}
	waitingCreate = waitingCall{"create", "stat new", "open f new w,creat,excl", "write f data; close f", created}
	waitingRename = waitingCall{"rename", "put old data", "rename old new", "ls .", created}
	waitingFsync  = waitingCall{"fsync", "open f log w,creat,append; write f one; fsync f; write f two", "fsync f",
		"write f three; close f; cat log", appended}
	waitingSync   = writing("sync", "append,sync")
	waitingDsync  = writing("dsync", "append,dsync")
	waitingDirect = writing("direct", "direct")
	waitingRead   = waitingCall{"read", "put log data; open f log r,direct", "pread f 0 4096", "close f",
		func(*side) bool { return true }}
)

func (c waitingCall) run(s *side, meanwhile func(*process)) *process {
	p := s.as(root)
	p.do("%s", c.before)
	p.duringPause(c.step, func() bool { return c.ran(s) }, func() { meanwhile(p) })
	return p
}

// signal sends to the thread that makes the worker's calls.
func (p *process) signal(sig unix.Signal) {
	require.NoError(p.side.t, unix.Tgkill(p.child.Pid, p.child.Pid, sig))
}

func (p *process) signalRepeatedly() {
	for range 5 {
		p.signal(unix.SIGUSR1)
		time.Sleep(pauseLength / 5)
	}
}

func (p *process) isStopped() bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.child.Pid))
	return bytes.Contains(stat, []byte(") T "))
}

func (p *process) kill(sig unix.Signal) {
	p.signal(sig)
	ended := eventually(hangLimit/3, func() bool { return isClosed(p.ended) })
	step := fmt.Sprintf("%s: %s, and %s ends it during the pause", p.name, p.pending, unix.SignalName(sig))
	p.side.prove(p.side.record(step, fmt.Sprint(ended)), "true")
}

func TestHandledSignalDuringPause(t *testing.T) {
	for _, c := range []waitingCall{waitingMkdir, waitingCreate, waitingRename, waitingRead, waitingSync} {
		t.Run(c.name, func(t *testing.T) {
			compare(t, pausable, func(s *side) {
				p := c.run(s, (*process).signalRepeatedly)
				p.finish()
				p.expect("ok", "handled")
				p.do("%s", c.after)
			})
		})
	}
}

func TestSuspensionDuringPause(t *testing.T) {
	for _, c := range []waitingCall{waitingMkdir, waitingFsync, waitingDsync, waitingDirect} {
		t.Run(c.name, func(t *testing.T) {
			compare(t, pausable, func(s *side) {
				p := c.run(s, func(p *process) {
					p.signal(unix.SIGSTOP)
					time.Sleep(pauseLength)
				})
				require.True(t, eventually(hangLimit, p.isStopped), "the worker was not suspended")
				p.signal(unix.SIGCONT)
				p.finish()
				p.do("%s", c.after)
			})
		})
	}
}

func TestFatalSignalDuringPause(t *testing.T) {
	for _, c := range []waitingCall{waitingMkdir, waitingRead} {
		t.Run(c.name, func(t *testing.T) {
			compare(t, pausable, func(s *side) {
				c.run(s, func(p *process) { p.kill(unix.SIGTERM) })
				s.as(root).do("put after data; ls .")
			})
		})
	}
}

// FUSE reports only the first signal that comes during a request.
func TestFatalSignalAfterHandledOne(t *testing.T) {
	compare(t, pausable, func(s *side) {
		waitingMkdir.run(s, func(p *process) {
			p.signalRepeatedly()
			p.kill(unix.SIGKILL)
		})
	})
}

func TestKilledWritersDataArrives(t *testing.T) {
	compare(t, pausable, func(s *side) {
		p := waitingFsync.run(s, func(p *process) {
			p.signal(unix.SIGKILL)
			time.Sleep(pauseLength)
		})
		require.True(t, eventually(hangLimit, func() bool { return isClosed(p.ended) }), "the worker lives on")
		s.as(root).expect("onetwothree", "append log three; cat log")
	})
}

// useUpInodes makes a tmpfs export refuse new files and hard links, until the function that it returns is called.
func (s *side) useUpInodes() func() {
	var fs unix.Statfs_t
	require.NoError(s.t, unix.Statfs(s.setup.export, &fs))
	limit := func(n uint64) {
		require.NoError(s.t, unix.Mount("", s.setup.export, "", unix.MS_REMOUNT, fmt.Sprint("nr_inodes=", n)))
	}
	limit(fs.Files - fs.Ffree)
	return func() { limit(fs.Files) }
}

// renameOverOpenFile has the server refuse hard links, so a client can keep the open file only by renaming it.
// It ends the rename with giveUp, after the server has carried it out and before the reply arrives.
func renameOverOpenFile(t *testing.T, m setup, giveUp func(*process)) {
	compare(t, m, func(s *side) {
		reader, p := s.as(root), s.as(root)
		reader.do("put target old; put source new; open f target r")
		defer s.useUpInodes()()
		p.expect("ENOSPC", "link target probe")
		renamed := func() bool { return !s.exists("source") }
		p.duringPause("rename source target", renamed, func() { giveUp(p) })
		time.Sleep(pauseLength) // A client that undoes the rename gets the time to do so.
		reader.do("close f")
		s.server().expect("new", "cat target")
	})
}

func TestKilledRenameOverOpenFile(t *testing.T) {
	renameOverOpenFile(t, pausable, func(p *process) { p.kill(unix.SIGKILL) })
}

func TestTimedOutRenameOverOpenFile(t *testing.T) {
	onlyOn(t, 3, "the kernel's client of version 4 waits for as long as the connection lasts, even with soft")
	soft := pausable.with("soft,timeo=20,retrans=0")
	renameOverOpenFile(t, soft, func(p *process) { p.side.prove(p.finish(), "EIO") })
}
