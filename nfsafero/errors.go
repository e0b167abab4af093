package nfsafero

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// osError gives an error of package nfs the form that package os would. os.IsNotExist and its kin, and afero itself,
// look only directly inside a PathError or a LinkError, and so do not find the errno that an nfs.Status wraps.
func osError(err error) error {
	switch e := err.(type) { //nolint:errorlint // Only the outermost error is rebuilt.
	case *fs.PathError:
		return &fs.PathError{Op: e.Op, Path: e.Path, Err: errnoOfStatus(e.Err)}
	case *os.LinkError:
		return &os.LinkError{Op: e.Op, Old: e.Old, New: e.New, Err: errnoOfStatus(e.Err)}
	}
	return err
}

func osResult[T any](value T, err error) (T, error) { return value, osError(err) }

// errnoOfStatus returns the errno for a server's refusal, unless that is EIO, which would hide the cause.
// Any other error stays whole: a transport's ENOENT, for an adapter that is gone, does not mean that a file is missing.
func errnoOfStatus(err error) error {
	if status, ok := errors.AsType[nfs.Status](err); ok && !errors.Is(status, syscall.EIO) {
		return status.Unwrap()
	}
	return err
}
