//go:build fuse && linux

package fusefs

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A lockKind is one of the three kinds of lock that a program can take.
type lockKind string

const posixLock, ofdLock, flockLock lockKind = "posix", "ofd", "flock"

func forEachKind(t *testing.T, test func(*testing.T, lockKind)) {
	for _, kind := range []lockKind{posixLock, ofdLock, flockLock} {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}

// set takes or releases a range, which for flock is always the whole file. how is F_RDLCK, F_WRLCK or F_UNLCK.
func (k lockKind) set(f *os.File, how int16, wait bool, start, length int64) error {
	if k == flockLock {
		op := map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[how]
		if !wait {
			op |= unix.LOCK_NB
		}
		return unix.Flock(int(f.Fd()), op)
	}
	command := map[lockKind]int{posixLock: unix.F_SETLK, ofdLock: unix.F_OFD_SETLK}[k]
	if wait {
		command++
	}
	return unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: how, Start: start, Len: length})
}

func (k lockKind) try(f *os.File) error    { return k.set(f, unix.F_WRLCK, false, 0, 0) }
func (k lockKind) wait(f *os.File) error   { return k.set(f, unix.F_WRLCK, true, 0, 0) }
func (k lockKind) unlock(f *os.File) error { return k.set(f, unix.F_UNLCK, false, 0, 0) }

// A locker is another process, which has the file f open and does what lines on its input say.
type locker struct {
	*exec.Cmd
	t       testing.TB
	orders  io.Writer
	answers *bufio.Scanner
}

const lockerVariable = "FUSEFS_TEST_LOCKER"

func TestMain(m *testing.M) {
	if kind := os.Getenv(lockerVariable); kind != "" {
		runLocker(lockKind(kind), os.Args[1])
		return
	}
	m.Run()
}

func runLocker(kind lockKind, path string) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); fmt.Println(err) {
		var verb string
		var a, b int64
		_, _ = fmt.Sscan(orders.Text(), &verb, &a, &b) // The numbers are optional.
		switch verb {
		case "try", "wait":
			err = kind.set(f, unix.F_WRLCK, verb == "wait", a, b)
		case "share":
			err = kind.set(f, unix.F_RDLCK, false, a, b)
		case "unlock":
			err = kind.set(f, unix.F_UNLCK, false, a, b)
		case "append":
			err = appendOrCut(kind, f, int(a))
		case "disturb":
			for ; a > 0; a-- {
				if kind.try(f) == nil {
					err = kind.unlock(f)
				}
				_, _ = os.ReadFile(path) // Only the open matters.
			}
		case "count":
			err = count(kind, f, int(a), b != 0)
		}
	}
}

