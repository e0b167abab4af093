package fileops

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/harness"
)

// startProcess returns a process that runs until the test ends or calls kill.
func startProcess(t *testing.T) (p process, kill func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, cmd.Start())
	kill = func() { _ = cmd.Process.Signal(syscall.SIGKILL); _ = cmd.Wait() }
	t.Cleanup(kill)
	proc, err := procfs.NewProc(cmd.Process.Pid)
	require.NoError(t, err)
	stat, err := proc.Stat()
	require.NoError(t, err)
	return process{self().scope, stat.PID, stat.Starttime}, kill
}

func TestOnlyTheTemporaryFilesOfEndedCopiesAreRemoved(t *testing.T) {
	running, _ := startProcess(t)
	killed, kill := startProcess(t)
	kill()
	earlierWithTheID, now := process{running.scope, running.pid, running.started - 1}, time.Now()
	gone := []string{tempName(killed, now), tempName(earlierWithTheID, now)}
	kept := []string{
		tempName(running, now.Add(-2*abandonedAfter)), tempName(self(), now), tempName(process{"0abc", killed.pid, 1}, now),
		".nfsrdma-" + strings.Repeat("A", 26), ".nfsrdma-notes",
	}
	for _, source := range []string{"src/sub/file", "src/sub"} {
		inFiles(t, "src/sub/file", "dst/sub/file")
		for _, name := range append(gone, kept...) {
			require.NoError(t, os.WriteFile("dst/sub/"+name, nil, 0o600))
		}
		target, dry := path.Dir(strings.Replace(source, "src", "dst", 1)), archive
		dry.DryRun = true
		require.NoError(t, copyAll(t.Context(), dry, Local(source), target))
		assert.Len(t, names(t, "dst/sub"), len(gone)+len(kept)+1)
		require.NoError(t, copyAll(t.Context(), archive, Local(source), target))
		assert.ElementsMatch(t, append([]string{"file"}, kept...), names(t, "dst/sub"), source)
	}
}

func TestTemporaryNameInTheSourceIsAFileLikeAnyOther(t *testing.T) {
	killed, kill := startProcess(t)
	kill()
	name, c := tempName(killed, time.Now()), archive
	inFiles(t, "src/"+name, "dst/src/"+name)
	c.NoClobber = true
	require.NoError(t, copyAll(t.Context(), c, Local("src"), "dst"))
	assert.Equal(t, "dst/src/"+name, content(t, "dst/src/"+name))
}

func TestTemporaryFileOfAnotherMachineIsLeftOverOnlyIfUnchangedForADay(t *testing.T) {
	inFiles(t, "src")
	synctest.Test(t, func(t *testing.T) {
		h, ctx := harness.New(t, harness.Config{Parallel: true}), t.Context()
		dir := onServer(h, ".")
		input, feed := io.Pipe()
		done := make(chan error)
		go func() { done <- copyTo(ctx, Copier{}, Input(input, 0o600), onServer(h, "slow")) }()
		synctest.Wait()
		entries, err := h.Client().ReadDir(ctx, ".")
		require.NoError(t, err)
		require.Len(t, entries, 1)
		inUse, abandoned := entries[0].Name(), tempName(process{"0abc", 1, 1}, time.Now())
		require.NoError(t, h.Client().WriteFile(ctx, abandoned, nil, 0o600))

		// isLeftOverElsewhere judges the file under a name of another machine.
		isLeftOverElsewhere := func(name string) bool {
			info, err := h.Client().Lstat(ctx, name)
			require.NoError(t, err)
			return isLeftOver(dir, renamed{fs.FileInfoToDirEntry(info), abandoned})
		}
		time.Sleep(abandonedAfter - time.Minute)
		assert.False(t, isLeftOverElsewhere(abandoned))
		time.Sleep(2 * time.Minute)
		assert.True(t, isLeftOverElsewhere(abandoned))
		assert.False(t, isLeftOverElsewhere(inUse), "a copy that waits for its source keeps its file young")
		require.NoError(t, feed.Close())
		require.NoError(t, <-done)
	})
}
