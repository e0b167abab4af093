//go:build interop && linux

package interop

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/locker"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

// TestLocks runs its parts side by side, since one of them mostly waits for a lease to run out.
func TestLocks(t *testing.T) {
	linux := lab.Open(t)
	program := buildLocker(t, linux)
	linux.AwaitGraceEnd()
	for name, test := range map[string]func(*testing.T, *lab.Lab, string, lockerProgram){
		"Conflicts": testConflicts, "CutOff": testCutOff, "SQLite": testSQLite,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			linux := lab.Open(t)
			dir := linux.TempDir(lab.Mem)
			t.Cleanup(func() { assert.Empty(t, stateIn(linux, dir), "state outlasts its client") })
			test(t, linux, dir, program)
		})
	}
}

func testConflicts(t *testing.T, linux *lab.Lab, dir string, program lockerProgram) {
	linux.Run("cd " + dir + " && touch fcntl ofd flock library kept")
	kernel, theirs := linux.MountByKernel(dir), program.inGuest(t, linux)
	m := mountLinux(t, linux, dir, setup{nfs.Version42, reg.FRMR})
	ours := program.onHost(t)
	for _, kind := range []locker.Kind{locker.Fcntl, locker.OFD, locker.Flock} {
		t.Run(string(kind), func(t *testing.T) {
			name := string(kind)
			checkConflicts(t, openIn(t, ours, m.Path(name), kind), openIn(t, theirs, kernel+"/"+name, kind), kind != locker.Flock)
		})
	}
	client := fixture.Mount(t, linux.Source(dir), setup{nfs.Version41, reg.Register}.options())
	t.Run("library", func(t *testing.T) {
		checkConflicts(t, openInLibrary(t, client, "library"), openIn(t, theirs, kernel+"/library", locker.Fcntl), true)
	})

	require.NoError(t, openInLibrary(t, client, "kept").TryLock(exclusive))
	require.Contains(t, stateIn(linux, dir), "type: lock")
	require.NoError(t, client.Close())
	assert.NoError(t, openIn(t, theirs, kernel+"/kept", locker.Fcntl).TryLock(exclusive), "a lock outlasts its client")
}

// checkConflicts has each of two opens of an empty file hold locks against the other. It closes both.
func checkConflicts(t *testing.T, ours, theirs lockable, ranges bool) {
	for turn, pair := range [][2]lockable{{ours, theirs}, {theirs, ours}} {
		holder, other := pair[0], pair[1]
		require.NoError(t, holder.TryLock(shared))
		require.ErrorIs(t, other.TryLock(exclusive), syscall.EAGAIN)
		require.NoError(t, other.TryLock(shared))
		require.NoError(t, errors.Join(holder.Unlock(0, 0), other.Unlock(0, 0)))
		if ranges {
			checkRanges(t, holder, other)
		}
		checkHandOver(t, holder, other, fmt.Sprint("turn ", turn), func() error { return holder.Unlock(0, 0) })
	}
	checkHandOver(t, ours, theirs, "closed", ours.Close)
	require.NoError(t, theirs.Close())
}

func checkRanges(t *testing.T, holder, other lockable) {
	const far = 1 << 40
	require.NoError(t, holder.TryLock(nfs.Lock{Offset: 10, Length: 30, Exclusive: true}))
	require.NoError(t, holder.Unlock(20, 10))
	require.NoError(t, holder.TryLock(nfs.Lock{Offset: far}))
	for offset, want := range map[int64]nfs.Lock{
		9: {}, 19: {Offset: 10, Length: 10, Exclusive: true}, 20: {}, 30: {Offset: 30, Length: 10, Exclusive: true}, 2 * far: {Offset: far},
	} {
		probe := nfs.Lock{Offset: offset, Length: 1, Exclusive: true}
		held, found, err := other.TestLock(probe)
		require.NoError(t, err)
		assert.Equal(t, want, held, "at %d", offset)
		if found {
			require.ErrorIs(t, other.TryLock(probe), syscall.EAGAIN, "at %d", offset)
		} else {
			require.NoError(t, other.TryLock(probe), "at %d", offset)
		}
	}
	require.NoError(t, errors.Join(holder.Unlock(0, 0), other.Unlock(0, 0)))
}

// checkHandOver shows that release wakes a waiter, which then sees what the holder wrote, whatever it had cached.
func checkHandOver(t *testing.T, holder, waiter lockable, text string, release func() error) {
	get(t, waiter)
	require.NoError(t, holder.TryLock(exclusive))
	require.ErrorIs(t, waiter.TryLock(shared), syscall.EAGAIN)
	granted := make(chan error, 1)
	go func() { granted <- waiter.Lock(exclusive) }()
	put(t, holder, text)
	select {
	case err := <-granted:
		require.FailNow(t, "the waiter did not wait", "%v", err)
	case <-time.After(300 * time.Millisecond):
	}
	require.NoError(t, release())
	released := time.Now()
	require.NoError(t, <-granted)
	t.Logf("%s: the waiter had the lock after %v", text, time.Since(released).Round(time.Millisecond))
	assert.Equal(t, text, get(t, waiter))
	require.NoError(t, waiter.Unlock(0, 0))
}

