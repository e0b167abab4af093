package nfs

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Status is a server's refusal: a value of nfsstat3 (RFC 1813 §2.6). It wraps the nearest [syscall.Errno].
type Status uint32

func (s Status) Error() string { return nfs3.Status(s).String() }

// Unwrap returns the errno for s, which is EIO where no other fits.
func (s Status) Unwrap() error {
	if errno, ok := errnos[nfs3.Status(s)]; ok {
		return errno
	}
	return syscall.EIO
}

var errnos = map[nfs3.Status]syscall.Errno{
	nfs3.ErrPerm:        syscall.EPERM,
	nfs3.ErrNoEnt:       syscall.ENOENT,
	nfs3.ErrNXIO:        syscall.ENXIO,
	nfs3.ErrAcces:       syscall.EACCES,
	nfs3.ErrExist:       syscall.EEXIST,
	nfs3.ErrXDev:        syscall.EXDEV,
	nfs3.ErrNoDev:       syscall.ENODEV,
	nfs3.ErrNotDir:      syscall.ENOTDIR,
	nfs3.ErrIsDir:       syscall.EISDIR,
	nfs3.ErrInval:       syscall.EINVAL,
	nfs3.ErrFBig:        syscall.EFBIG,
	nfs3.ErrNoSpc:       syscall.ENOSPC,
	nfs3.ErrROFS:        syscall.EROFS,
	nfs3.ErrMLink:       syscall.EMLINK,
	nfs3.ErrNameTooLong: syscall.ENAMETOOLONG,
	nfs3.ErrNotEmpty:    syscall.ENOTEMPTY,
	nfs3.ErrDQuot:       syscall.EDQUOT,
	nfs3.ErrStale:       syscall.ESTALE,
	nfs3.ErrRemote:      syscall.EREMOTE,
	nfs3.ErrBadHandle:   syscall.ESTALE,
	nfs3.ErrNotSupp:     syscall.ENOTSUP,
	nfs3.ErrBadType:     syscall.ENOTSUP,
}

// refused reports whether err is the server's answer, and so says nothing against the next call.
func refused(err error) bool {
	_, ok := errors.AsType[Status](err)
	return ok
}

// errClientClosed matches what a closed file and a closed transport give, since a caller can meet either.
var errClientClosed error = closedError{}

type closedError struct{}

func (closedError) Error() string { return "the NFS client is closed" }

func (closedError) Unwrap() []error { return []error{fs.ErrClosed, net.ErrClosed} }

// protocolError reports a reply that no correct server sends.
func protocolError(proc nfs3.Proc, problem string) error {
	return fmt.Errorf("%w: %v: %s", rpc.ErrProtocol, proc, problem)
}

// pathError names the operation and the file that err, which may be nil, is about.
func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
