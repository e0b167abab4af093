package fileops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fake is the local file system with some answers changed.
type fake struct {
	local
	list func(name string) ([]fs.DirEntry, error)
	open func(name string) io.Reader
}

func (f fake) ReadDir(ctx context.Context, dir *file) ([]fs.DirEntry, error) {
	if f.list == nil {
		return f.local.ReadDir(ctx, dir)
	}
	return f.list(dir.Name)
}

func (f fake) Open(ctx context.Context, src *file) (io.ReadCloser, error) {
	if f.open == nil {
		return f.local.Open(ctx, src)
	}
	return io.NopCloser(f.open(src.Name)), nil
}

func (f fake) src() Path {
	p := Local("src")
	p.FS = f
	return p
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type renamed struct {
	fs.DirEntry
	name string
}

func (r renamed) Name() string { return r.name }

// entryLike returns a directory entry that has any name, and the attributes of a real file.
func entryLike(t *testing.T, model, name string) fs.DirEntry {
	t.Helper()
	info, err := os.Lstat(model)
	require.NoError(t, err)
	return renamed{fs.FileInfoToDirEntry(info), name}
}

// inFiles moves the test to a new directory with files that hold their own names.
func inFiles(t *testing.T, files ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for _, name := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(name), 0o600))
	}
}

func copyAll(ctx context.Context, c Copier, src Path, dst string) error {
	return copyTo(ctx, c, src, Local(dst))
}

func copyTo(ctx context.Context, c Copier, src, dst Path) error {
	var mu sync.Mutex
	var all error
	c.OnError = func(err error) {
		mu.Lock()
		defer mu.Unlock()
		all = errors.Join(all, err)
	}
	target, err := NewTarget(ctx, dst, []string{src.Label})
	if err != nil {
		return err
	}
	c.Copy(ctx, src, target)
	return all
}

func content(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

func names(t *testing.T, dir string) []string {
	t.Helper()
	found, err := fs.Glob(os.DirFS(dir), "*")
	require.NoError(t, err)
	return found
}

func TestFailedCopyKeepsTheOldTargetAndLeavesNothing(t *testing.T) {
	inFiles(t, "src", "out/old")
	source := fake{open: func(string) io.Reader {
		return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(syscall.EIO))
	}}
	for _, target := range []string{"out/old", "out/new"} {
		require.ErrorIs(t, copyAll(t.Context(), Copier{}, source.src(), target), syscall.EIO)
	}
	assert.Equal(t, []string{"old"}, names(t, "out"))
	assert.Equal(t, "out/old", content(t, "out/old"))
}

func TestCancelWakesAStalledReadAndRemovesTheTemporaryFile(t *testing.T) {
	inFiles(t, "out/old")
	require.NoError(t, syscall.Mkfifo("fifo", 0o600))
	pipe, err := os.OpenFile("fifo", os.O_RDWR, 0)
	require.NoError(t, err)
	defer func() { _ = pipe.Close() }()
	_, err = pipe.WriteString("half")
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var during []string
	c := Copier{OnBytes: func(int) { during = names(t, "out"); cancel() }}
	require.NoError(t, copyAll(ctx, c, Local("fifo"), "out/old"), "a cancellation is not reported")
	assert.Len(t, during, 2)
	assert.Equal(t, []string{"old"}, names(t, "out"))
	assert.Equal(t, "out/old", content(t, "out/old"))
}

func TestPipesAndDescriptorsAreWrittenInPlace(t *testing.T) {
	inFiles(t, "src", "held")
	require.NoError(t, syscall.Mkfifo("fifo", 0o600))
	for _, name := range []string{"fifo", "held"} {
		held, err := os.OpenFile(name, os.O_RDWR, 0)
		require.NoError(t, err)
		defer func() { _ = held.Close() }()
		if name == "held" {
			name = fmt.Sprintf("/dev/fd/%d", held.Fd())
		}
		require.NoError(t, copyAll(t.Context(), Copier{Force: true}, Local("src"), name))
		got := make([]byte, 3)
		_, err = io.ReadFull(held, got)
		require.NoError(t, err)
		assert.Equal(t, "src", string(got))
	}
}

func TestNamesFromTheSourceCannotLeaveTheTarget(t *testing.T) {
	inFiles(t, "src/good", "box/keep")
	entries := []fs.DirEntry{entryLike(t, "src/good", "good")}
	bad := []string{"", ".", "..", "../escaped", "a/b", "/rooted", "nul\x00"}
	for _, name := range bad {
		entries = append(entries, entryLike(t, "src/good", name))
	}
	source := fake{
		list: func(string) ([]fs.DirEntry, error) { return entries, nil },
		open: func(string) io.Reader { return strings.NewReader("data") },
	}
	err := copyAll(t.Context(), Copier{Recursive: true}, source.src(), "box/out")
	require.Error(t, err)
	assert.Equal(t, len(bad), strings.Count(err.Error(), "illegal name"))
	assert.Equal(t, []string{"keep", "out"}, names(t, "box"))
	assert.Equal(t, []string{"good"}, names(t, "box/out"))
}

func TestNameListedAsALinkAndThenAsADirectoryIsNotEntered(t *testing.T) {
	inFiles(t, "src/keep", "outside/keep")
	require.NoError(t, os.Symlink("../outside", "src/x"))
	source := fake{list: func(name string) ([]fs.DirEntry, error) {
		if name == "src" {
			return []fs.DirEntry{entryLike(t, "src/x", "x"), entryLike(t, "src", "x")}, nil
		}
		return []fs.DirEntry{entryLike(t, "src/keep", "planted")}, nil
	}}
	require.ErrorContains(t, copyAll(t.Context(), Copier{Recursive: true}, source.src(), "out"), "repeated name 'x'")
	assert.Equal(t, []string{"keep"}, names(t, "outside"))
}

