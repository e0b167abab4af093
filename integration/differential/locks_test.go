//go:build guest

package differential

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// compareLocks runs a scenario with two processes on the mount and one on the second client. Each has a file open as f.
func compareLocks(t *testing.T, m setup, scenario func(s *side, a, b, other *process)) {
	t.Helper()
	onlyOn(t, 4, "the mount has no locks on the server with version 3")
	compare(t, m, func(s *side) {
		s.server().do("put file 0123456789")
		a, b, other := s.as(root), s.on(s.setup, root, "another process"), s.secondClient(root)
		for _, p := range []*process{a, b, other} {
			p.expect("ok", "open f file rw")
		}
		scenario(s, a, b, other)
	})
}

// startWaiting starts a step that waits for a lock, and gives it the time to be refused.
func (p *process) startWaiting(step string) {
	p.start(step)
	time.Sleep(200 * time.Millisecond)
}

func TestLockRanges(t *testing.T) {
	compareLocks(t, rootOnly, func(_ *side, a, b, other *process) {
		a.do("setlk f ex 0 10; setlk f ex 10 10; setlk f sh 5 3; setlk f un 15 2; setlk f sh 100 0; setlk f un 50 5; getlk f ex 0 0")
		for _, p := range []*process{b, other} {
			p.expect("ex 8 7", "getlk f ex 0 1; getlk f ex 6 1; getlk f sh 6 1; getlk f ex 15 2; ofdgetlk f ex 999 1; getlk f sh 9 1")
			p.expect("EAGAIN", "setlk f sh 5 3; setlk f ex 15 2; setlk f un 15 2; setlk f sh 4 2")
		}
		a.expect("EAGAIN", "setlk f ex 0 20")
		other.expect("sh 5 3", "setlk f un 0 0; getlk f ex 6 1")
		a.expect("EINVAL", "setlk f ex 40 -5; setlk f ex 9223372036854775807 1; setlk f ex 9223372036854775807 2; setlk f ex -1 1")
		other.expect("ex 35 5", "getlk f sh 9223372036854775807 1; getlk f sh 36 1")
	})
}

func TestLocksEndWithTheirOwner(t *testing.T) {
	compareLocks(t, shared, func(_ *side, a, b, other *process) {
		a.do("setlk f ex 0 1; open g file rw; setlk g ex 0 2; ofdsetlk g ex 0 1; ofdsetlk g ex 5 1; ofdsetlk f ex 5 1")
		other.expect("ex 0 2", "getlk f ex 0 1")
		a.do("open h file r; close h")
		other.expect("free", "getlk f ex 0 1")
		a.do("dup g copy; close g")
		other.expect("ex 5 1", "getlk f ex 0 0")
		a.do("close copy")
		other.expect("ok", "setlkw f ex 0 0; setlk f un 0 0")

		b.do("setlk f ex 0 0")
		other.startWaiting("setlkw f ex 0 0")
		b.signal(unix.SIGKILL)
		b.side.prove(other.finish(), "ok")
	})
}

func TestLocksNeedTheRightOpen(t *testing.T) {
	compareLocks(t, rootOnly, func(_ *side, a, _, other *process) {
		a.do("open r file r; open w file w; setlk r ex 0 1; setlk w sh 0 1; flock r ex; flock w sh; getlk r ex 0 0")
		a.expect("ok", "setlk r sh 0 5; setlk w ex 2 1")
		other.expect("ex 2 1", "getlk f ex 0 1; getlk f sh 0 0")
		a.do("setlk r un 0 0; open d . r,directory; flock d ex; setlk d sh 0 0")
		other.expect("ok", "getlk f ex 0 0; open d . r,directory; flock d ex")
	})
}

func TestFlockIsALockOnTheWholeFile(t *testing.T) {
	compareLocks(t, rootOnly, func(_ *side, a, b, other *process) {
		a.do("flock f sh")
		b.expect("EAGAIN", "flock f sh; flock f un; setlk f ex 3 1")
		other.expect("sh 0 0", "flock f ex; getlk f ex 3 1")
		a.do("flock f ex; setlk f sh 0 1; open g file r; close g")
		other.expect("EAGAIN", "flock f sh")
		a.do("flock f sh")
		other.expect("ok", "flock f sh")
		a.expect("EAGAIN", "flock f ex")
		other.do("flock f un; getlk f ex 0 0")
	})
}

func TestLocksKeepCachesCoherent(t *testing.T) {
	compareLocks(t, rootOnly.with("actimeo=600"), func(s *side, a, _, other *process) {
		a.do("pread f 0 20; mmap f 10; load f 0 10")
		other.do("setlk f ex 0 0; pwrite f 0 theirs-and-longer")
		a.startWaiting("setlkw f ex 0 0")
		other.do("setlk f un 0 0")
		a.finish()
		a.expect("theirs-and-longer", "load f 0 10; seekend f; pread f 0 20")
		a.do("pwrite f 0 ours; store f 5 map; setlk f un 0 0")
		s.server().expect("map", "cat file")
	})
}

func TestWaitForALockEndsWithItsProcess(t *testing.T) {
	compareLocks(t, rootOnly, func(s *side, a, b, other *process) {
		other.do("flock f ex")
		a.startWaiting("setlkw f ex 0 0")
		a.kill(unix.SIGTERM)
		b.startWaiting("flockw f sh")
		b.signal(unix.SIGUSR1)
		other.do("flock f un")
		s.prove(b.finish(), "ok")
		other.expect("free", "getlk f sh 0 0")
	})
}

func TestLocalLocks(t *testing.T) {
	compareLocks(t, rootOnly.with("local_lock=flock"), func(s *side, a, b, other *process) {
		a.do("flock f ex")
		b.expect("EAGAIN", "flock f ex")
		other.expect("ex 0 0", "getlk f ex 0 0")
		s.excuse(localLocks)
		a.do("flock f un; setlk f ex 0 0")
		other.expect("ex 0 0", "getlk f ex 0 0")
	})
}

func TestHolderOfALock(t *testing.T) {
	compareLocks(t, rootOnly, func(s *side, a, b, _ *process) {
		a.do("setlk f ex 0 1; ofdsetlk f ex 1 1")
		b.expect("a process", "holder f ex 0 1")
		b.expect("-1", "holder f ex 1 1")
		s.excuse(ofdHolder)
	})
}

func TestCloseWaitsForItsUnlock(t *testing.T) {
	compareLocks(t, pausable, func(s *side, a, _, other *process) {
		a.do("flock f ex")
		a.duringPause("close f", always, func() {
			require.NoError(t, a.results.SetReadDeadline(time.Now().Add(pauseLength)))
			_, err := a.reader.Peek(1)
			s.prove(s.record("close returns before the server has answered", fmt.Sprint(err == nil)), "false")
			s.excuse(lateUnlock)
		})
		a.finish()
		other.expect("ok", "flockw f ex")
	})
}
