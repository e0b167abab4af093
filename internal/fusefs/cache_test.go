//go:build fuse && linux

package fusefs

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func twoMounts(t *testing.T, config Config) (a, b *site) {
	a = newSite(t, config)
	return a, mountClient(t, a.Harness, a.NewClient(), config)
}

func (s *site) stat(name string) (st syscall.Stat_t) {
	s.t.Helper()
	require.NoError(s.t, syscall.Lstat(s.path(name), &st))
	return st
}

func TestOpenSeesWhatAnotherMountClosed(t *testing.T) {
	a, b := twoMounts(t, cached())
	for _, text := range []string{"first", "other", "a longer one", "less", ""} {
		a.write("f", text)
		assert.Equal(t, text, b.read("f"))
	}
}

func TestRefusedOpenDoesNotVouchForOldPages(t *testing.T) {
	a, b := twoMounts(t, cached())
	publish := func(text string) { // as cp -p does, so that the kernel sees no change for itself
		a.write("f", text)
		require.NoError(t, os.Chtimes(a.path("f"), time.Unix(1e9, 0), time.Unix(1e9, 0)))
	}
	publish("first")
	require.Equal(t, "first", b.read("f"))
	publish("other")
	b.Inject(harness.Rewrite("no rights", func(r *server.Reply) { clear(r.Body[len(r.Body)-4:]) }),
		harness.Trigger{Procedure: "ACCESS"})
	_, err := os.Open(b.path("f"))
	require.ErrorIs(t, err, syscall.EACCES)
	assert.Equal(t, "other", b.read("f"))
}

func TestUnchangedFileIsReadFromThePageCache(t *testing.T) {
	s := newSite(t, cached())
	s.write("f", "text")
	s.read("f")
	s.read("f")
	assert.Equal(t, map[string]uint64{"GETATTR": 1}, s.calls(func() { assert.Equal(t, "text", s.read("f")) }))
	assert.Empty(t, s.calls(func() { s.stat("f") }))
}

func TestNoctoOpensWithoutAsking(t *testing.T) {
	config := cached()
	config.NoCloseToOpen = true
	s := newSite(t, config)
	s.write("f", "text")
	s.read("f")
	assert.Empty(t, s.calls(func() { assert.Equal(t, "text", s.read("f")) }))
}

func TestNoacSeesEachChangeAtOnce(t *testing.T) {
	a, b := twoMounts(t, Config{})
	assert.NoFileExists(t, b.path("f"))
	a.write("f", "1")
	assert.EqualValues(t, 1, b.stat("f").Size)
	a.write("f", "123")
	assert.EqualValues(t, 3, b.stat("f").Size)
	require.NoError(t, os.Remove(a.path("f")))
	assert.NoFileExists(t, b.path("f"))
}

func TestLookupCacheKeepsWhatItIsToldTo(t *testing.T) {
	for mode, want := range map[LookupCache][2]uint64{LookupAll: {0, 0}, LookupPositive: {0, 1}, LookupNone: {1, 1}} {
		config := cached()
		config.LookupCache = mode
		s := newSite(t, config)
		require.NoError(t, os.Mkdir(s.path("there"), 0o755))
		assert.NoFileExists(t, s.path("missing"))
		assert.Equal(t, want, [2]uint64{
			s.calls(func() { s.stat("there") })["LOOKUP"],
			s.calls(func() { assert.NoFileExists(t, s.path("missing")) })["LOOKUP"],
		}, "mode %d", mode)
	}
}

func TestMissingNameEndsWhenItsDirectoryIsSeenToChange(t *testing.T) {
	a, b := twoMounts(t, cached())
	assert.NoFileExists(t, b.path("f"))
	a.write("f", "text")
	b.open(".", os.O_RDONLY)
	assert.Equal(t, "text", b.read("f"))
}

func TestCreateFindsWhatAnotherMountMade(t *testing.T) {
	a, b := twoMounts(t, cached())
	assert.NoFileExists(t, b.path("f"))
	a.write("f", "a long text")
	b.write("f", "short")
	assert.Equal(t, "short", a.read("f"))

	_, err := os.OpenFile(b.path("f"), os.O_CREATE|os.O_EXCL, 0o600)
	require.ErrorIs(t, err, syscall.EEXIST)
	require.NoError(t, os.Remove(a.path("f")))
	b.open("f", os.O_CREATE|os.O_EXCL)
}

