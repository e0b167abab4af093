//go:build fuse && linux

package fusefs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const treeDirs, treeFiles = 4, 160

// makeTree makes a small tree of small files, and returns its archive.
func makeTree(t *testing.T) string {
	top := t.TempDir()
	for i := range treeFiles {
		dir := filepath.Join(top, "tree", fmt.Sprint(i%(treeDirs-1)))
		require.NoError(t, os.MkdirAll(dir, 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte("text"), 0o644))
	}
	require.NoError(t, exec.Command("tar", "-C", top, "-cf", top+"/tar", "tree").Run())
	return top + "/tar"
}

func (s *site) callsOf(script string) map[string]uint64 {
	calls := s.calls(func() { require.Empty(s.t, s.as(0, nil, script)) })
	delete(calls, "FSSTAT") // find and rm ask what kind of file system it is.
	return calls
}

func TestEverydayWorkMakesNoNeedlessCall(t *testing.T) {
	const read = "find tree -type f -exec cat {} + >/dev/null"
	archive := makeTree(t)
	for _, config := range []Config{cached(), sharedByAll()} {
		a, b := twoMounts(t, config)
		untar := a.callsOf("tar xf " + archive)
		assert.EqualValues(t, treeFiles, untar["WRITE"])
		assert.LessOrEqual(t, untar["GETATTR"]+untar["ACCESS"]+untar["COMMIT"], uint64(treeDirs), "%v", untar)
		time.Sleep(2 * serverTick)

		cold := b.callsOf(read)
		delete(cold, "GETATTR") // Those are for the directories that find opens again.
		assert.Equal(t, map[string]uint64{
			"LOOKUP": 1, "READDIRPLUS": treeDirs, "ACCESS": treeDirs + treeFiles + 1, "READ": treeFiles,
		}, cold)
		for script, least := range map[string]uint64{read: treeDirs + treeFiles, "ls -lR tree >/dev/null": treeDirs} {
			calls := b.callsOf(script)
			assert.Len(t, calls, 1, "%s: %v", script, calls)
			assert.InDelta(t, least, calls["GETATTR"], treeDirs+1, script)
		}
		removal := b.callsOf("rm -rf tree")
		assert.LessOrEqual(t, removal["GETATTR"], uint64(3*treeDirs))
		delete(removal, "GETATTR")
		assert.Equal(t, map[string]uint64{"REMOVE": treeFiles, "RMDIR": treeDirs}, removal)
	}
}

func TestExpiredAttributesAreRenewedByAListing(t *testing.T) {
	config := cached()
	config.FileMin, config.FileMax = 500*time.Millisecond, 500*time.Millisecond
	s := newSite(t, config)
	names := s.fill("d", 300)
	time.Sleep(2 * serverTick)
	require.Equal(t, names, s.list("d"))
	time.Sleep(config.FileMax + serverTick)
	calls := s.callsOf("ls -l d >/dev/null")
	assert.Positive(t, calls["READDIRPLUS"])
	assert.Less(t, calls["GETATTR"]+calls["LOOKUP"], uint64(len(names)/4))
}

func TestCachedListingEndsWithAnyChange(t *testing.T) {
	a, b := twoMounts(t, cached())
	var want []string
	for i, s := range []*site{a, b, a} {
		want = append(want, fmt.Sprint(i))
		s.write(want[i], "")
		time.Sleep(2 * serverTick)
		assert.Equal(t, want, b.list("."))
		assert.Equal(t, map[string]uint64{"GETATTR": 1}, b.calls(func() { assert.Equal(t, want, b.list(".")) }))
	}
}

func TestLinkIsReadOnce(t *testing.T) {
	s := newSite(t, cached())
	s.write("f", "text")
	require.NoError(t, os.Symlink("f", s.path("link")))
	assert.EqualValues(t, 1, s.calls(func() {
		for range 3 {
			assert.Equal(t, "text", s.read("link"))
		}
	})["READLINK"])
}

func TestOpenFollowsANameThatAnotherMountGaveToANewFile(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("log", "old")
	require.Equal(t, "old", b.read("log"))
	require.NoError(t, os.Rename(a.path("log"), a.path("log.1")))
	a.write("log", "new")
	assert.Equal(t, "new", b.read("log"))
}

func TestOpenFollowsANameWhoseOldFileWasFoundInAnotherDirectory(t *testing.T) {
	a, b := twoMounts(t, cached())
	require.NoError(t, os.Mkdir(a.path("current"), 0o755))
	require.NoError(t, os.Mkdir(a.path("past"), 0o755))
	a.write("current/log", "old")
	require.Equal(t, "old", b.read("current/log"))
	require.NoError(t, os.Rename(a.path("current/log"), a.path("past/log")))
	a.write("current/log", "new")
	assert.Equal(t, "old", b.read("past/log"))
	assert.Equal(t, "new", b.read("current/log"))
}

func TestRenamedFileOpensByItsDescriptor(t *testing.T) {
	a, b := twoMounts(t, cached())
	a.write("f", "text")
	f := b.open("f", os.O_RDONLY)
	require.NoError(t, os.Rename(a.path("f"), a.path("g")))
	for range 2 {
		data, err := os.ReadFile(fmt.Sprint("/proc/self/fd/", f.Fd()))
		require.NoError(t, err)
		assert.Equal(t, "text", string(data))
	}
	_, err := os.ReadFile(b.path("f"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestReplacedLinkIsFollowedOnceItsAttributesExpire(t *testing.T) {
	config := cached()
	config.FileMin, config.FileMax = 200*time.Millisecond, 200*time.Millisecond
	a, b := twoMounts(t, config)
	for _, release := range []string{"first", "second"} {
		a.write(release, release)
	}
	for _, release := range []string{"first", "second"} {
		require.NoError(t, os.Symlink(release, a.path("next")))
		require.NoError(t, os.Rename(a.path("next"), a.path("current")))
		time.Sleep(config.FileMax + serverTick)
		assert.Equal(t, release, b.read("current"))
	}
}

func TestNoListingRenewsAttributesThatAreNotKept(t *testing.T) {
	config := cached()
	config.FileMin, config.FileMax = 0, 0
	s := newSite(t, config)
	names := s.fill("d", 100)
	time.Sleep(2 * serverTick)
	require.Equal(t, names, s.list("d"))
	assert.Zero(t, s.callsOf("ls -l d >/dev/null")["READDIRPLUS"])
}
