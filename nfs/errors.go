package nfs

import (
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A Status is a server's refusal: a value of nfsstat3 (RFC 1813 §2.6) or of nfsstat4 (RFC 8881 §15), which agree
// where they overlap. It wraps the nearest [syscall.Errno].
type Status uint32

func (s Status) Error() string { return statusText(s) }

// Unwrap returns the errno for s, which is EIO where no other fits.
func (s Status) Unwrap() error { return statusErrno(s) }

// errNotFound is NFS3ERR_NOENT, which the cache gives for a name that the server has said is missing.
const errNotFound Status = 2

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
func protocolError(proc, problem string) error {
	return fmt.Errorf("%w: %s: %s", rpc.ErrProtocol, proc, problem)
}

// pathError names the operation and the file that err, which may be nil, is about.
func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// checkWriteCount refuses a count that is more than was sent, or that would never finish.
func checkWriteCount(count uint32, sent []byte) error {
	if uint64(count) > uint64(len(sent)) || count == 0 && len(sent) > 0 {
		return protocolError("WRITE", fmt.Sprintf("the server wrote %d of %d bytes", count, len(sent)))
	}
	return nil
}
