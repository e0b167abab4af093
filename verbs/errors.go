package verbs

import (
	"errors"
	"fmt"
)

// Errors that verbs return.
var (
	ErrUnsupported    = errors.New("not supported by the device")
	ErrExhausted      = errors.New("device resources are exhausted")
	ErrBusy           = errors.New("still in use")
	ErrQueueFull      = errors.New("work queue is full")
	ErrInvalidRequest = errors.New("invalid request")
	ErrNotRegistered  = errors.New("memory is not registered for windows")
	ErrRejected       = errors.New("connection rejected by the peer")
	// ErrStaleConnection means that the peer turned a Dial away because it still knew an earlier connection, as it may
	// after this host has crashed. It has dropped that one now, so dial again.
	ErrStaleConnection = errors.New("connection rejected as stale")
	// ErrCannotPin means that Register cannot pin this kind of memory with these rights, such as a shared mapping of a
	// local file for writing.
	ErrCannotPin = errors.New("this memory cannot be pinned")
	// ErrDeviceRemoved means that the adapter has gone. What was made from it can only be closed. If the adapter comes
	// back, it must be opened again.
	ErrDeviceRemoved = errors.New("the device was removed")
	// ErrNotRDMA means that something answered a Dial, or accepted it in silence, without speaking the device's protocol.
	ErrNotRDMA = errors.New("the peer does not speak iWARP")
)

// Errors of completions and of failed queue pairs.
var (
	ErrFlushed         = errors.New("work request flushed")
	ErrDisconnected    = errors.New("connection closed")
	ErrLocalProtection = errors.New("local key, range or right is wrong")
	ErrRegionState     = errors.New("fast region is in the wrong state")
	ErrRemoteAccess    = errors.New("remote key, range or right is wrong")
	ErrTooLong         = errors.New("a Send is larger than its Receive")
	ErrNoReceive       = errors.New("a Send found no Receive")
	ErrCQOverflow      = errors.New("completion queue overflowed")
	// ErrLink is any other failure of the link or the device.
	ErrLink = errors.New("RDMA link failed")
)

// A PinError is a registration that the limit on locked memory does not allow. It matches [ErrExhausted].
type PinError struct {
	// Need and Limit are in bytes. Memory that is pinned already counts towards Limit too.
	Need, Limit int64
}

func (e *PinError) Error() string {
	return fmt.Sprintf("cannot pin %d KiB under the locked-memory limit of %d KiB: raise it with ulimit -l, or grant CAP_IPC_LOCK",
		(e.Need+1023)/1024, e.Limit/1024)
}

func (e *PinError) Unwrap() error { return ErrExhausted }
