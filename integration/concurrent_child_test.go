//go:build fuse && linux

package integration

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file is the inside of a program: the test binary, started again to make system calls for the test.

// childUserVariable holds the user that a child acts as.
const childUserVariable = "NFSRDMA_TEST_CHILD_UID"

// A child handles the first of these with SA_RESTART, and the second without.
const restartingSignal, interruptingSignal = syscall.SIGUSR1, syscall.SIGUSR2

var signalNames = map[syscall.Signal]string{
	restartingSignal: "a signal with SA_RESTART", interruptingSignal: "a signal without SA_RESTART",
	syscall.SIGSTOP: "SIGSTOP", syscall.SIGKILL: "SIGKILL",
}

type childOp string

const (
	opOpen     childOp = "open"
	opClose    childOp = "close"
	opFsync    childOp = "fsync"
	opWrite    childOp = "write"
	opWritev   childOp = "pwritev2"
	opRead     childOp = "open and read"
	opMapRead  childOp = "open and read through mmap"
	opMapWrite childOp = "write through mmap"
	opMkdir    childOp = "mkdir"
	opRename   childOp = "rename"
	opUnlink   childOp = "unlink"
)

// A childCall is an operation with those of the arguments that it takes.
type childCall struct {
	Op              childOp
	Path, To        string
	FD, Flags, Size int
	// Offset is where a read starts, and where an open leaves the file's offset for a write.
	Offset int64
	Data   []byte
}

type childResult struct {
	N     int
	Data  []byte
	Errno syscall.Errno
	// Handled is a signal that the child has handled since its last result, or zero.
	Handled syscall.Signal
}

// Package initialization runs on the main thread, which is the one that the test signals.
func init() {
	if uid, err := strconv.Atoi(os.Getenv(childUserVariable)); err == nil {
		panic(serveChildCalls(uid)) // The test ends a child with SIGKILL.
	}
}

func serveChildCalls(uid int) error {
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, restartingSignal, interruptingSignal)
	syscall.Umask(0)
	err := errors.Join(clearRestartFlag(interruptingSignal), syscall.Setgid(uid), syscall.Setuid(uid))
	calls, results := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for result := (childResult{}); err == nil; { // The first result says that the child is ready.
		var call childCall
		if err = errors.Join(results.Encode(result), calls.Decode(&call)); err != nil {
			break
		}
		n, data, failure := call.run()
		result = childResult{N: n, Data: data}
		if failure != nil && !errors.As(failure, &result.Errno) {
			return failure
		}
		if len(handled) > 0 {
			result.Handled, _ = (<-handled).(syscall.Signal)
		}
	}
	return err
}

// clearRestartFlag takes SA_RESTART off the handler that the Go runtime has installed.
func clearRestartFlag(s syscall.Signal) error {
	const saRestart, maskSize = 0x10000000, 8
	type action struct {
		handler, flags uintptr
		rest           [2]uint64
	}
	sigaction := func(set, get *action) syscall.Errno {
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION,
			uintptr(s), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), maskSize, 0, 0)
		return errno
	}
	var a action
	if sigaction(nil, &a) != 0 || a.flags&saRestart == 0 {
		return errors.New("cannot find SA_RESTART in the signal's action")
	}
	a.flags &^= saRestart
	if errno := sigaction(&a, nil); errno != 0 {
		return errno
	}
	return nil
}

// run avoids package os, which would hide EINTR by trying again.
func (c *childCall) run() (n int, data []byte, err error) {
	switch c.Op {
	case opOpen:
		if n, err = unix.Open(c.Path, c.Flags, 0o666); err == nil {
			_, err = unix.Seek(n, c.Offset, io.SeekStart)
		}
	case opClose:
		err = unix.Close(c.FD)
	case opFsync:
		err = unix.Fsync(c.FD)
	case opWrite:
		n, err = unix.Write(c.FD, c.Data)
	case opWritev:
		const atFileOffset = -1
		half := len(c.Data) / 2
		n, err = unix.Pwritev2(c.FD, [][]byte{c.Data[:half], c.Data[half:]}, atFileOffset, c.Flags)
	case opRead, opMapRead:
		if c.FD, err = unix.Open(c.Path, unix.O_RDONLY, 0); err == nil {
			data, err = c.read()
		}
		n = c.FD
	case opMapWrite:
		if c.Offset, err = unix.Seek(c.FD, 0, io.SeekCurrent); err != nil {
			break
		}
		err = c.withMapping(unix.PROT_READ|unix.PROT_WRITE, func(file []byte) error {
			n = copy(file, c.Data)
			return unix.Msync(file, c.Flags)
		})
	case opMkdir:
		err = unix.Mkdir(c.Path, 0o777)
	case opRename:
		err = unix.Rename(c.Path, c.To)
	case opUnlink:
		err = unix.Unlink(c.Path)
	}
	return n, data, err
}

// read returns what lies beyond the offset. Then it reads what lies before, only to bring that into the cache.
func (c *childCall) read() (data []byte, err error) {
	if c.Op == opMapRead {
		err = c.withMapping(unix.PROT_READ, func(file []byte) error { data = bytes.Clone(file); return nil })
	} else {
		data = make([]byte, c.Size)
		var n int
		n, err = unix.Pread(c.FD, data, c.Offset)
		data = data[:max(n, 0)]
	}
	scratch := make([]byte, min(c.Offset, 1<<16))
	for at := int64(0); err == nil && at < c.Offset; at += int64(len(scratch)) {
		_, err = unix.Pread(c.FD, scratch, at)
	}
	return data, err
}

func (c *childCall) withMapping(protection int, use func(file []byte) error) error {
	var stat unix.Stat_t
	if err := unix.Fstat(c.FD, &stat); err != nil {
		return err
	}
	file, err := unix.Mmap(c.FD, c.Offset, int(stat.Size-c.Offset), protection, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(use(file), unix.Munmap(file))
}
