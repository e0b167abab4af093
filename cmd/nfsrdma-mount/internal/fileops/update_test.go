package fileops

import (
	"context"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func inBothVersions(t *testing.T, test func(*testing.T, *harness.Harness)) {
	t.Helper()
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version42} {
		t.Run(string(version), func(t *testing.T) {
			test(t, harness.New(t, harness.Config{Parallel: true, Options: nfsrdma.Options{Version: version}}))
		})
	}
}

// targetsOf returns the targets of what c copies.
func targetsOf(t *testing.T, c Copier, src, dst Path) (targets []string) {
	t.Helper()
	var mu sync.Mutex
	c.OnCopied = func(_, target string) {
		mu.Lock()
		defer mu.Unlock()
		targets = append(targets, target)
	}
	require.NoError(t, copyTo(t.Context(), c, src, dst))
	return targets
}

func TestUpdateOfAFinishedTreeOnlyListsIt(t *testing.T) {
	inSampleTree(t)
	require.NoError(t, os.Symlink("0", "src/link"))
	require.NoError(t, os.Link("src/0/0", "src/1/second name"))
	c := archive
	c.Update = true
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		require.Len(t, targetsOf(t, c, Local("src"), onServer(h, ".")), sampleFiles+2+sampleDirs+1)
		compounds := h.Server.Stats().Compounds
		calls := countCalls(h, func() { assert.Empty(t, targetsOf(t, c, Local("src"), onServer(h, "."))) })
		for _, change := range []string{"OPEN", "WRITE", "SETATTR", "RENAME", "LINK"} {
			assert.Zero(t, calls[change], change)
		}
		assert.Equal(t, sampleDirs+1, calls["READDIRPLUS"]+calls["READDIR"])
		if h.Client().Version() != nfs.Version3 {
			calls = map[string]int{"COMPOUND": int(h.Server.Stats().Compounds - compounds)}
		}
		assert.LessOrEqual(t, perFile(calls), 0.3)
	})
}

func TestUpdateCopiesWhatIsMissingNewerOrOfAnotherSize(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		inFiles(t, "src/same", "src/older", "src/newer", "src/longer", "src/missing")
		require.NoError(t, os.Link("src/same", "src/second name"))
		c, ctx, past := archive, t.Context(), time.Now().Add(-time.Hour)
		c.Update = true
		require.NoError(t, copyTo(ctx, c, Local("src"), onServer(h, ".")))
		require.NoError(t, h.Client().Remove(ctx, "src/missing"))
		require.NoError(t, h.Client().Remove(ctx, "src/second name"))
		require.NoError(t, os.WriteFile("src/longer", []byte("longer than before"), 0o600))
		require.NoError(t, os.Chtimes("src/longer", past, past))
		require.NoError(t, os.Chtimes("src/older", past, past))
		require.NoError(t, os.Chtimes("src/newer", past, time.Now().Add(time.Second)))

		assert.ElementsMatch(t, []string{"./src/newer", "./src/longer", "./src/missing", "./src/second name"},
			targetsOf(t, c, Local("src"), onServer(h, ".")))
		same, err := h.Client().Stat(ctx, "src/same")
		require.NoError(t, err)
		assert.EqualValues(t, 2, attrOf(same).Nlink, "the missing name is linked to the file that was skipped")
		got, err := h.Client().Stat(ctx, "src")
		require.NoError(t, err)
		want, err := os.Stat("src")
		require.NoError(t, err)
		assert.True(t, want.ModTime().Equal(got.ModTime()), "the directory gets its time back")
	})
}

func TestUpdateLinksANewNameOnlyToACopyOfItsSource(t *testing.T) {
	inFiles(t, "src/kept", "src/edited")
	c, future := archive, time.Now().Add(time.Hour)
	c.Update = true
	require.NoError(t, copyAll(t.Context(), c, Local("src/."), "dst"))
	require.NoError(t, os.WriteFile("dst/edited", []byte("SRC/EDITED"), 0o600))
	require.NoError(t, os.Chtimes("dst/edited", future, future))
	require.NoError(t, os.Link("src/kept", "src/before kept"))
	require.NoError(t, os.Link("src/edited", "src/later than edited"))

	require.NoError(t, copyAll(t.Context(), c, Local("src/."), "dst"))
	kept, err := Local("dst/kept").stat(t.Context(), false)
	require.NoError(t, err)
	assert.EqualValues(t, 2, kept.inode().links)
	assert.Equal(t, "SRC/EDITED", content(t, "dst/edited"))
	assert.Equal(t, "src/edited", content(t, "dst/later than edited"))
}

func modeOf(t *testing.T, name string) fs.FileMode {
	t.Helper()
	info, err := os.Lstat(name)
	require.NoError(t, err)
	return info.Mode() &^ fs.ModeType
}

