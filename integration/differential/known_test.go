package differential

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManualListsTheKnownDifferences(t *testing.T) {
	manual, err := os.ReadFile("../../docs/mounting.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(manual), "\n## Differences from the kernel's client\n")
	section, _, _ = strings.Cut(section, "\n## ")
	_, table, _ := strings.Cut(section, "|---|---|\n")

	listed := map[difference]string{}
	for _, row := range regexp.MustCompile(`(?m)^\| (.*) \| (.*) \|$`).FindAllStringSubmatch(table, -1) {
		listed[difference(row[1])] = row[2]
	}
	assert.Equal(t, known, listed)
}
