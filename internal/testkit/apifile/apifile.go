// Package apifile checks a public interface against its record, a file with one line for each thing that users may
// depend on.
package apifile

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "record what is new in the interface")

// Check fails the test unless the file has exactly the current lines. The flag -update records additions, but a removal
// or a change, which breaks programs, can be recorded only by editing the file.
func Check(t *testing.T, file string, current []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	require.Empty(t, missing(recorded, current), "these were removed or changed, which breaks programs")
	if *update {
		lines := slices.Compact(slices.Sorted(slices.Values(current)))
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
		return
	}
	assert.Empty(t, missing(current, recorded), "these are new: record them with -update, and they are there for good")
}

// missing returns those of lines that are not among others.
func missing(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
