package fileops

import (
	"context"
	"io/fs"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// withServedTree runs test in each version, with the sample tree on the server as src.
func withServedTree(t *testing.T, test func(t *testing.T, h *harness.Harness)) {
	t.Helper()
	inSampleTree(t)
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version42} {
		t.Run(string(version), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := harness.New(t, harness.Config{Options: nfsrdma.Options{Version: version}, Parallel: true})
				require.NoError(t, copyTo(t.Context(), archive, Local("src"), onServer(h, "src")))
				test(t, h)
			})
		})
	}
}

// removeAll returns the messages of rm -r.
func removeAll(ctx context.Context, p Path) (messages []string) {
	var mu sync.Mutex
	report := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		messages = append(messages, err.Error())
	}
	if err := (Remover{Recursive: true, OnError: report}).Remove(ctx, p); err != nil {
		report(err)
	}
	return messages
}

func namesOnServer(t *testing.T, h *harness.Harness) (names []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(h.Client().FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names
}

func TestRemovalsDoNotWaitForEachOther(t *testing.T) {
	withServedTree(t, func(t *testing.T, h *harness.Harness) {
		release, done := make(chan struct{}), make(chan []string)
		held := h.Inject(harness.HoldReply(release), harness.Trigger{Procedure: "REMOVE", Skip: 1, Times: harness.Always})
		p := onServer(h, "src")
		go func() { done <- removeAll(t.Context(), p) }()
		synctest.Wait()
		assert.Greater(t, held.Fired(), DefaultJobs/4)
		close(release)
		assert.Empty(t, <-done)
		assert.Equal(t, []string{"."}, namesOnServer(t, h))
	})
}

func TestFileThatStaysIsNamedOnceAndKeepsOnlyItsParents(t *testing.T) {
	withServedTree(t, func(t *testing.T, h *harness.Harness) {
		h.Inject(harness.FailWith("EIO"), harness.Trigger{Procedure: "REMOVE", Path: "src/0/sub/1"})
		messages := removeAll(t.Context(), onServer(h, "src"))
		require.Len(t, messages, 1)
		assert.Contains(t, messages[0], "cannot remove 'src/0/sub/1'")
		assert.Equal(t, []string{".", "src", "src/0", "src/0/sub", "src/0/sub/1"}, namesOnServer(t, h))
	})
}

// Linux answers so for an export that shares its file system with the directories that lead to it in version 4.
func TestDirectoryInAReadOnlyOneIsNotEmptied(t *testing.T) {
	withServedTree(t, func(t *testing.T, h *harness.Harness) {
		before := namesOnServer(t, h)
		procedure := map[nfs.Version]string{nfs.Version3: "RMDIR", nfs.Version42: "REMOVE"}[h.Client().Version()]
		h.Inject(harness.FailWith("EROFS"), harness.Trigger{Procedure: procedure, Path: "src"})
		messages := removeAll(t.Context(), onServer(h, "src"))
		require.Len(t, messages, 1)
		assert.Contains(t, messages[0], "root of an export")
		assert.Equal(t, before, namesOnServer(t, h))
	})
}