// count adds to the number in f, under the lock, by read and write or through a mapping.
func count(kind lockKind, f *os.File, times int, mapped bool) (err error) {
	number := make([]byte, 8)
	if mapped {
		number, err = unix.Mmap(int(f.Fd()), 0, len(number), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	for ; times > 0 && err == nil; times-- {
		if err = kind.wait(f); err == nil && !mapped {
			_, err = f.ReadAt(number, 0)
		}
		if binary.BigEndian.PutUint64(number, binary.BigEndian.Uint64(number)+1); err == nil && !mapped {
			_, err = f.WriteAt(number, 0)
		}
		if err == nil {
			err = kind.unlock(f)
		}
	}
	return err
}

// appendOrCut adds a line to f under the lock, at the end that lseek gives, or cuts f short once it has several.
func appendOrCut(kind lockKind, f *os.File, times int) error {
	const line = "line\n"
	for range times {
		if err := kind.wait(f); err != nil {
			return err
		}
		end, seekErr := f.Seek(0, io.SeekEnd)
		info, err := f.Stat()
		switch {
		case seekErr != nil || err != nil:
		case end != info.Size():
			err = fmt.Errorf("lseek gave %d for a file of %d bytes", end, info.Size())
		case end >= int64(3*len(line)):
			err = f.Truncate(0)
		default:
			_, err = f.WriteString(line)
		}
		if err = errors.Join(seekErr, err, kind.unlock(f)); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) locker(kind lockKind) *locker {
	cmd := exec.Command(os.Args[0], s.path("f"))
	cmd.Env, cmd.Stderr = append(os.Environ(), lockerVariable+"="+string(kind)), os.Stderr
	orders, err := cmd.StdinPipe()
	require.NoError(s.t, err)
	answers, err := cmd.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, cmd.Start())
	l := &locker{cmd, s.t, orders, bufio.NewScanner(answers)}
	s.t.Cleanup(l.kill)
	l.do("open")
	return l
}

func (l *locker) kill() {
	_ = l.Process.Kill() // It may have ended already.
	_ = l.Wait()
}

func (l *locker) begin(order string) { fmt.Fprintln(l.orders, order) }

func (l *locker) result() string {
	l.answers.Scan()
	return l.answers.Text()
}

func (l *locker) succeeds() {
	l.t.Helper()
	require.Equal(l.t, "<nil>", l.result())
}

func (l *locker) do(order string) {
	l.t.Helper()
	l.begin(order)
	l.succeeds()
}

func (l *locker) isRefused(order string) {
	l.t.Helper()
	l.begin(order)
	require.Equal(l.t, unix.EAGAIN.Error(), l.result())
}

// awaitWaiters waits until so many requests wait for a lock, on the mount or at the server.
func (s *site) awaitWaiters(want int) {
	s.t.Helper()
	fs := s.server.fs
	require.Eventually(s.t, func() bool {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		waiters, nodes := len(fs.lockWaiters), map[*node]bool{}
		for _, f := range fs.files {
			if !nodes[f.node] {
				nodes[f.node], waiters = true, waiters+len(f.node.locks.attempts)
			}
		}
		return waiters == want
	}, 10*time.Second, time.Millisecond)
}

// rivals returns two sites whose locks conflict, with an empty file f. With version 3 they are the same.
func rivals(t *testing.T) (a, b *site) {
	a = newSite(t, cached())
	if a.write("f", ""); a.server.fs.version4 {
		return a, mountClient(t, a.Harness, a.NewClient(), cached())
	}
	return a, a
}

func TestVersion4LocksPassTheCommonTests(t *testing.T) {
	runAll(t, TestCounterUnderALockIsExact, TestLocksEndWithAKilledHolderAndSkipAKilledWaiter,
		TestSignalEndsTheWaitForALock, TestLockIsFreeAsSoonAsCloseReturns, TestGetlkNamesTheRangeAndItsHolder,
		TestDeadlockIsRefused, TestClosingAnyDescriptorEndsOnlyTheLocksOfTheProcess, TestOwnerUnlocksWhileItWaits)
}

func TestCounterUnderALockIsExact(t *testing.T) {
	const each = 25
	forEachKind(t, func(t *testing.T, kind lockKind) {
		a, b := rivals(t)
		a.write("f", string(make([]byte, 8)))
		lockers := []*locker{a.locker(kind), a.locker(kind), b.locker(kind), b.locker(kind), b.locker(kind)}
		for i, l := range lockers {
			l.begin(fmt.Sprint("count ", each, i%2))
		}
		for _, l := range lockers {
			l.succeeds()
		}
		assert.EqualValues(t, each*len(lockers), binary.BigEndian.Uint64([]byte(a.read("f"))))
	})
}

func TestLocksEndWithAKilledHolderAndSkipAKilledWaiter(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind lockKind) {
		a, b := rivals(t)
		holder, killed, patient := a.locker(kind), b.locker(kind), b.locker(kind)
		holder.do("try")
		patient.isRefused("try")
		killed.begin("wait")
		b.awaitWaiters(1)
		patient.begin("wait")
		b.awaitWaiters(2)
		b.write("other", "Waiters hold up no other request.")
		killed.kill()
		holder.kill()
		patient.succeeds()
		patient.kill()
		require.NoError(t, kind.wait(a.open("f", os.O_RDWR)))
	})
}

func TestSignalEndsTheWaitForALock(t *testing.T) {
	a, b := rivals(t)
	holder, f := a.locker(flockLock), b.open("f", os.O_RDWR)
	holder.do("try")
	// Go's handlers all restart calls, but that of flock(1) does not. The lock would stay with f.
	waiter := exec.Command("flock", "--timeout=0.2", "--conflict-exit-code=7", "3")
	waiter.ExtraFiles = []*os.File{f}
	require.EqualError(t, waiter.Run(), "exit status 7")
	holder.do("unlock")
	holder.do("try")

	thread, result := make(chan int), make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		result <- flockLock.wait(f)
	}()
	id := <-thread
	b.awaitWaiters(1)
	require.NoError(t, unix.Tgkill(os.Getpid(), id, unix.SIGURG))
	holder.do("unlock")
	assert.NoError(t, <-result, "a call that restarts gets the lock")
}

