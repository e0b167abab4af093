//go:build ibverbs && linux && cgo

package ibv

/*
#cgo noescape shim_poll_cq
#cgo nocallback shim_poll_cq
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

const pollBatch = 64

// A completionQueue's fields below lifetime are guarded by its vector's lock.
type completionQueue struct {
	device *device
	vector *vector
	cq     *C.struct_ibv_cq
	config verbs.CQConfig
	lifetime

	// pairs holds the queue pairs that use the queue, by their numbers.
	pairs       map[uint32]*queuePair
	polled      [pollBatch]C.struct_ibv_wc
	completions []verbs.Completion
	overflow    bool
	destroyed   bool
}

func (d *device) CreateCQ(config verbs.CQConfig) (verbs.CompletionQueue, error) {
	if err := config.Check(d.attributes); err != nil {
		return nil, fmt.Errorf("ibv: %w", err)
	}
	if err := d.checkPresent(); err != nil {
		return nil, err
	}
	if err := d.adopt(); err != nil {
		return nil, err
	}
	v, err := d.useVector(config.Vector)
	if err != nil {
		d.disown()
		return nil, err
	}
	raw, errno := C.ibv_create_cq(d.adapter.context, C.int(config.Depth), nil, v.channel, C.int(v.index))
	if raw == nil {
		d.leaveVector(v)
		d.disown()
		return nil, d.queueFailed("create a completion queue", errno)
	}
	cq := &completionQueue{device: d, vector: v, cq: raw, config: config, pairs: map[uint32]*queuePair{}}
	cq.locked(func() {
		v.queues[uintptr(unsafe.Pointer(raw))] = cq
		// Polling arms the queue, so that its first completion raises an event.
		cq.poll()
	})
	return cq, nil
}

// locked runs f on the completion path, unless the queue is gone.
func (cq *completionQueue) locked(f func()) {
	cq.vector.mu.Lock()
	defer cq.vector.mu.Unlock()
	if !cq.destroyed {
		f()
	}
}

// poll hands over every completion. It leaves the queue armed, unless its only queue pair is being polled.
func (cq *completionQueue) poll() {
	arm := len(cq.pairs) != 1
	for _, q := range cq.pairs {
		arm = arm || !q.polling.Load()
	}
	for cq.pollOnce(arm) {
		continue
	}
}

// pollOnce hands over one batch, and reports whether there was one.
func (cq *completionQueue) pollOnce(arm bool) bool {
	n := C.shim_poll_cq(cq.cq, &cq.polled[0], pollBatch, C.bool(arm))
	if n < 0 {
		for _, q := range cq.pairs {
			q.fail(fmt.Errorf("%w: its completion queue cannot be polled", verbs.ErrLink))
		}
	}
	for i := range n {
		if q := cq.pairs[uint32(cq.polled[i].qp_num)]; q != nil {
			cq.completions = q.complete(cq.completions, &cq.polled[i])
		}
	}
	cq.deliver()
	return n > 0
}

func (cq *completionQueue) deliver() {
	if len(cq.completions) > 0 {
		cq.config.Handle(cq.completions)
		cq.completions = cq.completions[:0]
	}
}

func (cq *completionQueue) overflowed() {
	cq.locked(func() {
		if !cq.overflow && cq.config.Overflowed != nil {
			cq.config.Overflowed()
		}
		cq.overflow = true
	})
}

func (cq *completionQueue) Close() error {
	return cq.end("completion queue", func() error {
		cq.locked(func() {
			delete(cq.vector.queues, uintptr(unsafe.Pointer(cq.cq)))
			cq.destroyed = true
		})
		err := destroyed(C.ibv_destroy_cq(cq.cq))
		if err == nil {
			cq.device.leaveVector(cq.vector)
			cq.device.disown()
		}
		return err
	})
}
