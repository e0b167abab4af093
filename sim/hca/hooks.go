package hca

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A Fault is what goes wrong with a work request.
type Fault uint8

// The faults.
const (
	NoFault Fault = iota
	// CutLink ends the connection, and the request is flushed without having run.
	CutLink
	// Stall leaves the request, and all behind it, in the send queue until the connection ends.
	Stall
	// FailRequest completes the request with a local error, which ends the connection.
	FailRequest
	// OverflowCQ acts as if the queue pair had tried to add an entry to a full completion queue.
	OverflowCQ
)

// Hooks let a test watch a device and make it fail. Any may be nil. They are called concurrently, some with locks
// held, so they must not block or post.
type Hooks struct {
	// Request is asked once about each work request, as it reaches the front of its send queue.
	Request func(verbs.SendRequest) Fault
	// Register is asked before Register and AllocFastRegion. An error makes the verb fail with it.
	Register func() error
	// Dial is asked before each Dial. An error makes the Dial fail with it.
	Dial func(verbs.QPConfig) error
	// Handshake is asked once a Dial has made its queue pair. The Dial waits for delay, or until its context ends.
	// Then an error, such as [verbs.ErrStaleConnection], makes it fail.
	Handshake func(address string) (delay time.Duration, err error)
}

var errCut = fmt.Errorf("%w: the link was cut", verbs.ErrLink)

func (h *Hooks) register() error {
	if h.Register == nil {
		return nil
	}
	return h.Register()
}

func (h *Hooks) handshake(ctx context.Context, address string) error {
	if h.Handshake == nil {
		return nil
	}
	delay, err := h.Handshake(address)
	if pause(ctx, delay); ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// inject applies the fault, if any, to the request at the front of the send queue, and reports whether it may run.
func (q *queuePair) inject(w *workRequest) bool {
	hook := q.device.config.Hooks.Request
	if hook == nil || w.asked {
		return !w.stalled
	}
	w.asked = true
	switch hook(w.SendRequest) {
	case NoFault:
		return true
	case CutLink:
		q.failLocked(errCut)
	case Stall:
		w.stalled = true
	case FailRequest:
		q.failRequest(w, verbs.ErrLocalProtection)
	case OverflowCQ:
		q.cq.forceOverflow()
		q.failLocked(verbs.ErrCQOverflow)
	}
	return false
}

// CutLinks ends every connection of the device, and returns how many were live.
func (d *Device) CutLinks() int {
	live := 0
	for _, q := range d.queuePairs() {
		if q.Err() == nil {
			live++
		}
		q.fail(errCut)
	}
	return live
}

// HoldCompletions keeps every handler from running, as a busy processor would, until release is called.
// Completions pile up in their queues meanwhile. Releasing twice is harmless.
func (d *Device) HoldCompletions() (release func()) {
	for _, v := range d.vectors {
		v.pause(+1)
	}
	return sync.OnceFunc(func() {
		for _, v := range d.vectors {
			v.pause(-1)
		}
	})
}
