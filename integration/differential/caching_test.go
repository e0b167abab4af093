//go:build guest

package differential

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOpenSeesEarlierClose(t *testing.T) {
	for _, m := range []setup{shared, rootOnly.with("noac")} {
		compare(t, m, func(s *side) {
			r, other := s.as(root), s.secondClient(root)
			r.do("put f first; cat f")
			for _, change := range []string{"put f other", "append f more", "truncate f 2", "put g anew; rename g f"} {
				awaitTick()
				other.do("%s", change)
				s.prove(r.do("cat f"), other.do("cat f"))
				r.do("stat f")
			}
			other.do("unlink f")
			r.expect("ENOENT", "cat f")
		})
	}
}

// The pause lines the opens up, so that all get their replies at the same moment.
func TestSimultaneousOpensSeeEarlierClose(t *testing.T) {
	const size = 2 << 20
	compare(t, pausable, func(s *side) {
		other := s.secondClient(root)
		other.do("put file old*%d", size)
		readers := []*process{s.as(root), s.as(root), s.as(root), s.as(root)}
		for round := range 3 {
			readers[0].do("cat file")
			awaitTick()
			other.do("open f file w; pwrite f %d round%d; close f", size-6, round)
			step := fmt.Sprintf("peek file %d 6", size-6)
			readers[0].duringPause(step, always, func() {
				for _, p := range readers[1:] {
					p.start(step)
					awaitTick()
				}
			})
			for _, p := range readers {
				s.prove(p.finish(), fmt.Sprint("round", round))
			}
		}
	})
}

func TestDelegatedFileShowsEveryChange(t *testing.T) {
	onlyOn(t, 4, "version 3 has no delegations")
	compare(t, shared.with("actimeo=0"), func(s *side) {
		r, a, server, delegated := s.as(root), s.as(alice), s.server(), 0
		for i, writer := range []*process{r, s.secondClient(root)} {
			for j, change := range []string{"put @ new", "truncate @ 1", "chmod @ 600", "utimes @ 5", "link @ @.2", "rename @ @.2", "unlink @"} {
				name := fmt.Sprintf("%d-%d", i, j)
				server.do("put %s old", name)
				a.do("cat %s; open f %[1]s r", name)
				if s.isDelegated(name) {
					delegated++
				}
				awaitTick()
				writer.do("%s", strings.ReplaceAll(change, "@", name))
				a.do("cat %s; stat %[1]s; close f", name)
			}
		}
		require.Equal(t, !s.setup.kernel, delegated > 0, "%d files were delegated", delegated)
	})
}

func (s *side) isDelegated(name string) bool {
	var st unix.Stat_t
	require.NoError(s.t, unix.Stat(path.Join(s.dir, name), &st))
	locks, err := os.ReadFile("/proc/locks")
	require.NoError(s.t, err)
	return regexp.MustCompile(fmt.Sprintf(`DELEG .*:%d `, st.Ino)).Match(locks)
}

func TestListingDropsStaleNames(t *testing.T) {
	for _, m := range []setup{shared, rootOnly} {
		compare(t, m.with("acregmin=30"), func(s *side) {
			r, other := s.as(root), s.secondClient(root)
			other.do("put log old; put flag set")
			r.do("cat log; cat flag; stat new")
			awaitTick()
			other.do("rename log log.1; unlink flag; put new data")
			r.expect("ENOENT", "ls .; stat flag")
			r.expect(`"old"`, "stat new; append log new; cat log.1")
		})
	}
}

func TestFileRemovedBySecondClient(t *testing.T) {
	compare(t, shared, func(s *side) {
		r, other := s.as(root), s.secondClient(root)
		r.do("put file data; open f file rw,direct; mkdir d 755; put d/f old")
		awaitTick()
		other.do("unlink file; unlink d/f; rmdir d; mkdir d 755; put d/f new")
		r.expect(byVersion("ESTALE", "data"), "pread f 0 4")
		r.expect("new", "write f more; close f; cat d/f")
		r.do("put file again")
	})
}

// bytesRead is how much the server has read from files, for all its clients.
func (s *side) bytesRead() int64 {
	stats, err := os.ReadFile("/proc/net/rpc/nfsd")
	require.NoError(s.t, err)
	return parse(string(regexp.MustCompile(`\nio (\d+)`).FindSubmatch(stats)[1]), 10)
}

func TestOwnWritesKeepCachedPages(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		s.server().do("put db data*262144")
		r, cold := s.as(root), s.bytesRead()
		r.do("open f db rw; pread f 0 262144")
		warm := s.bytesRead()
		require.Greater(t, warm, cold)
		for page := range 20 {
			r.do("pwrite f 258048 x*4096; pread f %d 4096", page*4096)
		}
		s.prove(s.record("the server read again", fmt.Sprint(s.bytesRead() > warm)), "false")
		r.do("close f")
		awaitTick()
		s.secondClient(root).do("open f db w; write f changed; close f")
		r.expect("changed", "peek db 0 7")
	})
}
