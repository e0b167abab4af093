//go:build interop && linux

package interop

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/locker"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A lockable is a file that is open in the library, or in a process on some mount.
type lockable interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	Lock(nfs.Lock) error
	TryLock(nfs.Lock) error
	Unlock(offset, length int64) error
	TestLock(nfs.Lock) (nfs.Lock, bool, error)
}

// Locks on a whole file.
var (
	shared    = nfs.Lock{}
	exclusive = nfs.Lock{Exclusive: true}
)

func openInLibrary(t *testing.T, client *nfs.Client, name string) *nfs.File {
	t.Helper()
	f, err := client.OpenFile(fixture.Context(t), name, os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() }) // A test that cares for the result has closed it.
	return f
}

func openIn(t *testing.T, p *locker.Process, path string, kind locker.Kind) *locker.Process {
	t.Helper()
	require.NoError(t, p.Open(path, kind))
	return p
}

// A lockerProgram is the program of package locker, by its path in the guest and on the host.
type lockerProgram struct{ guest, host string }

func buildLocker(t *testing.T, linux *lab.Lab) lockerProgram {
	host, guest := linux.Share()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", host, "../internal/locker/program")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return lockerProgram{guest + "/program", filepath.Join(host, "program")}
}

// onHost starts a process that is killed when the test ends.
func (l lockerProgram) onHost(t *testing.T) *locker.Process {
	dir := t.TempDir()
	p, err := locker.New(dir)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), l.host, dir)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, p.Exit())
		_ = cmd.Wait() // It was killed.
	})
	return p
}

func (l lockerProgram) inGuest(t *testing.T, linux *lab.Lab) *locker.Process {
	host, guest := linux.Share()
	p, err := locker.New(host)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Exit()) })
	linux.Run(fmt.Sprintf("%s %s >/dev/console 2>&1 &", l.guest, guest))
	return p
}

func put(t *testing.T, f lockable, text string) {
	t.Helper()
	_, err := f.WriteAt([]byte(text), 0)
	require.NoError(t, err)
}

// get returns the text of a short file.
func get(t *testing.T, f lockable) string {
	t.Helper()
	buffer := make([]byte, 64)
	n, err := f.ReadAt(buffer, 0)
	require.ErrorIs(t, err, io.EOF)
	return string(buffer[:n])
}
