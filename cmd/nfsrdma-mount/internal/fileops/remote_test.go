package fileops

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

var archive = Copier{Recursive: true, Preserve: true, HardLinks: true}

// The sample tree has the proportions of Go's src/cmd, with six files to a directory.
const sampleDirs, sampleFiles = 40, 240

// inSampleTree moves the test to a directory that holds the sample tree as src, and returns the names of its files.
func inSampleTree(t *testing.T) (files []string) {
	t.Helper()
	for i := range sampleFiles {
		dir := i % sampleDirs
		files = append(files, fmt.Sprintf("src/%d/%s%d", dir/5, strings.Repeat("sub/", dir%5), i))
	}
	inFiles(t, files...)
	return files
}

func onServer(h *harness.Harness, name string) Path {
	return Path{FS: Remote(h.Client(), "server"), Name: name, Label: name, Base: path.Base(name)}
}

// countCalls returns the calls of version 3, or the operations of version 4, that the server runs during do.
func countCalls(h *harness.Harness, do func()) map[string]int {
	counts := func() map[string]uint64 {
		if h.Client().Version() == nfs.Version3 {
			return h.Server.Stats().NFS
		}
		return h.Server.Stats().Operations
	}
	before, calls := counts(), map[string]int{}
	do()
	for name, n := range counts() {
		if n > before[name] {
			calls[name] = int(n - before[name])
		}
	}
	return calls
}

func perFile(calls map[string]int) (share float64) {
	for _, n := range calls {
		share += float64(n) / sampleFiles
	}
	return share
}

func asUser(ctx context.Context) context.Context {
	return nfs.WithCredential(ctx, rpc.AuthSys{UID: 4321, GID: 4321}.Credential())
}

func TestCallsForATreeDoNotGrowWithItsDepth(t *testing.T) {
	files := inSampleTree(t)
	for _, top := range []string{"a", "a/b/c/d/e"} {
		h, ctx := harness.New(t, harness.Config{Parallel: true}), t.Context()
		require.NoError(t, h.Client().MkdirAll(ctx, top, 0o755))
		up := countCalls(h, func() { require.NoError(t, copyTo(ctx, archive, Local("src"), onServer(h, top))) })
		back := fmt.Sprint("back", len(top))
		down := countCalls(h, func() { require.NoError(t, copyAll(ctx, archive, onServer(h, top+"/src"), back)) })
		t.Logf("below %s: %.2f calls a file up, %v; %.2f down, %v", top, perFile(up), up, perFile(down), down)
		assert.LessOrEqual(t, perFile(up), 5.0)
		assert.LessOrEqual(t, perFile(down), 1.5)
		for _, proc := range []string{"CREATE", "WRITE", "RENAME"} {
			assert.Equal(t, sampleFiles, up[proc], proc)
		}
		assert.Equal(t, sampleFiles+sampleDirs+1, up["SETATTR"])
		assert.Zero(t, up["COMMIT"])
		assert.Equal(t, sampleFiles, down["READ"])
		assert.Equal(t, sampleDirs+1, down["READDIRPLUS"])
		for _, name := range files {
			assert.Equal(t, name, content(t, back+strings.TrimPrefix(name, "src")))
		}
	}
}

func TestRefusedOwnerIsNotAskedForAgain(t *testing.T) {
	inSampleTree(t)
	h, ctx, c := harness.New(t, harness.Config{}), t.Context(), archive
	require.NoError(t, h.Client().Chmod(ctx, ".", 0o777))
	c.Jobs = 1
	calls := countCalls(h, func() { require.NoError(t, copyTo(asUser(ctx), c, Local("src"), onServer(h, "out"))) })
	const refused = 2 // The owner with the group, and the group alone.
	assert.Equal(t, sampleFiles+sampleDirs+1+refused, calls["SETATTR"])
}

func TestDirectoriesDoNotWaitForEachOther(t *testing.T) {
	inSampleTree(t)
	synctest.Test(t, func(t *testing.T) {
		h, release, done := harness.New(t, harness.Config{Parallel: true}), make(chan struct{}), make(chan error)
		belowTop := harness.Trigger{Procedure: "MKDIR", Skip: 1, Times: harness.Always}
		held := h.Inject(harness.HoldReply(release), belowTop)
		dst := onServer(h, "out")
		go func() { done <- copyTo(t.Context(), archive, Local("src"), dst) }()
		synctest.Wait()
		assert.Equal(t, sampleDirs/5, held.Fired(), "all the directories of the first level")
		close(release)
		require.NoError(t, <-done)
	})
}

