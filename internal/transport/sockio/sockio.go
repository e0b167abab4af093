// Package sockio makes vectored reads and writes on a non-blocking socket, one attempt at a time.
//
// Unlike net.Conn it never waits, so a caller can hold memory for the length of one system call and let go of it
// while the socket is not ready.
package sockio

import (
	"errors"
	"io"
	"syscall"
)

// ErrNotReady means that the call would have had to wait.
var ErrNotReady = errors.New("socket not ready")

// maxBuffers is IOV_MAX: the kernel refuses a call with more.
const maxBuffers = 1024

// Read fills buffers in order, and returns io.EOF at the end of the stream. No buffer may be empty.
func (v *Vector) Read(fd uintptr, buffers [][]byte) (int, error) {
	return endOfStream(retry(v.readv, fd, buffers))
}

// Peek is like Read, but leaves the bytes in the socket.
func (v *Vector) Peek(fd uintptr, buffers [][]byte) (int, error) {
	return endOfStream(retry(v.peek, fd, buffers))
}

func endOfStream(n int, err error) (int, error) {
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

// Write sends as much of buffers as the socket takes. No buffer may be empty.
func (v *Vector) Write(fd uintptr, buffers [][]byte) (int, error) {
	return retry(v.writev, fd, buffers)
}

func retry(call func(uintptr, [][]byte) (int, error), fd uintptr, buffers [][]byte) (int, error) {
	for {
		n, err := call(fd, buffers[:min(len(buffers), maxBuffers)])
		switch {
		case err == nil:
			return n, nil
		case errors.Is(err, syscall.EAGAIN):
			return 0, ErrNotReady
		case !errors.Is(err, syscall.EINTR):
			return 0, err
		}
	}
}
