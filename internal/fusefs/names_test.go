//go:build fuse && linux

package fusefs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func (s *site) list(dir string) []string {
	s.t.Helper()
	f := s.open(dir, os.O_RDONLY)
	defer f.Close()
	names, err := f.Readdirnames(0)
	require.NoError(s.t, err)
	slices.Sort(names)
	return names
}

// awaitNames waits until the server's root holds just these names. The kernel tells of a close in its own time.
func (s *site) awaitNames(want ...string) {
	s.t.Helper()
	assert.EventuallyWithT(s.t, func(t *assert.CollectT) {
		entries, err := s.Client().ReadDir(context.Background(), ".")
		require.NoError(t, err)
		var names []string
		for _, e := range entries {
			names = append(names, e.Name())
		}
		assert.Equal(t, want, names)
	}, 10*time.Second, time.Millisecond)
}

// fill makes a directory of files behind the mount's back.
func (s *site) fill(dir string, count int) (names []string) {
	h, ctx := s.Client().Handles(), s.t.Context()
	made, err := h.Mkdir(ctx, nfs.Name{Dir: h.Root(), Base: dir}, 0o755)
	require.NoError(s.t, err)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		name := fmt.Sprintf("file%06d", i)
		names = append(names, name)
		group.Go(func() error {
			_, err := h.Create(ctx, nfs.Name{Dir: made.Handle, Base: name}, 0o644)
			return err
		})
	}
	require.NoError(s.t, group.Wait())
	return names
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	for name, c := range map[string]struct {
		take func(s *site) error
		left []string
	}{
		"unlink":             {func(s *site) error { return os.Remove(s.path("d/f")) }, []string{"d", "new"}},
		"rename over":        {func(s *site) error { return os.Rename(s.path("new"), s.path("d/f")) }, []string{"d"}},
		"with its directory": {func(s *site) error { return os.RemoveAll(s.path("d")) }, []string{"new"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, cached())
			require.NoError(t, os.Mkdir(s.path("d"), 0o755))
			s.write("d/f", "old")
			s.write("new", "new")
			f := s.open("d/f", os.O_RDWR)
			require.NoError(t, c.take(s))
			assert.Equal(t, c.left, s.list("."))

			_, err := f.WriteAt([]byte("er"), 3)
			require.NoError(t, err)
			data, err := io.ReadAll(f)
			require.NoError(t, err)
			assert.Equal(t, "older", string(data))
			require.NoError(t, f.Close())
			for _, name := range c.left {
				require.NoError(t, os.RemoveAll(s.path(name)))
			}
			s.awaitNames()
		})
	}
}

func TestDirectoryCanBeRemovedRightAfterItsFileIsClosed(t *testing.T) {
	s := newSite(t, cached())
	for range 200 {
		require.NoError(t, os.Mkdir(s.path("d"), 0o755))
		s.write("d/f", "")
		require.NoError(t, syscall.Unlink(s.path("d/f")))
		require.NoError(t, syscall.Rmdir(s.path("d")))
	}
	s.awaitNames()
}

func TestInodeNumbersAreSharedByLinksAndOutliveTheMount(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("f", "text")
	a.write("other", "text")
	require.NoError(t, os.Link(a.path("f"), a.path("g")))
	assert.EqualValues(t, 2, a.stat("f").Nlink)
	assert.Equal(t, a.stat("f").Ino, b.stat("g").Ino)
	assert.NotEqual(t, a.stat("f").Ino, b.stat("other").Ino)
	require.NoError(t, os.Remove(a.path("f")))
	assert.EqualValues(t, 1, a.stat("g").Nlink)
}

func TestSpecialFilesKeepTheirTypeAndObeyTheUmask(t *testing.T) {
	a, b := twoMounts(t, cached())
	defer syscall.Umask(syscall.Umask(0o027))
	for _, kind := range []uint32{unix.S_IFREG, unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK} {
		name, dev := fmt.Sprint(kind), uint64(0)
		if kind == unix.S_IFCHR || kind == unix.S_IFBLK {
			dev = unix.Mkdev(300, 70000)
		}
		require.NoError(t, unix.Mknod(a.path(name), kind|0o666, int(dev)))
		assert.Equal(t, kind|0o640, b.stat(name).Mode)
		assert.Equal(t, dev, b.stat(name).Rdev)
	}
	require.NoError(t, os.Mkdir(a.path("d"), 0o777))
	assert.EqualValues(t, unix.S_IFDIR|0o750, b.stat("d").Mode)
}

func TestListingSuppliesAttributes(t *testing.T) {
	s := newSite(t, cached())
	names := s.fill("d", 500)
	assert.Equal(t, names, s.list("d"))
	assert.Empty(t, s.calls(func() {
		for _, name := range names {
			s.stat("d/" + name)
		}
	}))
}