func TestStaleHandleIsLookedUpAgainOnce(t *testing.T) {
	for _, perCaller := range []bool{false, true} {
		config := cached()
		config.PerCaller = perCaller
		a, b := twoMounts(t, config)
		for _, text := range []string{"old", "new"} {
			require.NoError(t, os.RemoveAll(a.path("d")))
			require.NoError(t, os.MkdirAll(a.path("d/e"), 0o755))
			a.write("d/e/f", text)
			assert.Equal(t, text, b.read("d/e/f"))
		}
		a.write("g", "text")
		f := b.open("g", os.O_RDONLY)
		require.NoError(t, os.Remove(a.path("g")))
		a.awaitNames("d")
		_, err := f.Read(make([]byte, 4))
		assert.ErrorIs(t, err, syscall.ESTALE)
	}
}

func TestAppendGoesAfterWhatAnotherMountAdded(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("log", "")
	for i, s := range []*site{a, b, a, b} {
		f := s.open("log", []int{os.O_WRONLY, os.O_RDWR}[i/2]|os.O_APPEND)
		for range 2 {
			_, err := f.Write([]byte{'0' + byte(i)})
			require.NoError(t, err)
		}
		require.NoError(t, f.Close())
	}
	assert.Equal(t, "00112233", a.read("log"))
}

func TestUnflushedWritesShowInSizeTimeAndData(t *testing.T) {
	for _, config := range []Config{cached(), {}} {
		s := newSite(t, config)
		writer := s.open("f", os.O_CREATE|os.O_WRONLY)
		reader := s.open("f", os.O_RDONLY)
		require.NoError(t, os.Chtimes(s.path("f"), time.Unix(1, 0), time.Unix(1, 0)))
		for i, text := range []string{"a", "bb", "ccc"} {
			_, err := writer.WriteAt([]byte(text), 0)
			require.NoError(t, err)
			assert.Equal(t, []string{"f"}, s.list("."))
			assert.EqualValues(t, i+1, s.stat("f").Size)
			got := make([]byte, len(text))
			_, err = reader.ReadAt(got, 0)
			require.NoError(t, err)
			assert.Equal(t, text, string(got))
		}
		before := s.stat("f").Mtim
		require.NoError(t, writer.Close())
		assert.Greater(t, before.Sec, int64(1))
		assert.Equal(t, before, s.stat("f").Mtim)
	}
}

func TestWritesCostNoOtherCallUnlessTheyMustBeStable(t *testing.T) {
	sync := cached()
	sync.Sync = true
	for _, c := range []struct {
		config Config
		flag   int
		stable bool
	}{
		{cached(), os.O_WRONLY, false}, {Config{}, os.O_RDWR, false}, {cached(), os.O_WRONLY | os.O_APPEND, false},
		{sync, os.O_WRONLY, true}, {cached(), os.O_WRONLY | os.O_SYNC, true}, {cached(), os.O_RDWR | syscall.O_DSYNC, true},
	} {
		s := newSite(t, c.config)
		f := s.open("f", os.O_CREATE|c.flag)
		calls := s.calls(func() {
			for range 10 {
				_, err := f.WriteString("x")
				require.NoError(t, err)
			}
		})
		assert.Zero(t, calls["GETATTR"]+calls["LOOKUP"]+calls["ACCESS"], "%+v", c)
		assert.Equal(t, c.stable, calls["WRITE"] == 10, "%+v", c)
		if c.stable {
			s.Server.Reboot()
			assert.Equal(t, strings.Repeat("x", 10), s.read("f"))
		}
	}
}

func TestSharedMappingReachesTheServer(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("f", "......")
	// A page fault holds a thread that Go cannot stop, so the mapping is filled by a system call.
	mapping, err := syscall.Mmap(int(a.open("f", os.O_RDWR).Fd()), 0, 6, syscall.PROT_WRITE, syscall.MAP_SHARED)
	require.NoError(t, err)
	defer func() { assert.NoError(t, syscall.Munmap(mapping)) }()
	zero, err := os.Open("/dev/zero")
	require.NoError(t, err)
	defer zero.Close()
	_, err = zero.Read(mapping[:3])
	require.NoError(t, err)
	require.NoError(t, a.server.Unmount())
	assert.Equal(t, "\x00\x00\x00...", b.read("f"))
}