func testCutOff(t *testing.T, linux *lab.Lab, dir string, program lockerProgram) {
	const before, stale, theirs = "before", "stale!", "theirs"
	linux.Run("cd " + dir + " && touch library library-queued mount mount-queued")
	kernel, thief := linux.MountByKernel(dir), program.inGuest(t, linux)
	link, port := startRelay(t, linux, lab.RDMAPort, relay.Config{})
	client := fixture.Mount(t, linux.Source(dir), fixture.Options(t, "vers=4.2,"+port))
	m := fixture.MountFUSE(t, linux.Source(dir), "vers=4.2,"+port)
	holders := map[string]lockable{
		"library": openInLibrary(t, client, "library"), "library-queued": openInLibrary(t, client, "library-queued"),
		"mount":        openIn(t, program.onHost(t), m.Path("mount"), locker.Fcntl),
		"mount-queued": openIn(t, program.onHost(t), m.Path("mount-queued"), locker.Flock),
	}
	for _, f := range holders {
		require.NoError(t, f.TryLock(exclusive))
		put(t, f, before)
		require.NoError(t, f.Sync())
	}
	put(t, holders["library-queued"], stale)
	put(t, holders["mount-queued"], stale)

	require.NoError(t, link.Set(relay.Cut))
	want := map[string]string{}
	for name := range holders {
		openIn(t, thief, kernel+"/"+name, locker.Fcntl)
		// The server tells no waiter that a lease has run out, and the kernel's client asks again only after 30 s.
		require.Eventually(t, func() bool { return thief.TryLock(exclusive) == nil }, 2*time.Minute, 100*time.Millisecond)
		require.Equal(t, before, get(t, thief), "%s: the queued data left before the cut", name)
		put(t, thief, theirs)
		require.NoError(t, thief.Close())
		want[name] = fixture.Sum([]byte(theirs))
	}
	require.NoError(t, link.Set(relay.Working))

	for name, f := range holders {
		_, err := f.WriteAt([]byte(stale), 0)
		require.ErrorIs(t, err, syscall.EIO, name)
		if strings.HasPrefix(name, "library") {
			require.ErrorIs(t, err, nfs.ErrLockLost, name)
		}
		_ = f.Close() // It may report the loss again.
	}
	for _, f := range []lockable{
		openInLibrary(t, client, "library-queued"), openIn(t, program.onHost(t), m.Path("mount-queued"), locker.Fcntl),
	} {
		require.NoError(t, f.TryLock(exclusive), "a new open starts afresh")
		assert.Equal(t, theirs, get(t, f))
		require.NoError(t, f.Close())
	}
	require.NoError(t, client.Close())
	m.Unmount()
	assert.Equal(t, want, linux.Sums(dir))
}

// Each transaction reads what the last one wrote, and spreads over several pages.
func testSQLite(t *testing.T, linux *lab.Lab, dir string, _ lockerProgram) {
	const each = 15
	const transaction = `BEGIN IMMEDIATE; UPDATE counter SET n = n + 1;
		INSERT INTO log SELECT n, %d, randomblob(5000) FROM counter; COMMIT; SELECT count(*) FROM log;
		.shell sleep 0.05
	`
	mounts := []*fixture.MountPoint{
		mountLinux(t, linux, dir, setup{nfs.Version42, reg.FRMR}), mountLinux(t, linux, dir, setup{nfs.Version41, reg.Register}),
	}
	assert.Equal(t, "delete\n", fixture.Output(t, "sqlite3", mounts[0].Path("db"), `PRAGMA journal_mode = DELETE;
		CREATE TABLE counter (n); INSERT INTO counter VALUES (0); CREATE TABLE log (n UNIQUE, writer, filler)`))
	var writers sync.WaitGroup
	for i, m := range mounts {
		writers.Go(func() {
			sqlite := exec.CommandContext(fixture.Context(t), "sqlite3", "-bail", "-cmd", ".timeout 120000", m.Path("db"))
			sqlite.Stdin = strings.NewReader(strings.Repeat(strings.ReplaceAll(fmt.Sprintf(transaction, i), "\t", ""), each))
			out, err := sqlite.CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
	writers.Wait()

	// The copy comes by version 3, so it owes nothing to the caches of those mounts.
	db := t.TempDir() + "/db"
	fixture.Output(t, fixture.Command(t), "cp", "-o", "vers=3", linux.Source(dir+"/db"), db)
	assert.Equal(t, fmt.Sprintf("ok\n%d|%[1]d|%d\n", 2*each, each), fixture.Output(t, "sqlite3", db,
		"PRAGMA integrity_check; SELECT (SELECT n FROM counter), count(*), sum(writer) FROM log"))
	order := strings.TrimSpace(fixture.Output(t, "sqlite3", db, "SELECT group_concat(writer, '') FROM (SELECT writer FROM log ORDER BY n)"))
	t.Log("the writers came in the order", order)
}
