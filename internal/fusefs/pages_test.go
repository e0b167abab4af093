//go:build fuse && linux

package fusefs

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const page = 4096

func (s *site) writeAt(name, text string, offset int64) {
	s.t.Helper()
	f := s.open(name, os.O_WRONLY|os.O_CREATE)
	_, err := f.WriteAt([]byte(text), offset)
	require.NoError(s.t, err)
	require.NoError(s.t, f.Close())
}

func readAt(t *testing.T, f *os.File, offset int64, size int) string {
	t.Helper()
	buf := make([]byte, size)
	_, err := f.ReadAt(buf, offset)
	require.NoError(t, err)
	return string(buf)
}

func TestOpensThatRaceAllSeeTheChange(t *testing.T) {
	const size, readers = 16 << 20, 6
	a, b := twoMounts(t, cached())
	a.writeAt("f", "00", size-2)
	for version := 1; version <= 20; version++ {
		b.read("f")
		want := fmt.Sprintf("%02d", version)
		a.writeAt("f", want, size-2)
		var group sync.WaitGroup
		for range readers {
			group.Go(func() {
				f, err := os.Open(b.path("f"))
				if assert.NoError(t, err) {
					defer f.Close()
					got := make([]byte, 2)
					_, err = f.ReadAt(got, size-2)
					assert.NoError(t, err)
					assert.Equal(t, want, string(got))
				}
			})
		}
		group.Wait()
	}
}

func TestOpensOfAGrowingFileReadAllThatWasClosed(t *testing.T) {
	const records, readers = 1500, 6
	a, b := twoMounts(t, cached())
	a.write("log", "")
	closed := make(chan int64)
	var group errgroup.Group
	for range readers {
		group.Go(func() (failure error) {
			for want := range closed {
				f, err := os.Open(b.path("log"))
				if err == nil {
					_, err = f.ReadAt(make([]byte, 1), want-1)
					f.Close()
				}
				if err != nil {
					failure = fmt.Errorf("byte %d: %w", want, err)
				}
			}
			return failure
		})
	}
	for size := range int64(records) {
		a.writeAt("log", "x", size)
		closed <- size + 1
		closed <- size + 1
	}
	close(closed)
	assert.NoError(t, group.Wait())
}

// withoutAttributesBefore makes WRITE replies like those of Linux, which do not say what the file was like before.
func withoutAttributesBefore(s *site) {
	s.Inject(harness.Rewrite("no pre-op attributes", func(r *server.Reply) {
		const flagAt, size = 28, 24
		r.Body = append(append(r.Body[:flagAt:flagAt], 0, 0, 0, 0), r.Body[flagAt+4+size:]...)
	}), harness.Trigger{Procedure: "WRITE", Times: harness.Always})
}

// openAndAwaitRelease waits because the kernel sends RELEASE after close has returned. A late one would start the next
// write on its way, and an open whose GETATTR overtakes that WRITE's reply must drop the pages.
func openAndAwaitRelease(s *site, _ *os.File) {
	s.open("db", os.O_WRONLY).Close()
	fs := s.server.fs
	require.Eventually(s.t, func() bool {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		for _, f := range fs.files {
			if f.node.opens > 1 {
				return false
			}
		}
		return true
	}, time.Minute, 100*time.Microsecond)
}

func TestOwnWritesKeepTheOtherPages(t *testing.T) {
	const pages = 64
	for name, between := range map[string]func(s *site, f *os.File){
		"nothing":      func(*site, *os.File) {},
		"fsync":        func(s *site, f *os.File) { require.NoError(s.t, f.Sync()) },
		"stat":         func(s *site, _ *os.File) { s.stat("db") },
		"other writer": openAndAwaitRelease,
	} {
		for _, likeLinux := range []bool{false, true} {
			if likeLinux && name == "other writer" {
				continue // An open cannot trust the pages there: see TestOpenSeesAChangeThatOwnWritesHid.
			}
			t.Run(fmt.Sprint(name, likeLinux), func(t *testing.T) {
				s := newSite(t, cached())
				if likeLinux {
					withoutAttributesBefore(s)
				}
				s.writeAt("db", "end", pages*page)
				f := s.open("db", os.O_RDWR)
				readAt(t, f, 0, pages*page+len("end")) // To the end, or read-ahead could still be fetching that.
				written := s.stat("db").Mtim
				assert.Zero(t, s.calls(func() {
					for i := range int64(pages) {
						_, err := f.WriteAt(bytes.Repeat([]byte("x"), page), 0)
						require.NoError(t, err)
						between(s, f)
						readAt(t, f, i*page, page)
					}
				})["READ"])
				assert.NotEqual(t, written, s.stat("db").Mtim)
			})
		}
	}
}

