package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma"
)

var (
	longAgo  = time.Unix(1_000_000_000, 0)
	longName = strings.Repeat("n", 255)
)

// makeFixture fills the working directory.
func makeFixture(t *testing.T) {
	t.Helper()
	for _, dir := range []string{"tree/sub", "tree/sealed", "into", "merge/tree/sub", "merge/file"} {
		require.NoError(t, os.MkdirAll(dir, 0o777))
	}
	for name, mode := range map[string]fs.FileMode{
		"file": 0o666, "script": 0o755 | fs.ModeSetuid, "private": 0o600, "frozen": 0o444, "tree/file": 0o644,
		"tree/.hidden": 0o600, "tree/sub/deep": 0o777, "tree/sealed/inner": 0o400, "merge/tree/file": 0o604,
	} {
		require.NoError(t, os.WriteFile(name, []byte(name), 0o600))
		require.NoError(t, os.Chmod(name, mode))
		require.NoError(t, os.Chtimes(name, longAgo, longAgo))
	}
	for name, text := range map[string]string{
		"link": "file", "dirlink": "tree", "dangling": "nowhere", "tree/up": "../file", "tree/broken": "/no/where",
	} {
		require.NoError(t, os.Symlink(text, name))
	}
	require.NoError(t, os.Link("tree/sub/deep", "tree/twin"))
	require.NoError(t, os.Chmod("tree/sealed", 0o555))
	require.NoError(t, os.Chtimes("tree/sealed", longAgo, longAgo))
	top, err := os.Getwd()
	require.NoError(t, err)
	t.Cleanup(func() { _ = exec.CommandContext(context.Background(), "chmod", "-R", "u+w", filepath.Dir(top)).Run() })
}

// snapshot describes everything below top.
func snapshot(t *testing.T, top string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, filepath.Walk(top, func(name string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		text, _ := os.Readlink(name)
		if text == "" {
			text = fmt.Sprint(info.Mode(), " old=", info.ModTime().Equal(longAgo))
		}
		if st, ok := info.Sys().(*syscall.Stat_t); ok && info.Mode().IsRegular() {
			data, err := os.ReadFile(name)
			require.NoError(t, err)
			text += fmt.Sprintf(" links=%d %s", st.Nlink, data)
		}
		if name != top {
			found[strings.TrimPrefix(name, top+"/")] = text
		}
		return nil
	}))
	return found
}

var cpCases = []string{
	"file new", "script new", "frozen new", "file private", "file into", "file into/", "file new/", "file private/",
	"file " + longName, "file nowhere/new", "file/ new", "missing new", "file merge",
	"file script into", "file script new", "file script private", "file missing script into", "file tree/file into",
	"tree new", "tree file into", "link new", "link into", "dangling new", "private link", "private dangling",
	"file dirlink", "-n file private", "-n file new", "-n private link", "-f file private",
	"-p script new", "-p file private", "-p link new",
	"-r tree new", "-R tree into", "-r tree/ into", "-r tree/. into", "-r tree/. new", "-r tree new/", "-r tree merge",
	"-r tree/sub/.. into", "-r tree file", "-r tree dangling", "-r tree nowhere/new", "-rn tree merge", "-rp tree new",
	"-r link new", "-r link private", "-r dangling into", "-r dirlink new", "-r dirlink/ new", "-r private link",
	"-r tree file dangling into", "-a tree new", "-a tree merge", "-a tree/. into",
	"file file", "file .", "file link", "link file", "-r link file", "tree/twin tree/sub/deep", "-r tree .",
}

// TestCpAgreesWithGNU runs each case with both operands on this machine, and again with both on the server.
func TestCpAgreesWithGNU(t *testing.T) {
	if out, _ := exec.CommandContext(t.Context(), "cp", "--version").Output(); !bytes.Contains(out, []byte("GNU")) {
		t.Skip("the system's cp is not GNU's")
	}
	for _, line := range cpCases {
		t.Run(line[:min(len(line), 40)], func(t *testing.T) {
			t.Chdir(t.TempDir())
			makeFixture(t)
			system := exec.CommandContext(t.Context(), "cp", strings.Fields(line)...)
			message, _ := system.CombinedOutput()
			status, want := system.ProcessState.ExitCode(), snapshot(t, ".")
			if strings.Contains(line, "n ") && line[0] == '-' {
				status = 0 // Releases differ on the status of -n.
			}

			r := newRig(t)
			makeFixture(t)
			r.upload()
			o := r.run(strings.Fields("cp " + line)...)
			assert.Equal(t, status, o.status, "local: %s%s", message, o.stderr)
			assert.Equal(t, want, snapshot(t, "."), "local")

			args := []string{"cp"}
			for arg := range strings.FieldsSeq(line) {
				if arg[0] != '-' {
					arg = export + "/top/" + arg
				}
				args = append(args, arg)
			}
			o = r.run(args...)
			assert.Equal(t, status, o.status, "remote: %s%s", message, o.stderr)
			r.must("cp", "-a", export+"/top", "back")
			assert.Equal(t, want, snapshot(t, "back"), "remote")
		})
	}
}

