package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	openDirect = unix.O_DIRECT
	fusermount = "fusermount3"
)

func attach(fs fuse.RawFileSystem, dir string, o *fuse.MountOptions) (*fuse.Server, error) {
	if _, err := os.Stat(device); err != nil {
		return nil, fmt.Errorf("FUSE is not available (load the fuse module, or give the container the device): %w", err)
	}
	// The server clears set-user-ID bits. Knowing that, the kernel stops asking for an xattr before each write.
	o.ExtraCapabilities = fuse.CAP_HANDLE_KILLPRIV | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DIRECT_IO_ALLOW_MMAP
	o.ExtraCapabilities |= fuse.CAP_DONT_MASK // Below a default ACL the umask does not apply.
	o.DirectMountStrict = os.Geteuid() == 0
	o.DirectMountFlags = unix.MS_NOSUID | unix.MS_NODEV
	if slices.Contains(o.Options, "ro") {
		o.DirectMountFlags |= unix.MS_RDONLY
	}
	server, err := fuse.NewServer(fs, dir, o)
	switch {
	case err == nil:
		return server, nil
	case o.DirectMountStrict && errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("%w (mounting needs CAP_SYS_ADMIN and the use of %s)", err, device)
	case o.DirectMountStrict:
		return nil, err
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, os.ErrNotExist):
		return nil, fmt.Errorf("users other than root need %s, from the package fuse3: %w", fusermount, err)
	}
	needs := "the right to write to the mount point and to " + device
	if o.AllowOther {
		needs += ", and user_allow_other in /etc/fuse.conf"
	}
	return nil, fmt.Errorf("%s (it needs %s)", bytes.TrimSpace([]byte(err.Error())), needs)
}

// detach unmounts dir: at once if it is idle, and otherwise lazily.
func detach(dir string) error {
	if os.Geteuid() == 0 {
		return unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if output, err := exec.Command(fusermount, "-u", "-z", "--", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// widenReadAhead lets the kernel read a whole request ahead. FUSE itself can only lower the limit of 128 KiB, and
// only root can raise it, so a failure is usual and costs only speed.
func widenReadAhead(dev string) {
	_ = os.WriteFile("/sys/class/bdi/"+dev+"/read_ahead_kb", []byte(strconv.Itoa(maxRequest>>10)), 0)
}

// deviceOf returns the device number of dir as MAJOR:MINOR, or nothing. It sends no request to a FUSE mount.
func deviceOf(dir string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, 0, &stat) != nil {
		return ""
	}
	return fmt.Sprintf("%d:%d", stat.Dev_major, stat.Dev_minor)
}
