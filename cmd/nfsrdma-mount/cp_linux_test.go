package main

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// onTerminal returns what a command writes to a standard error that is a terminal.
func (r rig) onTerminal(args ...string) string {
	r.t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(r.t, err)
	defer func() { _ = screen.Close() }()
	require.NoError(r.t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(r.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(r.t, err)
	shown := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(screen) // It ends with EIO when the other side is closed.
		shown <- text
	}()
	run(r.t.Context(), append([]string{r.ports}, args...), io.Discard, terminal)
	require.NoError(r.t, terminal.Close())
	return string(<-shown)
}

func TestCpEndsWithASummaryOnATerminal(t *testing.T) {
	r := newRig(t)
	r.upload("old")
	require.NoError(t, os.WriteFile("new", make([]byte, 2048), 0o600))
	operands := []string{"old", "new", "missing", export + "/top"}
	assert.Contains(t, r.onTerminal(append([]string{"cp", "-u", "--dry-run"}, operands...)...), "1 file to copy (2 KiB), 1 skipped, 1 failed")
	assert.Regexp(t, `1 file copied \(2 KiB\), 1 skipped, 1 failed, in \S+s at [\d.]+ \w+/s\r\n$`,
		r.onTerminal(append([]string{"cp", "-u"}, operands...)...))
}
