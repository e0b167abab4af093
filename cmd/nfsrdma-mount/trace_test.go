package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTraceAppendsToAPrivateFileAndHoldsNoData(t *testing.T) {
	r := newRig(t)
	r.upload("secret")
	r.must("cp", export+"/top/secret", export+"/top/copy", "-o", "trace=calls")
	r.must("cat", export+"/top/secret", "-o", "trace=calls,vers=4")
	info, err := os.Stat("calls")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	trace, err := os.ReadFile("calls")
	require.NoError(t, err)
	assert.Equal(t, 2, strings.Count(string(trace), "proc=MOUNT.MNT status=OK"), "each operand is a mount")
	assert.Regexp(t, `(?s)proc=NFS3.WRITE status=OK bytes=6 .*ops=SEQUENCE,PUTFH,READ`, string(trace))
	assert.NotContains(t, string(trace), "secret")
}

func TestTraceToStandardErrorLeavesTheOutputAlone(t *testing.T) {
	r := newRig(t)
	r.upload("file")
	o := r.run("cat", export+"/top/file", "-o", "trace=-")
	assert.Equal(t, "file", o.stdout)
	assert.Regexp(t, `^(\S+ xid=[^\n]+\n)+$`, o.stderr)
	assert.NoFileExists(t, "-")
}

func TestTraceHasTheCallsOfTheChecks(t *testing.T) {
	r := newRig(t)
	r.must("check", export, "-o", "trace=calls,memreg=frmr")
	trace, err := os.ReadFile("calls")
	require.NoError(t, err)
	for _, want := range []string{
		`proc=NFS3.MKDIR status=OK `, `proc=NFS3.PATHCONF status=OK `, `ops=SEQUENCE,PUTFH,READ,READ status=OK `,
		`proc=NFS3.WRITE status=OK position=0 read=(0x\w+:\d+:deregistered,?){3} `,
		`proc=NFS3.READ status=OK write=0x\w+:1024/1024:remote credits=1/\d+ `,
		`proc=NFS3.READ status=FAILED write=\S+:disconnected .*cut on purpose`,
	} {
		assert.True(t, regexp.MustCompile(want).Match(trace), want)
	}
	assert.NotContains(t, string(trace), "...", "every operation is decoded")
}

func TestTraceMistakesGetOneLine(t *testing.T) {
	r := newRig(t)
	r.run("ls", export, "-o", "trace=no/file").assertFails(t, `"trace=no/file": cannot open the trace: no such file`)
	r.run("ls", export, "-o", "trace=").assertFails(t, "trace=PATH")
	r.run("ls", "nfs://127.0.0.1/export?trace=file").assertFails(t, "not supported in a URL")
	assert.NoFileExists(t, "file")
	open, err := os.Create("open")
	require.NoError(t, err)
	defer open.Close()
	for _, name := range []string{"-", "/dev/stderr", "/dev/stdout", fmt.Sprint("/dev/fd/", open.Fd())} {
		o := r.run("mount", "--detach", export, ".", "-o", "trace="+name)
		assert.Equal(t, statusMountFailure, o.status)
		assert.Contains(t, o.stderr, "--foreground")
	}
}