func TestLinksFromAnEarlierCopyAreNotFollowed(t *testing.T) {
	inFiles(t, "src/dir/planted", "src/file", "outside/keep", "out/keep")
	require.NoError(t, os.Symlink("../outside", "out/dir"))
	for _, source := range []string{"src/.", "src/file"} {
		require.NoError(t, os.RemoveAll("out/file"))
		require.NoError(t, os.Symlink("../outside/keep", "out/file"))
		_ = copyAll(t.Context(), Copier{Recursive: true}, Local(source), "out")
		assert.Equal(t, "src/file", content(t, "out/file"))
	}
	require.ErrorContains(t, copyAll(t.Context(), Copier{Recursive: true}, Local("src/dir"), "out"), "non-directory")
	assert.Equal(t, []string{"keep"}, names(t, "outside"))
	assert.Equal(t, "outside/keep", content(t, "outside/keep"))
}

func TestEndlessBranchingDepthEndsTheCopy(t *testing.T) {
	inFiles(t, "src/keep")
	var lists atomic.Int32
	entries := []fs.DirEntry{entryLike(t, "src", "a"), entryLike(t, "src", "b")}
	source := fake{list: func(string) ([]fs.DirEntry, error) {
		lists.Add(1)
		return entries, nil
	}}
	c := Copier{Recursive: true, Jobs: 1}
	require.ErrorContains(t, copyAll(t.Context(), c, source.src(), "out"), "directories deep")
	assert.EqualValues(t, maxDepth+1, lists.Swap(0))
	c.Jobs = 4
	require.ErrorContains(t, copyAll(t.Context(), c, source.src(), "parallel"), "directories deep")
	assert.LessOrEqual(t, int(lists.Load()), c.Jobs*(maxDepth+1), "each lister goes down only once")
}

func TestEndlessDepthWithLongNamesEndsTheCopy(t *testing.T) {
	inFiles(t, "src/keep")
	long := strings.Repeat("n", 200)
	source := fake{list: func(name string) ([]fs.DirEntry, error) {
		if len(name) > 1024 {
			return nil, syscall.ENAMETOOLONG
		}
		return []fs.DirEntry{entryLike(t, "src", long+"a"), entryLike(t, "src", long+"b")}, nil
	}}
	require.ErrorContains(t, copyAll(t.Context(), Copier{Recursive: true, Jobs: 1}, source.src(), "out"), "too deep")
	assert.Equal(t, []string{long + "a"}, names(t, "out"))
}

func TestFilesOfATreeMoveSeveralAtATimeWithinABound(t *testing.T) {
	var files []string
	for i := range 3 * DefaultJobs {
		files = append(files, fmt.Sprintf("src/%d", i))
	}
	inFiles(t, files...)
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int32
		gate, done := make(chan struct{}), make(chan error)
		source := fake{open: func(string) io.Reader {
			started.Add(1)
			return readerFunc(func([]byte) (int, error) { <-gate; return 0, io.EOF })
		}}
		go func() { done <- copyAll(t.Context(), Copier{Recursive: true}, source.src(), "out") }()
		synctest.Wait()
		assert.EqualValues(t, DefaultJobs, started.Load())
		close(gate)
		require.NoError(t, <-done)
	})
	assert.Len(t, names(t, "out"), len(files))
}

// protected refuses to open existing files for writing, as the system does for anyone but root.
type protected struct{ local }

func (protected) OpenForWriting(context.Context, *file, int) (io.WriteCloser, error) {
	return nil, syscall.EACCES
}

func protectedTarget(t *testing.T, name string) *Target {
	t.Helper()
	target, err := NewTarget(t.Context(), Path{FS: protected{}, Name: name}, []string{"src"})
	require.NoError(t, err)
	return target
}

func TestWriteProtectedTargetNeedsForce(t *testing.T) {
	inFiles(t, "src", "dst")
	var reported error
	c := Copier{OnError: func(err error) { reported = err }}
	target := protectedTarget(t, "dst")
	c.Copy(t.Context(), Local("src"), target)
	require.ErrorIs(t, reported, fs.ErrPermission)
	assert.Equal(t, "dst", content(t, "dst"))
	c.Force = true
	c.Copy(t.Context(), Local("src"), target)
	assert.Equal(t, "src", content(t, "dst"))
}

func TestForceReplacesALinkAndNotTheProtectedFileBehindIt(t *testing.T) {
	inFiles(t, "src", "kept")
	require.NoError(t, os.Symlink("kept", "link"))
	c := Copier{Force: true, OnError: func(err error) { t.Error(err) }}
	c.Copy(t.Context(), Local("src"), protectedTarget(t, "link"))
	assert.Equal(t, "src", content(t, "link"))
	assert.Equal(t, "kept", content(t, "kept"))
}

func TestArchiveReplacesAProtectedTargetThatHasAnotherName(t *testing.T) {
	inFiles(t, "src", "dst")
	require.NoError(t, os.Link("dst", "other"))
	c := Copier{HardLinks: true, OnError: func(err error) { t.Error(err) }}
	c.Copy(t.Context(), Local("src"), protectedTarget(t, "dst"))
	assert.Equal(t, "src", content(t, "dst"))
	assert.Equal(t, "dst", content(t, "other"))
}
