package hca

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A completionQueue's fields are guarded by its vector's lock.
type completionQueue struct {
	device *Device
	vector *vector
	config verbs.CQConfig
	pinned int64

	// waiting collects completions while the handler works on handling. The vector swaps the two.
	waiting, handling completionBatch
	// queued is whether the queue is on the vector's ready list.
	queued     bool
	overflowed bool
	eventDue   bool
	// users counts the queue pairs that use the queue.
	users  int
	closed bool
}

// A completionBatch is completions, each with the work queue entries that handing it over frees.
type completionBatch struct {
	completions []verbs.Completion
	frees       []retirement
}

// A retirement frees the entries of a work queue up to a count.
type retirement struct {
	retired *atomic.Uint64
	count   uint64
}

// CreateCQ implements [verbs.Device].
func (d *Device) CreateCQ(config verbs.CQConfig) (verbs.CompletionQueue, error) {
	profile := &d.config.Profile
	if err := config.Check(profile.Attributes); err != nil {
		return nil, fmt.Errorf("hca: %w", err)
	}
	if err := d.addChild(); err != nil {
		return nil, err
	}
	// The ring has one entry more than it can hold, as on mlx5.
	pinned := profile.queueBytes(config.Depth+1, profile.pinnedEntries.completion)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.pin(pinned); err != nil {
		d.children--
		d.stats.RefusedQueues++
		return nil, err
	}
	config.Depth = profile.queueSize(config.Depth)
	return &completionQueue{device: d, config: config, pinned: pinned, vector: d.vectors[uint(config.Vector)%uint(len(d.vectors))]}, nil
}

// add reports whether there was room for c. The handler runs once someone calls the vector's notify or dispatch.
func (cq *completionQueue) add(c verbs.Completion, frees retirement) bool {
	cq.vector.mu.Lock()
	defer cq.vector.mu.Unlock()
	if cq.closed {
		return true // A post to a closed queue pair was flushed, and the handler has run for the last time.
	}
	if len(cq.waiting.completions) == cq.config.Depth || cq.overflowed && cq.device.config.Profile.Overflow == FailSharing {
		cq.overflow()
		return false
	}
	cq.waiting.completions = append(cq.waiting.completions, c)
	cq.waiting.frees = append(cq.waiting.frees, frees)
	cq.vector.enqueue(cq)
	return true
}

func (cq *completionQueue) forceOverflow() {
	cq.vector.mu.Lock()
	defer cq.vector.mu.Unlock()
	cq.overflow()
}

func (cq *completionQueue) overflow() {
	cq.device.overflows.Add(1)
	if !cq.overflowed {
		cq.overflowed, cq.eventDue = true, true
		cq.vector.enqueue(cq)
	}
}

// deliver runs the handler, and so is the completion path. The check of Config.Audit finds it on the stack by name.
//
//go:noinline
func (cq *completionQueue) deliver(event bool) {
	b := &cq.handling
	for _, f := range b.frees {
		f.retired.Store(f.count)
	}
	if len(b.completions) > 0 {
		cq.config.Handle(b.completions)
	}
	b.completions, b.frees = b.completions[:0], b.frees[:0]
	if !event {
		return
	}
	if cq.device.config.Profile.Overflow == FailSharing {
		for _, q := range cq.device.queuePairs() {
			if q.cq == cq {
				q.fail(verbs.ErrCQOverflow)
			}
		}
	}
	if cq.config.Overflowed != nil {
		cq.config.Overflowed()
	}
}

// use counts a queue pair in or out, and reports whether the queue is open.
func (cq *completionQueue) use(delta int) bool {
	cq.vector.mu.Lock()
	defer cq.vector.mu.Unlock()
	if !cq.closed {
		cq.users += delta
	}
	return !cq.closed
}

func (cq *completionQueue) Close() error {
	cq.device.mayBlock()
	v := cq.vector
	v.mu.Lock()
	defer v.mu.Unlock()
	if cq.users > 0 {
		return fmt.Errorf("hca: completion queue has %d queue pairs: %w", cq.users, verbs.ErrBusy)
	}
	if !cq.closed {
		cq.closed = true
		v.ready = slices.DeleteFunc(v.ready, func(other *completionQueue) bool { return other == cq })
		cq.device.removeChild(cq.pinned)
	}
	for v.current == cq {
		v.turned.Wait()
	}
	return nil
}
