package fusefs

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
)

func TestCallerInAnotherPIDNamespaceIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	fs, _ := unmounted(t, Config{PerCaller: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	for range 2 {
		assert.Empty(t, fs.identity(fuse.Caller{Owner: fuse.Owner{Uid: 4001}}).Groups)
	}
	assert.Equal(t, 1, strings.Count(log.String(), "PID namespace, so its supplementary groups do not count"))
}

func TestOnlySignalsThatKillCountAsFatal(t *testing.T) {
	const kill, term, winch = 1 << 8, 1 << 14, 1 << 27
	for _, c := range []struct {
		own, shared, blocked, caught, tracer int
		fatal                                bool
	}{
		{own: kill, fatal: true}, {shared: term, fatal: true}, {own: kill, tracer: 7, fatal: true},
		{}, {shared: winch}, {shared: term, caught: term}, {shared: term, blocked: term}, {shared: term, tracer: 7},
	} {
		status := fmt.Sprintf("Name:\tx\nTracerPid:\t%d\nSigPnd:\t%016x\nShdPnd:\t%016x\nSigBlk:\t%016x\nSigCgt:\t%016x\n",
			c.tracer, c.own, c.shared, c.blocked, c.caught)
		assert.Equal(t, c.fatal, fatalSignalPending(status), "%+v", c)
	}
}

func TestExitCountsOnlyIfASignalCausedIt(t *testing.T) {
	stat := func(flags, code int) string {
		return fmt.Sprintf("7 (a) b) D 1 1 1 0 -1 %d %s%d\n", flags, strings.Repeat("0 ", 42), code)
	}
	assert.True(t, exitsBySignal(stat(4, 15)))
	assert.False(t, exitsBySignal(stat(4, 1<<8)), "exit(1)")
	assert.False(t, exitsBySignal(stat(0, 19)), "stopped")
	assert.False(t, exitsBySignal(""))
}
