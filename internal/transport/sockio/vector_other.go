//go:build !linux

package sockio

import "golang.org/x/sys/unix"

// A Vector makes the calls. The zero value is ready.
type Vector struct{}

func (*Vector) readv(fd uintptr, buffers [][]byte) (int, error) { return unix.Readv(int(fd), buffers) }

func (*Vector) peek(fd uintptr, buffers [][]byte) (int, error) {
	n, _, _, _, err := unix.RecvmsgBuffers(int(fd), buffers, nil, unix.MSG_PEEK)
	return n, err
}

func (*Vector) writev(fd uintptr, buffers [][]byte) (int, error) {
	return unix.Writev(int(fd), buffers)
}

// Yield lets another thread have this processor, on Linux.
func Yield() {}

// WakeAt makes the socket count as readable only once it holds n bytes, on Linux.
func WakeAt(uintptr, int) {}

func readCounters(uintptr) counters { return counters{} }