func TestLockIsFreeAsSoonAsCloseReturns(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind lockKind) {
		s, _ := rivals(t)
		rival, early := s.locker(kind), s.open("f", os.O_RDONLY)
		require.NoError(t, kind.set(early, unix.F_RDLCK, false, 0, 0))
		rival.isRefused("try")
		require.NoError(t, early.Close())
		rival.do("try")
		rival.do("unlock")
		for i := range 100 {
			f := s.open("f", os.O_RDWR)
			require.NoError(t, kind.try(f))
			if i%10 == 0 { // The end of the open before, whose id this one may have, has left this lock alone.
				rival.isRefused("try")
			}
			require.NoError(t, f.Close())
			if i%2 == 0 {
				rival.do("try")
				rival.do("unlock")
			}
		}
	})
}

func TestGetlkNamesTheRangeAndItsHolder(t *testing.T) {
	a, b := rivals(t)
	holder := a.locker(posixLock)
	for _, order := range []string{"try 10 10", "try 20 10", "unlock 10 5", "share 100 0"} {
		holder.do(order)
	}
	for _, s := range []*site{a, b} {
		f, pid := s.open("f", os.O_RDONLY), int32(0)
		if s == a {
			pid = int32(holder.Process.Pid)
		}
		for ask, want := range map[unix.Flock_t]unix.Flock_t{
			{Type: unix.F_RDLCK}:             {Type: unix.F_WRLCK, Start: 15, Len: 15, Pid: pid},
			{Type: unix.F_WRLCK, Start: 500}: {Type: unix.F_RDLCK, Start: 100, Pid: pid},
			{Type: unix.F_RDLCK, Start: 30}:  {Type: unix.F_UNLCK, Start: 30},
			{Type: unix.F_WRLCK, Len: 15}:    {Type: unix.F_UNLCK, Len: 15},
		} {
			require.NoError(t, unix.FcntlFlock(f.Fd(), unix.F_GETLK, &ask))
			assert.Equal(t, want, ask)
		}
	}
}

func TestDeadlockIsRefused(t *testing.T) {
	s, _ := rivals(t)
	other, third, f := s.locker(posixLock), s.locker(posixLock), s.open("f", os.O_RDWR)
	other.do("try 0 1")
	third.do("try 1 1")
	require.NoError(t, posixLock.set(f, unix.F_WRLCK, false, 2, 1))
	other.begin("wait 1 1")
	third.begin("wait 2 1")
	s.awaitWaiters(2)
	require.ErrorIs(t, posixLock.set(f, unix.F_WRLCK, true, 0, 1), unix.EDEADLK)
	require.NoError(t, posixLock.unlock(f))
	third.succeeds()
	third.do("unlock")
	other.succeeds()
}

func TestClosingAnyDescriptorEndsOnlyTheLocksOfTheProcess(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind lockKind) {
		a, b := rivals(t)
		rival, f := b.locker(kind), a.open("f", os.O_RDWR)
		require.NoError(t, kind.try(f))
		require.NoError(t, exec.Command("true").Run(), "a child closes its copy")
		rival.isRefused("try")
		if a.read("f"); kind == posixLock {
			rival.do("try")
		} else {
			rival.isRefused("try")
		}
	})
}

func TestOwnerUnlocksWhileItWaits(t *testing.T) {
	a, b := rivals(t)
	rival, f := b.locker(ofdLock), a.open("f", os.O_RDWR)
	rival.do("try 0 1")
	require.NoError(t, ofdLock.set(f, unix.F_WRLCK, false, 1, 1))
	result := make(chan error)
	go func() { result <- ofdLock.set(f, unix.F_WRLCK, true, 0, 1) }()
	a.awaitWaiters(1)
	require.NoError(t, ofdLock.unlock(f))
	rival.do("try 1 1")
	rival.do("unlock")
	require.NoError(t, <-result)
	rival.isRefused("try 0 1")
}

func TestLocalFlockIsApartFromFcntlAndIsGivenUpToConvert(t *testing.T) {
	s, _ := rivals(t)
	f, g := s.open("f", os.O_RDONLY), s.open("f", os.O_RDWR)
	require.NoError(t, flockLock.try(f))
	require.NoError(t, posixLock.try(g))
	for _, each := range []*os.File{f, g} {
		require.NoError(t, flockLock.set(each, unix.F_RDLCK, false, 0, 0))
	}
	require.ErrorIs(t, flockLock.try(f), unix.EAGAIN)
	assert.NoError(t, flockLock.try(g))
}

