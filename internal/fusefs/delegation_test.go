//go:build fuse && linux

package fusefs

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// expireAll does what the passing of time would: it ends the attributes and names that the mount and the kernel keep.
func (s *site) expireAll() {
	fs := s.server.fs
	fs.mu.Lock()
	nodes := slices.Collect(maps.Values(fs.nodes.Map()))
	for _, n := range nodes {
		n.Expire()
		fs.expireDentries(n)
	}
	fs.mu.Unlock()
	for _, n := range nodes {
		fs.kernel.dropAttributes(n.id)
		fs.awaitDentries(s.t.Context(), n, time.Minute)
	}
}

func TestVersion4SecondPassOverDelegatedFilesMakesAlmostNoCall(t *testing.T) {
	const dirs, files = 2, 200
	byName := fmt.Sprintf("for i in $(seq 0 %d); do echo tree/$((i %% %d))/$i; done | xargs cat", files-1, dirs)
	type mount struct {
		config Config
		uid    uint32
	}
	for name, m := range map[string]mount{"owner": {cached(), 0}, "allow_other": {sharedByAll(), alice}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, m.config)
			writer := s.NewClient()
			for i := range files {
				dir := fmt.Sprintf("tree/%d", i%dirs)
				require.NoError(t, writer.MkdirAll(t.Context(), dir, 0o755))
				require.NoError(t, writer.WriteFile(t.Context(), fmt.Sprintf("%s/%d", dir, i), []byte("needle\n"), 0o644))
			}
			s.awaitCloses()
			time.Sleep(2 * serverTick)
			pass := func(script string) uint64 {
				before := s.Server.Stats().Compounds
				require.Equal(t, files, strings.Count(s.as(m.uid, nil, script), "needle"))
				return s.Server.Stats().Compounds - before
			}
			require.Greater(t, pass("cat tree/*/*"), uint64(files))
			require.Equal(t, files, s.Server.Stats().Delegations)
			for _, script := range []string{"cat tree/*/*", "tar cf - tree", "grep -r needle tree", byName} {
				assert.Less(t, pass(script), uint64(files/10), script)
				s.expireAll()
				calls := pass(script)
				t.Logf("%s: %d calls", script, calls)
				assert.Less(t, calls, uint64(files/10), "%s, with all expired", script)
			}
		})
	}
}

func TestVersion4OpenOfADelegatedFileSeesEachChange(t *testing.T) {
	for name, change := range map[string]func(*site){
		"write":   func(s *site) { s.writeAt("f", "other", 0) },
		"replace": func(s *site) { s.write("g", "other"); require.NoError(t, os.Rename(s.path("g"), s.path("f"))) },
	} {
		for _, own := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, own %t", name, own), func(t *testing.T) {
				a, b := twoMounts(t, cached())
				a.write("f", "first")
				a.awaitCloses()
				require.Equal(t, "first", b.read("f"))
				require.Equal(t, 1, b.Server.Stats().Delegations)
				if own {
					a = b
				}
				change(a)
				assert.Equal(t, "other", b.read("f"))
			})
		}
	}
}

func TestVersion4NameOfADelegatedFileEndsWithIt(t *testing.T) {
	for name, remove := range map[string]func(*site) error{
		"unlink": func(s *site) error { return os.Remove(s.path("f")) },
		"rename": func(s *site) error { return os.Rename(s.path("f"), s.path("g")) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := twoMounts(t, cached())
			a.write("f", "first")
			require.NoError(t, os.Link(a.path("f"), a.path("link")))
			a.awaitCloses()
			b.read("f")
			require.Equal(t, 1, b.Server.Stats().Delegations)
			require.NoError(t, remove(a))
			b.open("f", os.O_CREATE|os.O_EXCL)
		})
	}
}
