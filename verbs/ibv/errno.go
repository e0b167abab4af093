//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// errnoOf converts the result of a function that returns its errno. A few drivers return it negated.
func errnoOf(result C.int) error {
	if result == 0 {
		return nil
	}
	return syscall.Errno(max(result, -result))
}

// destroyed converts the result of a destructor. Once an adapter has been removed they all give EIO, with nothing left.
func destroyed(result C.int) error {
	switch err := errnoOf(result); {
	case errors.Is(err, syscall.EIO):
		return nil
	case errors.Is(err, syscall.EBUSY):
		return verbs.ErrBusy
	default:
		return err
	}
}

// failed returns the reason why a constructor returned nil, which not every driver leaves in errno.
func failed(doing string, errno error) error {
	if errors.Is(errno, syscall.ENOMEM) {
		return fmt.Errorf("%s: %w (%w)", doing, verbs.ErrExhausted, errno)
	}
	if errno == nil || errors.Is(errno, syscall.EOPNOTSUPP) {
		errno = verbs.ErrUnsupported
	}
	return fmt.Errorf("%s: %w", doing, errno)
}

// failed blames the removal of the device, if it has been removed.
func (d *device) failed(doing string, errno error) error {
	if err := d.checkPresent(); err != nil {
		return err
	}
	return failed(doing, errno)
}

// queueFailed is failed for a queue whose depth is within the limits that the device reports. Providers refuse one that
// is too deep all the same with EINVAL (mlx5, mlx4, irdma) or with no errno, and the kernel refuses one that it cannot
// pin with ENOMEM.
func (d *device) queueFailed(doing string, errno error) error {
	if err := d.checkPresent(); err != nil {
		return err
	}
	switch limit := pinLimit(); {
	case errno == nil || errors.Is(errno, syscall.EINVAL):
		return fmt.Errorf("%s: %w: the driver refuses its depth", doing, verbs.ErrExhausted)
	case errors.Is(errno, syscall.ENOMEM) && limit > 0:
		return fmt.Errorf("%s: %w: it may not fit under the locked-memory limit of %d KiB", doing, verbs.ErrExhausted, limit/1024)
	default:
		return failed(doing, errno)
	}
}
