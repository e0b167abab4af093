package fusefs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// statsAttribute is an xattr of the root. Reading one takes no lock and needs no open, so nothing waits for the
	// server. In the system namespace the kernel leaves the permission to us, which lets root into a user's mount.
	statsAttribute = "system.nfsrdma.stats"
	maxAttribute   = 64 << 10
)

// ReadStats returns what Config.Stats gives for the mount on dir. Only its owner and root may ask.
func ReadStats(dir string) ([]byte, error) {
	buf := make([]byte, maxAttribute)
	n, err := unix.Getxattr(dir, statsAttribute, buf)
	switch {
	case err == nil:
		return buf[:n], nil
	case errors.Is(err, syscall.ENOTSUP), errors.Is(err, syscall.Errno(fuse.ENOATTR)):
		return nil, fmt.Errorf("%s is not the mount point of an nfsrdma file system", dir)
	case errors.Is(err, syscall.EPERM):
		return nil, fmt.Errorf("%s: only the mount's owner and root may read its statistics: %w", dir, err)
	}
	return nil, fmt.Errorf("%s: %w", dir, err)
}

func (fs *fileSystem) readStats(in *fuse.InHeader) ([]byte, fuse.Status) {
	switch {
	case in.Uid != 0 && in.Uid != fs.owner:
		return nil, fuse.EPERM
	case fs.config.Stats == nil:
		return nil, fuse.OK
	}
	return fs.config.Stats(), fuse.OK
}