func TestFirstLocalLockIsLoggedUnlessItWasAskedFor(t *testing.T) {
	for local, want := range map[bool]int{false: 1, true: 0} {
		var log bytes.Buffer
		config := cached()
		config.Logger, config.LocalFlock, config.LocalFcntl = slog.New(slog.NewTextHandler(&log, nil)), local, local
		s := newSite(t, config)
		f := s.open("f", os.O_CREATE|os.O_RDWR)
		require.NoError(t, flockLock.try(f))
		require.NoError(t, posixLock.try(f))
		require.NoError(t, f.Close())
		require.NoError(t, s.server.Unmount())
		assert.Equal(t, want, strings.Count(log.String(), "vers=4"), "%s", &log)
	}
}

func TestVersion4KeepsLocalOnlyTheKindsThatWereAskedFor(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind lockKind) {
		for _, localFlock := range []bool{false, true} {
			config := cached()
			config.LocalFlock, config.LocalFcntl, config.NoCloseToOpen = localFlock, !localFlock, true
			s := mountOn(t, newHarness(t, server.Config{NoDelegations: true}), config)
			s.write("f", "text")
			s.read("f")
			require.NoError(t, kind.set(s.open("f", os.O_RDONLY), unix.F_RDLCK, false, 0, 0))
			assert.Equal(t, localFlock == (kind == flockLock), s.Server.Stats().Locks == 0)
			s.locker(kind).isRefused("try")
		}
	})
}

func TestVersion4FlockIsALockOnTheWholeFile(t *testing.T) {
	a, b := rivals(t)
	assert.ErrorIs(t, flockLock.try(a.open("f", os.O_RDONLY)), unix.EBADF)
	assert.ErrorIs(t, flockLock.set(a.open("f", os.O_WRONLY), unix.F_RDLCK, false, 0, 0), unix.EBADF)
	require.NoError(t, flockLock.try(a.open("f", os.O_WRONLY)))
	for _, s := range []*site{a, b} {
		assert.ErrorIs(t, posixLock.set(s.open("f", os.O_RDWR), unix.F_RDLCK, false, 1<<40, 1), unix.EAGAIN)
	}
}

func TestVersion4LockShowsWhatTheLastHolderAppended(t *testing.T) {
	a, b := rivals(t)
	logs := []*os.File{a.open("f", os.O_RDWR|os.O_APPEND), b.open("f", os.O_WRONLY|os.O_APPEND)}
	reader, want := b.open("f", os.O_RDONLY), ""
	for i := range 6 {
		require.NoError(t, ofdLock.try(logs[i%2]))
		_, err := logs[i%2].WriteString(strconv.Itoa(i))
		require.NoError(t, err)
		require.NoError(t, ofdLock.set(logs[i%2], unix.F_UNLCK, false, 0, 0))
		want += strconv.Itoa(i)

		require.NoError(t, ofdLock.set(reader, unix.F_RDLCK, false, 0, 0))
		assert.Equal(t, want, readAt(t, reader, 0, len(want)))
		require.NoError(t, ofdLock.unlock(reader))
	}
}

func TestVersion4LostLockFailsReadsAndWritesUntilUnlocked(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind lockKind) {
		a, b := rivals(t)
		a.write("f", "first")
		f := a.open("f", os.O_RDWR)
		require.NoError(t, kind.try(f))
		require.Equal(t, "first", readAt(t, f, 0, 5))
		require.Equal(t, 1, a.Server.RevokeLocks())
		b.writeAt("f", "other", 0)
		require.NoError(t, unix.Statfs(a.dir, new(unix.Statfs_t)), "any reply tells of the loss")

		require.EventuallyWithT(t, func(t *assert.CollectT) {
			_, err := f.ReadAt(make([]byte, 5), 0)
			assert.ErrorIs(t, err, unix.EIO)
		}, 10*time.Second, time.Millisecond)
		_, err := f.WriteAt([]byte("stale"), 0)
		require.ErrorIs(t, err, unix.EIO)
		require.NoError(t, kind.unlock(f))
		require.NoError(t, kind.try(f))
		assert.Equal(t, "other", readAt(t, f, 0, 5))
		_, err = f.WriteAt([]byte("again"), 0)
		require.NoError(t, err)
		require.NoError(t, f.Close())
		assert.Equal(t, "again", b.read("f"))
	})
}

