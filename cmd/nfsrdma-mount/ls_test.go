package main

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLsListsFilesThenDirectories(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.Mkdir("dir", 0o777))
	require.NoError(t, os.Symlink("dir", "link"))
	r.upload("file", ".hidden", "dir/inner")
	const top = export + "/top"
	assert.Equal(t, "dir\nfile\nlink\n", r.must("ls", top))
	assert.Equal(t, ".\n..\n.hidden\ndir\nfile\nlink\n", r.must("ls", "-a", top))
	assert.Equal(t, ".\n..\ntop\n", r.must("ls", "-a", export))
	assert.Equal(t, "inner\n", r.must("ls", top+"/link"))
	assert.Regexp(t, `^l.* `+top+"/link -> dir\n$", r.must("ls", "-l", top+"/link"))
	assert.Regexp(t, "^-.* inner\n$", r.must("ls", "-l", top+"/link/"))

	o := r.run("ls", top+"/dir", top+"/missing", top+"/file")
	o.assertFails(t, "missing")
	assert.Equal(t, top+"/file\n\n"+top+"/dir:\ninner\n", o.stdout)

	when := time.Date(2001, 2, 3, 12, 0, 0, 0, time.Local)
	require.NoError(t, os.Chtimes("file", when, when))
	r.must("cp", "-p", "file", top)
	assert.Regexp(t, fmt.Sprintf(`^-rw-r----- 1 %d \d+ 4 Feb  3  2001 %s/file\n$`, os.Getuid(), top),
		r.must("ls", "-l", top+"/file"))
}

func TestLsGivesSizesForPeople(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.WriteFile("big", make([]byte, 1537), 0o666))
	r.upload("small")
	assert.Regexp(t, `^-.* \d+ 1\.6K .* big\n-.* \d+    5 .* small\n$`, r.must("ls", "-lh", export+"/top"))
	assert.Contains(t, r.must("ls", "--json", "-h", export+"/top"), "1537")
}

// The expected texts are what GNU's ls -lh prints.
func TestSizesAreRoundedUpAsLsDoes(t *testing.T) {
	for size, want := range map[int64]string{
		0: "0", 1023: "1023", 1024: "1.0K", 1025: "1.1K", 10137: "9.9K", 10138: "10K", 10241: "11K",
		1023 << 10: "1023K", 1023<<10 + 1: "1.0M", 1<<20 + 1: "1.1M", 5 << 40: "5.0T", math.MaxInt64: "8.0E",
	} {
		assert.Equal(t, want, humanSize(size), size)
	}
}

func TestEveryCommandHasHelpAndOnlyLsAndDfTakeItsLetter(t *testing.T) {
	for _, cmd := range (&app{console: newConsole(io.Discard, io.Discard, nil)}).rootCommand().Commands() {
		help := execute(t.Context(), cmd.Name(), "--help")
		assert.Zero(t, help.status)
		assert.Contains(t, help.stdout, "Usage:")
		assert.Equal(t, cmd.Name() != "ls" && cmd.Name() != "df", help == execute(t.Context(), cmd.Name(), "-h"), cmd.Name())
	}
}

func TestNamesCannotControlTheTerminal(t *testing.T) {
	r := newRig(t)
	const name, shown = "a\x1b[2J\n\u009b\u202ez", `a\x1b[2J\n\u009b\u202ez`
	require.NoError(t, os.Symlink(name, "link"))
	r.upload(name)
	require.NoError(t, os.MkdirAll("blocked/top/"+name, 0o700))
	for _, args := range [][]string{
		{"ls", export + "/top"}, {"ls", "-l", export + "/top/link"},
		{"cp", "-rv", export + "/top", "back"}, {"cp", "-r", export + "/top", "blocked"},
	} {
		o := r.run(args...)
		assert.Contains(t, o.stdout+o.stderr, shown)
		assert.NotRegexp(t, "[\x1b\u009b\u202e]", o.stdout+o.stderr)
	}

	out := r.must("ls", "--json", export+"/top")
	assert.NotRegexp(t, "[\x1b\u009b\u202e]", out)
	var entries []entry
	require.NoError(t, json.Unmarshal([]byte(out), &entries))
	require.Len(t, entries, 2)
	assert.Equal(t, []string{name, "file", name}, []string{entries[0].Name, entries[0].Type, entries[1].Target})
}

func TestModesAreWrittenAsLsDoes(t *testing.T) {
	for mode, want := range map[fs.FileMode]string{
		fs.ModeDir | fs.ModeSticky | 0o777:        "drwxrwxrwt",
		fs.ModeSetuid | fs.ModeSetgid | 0o740:     "-rwsr-S---",
		fs.ModeDevice | fs.ModeCharDevice | 0o666: "crw-rw-rw-",
		fs.ModeIrregular:                          "?---------",
	} {
		_, got := describeMode(mode)
		assert.Equal(t, want, got)
	}
}

func TestNamesRunDownColumnsOnATerminal(t *testing.T) {
	entries := []entry{{Name: "a"}, {Name: "bbb"}, {Name: "c"}, {Name: "d"}, {Name: "e"}}
	assert.Equal(t, []string{"a    c    e", "bbb  d"}, shortLines(entries, 13))
	assert.Len(t, shortLines(entries, 0), 5)
	assert.Empty(t, shortLines(nil, 80))
}
