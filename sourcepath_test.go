package nfsrdma

import (
	"io/fs"
	"path"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// newLinkedSite exports /srv/a and /srv/b, and its MOUNT opens only those and the directories named in alsoOpened.
// Every directory has a file named "where" that holds the directory's path.
func newLinkedSite(t *testing.T, alsoOpened ...string) (*site, *script) {
	s, ctx := newSite(t), t.Context()
	client := s.mustMount("server:/export", "uid=0,gid=0")
	m := &script{list: []string{"/srv/a", "/srv/b"}, handles: map[string][]byte{}}
	// The first two are where a link would lead if the export were taken for the server's root.
	for _, dir := range []string{
		"/srv/a/b/dir", "/srv/a/srv/a/dir", "/srv/a/dir/sub", "/srv/a/dir", "/srv/b/dir/sub", "/srv/b/dir", "/srv/b",
		"/srv/a/closed/home/sub",
	} {
		require.NoError(t, client.MkdirAll(ctx, dir, 0o755))
		require.NoError(t, client.WriteFile(ctx, dir+"/where", []byte(dir), 0o644))
	}
	require.NoError(t, client.Chmod(ctx, "/srv/a/closed", 0o750))
	for name, text := range map[string]string{
		"near": "dir", "same": "/srv/a/dir", "other": "/srv/b/dir", "up": "../b/dir", "chain": "./up/",
		"export": "../b", "back": "other/sub/..", "twice": "other/../../a/dir", "file": "/srv/b/dir/where",
		"outside": "/dir", "loop": "/srv/a/loop", "dangling": "/srv/b/missing", "notdir": "dir/where/..",
	} {
		require.NoError(t, client.Symlink(ctx, text, "/srv/a/"+name))
	}
	for _, name := range append(alsoOpened, m.list...) {
		f, err := client.Open(ctx, name)
		require.NoError(t, err)
		m.handles[name] = f.Handle().Bytes()
		require.NoError(t, f.Close())
	}
	require.NoError(t, client.Close())
	return s, s.script(m)
}

func whereIs(t *testing.T, client *nfs.Client, dir string) string {
	t.Helper()
	where, err := client.ReadFile(t.Context(), path.Join(dir, "where"))
	require.NoError(t, err)
	return string(where)
}

// assertAllReleased checks that each MNT that succeeded has had its UMNT.
func (m *script) assertAllReleased(t *testing.T) {
	t.Helper()
	count := map[string]int{}
	for _, call := range m.calls() {
		count[call]++
	}
	for dir := range m.handles {
		assert.Equal(t, count["MNT "+dir], count["UMNT "+dir], dir)
	}
}

func TestLinkInASourceMeansWhatItDoesOnTheServer(t *testing.T) {
	for name, want := range map[string]string{
		"near": "/srv/a/dir", "same": "/srv/a/dir", "same/sub": "/srv/a/dir/sub", "other": "/srv/b/dir",
		"up": "/srv/b/dir", "chain/sub": "/srv/b/dir/sub", "export": "/srv/b", "back": "/srv/b/dir",
		"twice/sub": "/srv/a/dir/sub",
	} {
		t.Run(name, func(t *testing.T) {
			s, mountd := newLinkedSite(t)
			client := s.mustMount("server:/srv/a/"+name, "")
			assert.Equal(t, want, whereIs(t, client, "."))
			require.NoError(t, client.Close())

			for _, ending := range []string{"/", "/where"} {
				client, rest, err := s.run(mounter{}, "server:/srv/a/"+name+ending)
				require.NoError(t, err)
				assert.Equal(t, want, whereIs(t, client, path.Dir(rest)))
				require.NoError(t, client.Close())
			}
			mountd.assertAllReleased(t)
			s.requireNoConnections()
		})
	}
}

func TestLinkThatLeadsToNoDirectoryFailsTheMount(t *testing.T) {
	for name, want := range map[string]error{
		"outside": fs.ErrNotExist, "dangling": fs.ErrNotExist, "loop": syscall.ELOOP,
		"file": syscall.ENOTDIR, "notdir": syscall.ENOTDIR,
	} {
		s, mountd := newLinkedSite(t)
		_, err := s.mount("server:/srv/a/"+name, Options{})
		assert.ErrorIs(t, err, want, name)
		mountd.assertAllReleased(t)
		s.requireNoConnections()
	}
}

func TestMountExportLeavesALastLinkAlone(t *testing.T) {
	s, _ := newLinkedSite(t)
	for source, want := range map[string]string{
		"other": "other", "loop": "loop", "other/new": "dir/new", "dangling/": "missing/", "export/": ".",
	} {
		_, rest, err := s.run(mounter{}, "server:/srv/a/"+source)
		require.NoError(t, err, source)
		assert.Equal(t, want, rest, source)
	}
}

func TestMountAsksForTheWholePathFirst(t *testing.T) {
	s, mountd := newLinkedSite(t, "/srv/a/closed/home/sub")
	client := s.mustMount("server:/srv/a/closed/home/sub", "uid=7,gid=7")
	assert.Equal(t, "/srv/a/closed/home/sub", whereIs(t, client, "."))
	assert.Equal(t, []string{"MNT /srv/a/closed/home/sub"}, mountd.calls())
}

func TestMountExportPassesAClosedDirectory(t *testing.T) {
	stranger := Options{UID: new(uint32(7)), GID: new(uint32(7))}
	s, mountd := newLinkedSite(t, "/srv/a/closed/home")
	client, rest, err := s.run(mounter{options: stranger}, "server:/srv/a/closed/home/sub")
	require.NoError(t, err)
	assert.Equal(t, "/srv/a/closed/home/sub", whereIs(t, client, rest))
	require.NoError(t, client.Close())
	mountd.assertAllReleased(t)

	_, err = s.mount("server:/srv/a/closed/missing", stranger)
	requireFailure(t, err, StageNFS, "permission denied", "closed to this user")
}