func TestCallThatIsSentAgainAfterARestartStillCounts(t *testing.T) {
	inFiles(t, "src", "tree/file")
	require.NoError(t, os.Link("tree/file", "tree/hard"))
	require.NoError(t, os.Symlink("hard", "tree/soft"))
	for _, proc := range []string{"CREATE", "WRITE", "SETATTR", "RENAME", "LINK", "SYMLINK"} {
		source, copied, want := "src", "out", "src"
		if strings.HasSuffix(proc, "LINK") {
			source, copied, want = "tree", "out/soft", "tree/file"
		}
		t.Run(proc, func(t *testing.T) {
			h, done := harness.New(t, harness.Config{}), make(chan error)
			held := h.Inject(harness.HoldReply(make(chan struct{})), harness.Trigger{Procedure: proc})
			dst := onServer(h, "out")
			go func() { done <- copyTo(t.Context(), archive, Local(source), dst) }()
			require.True(t, held.Await(1))
			require.Eventually(t, func() bool { return h.Server.Stats().NFS[proc] == 1 }, time.Minute, time.Millisecond)
			h.Server.Reboot()
			require.NoError(t, <-done)
			assert.EqualValues(t, 2, h.Server.Stats().NFS[proc])
			data, err := h.Client().ReadFile(t.Context(), copied)
			require.NoError(t, err)
			assert.Equal(t, want, string(data))
		})
	}
}

func TestCancelLeavesOnlyWholeFilesOfATree(t *testing.T) {
	inSampleTree(t)
	h, c := harness.New(t, harness.Config{}), archive
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var copied atomic.Int32
	c.OnCopied = func(string, string) {
		if copied.Add(1) == sampleFiles/3 {
			cancel()
		}
	}
	require.NoError(t, copyTo(ctx, c, Local("src"), onServer(h, "src")))
	served := h.Client().FS()
	require.NoError(t, fs.WalkDir(served, "src", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := fs.ReadFile(served, name)
			assert.Equal(t, name, string(data))
		}
		return err
	}))
}

func TestModeProtectsAFileFromItsOwner(t *testing.T) {
	inFiles(t)
	h, ctx := harness.New(t, harness.Config{}), asUser(t.Context())
	require.NoError(t, h.Client().Chmod(t.Context(), ".", 0o777))
	require.NoError(t, h.Client().MkdirAll(ctx, "src/unsearchable", 0o700))
	for name, mode := range map[string]fs.FileMode{"open": 0o400, "shut": 0o300, "unsearchable/inner": 0o600} {
		require.NoError(t, h.Client().WriteFile(ctx, "src/"+name, []byte(name), mode))
	}
	require.NoError(t, h.Client().Chmod(ctx, "src/unsearchable", 0o600))
	err := copyAll(ctx, Copier{Recursive: true}, onServer(h, "src"), "out")
	require.ErrorContains(t, err, "cannot open 'src/shut'")
	require.ErrorContains(t, err, "src/unsearchable")
	require.NoError(t, os.Chmod("out/unsearchable", 0o700))
	assert.Equal(t, []string{"open", "unsearchable"}, names(t, "out"))
	assert.Empty(t, names(t, "out/unsearchable"))
}

func TestFilesOfEverySizeArriveWhole(t *testing.T) {
	inFiles(t, "src/keep")
	data := strings.Repeat("0123456789", smallFile)
	sizes := []int{0, 1, 4095, 4096, 4097, smallFile - 1, smallFile, 2 << 20}
	for _, size := range sizes {
		require.NoError(t, os.WriteFile(fmt.Sprint("src/", size), []byte(data[:size]), 0o600))
	}
	for _, transfer := range []string{"4096", "1048576"} {
		options, err := nfsrdma.ParseOptions("rsize=" + transfer + ",wsize=" + transfer)
		require.NoError(t, err)
		h := harness.New(t, harness.Config{Options: options, Parallel: true})
		require.NoError(t, copyTo(t.Context(), archive, Local("src"), onServer(h, "up")))
		require.NoError(t, copyTo(t.Context(), archive, onServer(h, "up"), onServer(h, "across")))
		require.NoError(t, copyAll(t.Context(), archive, onServer(h, "across"), transfer))
		for _, size := range sizes {
			assert.Zero(t, strings.Compare(data[:size], content(t, fmt.Sprint(transfer, "/", size))), size)
		}
	}
}

func TestFileThatChangesSizeAfterItsListingIsCopiedToItsEnd(t *testing.T) {
	inFiles(t, "src")
	h := harness.New(t, harness.Config{})
	for _, now := range []string{"", "s", "src+", strings.Repeat("grown", smallFile)} {
		source := fake{open: func(string) io.Reader { return strings.NewReader(now) }}
		require.NoError(t, copyTo(t.Context(), archive, source.src(), onServer(h, "out")))
		data, err := h.Client().ReadFile(t.Context(), "out")
		require.NoError(t, err)
		assert.Zero(t, strings.Compare(now, string(data)), len(now))
	}
}
