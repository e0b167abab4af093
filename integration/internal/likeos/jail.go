//go:build linux

package likeos

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// A jail is a thread that works in one directory as one user. If the process may call chroot, that directory is also
// the thread's root.
type jail struct {
	chrooted bool
	work     chan func()
}

// init reserves the main thread so that no jail runs on it: that thread never ends, and /proc/self shows its root.
func init() { runtime.LockOSThread() }

func newJail(t *rapid.T, dir string, u user) *jail {
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, os.Chown(dir, u.uid, u.gid))
	j := &jail{work: make(chan func())}
	go func() {
		runtime.LockOSThread() // It stays locked, so the thread ends with the goroutine.
		for f := range j.work {
			f()
		}
	}()
	t.Cleanup(func() {
		close(j.work)
		require.NoError(t, filepath.WalkDir(dir, makeRemovable))
	})
	var err error
	j.do(func() { err = j.enter(dir, u) })
	require.NoError(t, err)
	return j
}

// makeRemovable lets a directory's owner empty it.
func makeRemovable(name string, entry fs.DirEntry, err error) error {
	if err != nil || !entry.IsDir() {
		return err
	}
	return os.Chmod(name, 0o700)
}

// enter changes only the calling thread, except that without unshare it moves the whole process to dir.
func (j *jail) enter(dir string, u user) error {
	private := unix.Unshare(unix.CLONE_FS) == nil
	if err := os.Chdir(dir); err != nil {
		return err
	}
	j.chrooted = private && unix.Chroot(".") == nil
	return errors.Join(unix.Setfsgid(u.gid), unix.Setfsuid(u.uid))
}

// do runs f in the jail.
func (j *jail) do(f func()) {
	done := make(chan struct{})
	j.work <- func() {
		defer close(done)
		f()
	}
	<-done
}