func TestCpRefusesADirectoryIntoItself(t *testing.T) {
	r := newRig(t)
	makeFixture(t)
	r.upload()
	before := snapshot(t, ".")
	for _, top := range []string{"", export + "/top/"} {
		for _, target := range []string{"tree", "tree/new", "tree/sub", "dirlink/sub/new"} {
			r.run("cp", "-r", top+"tree", top+target).assertFails(t, "into itself")
		}
	}
	assert.Equal(t, before, snapshot(t, "."))
	r.must("cp", "-a", export+"/top", "back")
	assert.Equal(t, before, snapshot(t, "back"))
}

func TestCpMovesALargeFileInEveryDirection(t *testing.T) {
	r := newRig(t)
	data := make([]byte, 3<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	require.NoError(t, os.WriteFile("big", data, 0o600))
	assert.Equal(t, "'big' -> '"+export+"/big'\n", r.must("cp", "-v", "big", export))
	r.must("cp", export+"/big", "-o", "memreg=register", export+"/second")
	r.must("cp", "-r", export, ".")
	back, err := os.ReadFile("export/second")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, back))
}

func TestCpClampsTimesThatTheServerCannotHold(t *testing.T) {
	r := newRig(t)
	for seconds, want := range map[int64]int64{-3600: 0, 5_000_000_000: math.MaxUint32} {
		dir, when := fmt.Sprint("dir", want), unix.NsecToTimespec(seconds*1e9+5)
		require.NoError(t, os.Mkdir(dir, 0o777))
		require.NoError(t, os.WriteFile(dir+"/file", []byte("data"), 0o666))
		require.NoError(t, os.Symlink("file", dir+"/link"))
		for _, name := range []string{dir + "/file", dir + "/link", dir} {
			times := []unix.Timespec{when, when}
			require.NoError(t, unix.UtimesNanoAt(unix.AT_FDCWD, name, times, unix.AT_SYMLINK_NOFOLLOW))
		}
		r.must("cp", "-a", dir, export)
		r.must("cp", "-a", export+"/"+dir, dir+".back")
		for _, name := range []string{"", "/file", "/link"} {
			info, err := os.Lstat(dir + ".back" + name)
			require.NoError(t, err)
			assert.Equal(t, time.Unix(want, 0), info.ModTime(), name)
		}
	}
}

func TestCpKeepsNamesThatAreNotASCIIOrNotUTF8(t *testing.T) {
	r := newRig(t)
	// The first two are one letter, composed and decomposed.
	for _, name := range []string{"\u00e9", "e\u0301", "日本語 🙂", "latin\xe9", "\xff\xfe", "cut\xe6\x97"} {
		if err := os.MkdirAll("tree/"+name, 0o777); errors.Is(err, syscall.EILSEQ) {
			t.Skip("the local file system takes only UTF-8")
		}
		require.NoError(t, os.WriteFile("tree/"+name+"/"+name, []byte(name), 0o666))
		require.NoError(t, os.Symlink(name, "tree/"+name+"/link"))
	}
	r.must("cp", "-r", "tree", export+"/up\xff")
	r.must("cp", "-r", export+"/up\xff", "nfs://127.0.0.1/export/across%FE")
	r.must("cp", "-r", export+"/across\xfe", "down\xfd")
	assert.Equal(t, snapshot(t, "tree"), snapshot(t, "down\xfd"))

	assert.Equal(t, `'`+export+`/up\xff/latin\xe9/link' -> 'one'`+"\n",
		r.must("cp", "-v", export+"/up\xff/latin\xe9/link", "one"))
	data, err := os.ReadFile("one")
	require.NoError(t, err)
	assert.Equal(t, "latin\xe9", string(data))
}