func TestSeekdirReturnsToAnEntryDespiteHugeCookies(t *testing.T) {
	h := harness.New(t, harness.Config{Parallel: true})
	link := &hugeCookies{Transport: h.Transport()}
	client, err := nfs.NewClient(t.Context(), link, h.Client().Handles().Root(),
		nfs.Config{Credential: h.Client().Credential(t.Context())})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	s := mountClient(t, h, client, cached())
	assert.Equal(t, s.fill("d", 1500), s.list("d"))
	assert.Positive(t, link.resumed.Load())
	assert.Zero(t, link.refused.Load())

	dir := s.open("d", os.O_RDONLY)
	next := func() (names []string) {
		buf := make([]byte, 512)
		n, err := unix.Getdents(int(dir.Fd()), buf)
		require.NoError(t, err)
		_, _, names = unix.ParseDirent(buf[:n], -1, nil)
		return names
	}
	runs := map[int64][]string{}
	for len(runs) < 1500 {
		at, err := dir.Seek(0, io.SeekCurrent)
		require.NoError(t, err)
		if runs[at] = next(); len(runs[at]) == 0 {
			break
		}
	}
	delete(runs, 0)
	require.Greater(t, len(runs), 50)
	for at, want := range runs {
		_, err := dir.Seek(at, io.SeekStart)
		require.NoError(t, err)
		got := next() // It can be longer, where the first reading stopped at the end of a page.
		assert.Equal(t, want, got[:min(len(got), len(want))])
	}
}

func TestMemoryReturnsAfterAWalk(t *testing.T) {
	const dirs, files = 200, 1000
	s := newSite(t, cached())
	for i := range dirs {
		s.fill(fmt.Sprint(i), files)
	}
	heap := func() int64 {
		runtime.GC()
		runtime.GC() // The second empties the pools.
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	nodes := func() int {
		s.server.fs.mu.Lock()
		defer s.server.fs.mu.Unlock()
		return len(s.server.fs.nodes.Map())
	}
	before := heap()
	for i := range dirs {
		for _, name := range s.list(fmt.Sprint(i)) {
			s.stat(fmt.Sprint(i, "/", name))
		}
	}
	require.Greater(t, nodes(), dirs*files/2)
	peak := heap()

	// A remount drops the kernel's unused names and inodes of this mount alone.
	require.NoError(t, unix.Mount("", s.dir, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, ""))
	require.Eventually(t, func() bool { return nodes() == 1 }, time.Minute, 10*time.Millisecond)
	after := heap()
	t.Logf("heap in KiB: %d before, %d after the walk, %d in the end", before>>10, peak>>10, after>>10)
	assert.Less(t, after-before, int64(6<<20)) // Each idle reader of the device holds 1 MiB.
}

func TestChangedDirectoryDropsItsNames(t *testing.T) {
	a, b := twoMounts(t, cached())
	require.NoError(t, os.Mkdir(a.path("kept"), 0o755))
	a.write("log", "old")
	require.NoError(t, os.Link(a.path("log"), a.path("link")))
	b.read("link")
	b.read("log")
	b.write("temporary", "")
	require.NoError(t, os.Rename(b.path("temporary"), b.path("moved")))
	kept := b.open("kept", os.O_RDONLY)

	require.NoError(t, errors.Join(
		os.Rename(a.path("log"), a.path("log.1")), os.Remove(a.path("link")), os.Remove(a.path("moved"))))
	require.Equal(t, []string{"kept", "log.1"}, b.list("."))
	for _, name := range []string{"log", "link", "moved"} {
		assert.NoFileExists(t, b.path(name))
	}
	path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", kept.Fd()))
	require.NoError(t, err)
	assert.Equal(t, b.path("kept"), path, "a name that still holds stays in place")
}

func TestRenameOverAnOpenFileUndoesNothingThatRan(t *testing.T) {
	soft := nfsrdma.Options{Soft: true, Retransmits: new(0), Timeout: 500 * time.Millisecond}
	for name, c := range map[string]struct {
		options nfsrdma.Options
		fault   harness.Fault
	}{
		"no reply": {soft, harness.DropReply()},
		"refusal of the resend": {nfsrdma.Options{}, harness.Rewrite("no such name", func(r *server.Reply) {
			r.Body = failure(r.Body, nfs3.ErrNoEnt, 4)
		})},
	} {
		t.Run(name, func(t *testing.T) {
			s := mountOn(t, harness.New(t, harness.Config{Parallel: true, Options: c.options}), cached())
			s.write("f", "old")
			s.write("new", "new")
			old := s.open("f", os.O_RDONLY)
			s.refuseNextLink()
			s.Inject(c.fault, harness.Trigger{Procedure: "RENAME", Skip: 1})
			require.Error(t, syscall.Rename(s.path("new"), s.path("f")))
			data, err := s.Client().ReadFile(t.Context(), "f")
			require.NoError(t, err)
			assert.Equal(t, "new", string(data))
			require.NoError(t, old.Close())
			s.awaitNames("f")
		})
	}
}

func TestTimesOutOfRangeAreClamped(t *testing.T) {
	s := newSite(t, cached())
	s.write("f", "")
	for sec, want := range map[int64]int64{-3600: 0, -62135596800: 0, 5e9: math.MaxUint32} {
		require.NoError(t, unix.UtimesNano(s.path("f"), []unix.Timespec{{Sec: sec}, {Sec: sec, Nsec: 5}}))
		assert.Equal(t, syscall.Timespec{Sec: want}, s.stat("f").Atim)
		assert.Equal(t, syscall.Timespec{Sec: want}, s.stat("f").Mtim)
	}
}
