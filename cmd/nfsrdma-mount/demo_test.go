package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runDemo checks that a demo leaves nothing behind.
func runDemo(t *testing.T, args ...string) outcome {
	t.Helper()
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	o := execute(t.Context(), append([]string{"demo"}, args...)...)
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)
	return o
}

func TestDemoBringsOutEveryChunkKindInBothModes(t *testing.T) {
	o := runDemo(t)
	require.Zero(t, o.status, o.stderr)
	assert.Regexp(t, `Mode +frmr +register\n`, o.stdout)
	for _, row := range []string{"Inline calls", "Read chunks", "Write chunks", "Reply chunks", "Registrations"} {
		assert.Regexp(t, row+`( +[1-9]\d*){2}\n`, o.stdout)
	}
	assert.Regexp(t, `Remote invalidations +[1-9]\d* +0\n`, o.stdout)
	assert.Regexp(t, `(?s)\nfrmr: .*WRITE.* read=\S+:remote\n.*READ.*:local\n\nregister: .*:deregistered\n`, o.stdout)
	assert.Contains(t, o.stdout, "identical")
}

func TestDemoCopiesAFileOrATreeInTheNamedMode(t *testing.T) {
	t.Chdir(t.TempDir())
	makeFixture(t)
	for _, path := range []string{"link", "."} {
		o := runDemo(t, path, "-o", "memreg=register")
		require.Zero(t, o.status, o.stderr)
		assert.Regexp(t, `Mode +register\n`, o.stdout)
	}
}

func TestDemoRefusesWhatMemoryCannotHold(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("sparse", nil, 0o600))
	require.NoError(t, os.Truncate("sparse", 4<<40))
	runDemo(t, "sparse").assertFails(t, "too large")
}
