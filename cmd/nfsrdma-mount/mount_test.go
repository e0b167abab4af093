package main

import (
	"log/syslog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/fusefs"
)

func TestMountMistakesGetOneLineAndTheStatusOfMount(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.WriteFile("file", nil, 0o666))
	for line, want := range map[string]struct {
		status  int
		message string
	}{
		"":                       {1, "missing operand"},
		". more":                 {1, "extra operand 'more'"},
		". -z":                   {1, "unknown shorthand flag"},
		". -o vers=4.0":          {1, `"vers=4.0": not supported`},
		". -o rszie=1":           {1, "did you mean rsize?"},
		". -o lock,vers=3":       {1, "vers=4"},
		". -s -o sec=krb5":       {1, "no Kerberos"},
		". -o allow_other,uid=0": {1, "cannot go with uid="},
		"missing":                {32, "mount point 'missing' does not exist"},
		"file":                   {32, "mount point 'file' is not a directory"},
		"file/below":             {32, "not a directory"},
	} {
		o := r.run(append([]string{"-f", export}, strings.Fields(line)...)...)
		assert.Equal(t, want.status, o.status, line)
		assert.Regexp(t, "^nfsrdma-mount: [^\n]+\n$", o.stderr)
		assert.Contains(t, o.stderr, want.message)
	}
	r.run("/export", ".").assertFails(t, "SERVER:/EXPORT")
	r.run("stats", "missing").assertFails(t, "missing: no such file")
	r.run("stats", ".").assertFails(t, "not the mount point of an nfsrdma file system")
}

func TestFakeMountNamesTheRealMountPoint(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.MkdirAll("real/below", 0o777))
	require.NoError(t, os.Symlink("real/below", "link"))
	o := r.run(export, "link/..", "-sfnv", "-o", "rszie=1")
	assert.Zero(t, o.status)
	assert.Regexp(t, "would mount "+export+" on /.*/real, from 127.0.0.1:", o.stderr)
}

func TestHelperTakesNoCommand(t *testing.T) {
	r := newRig(t)
	r.run(arguments([]string{"/sbin/mount.nfsrdma", "version", "."})...).assertFails(t, `source "version"`)
	assert.Zero(t, r.run(arguments([]string{"/mount.d/nfsrdma-mount", "version"})...).status)
}

func TestOptionsReachTheFileSystem(t *testing.T) {
	r := newRig(t)
	const s = time.Second
	for text, want := range map[string]fusefs.Config{
		"defaults":                        {FileMin: 3 * s, FileMax: 60 * s, DirMin: 30 * s, DirMax: 60 * s},
		"noac,lookupcache=none":           {Sync: true, LookupCache: fusefs.LookupNone},
		"actimeo=0,sync,nocto":            {Sync: true, NoCloseToOpen: true},
		"actimeo=0,allow_other,ro,noexec": {AllowOther: true, PerCaller: true, ReadOnly: true, NoExec: true},
		"actimeo=0,allow_other,sec=none":  {AllowOther: true},
		"actimeo=0,suid,lookupcache=pos":  {Suid: true, LookupCache: fusefs.LookupPositive},
		"actimeo=0,dev,uid=7":             {Dev: true},
	} {
		options, err := nfsrdma.ParseOptions(strings.TrimPrefix(r.ports, "-o") + "," + text)
		require.NoError(t, err)
		client, err := nfsrdma.Mount(t.Context(), export, options)
		require.NoError(t, err)
		got := mountRequest{endpoint: endpoint{options: options}, operand: export}.config(t.Context(), client, nil)
		require.NoError(t, client.Close())
		want.Source, want.Credential, got.Stats = export, options.Identity(), nil
		assert.Equal(t, want, got, text)
	}
}

func TestSyslogGetsPrioritiesEvenIfItStartsLate(t *testing.T) {
	t.Chdir(t.TempDir())
	w := &syslogWriter{dial: func() (*syslog.Writer, error) {
		return syslog.Dial("unixgram", "log", syslog.LOG_DAEMON, program)
	}}
	logger := w.logger()
	logger.Info("too early")
	daemon, err := net.ListenPacket("unixgram", "log")
	require.NoError(t, err)
	defer daemon.Close()
	require.NoError(t, daemon.SetReadDeadline(time.Now().Add(time.Minute)))
	for priority, log := range map[string]func(string, ...any){"<30>": logger.Info, "<28>": logger.Warn, "<27>": logger.Error} {
		log("news", "dir", "/mnt")
		line := make([]byte, 1024)
		n, _, err := daemon.ReadFrom(line)
		require.NoError(t, err)
		assert.Regexp(t, "^"+priority+`.* nfsrdma-mount\[\d+]: msg=news dir=/mnt\n$`, string(line[:n]))
	}
	require.NoError(t, w.to.Close())
}

func TestCompletionKnowsCommandsOptionsAndMountPoints(t *testing.T) {
	for line, want := range map[string]string{
		"sta":                   "stats\t",
		"ls -o ro,actime":       "ro,actimeo=\n",
		"-o lookupcache=n":      "lookupcache=none\n",
		export + " --foregroun": "--foreground\t",
		export + " /m":          ":16\n", // Directories only.
		"expo":                  "exports\t",
		"rm --recur":            "--recursive\t",
		"mv a":                  ":4\n", // No local files.
		"stats /m":              ":16\n",
	} {
		o := execute(t.Context(), append([]string{"__complete"}, strings.Fields(line)...)...)
		assert.True(t, strings.HasPrefix(o.stdout, want), "%s: %s", line, o.stdout)
	}
	assert.Contains(t, execute(t.Context(), "completion", "bash").stdout, "__start_nfsrdma-mount")
}

func TestManualHoldsTheHelp(t *testing.T) {
	page := execute(t.Context(), "manual").stdout
	for _, part := range []string{
		".TH NFSRDMA-MOUNT 8\n", `\fB\-\-foreground\fR`, `.SS nfsrdma\-mount stats [DIR`, `\-\-mount\-port`,
		`.SS nfsrdma\-mount rm SERVER`, `\-\-parents`, "showmount", "Locks are local", `\fBallow_other\fR`,
	} {
		assert.Contains(t, page, part)
	}
	assert.NotRegexp(t, "detach|Recursive|`|adapters.md", page)
}

func TestLockAndNolockOverrideLocalLock(t *testing.T) {
	type local struct{ flock, posix bool }
	for text, want := range map[string]local{
		"": {}, "local_lock=flock": {flock: true}, "local_lock=posix": {posix: true}, "local_lock=all": {true, true},
		"local_lock=all,local_lock=none": {}, "nolock,lock": {}, "lock,nolock": {true, true},
		"nolock,local_lock=none": {true, true}, "lock,local_lock=all": {}, "local_lock=flock,lock": {},
	} {
		o, err := nfsrdma.ParseOptions(text)
		require.NoError(t, err, text)
		flock, posix := localLocks(&o.FUSE)
		assert.Equal(t, want, local{flock, posix}, text)
	}
}
