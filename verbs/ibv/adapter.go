//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// An adapter is what all devices on one context share: its single stream of asynchronous events.
type adapter struct {
	context *C.struct_ibv_context
	events  *source
	reading sync.WaitGroup
	removed atomic.Bool

	// These fields are guarded by the lock of adapters.
	users    int
	contexts contextList // It keeps context from being freed.

	mu    sync.Mutex
	pairs map[*queuePair]struct{}
}

var adapters = struct {
	sync.Mutex
	byContext map[*C.struct_ibv_context]*adapter
}{byContext: map[*C.struct_ibv_context]*adapter{}}

func openAdapter(name string) (*adapter, error) {
	adapters.Lock()
	defer adapters.Unlock()
	contexts := listContexts()
	ibvContext := contexts.find(name)
	if ibvContext == nil {
		contexts.free()
		return nil, ErrNoDevice
	}
	if a := adapters.byContext[ibvContext]; a != nil {
		contexts.free()
		a.users++
		return a, nil
	}
	events, err := newSource(int(ibvContext.async_fd))
	if err != nil {
		contexts.free()
		return nil, err
	}
	a := &adapter{context: ibvContext, events: events, users: 1, contexts: contexts, pairs: map[*queuePair]struct{}{}}
	adapters.byContext[ibvContext] = a
	a.reading.Go(func() { _ = events.await(context.Background(), a.takeEvents) }) // Until release.
	return a, nil
}

func (a *adapter) release() {
	adapters.Lock()
	if a.users--; a.users == 0 {
		delete(adapters.byContext, a.context)
		a.events.close()
		a.reading.Wait()
		a.contexts.free()
	}
	adapters.Unlock()
	noticeRemovals()
}

func (a *adapter) track(q *queuePair, open bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if open {
		a.pairs[q] = struct{}{}
	} else {
		delete(a.pairs, q)
	}
}

func (a *adapter) takeEvents() bool {
	var event C.struct_shim_async_event
	for {
		// Once the event is acknowledged its object may be freed. The lock keeps out a new one at the same address.
		a.mu.Lock()
		result := C.shim_get_async_event(a.context, &event)
		pairs := slices.Collect(maps.Keys(a.pairs))
		a.mu.Unlock()
		if result != 0 {
			return false
		}
		for _, q := range pairs {
			q.takeAsyncEvent(C.enum_ibv_event_type(event._type), uintptr(event.object))
		}
	}
}

// takeAsyncEvent ends the connection if the event is an error that concerns it.
func (q *queuePair) takeAsyncEvent(kind C.enum_ibv_event_type, object uintptr) {
	own := object == uintptr(unsafe.Pointer(q.qp))
	switch {
	case kind == C.IBV_EVENT_CQ_ERR && object == uintptr(unsafe.Pointer(q.cq.cq)):
		q.cq.overflowed()
		q.fail(verbs.ErrCQOverflow)
	case kind == C.IBV_EVENT_QP_ACCESS_ERR && own:
		q.failAfterPolling(verbs.ErrRemoteAccess)
	case kind == C.IBV_EVENT_DEVICE_FATAL, own && (kind == C.IBV_EVENT_QP_FATAL || kind == C.IBV_EVENT_QP_REQ_ERR):
		q.failAfterPolling(fmt.Errorf("%w: %s", verbs.ErrLink, C.GoString(C.ibv_event_type_str(kind))))
	}
}