func TestVersion4WriteUnderALockThatWasLostUnnoticedFailsAtClose(t *testing.T) {
	a, b := rivals(t)
	f := a.open("f", os.O_RDWR)
	require.NoError(t, posixLock.try(f))
	_, err := f.WriteString("stale")
	require.NoError(t, err)
	require.Positive(t, a.Server.ExpireLeases())
	b.write("f", "other")
	require.NoError(t, posixLock.unlock(f))
	require.ErrorIs(t, f.Close(), unix.EIO)
	assert.Equal(t, "other", a.read("f"))
}

func TestVersion4LockOfAProgramKilledDuringASilenceEnds(t *testing.T) {
	a, b := rivals(t)
	holder := a.locker(posixLock)
	await, resume := a.pauseAt("LOCK")
	holder.begin("try")
	await()
	holder.kill()
	resume()
	assert.NoError(t, posixLock.wait(b.open("f", os.O_RDWR)))
}

func mapAll(t *testing.T, f *os.File, size int) []byte {
	data, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(data)) })
	return data
}

// store changes mapped bytes by a system call. A page fault in Go code could hold up the collector, and so the mount.
func store(t *testing.T, mapped []byte, text string) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	_, err = w.WriteString(text)
	require.NoError(t, err)
	_, err = unix.Read(int(r.Fd()), mapped)
	require.NoError(t, err)
}

func TestVersion4CloseThatEndsALockWritesBackAnotherOpensMapping(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind lockKind) {
		a, b := rivals(t)
		a.write("f", "first")
		mapped, locked, rival := mapAll(t, a.open("f", os.O_RDWR), 5), a.open("f", os.O_RDONLY), b.open("f", os.O_RDWR)
		require.NoError(t, kind.set(locked, unix.F_RDLCK, false, 0, 0))
		store(t, mapped, "other")
		require.NoError(t, locked.Close())
		require.NoError(t, kind.wait(rival))
		assert.Equal(t, "other", readAt(t, rival, 0, 5))
	})
}

func TestVersion4MappedPagesOfALostLockAreNotWritten(t *testing.T) {
	a, b := rivals(t)
	a.write("f", "first")
	mapped, locked := mapAll(t, a.open("f", os.O_RDWR), 5), a.open("f", os.O_RDWR)
	require.NoError(t, ofdLock.try(locked))
	store(t, mapped, "stale")
	require.Equal(t, 1, a.Server.RevokeLocks())
	b.writeAt("f", "other", 0)
	require.NoError(t, unix.Statfs(a.dir, new(unix.Statfs_t)), "any reply tells of the loss")
	require.Eventually(t, func() bool { _, err := locked.ReadAt(make([]byte, 1), 5); return errors.Is(err, unix.EIO) },
		10*time.Second, time.Millisecond)
	require.NoError(t, ofdLock.unlock(locked))
	assert.ErrorIs(t, locked.Sync(), unix.EIO)
	assert.Equal(t, "other", b.read("f"))
}

func TestVersion4UnmountDoesNotWaitForAnUnlock(t *testing.T) {
	s, _ := rivals(t)
	f := s.open("f", os.O_RDWR)
	require.NoError(t, flockLock.try(f))
	await, resume := s.pauseAt("LOCKU")
	defer resume()
	require.NoError(t, f.Close())
	await()
	require.NoError(t, unix.Unmount(s.dir, unix.MNT_DETACH))
	s.server.Wait()
}

func TestVersion4HolderSeesTheLengthWhileOthersOpenAndTry(t *testing.T) {
	a, b := rivals(t)
	var writers []*locker
	for _, s := range []*site{a, b} {
		s.locker(posixLock).begin("disturb 1000000")
		writers = append(writers, s.locker(posixLock), s.locker(posixLock))
	}
	for _, l := range writers {
		l.begin("append 50")
	}
	for _, l := range writers {
		l.succeeds()
	}
}

func TestVersion4LostLockFailsWritesThroughAnotherOpenOfItsProcess(t *testing.T) {
	a, b := rivals(t)
	locked, early, late := a.open("f", os.O_RDWR), a.open("f", os.O_RDWR), a.open("f", os.O_WRONLY)
	require.NoError(t, posixLock.try(locked))
	_, err := early.WriteString("stale")
	require.NoError(t, err)
	require.Positive(t, a.Server.ExpireLeases())
	b.write("f", "other")
	require.ErrorIs(t, early.Sync(), unix.EIO)
	_, err = late.WriteString("stale")
	require.ErrorIs(t, err, unix.EIO)
	assert.Equal(t, "other", b.read("f"))
}