func TestChangeBetweenOwnWritesReachesAnOpenFile(t *testing.T) {
	config := cached()
	config.FileMin, config.FileMax = 50*time.Millisecond, 50*time.Millisecond
	a, b := twoMounts(t, config)
	a.writeAt("db", "old", 2*page)
	f := a.open("db", os.O_RDWR)
	require.Equal(t, "old", readAt(t, f, 2*page, 3))
	b.writeAt("db", "new", 2*page)
	require.Eventually(t, func() bool {
		_, err := f.WriteAt(make([]byte, page), 0)
		return assert.NoError(t, err) && readAt(t, f, 2*page, 3) == "new"
	}, time.Minute, time.Millisecond)
}

func TestOpenSeesAChangeThatOwnWritesHid(t *testing.T) {
	a, b := twoMounts(t, cached())
	withoutAttributesBefore(a)
	a.writeAt("db", "old", 2*page)
	f := a.open("db", os.O_RDWR)
	require.Equal(t, "old", readAt(t, f, 2*page, 3))
	b.writeAt("db", "new", 2*page)
	_, err := f.WriteAt(make([]byte, page), 0)
	require.NoError(t, err)
	require.NoError(t, f.Sync())
	assert.Equal(t, "new", readAt(t, a.open("db", os.O_RDONLY), 2*page, 3))
}

func TestTimeSetLastSurvivesWritesThroughAMapping(t *testing.T) {
	for _, unmapFirst := range []bool{false, true} {
		a, b := twoMounts(t, cached())
		a.write("f", "......")
		f := a.open("f", os.O_RDWR)
		mapping, err := syscall.Mmap(int(f.Fd()), 0, 6, syscall.PROT_WRITE, syscall.MAP_SHARED)
		require.NoError(t, err)
		// A page fault holds a thread that Go cannot stop, so the mapping is filled by a system call.
		zero, err := os.Open("/dev/zero")
		require.NoError(t, err)
		_, err = io.ReadFull(zero, mapping[:3])
		require.NoError(t, err)
		require.NoError(t, zero.Close())

		unmap := sync.OnceFunc(func() { require.NoError(t, syscall.Munmap(mapping)) })
		if unmapFirst {
			unmap()
		}
		require.NoError(t, os.Chtimes(a.path("f"), time.Time{}, time.Unix(1e9, 0)))
		unmap()
		require.NoError(t, f.Close())
		assert.Equal(t, "\x00\x00\x00...", b.read("f"))
		assert.EqualValues(t, 1e9, b.stat("f").Mtim.Sec)
	}
}

func TestSendfileAfterOpenReachesTheNewEnd(t *testing.T) {
	a, b := twoMounts(t, cached())
	for _, size := range []int{4000, 28000, page + 1, 3*page + 1} {
		want := bytes.Repeat([]byte{byte(size)}, size)
		a.write("f", string(want))
		from, to := b.open("f", os.O_RDONLY), filepath.Join(t.TempDir(), "copy")
		out, err := os.Create(to)
		require.NoError(t, err)
		for n := 1; n > 0; {
			n, err = syscall.Sendfile(int(out.Fd()), int(from.Fd()), nil, 1<<20)
			require.NoError(t, err)
		}
		require.NoError(t, out.Close())
		got, err := os.ReadFile(to)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "%d bytes of %d", len(got), size)
	}
}
