package sockio

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Vector holds the iovec array between calls, which unix.Writev would allocate anew. The zero value is ready.
type Vector struct{ iovecs []unix.Iovec }

func (v *Vector) readv(fd uintptr, buffers [][]byte) (int, error) {
	return v.transfer(unix.SYS_RECVMSG, fd, buffers, 0)
}

func (v *Vector) peek(fd uintptr, buffers [][]byte) (int, error) {
	return v.transfer(unix.SYS_RECVMSG, fd, buffers, unix.MSG_PEEK)
}

func (v *Vector) writev(fd uintptr, buffers [][]byte) (int, error) {
	return v.transfer(unix.SYS_SENDMSG, fd, buffers, unix.MSG_NOSIGNAL)
}

// transfer uses recvmsg and sendmsg, which skip the file layer that readv and writev go through. They never wait, so the
// runtime is not told of them: that would wake its monitor thread, and move the goroutine between threads.
func (v *Vector) transfer(trap, fd uintptr, buffers [][]byte, flags uintptr) (int, error) {
	v.iovecs = v.iovecs[:0]
	for _, b := range buffers {
		iovec := unix.Iovec{Base: &b[0]}
		iovec.SetLen(len(b))
		v.iovecs = append(v.iovecs, iovec)
	}
	message := unix.Msghdr{Iov: &v.iovecs[0]}
	message.SetIovlen(len(v.iovecs))
	n, _, errno := unix.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&message)), flags)
	runtime.KeepAlive(buffers)
	clear(v.iovecs)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// Yield lets another thread have this processor, if one wants it. A loop that polls must call it: the kernel often
// wakes the peer on the processor of whoever wrote to it.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// WakeAt makes the socket count as readable only once it holds n bytes, or has ended. Reads still return fewer.
// Lowering n wakes whoever waits, if the bytes are there.
func WakeAt(fd uintptr, n int) {
	value := int32(n)
	// It fails only on what is no socket.
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, uintptr(unsafe.Pointer(&value)), 4, 0)
}

func readCounters(fd uintptr) counters {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return counters{}
	}
	return counters{received: info.Bytes_received, acknowledged: info.Bytes_acked, backlog: info.Notsent_bytes > 0}
}