func TestUpdateGivesADirectoryTheSpecialBitsThatItLacks(t *testing.T) {
	inFiles(t, "src/file")
	c := archive
	c.Update = true
	require.NoError(t, copyAll(t.Context(), c, Local("src/."), "dst"))
	require.NoError(t, os.Chmod("src", 0o700|fs.ModeSticky))
	require.NoError(t, copyAll(t.Context(), c, Local("src/."), "dst"))
	assert.Equal(t, 0o700|fs.ModeSticky, modeOf(t, "dst"))
}

func TestInterruptedCopyLeavesItsDirectoriesWritable(t *testing.T) {
	inFiles(t, "src/a", "src/b")
	require.NoError(t, os.Chmod("src", 0o500))
	t.Cleanup(func() { _, _ = os.Chmod("src", 0o700), os.Chmod("dst", 0o700) })
	ctx, cancel := context.WithCancel(t.Context())
	c := archive
	c.Update, c.OnBytes = true, func(int) { cancel() }
	require.NoError(t, copyAll(ctx, c, Local("src/."), "dst"))
	assert.EqualValues(t, 0o700, modeOf(t, "dst"))
	require.NoError(t, copyAll(t.Context(), c, Local("src/."), "dst"))
	assert.EqualValues(t, 0o500, modeOf(t, "dst"))
	assert.Equal(t, []string{"a", "b"}, names(t, "dst"))
}

// unchangeable refuses every change of attributes.
type unchangeable struct{ local }

func (unchangeable) change(context.Context, *file, change) error { return fs.ErrPermission }

func TestLinkGetsItsNameOnlyOnceItHasItsAttributes(t *testing.T) {
	inFiles(t)
	require.NoError(t, os.Symlink("text", "src"))
	require.ErrorIs(t, copyTo(t.Context(), archive, Local("src"), Path{FS: unchangeable{}, Name: "dst"}), fs.ErrPermission)
	assert.Equal(t, []string{"src"}, names(t, "."))
}

func TestVerifyNamesEachSkippedFileThatDiffers(t *testing.T) {
	inFiles(t, "src/same", "src/small")
	require.NoError(t, os.WriteFile("src/large", largeData[:3*smallFile], 0o600))
	require.NoError(t, os.Symlink("same", "src/link"))
	c := archive
	c.Update, c.Verify = true, true
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		ctx, client := t.Context(), h.Client()
		for range 2 {
			require.NoError(t, copyTo(ctx, c, Local("src"), onServer(h, ".")))
		}
		require.NoError(t, client.WriteFile(ctx, "src/small", []byte("src/smalL"), 0o600))
		require.NoError(t, client.WriteFile(ctx, "src/large", append(largeData[:3*smallFile-1:3*smallFile-1], '!'), 0o600))
		require.NoError(t, client.Remove(ctx, "src/link"))
		require.NoError(t, client.Symlink(ctx, "sane", "src/link"))
		err := copyTo(ctx, c, Local("src"), onServer(h, "."))
		require.Error(t, err)
		assert.ElementsMatch(t, []string{
			"'./src/small' differs from 'src/small'", "'./src/large' differs from 'src/large'", "'./src/link' differs from 'src/link'",
		}, strings.Split(err.Error(), "\n"))
	})
}

func TestCopyThatFailsToVerifyReplacesNothing(t *testing.T) {
	inFiles(t, "src", "dst")
	reads := []string{"one", "two"}
	changing := fake{open: func(string) io.Reader {
		defer func() { reads = reads[1:] }()
		return strings.NewReader(reads[0])
	}}
	require.EqualError(t, copyAll(t.Context(), Copier{Verify: true}, changing.src(), "dst"), "'dst' differs from 'src'")
	assert.Equal(t, "dst", content(t, "dst"))
	assert.Equal(t, []string{"dst", "src"}, names(t, "."))
}

func TestDryRunNamesWhatARealRunCopiesAndChangesNothing(t *testing.T) {
	inBothVersions(t, func(t *testing.T, h *harness.Harness) {
		inFiles(t, "src/old/file")
		c := archive
		c.Update = true
		require.NoError(t, copyTo(t.Context(), c, Local("src"), onServer(h, ".")))
		require.NoError(t, os.MkdirAll("src/new/deeper", 0o700))
		require.NoError(t, os.Link("src/old/file", "src/new/deeper/file"))
		require.NoError(t, os.Symlink("file", "src/old/link"))

		dry := c
		dry.DryRun = true
		var named []string
		calls := countCalls(h, func() { named = targetsOf(t, dry, Local("src"), onServer(h, ".")) })
		for _, change := range []string{"CREATE", "MKDIR", "OPEN", "WRITE", "SETATTR", "RENAME", "LINK", "SYMLINK", "REMOVE"} {
			assert.Zero(t, calls[change], change)
		}
		assert.Subset(t, named, []string{"./src/new", "./src/new/deeper/file", "./src/old/link"})
		assert.ElementsMatch(t, named, targetsOf(t, c, Local("src"), onServer(h, ".")))
	})
}
