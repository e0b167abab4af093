//go:build interop

package interop

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

// killAfterFirstFile sends SIGKILL to a cp -v once it has finished a Go file.
func killAfterFirstFile(t *testing.T, args ...string) {
	cmd := exec.CommandContext(fixture.Context(t), fixture.Command(t), args...)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if strings.HasSuffix(lines.Text(), ".go'") {
			break
		}
	}
	require.NoError(t, cmd.Process.Kill())
	require.EqualError(t, cmd.Wait(), "signal: killed")
}

func TestKilledCopyToLinuxIsFinishedAndVerified(t *testing.T) {
	tree := fixture.SourceTree(t, "encoding")
	require.NoError(t, os.WriteFile(filepath.Join(tree, "0large"), fixture.Data(0, 16*fixture.MiB), 0o644))
	want := fixture.Sums(t, tree)
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) {
			linux := lab.Open(t)
			dir := linux.TempDir(lab.Mem)
			cp := func(flags ...string) []string {
				return append([]string{"cp", "-a", "-o", "vers=" + version, tree, linux.Source(dir)}, flags...)
			}
			// traced returns the calls of a copy, one on each line.
			traced := func(flags ...string) string {
				name := filepath.Join(t.TempDir(), "trace")
				fixture.Output(t, fixture.Command(t), cp(append(flags, "-o", "trace="+name)...)...)
				calls, err := os.ReadFile(name)
				require.NoError(t, err)
				return string(calls)
			}
			link, throughLink := startRelay(t, linux, lab.RDMAPort, amidWrites)
			killAfterFirstFile(t, cp("-v", "-o", throughLink)...)
			link.Close() // The server has then run the copy's last calls.
			require.NotEmpty(t, linux.Run("find "+dir+" -name '.nfsrdma-*'"), "the kill must leave temporary files")
			finished, err := strconv.Atoi(linux.Run("find " + dir + " -type f ! -name '.nfsrdma-*' | wc -l"))
			require.NoError(t, err)
			require.Positive(t, finished)

			calls := traced("-u", "--verify")
			assert.Equal(t, want, linux.Sums(dir+"/tree"), "all files, and no temporary one")
			assert.Equal(t, len(want)-finished, strings.Count(calls, "RENAME"), "only what was missing is sent")

			calls = traced("-u")
			assert.NotContains(t, calls, "WRITE")
			perFile := float64(strings.Count(calls, "\n")) / float64(len(want))
			t.Logf("%d of %d files were there after the kill; an update takes %.2f calls a file", finished, len(want), perFile)
			assert.LessOrEqual(t, perFile, 0.3)

			linux.Run("printf '\\377' | dd of=" + dir + "/tree/hex/hex.go bs=1 seek=100 conv=notrunc 2>/dev/null")
			assert.Contains(t, fixture.Refusal(t, cp("-u", "--verify")...), "/tree/hex/hex.go' differs")
		})
	}
}

func TestCopyKeepsTimesThatOnlyVersion4Has(t *testing.T) {
	linux := lab.Open(t)
	dir, local := linux.TempDir(lab.Mem), filepath.Join(t.TempDir(), "file")
	cp := func(from, to string) { fixture.Output(t, fixture.Command(t), "cp", "-p", "-o", "vers=4.2", from, to) }
	require.NoError(t, os.WriteFile(local, nil, 0o644))
	for _, seconds := range []int64{-3600, 5_000_000_000} {
		require.NoError(t, os.Chtimes(local, time.Time{}, time.Unix(seconds, 0)))
		cp(local, linux.Source(dir))
		assert.Equal(t, strconv.FormatInt(seconds, 10), linux.Run("stat -c %Y "+dir+"/file"))
	}

	// The local file system may narrow the range further, but a time must not wrap around to its other end.
	yearOfCopy := func(seconds int64) int {
		want := strconv.FormatInt(seconds, 10)
		require.Equal(t, want, linux.Run("cd "+dir+" && touch -d @"+want+" file && stat -c %Y file"))
		cp(linux.Source(dir+"/file"), local)
		info, err := os.Stat(local)
		require.NoError(t, err)
		return info.ModTime().Year()
	}
	assert.LessOrEqual(t, yearOfCopy(-11_644_473_600), 1901, "the year 1601")
	assert.LessOrEqual(t, yearOfCopy(time.Time{}.Unix()), 1901, "the year 1")
	assert.Equal(t, 2262, yearOfCopy(16_725_225_600), "the year 2500")
}

func TestListingAsJSONSurvivesAYearThatRFC3339Lacks(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Mem)
	linux.Run("cd " + dir + " && touch -d @-70000000000 early && touch -d @300000000000 late")
	listing := fixture.Output(t, fixture.Command(t), "ls", "--json", "-o", "vers=4.2", linux.Source(dir))
	assert.Contains(t, listing, "0000-01-01T00:00:00Z")
	assert.Contains(t, listing, "9999-12-31T23:59:59Z")
}

//nolint:misspell // The program that changes the exports has that name.
func TestCopyToAFullOrReadOnlyExportOfLinuxGetsOneLine(t *testing.T) {
	linux, tree := lab.Open(t), fixture.SourceTree(t, "encoding")
	top := linux.TempDir("/tmp")
	t.Cleanup(func() { linux.Run("exportfs -r; exportfs -f; umount -l " + top + "/*") })
	linux.Run("cd " + top + ` && mkdir full readonly && mount -t tmpfs -o size=256k tmp full && mount -t tmpfs tmp readonly &&
		mkdir readonly/tree && touch readonly/tree/encoding.go &&
		exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=201 "*:$PWD/full" &&
		exportfs -o ro,insecure,no_root_squash,no_subtree_check,fsid=202 "*:$PWD/readonly"`)
	for _, options := range []string{"vers=3", "vers=4.2"} {
		assert.Contains(t, fixture.Refusal(t, "cp", "-a", "-o", options, tree, linux.Source(top+"/full")), "no space left")
		assert.Empty(t, linux.Run("find "+top+"/full -name '.nfsrdma-*'; rm -r "+top+"/full/tree"))
		assert.Contains(t, fixture.Refusal(t, "cp", "-a", "-o", options, tree, linux.Source(top+"/readonly")), "read-only")
	}
}

func TestHolesSurviveACopyToLinuxAndBack(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Mem)
	linux.Run("cd " + dir + " && echo data | dd of=sparse bs=1 seek=3000000 2>/dev/null && truncate -s 6000000 sparse")
	for _, options := range []string{"vers=3", "vers=4.2"} {
		local := filepath.Join(t.TempDir(), "sparse")
		for _, operands := range [][]string{
			{linux.Source(dir + "/sparse"), local}, {local, linux.Source(dir + "/back")},
			{linux.Source(dir + "/back"), linux.Source(dir + "/within")},
		} {
			fixture.Output(t, fixture.Command(t), append([]string{"cp", "-o", options}, operands...)...)
		}
		assert.Equal(t, "8 8", linux.Run("cd "+dir+" && cmp sparse within && echo $(stat -c %b back within)"), options)
	}
}