// The target is a FIFO, so that the copy waits with most of its source unread until the test has shrunk that.
func TestCpOfAFileThatAnotherClientShrinksEndsEarlyWithTrueBytes(t *testing.T) {
	const size, shrunk = 28 << 20, 22<<20 + 3 // The client reads at most 16 MiB ahead.
	r := newRig(t)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	options, err := nfsrdma.ParseOptions(strings.TrimPrefix(r.ports, "-o"))
	require.NoError(t, err)
	other, err := nfsrdma.Mount(t.Context(), export, options)
	require.NoError(t, err)
	defer other.Close()
	require.NoError(t, syscall.Mkfifo("fifo", 0o600))

	for _, newSize := range []int64{shrunk, 0} {
		require.NoError(t, other.WriteFile(t.Context(), "big", data, 0o644))
		done := make(chan outcome, 1)
		go func() { done <- r.run("cp", export+"/big", "fifo") }()
		pipe, err := os.Open("fifo")
		require.NoError(t, err)
		var copied bytes.Buffer
		_, err = io.CopyN(&copied, pipe, 1)
		require.NoError(t, err)
		require.NoError(t, other.Truncate(t.Context(), "big", newSize))
		_, err = io.Copy(&copied, pipe)
		require.NoError(t, errors.Join(err, pipe.Close()))

		assert.Equal(t, outcome{}, <-done)
		assert.True(t, bytes.HasPrefix(data, copied.Bytes()), "the copy has bytes that the source never had there")
		assert.GreaterOrEqual(t, int64(copied.Len()), newSize)
		assert.LessOrEqual(t, copied.Len(), shrunk)
	}
}

func TestCpGoesOnAfterOneFileOfATree(t *testing.T) {
	r := newRig(t)
	require.NoError(t, syscall.Mkfifo("fifo", 0o600))
	require.NoError(t, os.WriteFile("later", nil, 0o600))
	r.run("cp", "-r", ".", export).assertFails(t, "special file './fifo'")
	assert.Equal(t, "later\n", r.must("ls", export))
}

func TestCpToAClosedPipeIsQuiet(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.WriteFile("big", make([]byte, 2<<20), 0o600))
	r.upload()
	require.NoError(t, syscall.Mkfifo("fifo", 0o600))
	go func() {
		if reader, err := os.Open("fifo"); err == nil {
			_, _ = reader.Read(make([]byte, 1))
			_ = reader.Close()
		}
	}()
	assert.Equal(t, outcome{status: 141}, r.run("cp", export+"/top/big", "fifo"))
}

func TestSignalRemovesTheTemporaryFileFromTheServer(t *testing.T) {
	r := newRig(t)
	require.NoError(t, syscall.Mkfifo("fifo", 0o600))
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	done := make(chan outcome, 1)
	go func() { done <- execute(ctx, r.ports, "cp", "fifo", export+"/new") }()
	pipe, err := os.OpenFile("fifo", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer func() { _ = pipe.Close() }()
	_, err = pipe.Write(make([]byte, 3<<20))
	require.NoError(t, err)
	assert.Regexp(t, `^\.\n\.\.\n\.nfsrdma-\w+\n$`, r.must("ls", "-a", export))

	stop(signalError(syscall.SIGINT))
	assert.Equal(t, outcome{status: 130}, <-done)
	assert.Equal(t, ".\n..\n", r.must("ls", "-a", export))
}

func TestCpToAFullTargetEndsWithOneMessage(t *testing.T) {
	// A small file is written at once. The data of larger ones is still in the client when the copy ends.
	for _, size := range []int{200 << 10, 6 << 20} {
		r := newRig(t)
		require.NoError(t, os.Mkdir("tree", 0o755))
		require.NoError(t, os.WriteFile("tree/0", bytes.Repeat([]byte("x"), size), 0o644))
		for i := 1; i*size < 60<<20; i++ {
			require.NoError(t, os.Link("tree/0", fmt.Sprint("tree/", i)))
		}
		r.run("cp", "-r", "tree", "missing", export).assertFails(t, "no space left")
		assert.NotContains(t, r.must("ls", "-a", export+"/tree"), ".nfsrdma")
	}
}

func TestCpTakesADashForStandardInputAndOutput(t *testing.T) {
	r := newRig(t)
	data := strings.Repeat("piped", 300_000)
	require.NoError(t, os.WriteFile("-", []byte("skipped"+data), 0o644))
	input, err := os.Open("-")
	require.NoError(t, err)
	_, err = input.Seek(int64(len("skipped")), io.SeekStart)
	require.NoError(t, err)
	saved := os.Stdin
	os.Stdin = input
	defer func() { os.Stdin = saved; _ = input.Close() }()

	r.run("cp", "-", export).assertFails(t, "name the target file")
	r.run("cp", "--verify", "-", export+"/piped").assertFails(t, "cannot be read back")
	r.must("cp", "-", export+"/piped")
	r.must("cp", "./-", export)
	o := r.run("cp", "-v", export+"/piped", export+"/-", "-")
	assert.Equal(t, sha256.Sum256([]byte(data+"skipped"+data)), sha256.Sum256([]byte(o.stdout)), "standard output holds only the data")
	assert.Equal(t, 2, strings.Count(o.stderr, "-> '-'\n"))
	r.run("cp", "-r", export, "-").assertFails(t, "cannot write directory")
}
