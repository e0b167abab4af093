//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"sync"
)

// A vector is a completion channel, and the goroutine that runs the handlers of its queues.
type vector struct {
	index   int
	channel *C.struct_ibv_comp_channel
	events  *source
	users   int // Guarded by the device's vectorsMu.
	polling sync.WaitGroup

	// mu is held while a queue is polled and its handler runs. It comes before a queue pair's lock.
	mu     sync.Mutex
	queues map[uintptr]*completionQueue
}

// useVector returns the vector that hint folds to, which it starts if need be.
func (d *device) useVector(hint int) (*vector, error) {
	d.vectorsMu.Lock()
	defer d.vectorsMu.Unlock()
	index := int(uint(hint) % uint(len(d.vectors)))
	if v := d.vectors[index]; v != nil {
		v.users++
		return v, nil
	}
	channel, errno := C.ibv_create_comp_channel(d.adapter.context)
	if channel == nil {
		return nil, d.failed("create a completion channel", errno)
	}
	events, err := newSource(int(channel.fd))
	if err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, err
	}
	v := &vector{index: index, channel: channel, events: events, users: 1, queues: map[uintptr]*completionQueue{}}
	v.polling.Go(func() { _ = events.await(context.Background(), v.takeEvents) }) // Until leaveVector.
	d.vectors[index] = v
	return v, nil
}

func (d *device) leaveVector(v *vector) {
	d.vectorsMu.Lock()
	defer d.vectorsMu.Unlock()
	if v.users--; v.users == 0 {
		d.vectors[v.index] = nil
		v.events.close()
		v.polling.Wait()
		C.ibv_destroy_comp_channel(v.channel)
	}
}

func (v *vector) takeEvents() bool {
	for {
		signalled := uintptr(C.shim_get_cq_event(v.channel))
		if signalled == 0 {
			return false
		}
		v.mu.Lock()
		if cq := v.queues[signalled]; cq != nil {
			cq.poll()
		}
		v.mu.Unlock()
	}
}
