//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// keyVariant is the part of a window's key that changes with each bind.
const keyVariant = 0xff

// A window is a type-2 memory window. It follows its own state as requests are posted and the peer's invalidations are
// reported, and lets no request reach the driver that does not suit it: rxe follows a null pointer in the kernel on
// invalidating a window that is not bound.
type window struct {
	domain *domain
	mw     *C.struct_ibv_mw
	lifetime

	// These fields hold what Map prepared for the next bind.
	next    verbs.Segment
	access  verbs.Access
	backing *memoryRegion

	// mu guards mw, and the fields that are set while the window is bound. It comes after a queue pair's lock.
	mu     sync.Mutex
	key    verbs.Key
	owner  *queuePair
	within *memoryRegion
}

func (pd *domain) AllocFastRegion() (verbs.FastRegion, error) {
	if err := pd.device.knownRemoval(); err != nil {
		return nil, err
	}
	if err := pd.adopt(); err != nil {
		return nil, err
	}
	mw, errno := C.shim_alloc_mw(pd.pd)
	if mw == nil {
		pd.disown()
		return nil, pd.device.failed("allocate a memory window", errno)
	}
	w := &window{domain: pd, mw: mw, next: verbs.Segment{Key: verbs.Key(mw.rkey)}}
	pd.mu.Lock()
	defer pd.mu.Unlock()
	pd.windows[w.next.Key&^keyVariant] = w
	return w, nil
}

func (w *window) Map(pieces [][]byte, access verbs.Access) (verbs.Segment, error) {
	if len(pieces) == 0 || len(pieces[0]) == 0 {
		return verbs.Segment{}, fmt.Errorf("ibv: map empty memory: %w", verbs.ErrInvalidRequest)
	}
	next := verbs.Segment{
		Key:  w.next.Key&^keyVariant | (w.next.Key+1)&keyVariant,
		Addr: addressOf(pieces[0]), Length: uint32(min(len(pieces[0]), math.MaxInt32)),
	}
	if w.backing = w.domain.backing(next); w.backing == nil {
		return verbs.Segment{}, verbs.ErrNotRegistered
	}
	w.next, w.access = next, access
	return next, nil
}

// bind fills in a request that binds w to q, and reports whether w can take it.
func (w *window) bind(q *queuePair, r *C.struct_shim_send) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mw == nil || w.owner != nil || w.backing == nil || w.backing.adopt() != nil {
		return false
	}
	w.key, w.owner, w.within, w.backing = w.next.Key, q, w.backing, nil
	r.opcode, r.rkey, r.access = C.IBV_WR_BIND_MW, C.uint32_t(w.key), remoteFlags(w.access)
	r.addr, r.length = C.uint64_t(w.next.Addr), C.uint32_t(w.next.Length)
	r.mw, r.mr = C.uintptr_t(uintptr(unsafe.Pointer(w.mw))), C.uintptr_t(uintptr(unsafe.Pointer(w.within.mr)))
	return true
}

// invalidate fills in a request that unbinds w, and reports whether w can take it.
func (w *window) invalidate(q *queuePair, r *C.struct_shim_send) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.owner != q {
		return false
	}
	r.opcode, r.rkey = C.IBV_WR_LOCAL_INV, C.uint32_t(w.key)
	w.unbind()
	return true
}

// invalidatedByPeer notes that the window with key, if it is still open, is no longer bound.
func (pd *domain) invalidatedByPeer(key verbs.Key) {
	pd.mu.Lock()
	w := pd.windows[key&^keyVariant]
	pd.mu.Unlock()
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.key == key {
		w.unbind()
	}
}

func (w *window) unbind() {
	if w.within != nil {
		w.within.disown()
	}
	w.owner, w.within = nil, nil
}

func (w *window) Close() error {
	return w.end("memory window", func() error {
		if err := destroyed(C.shim_dealloc_mw(w.mw)); err != nil {
			return err
		}
		w.mu.Lock()
		w.mw = nil
		w.unbind()
		w.mu.Unlock()
		pd, index := w.domain, w.next.Key&^keyVariant
		pd.disown()
		pd.mu.Lock()
		defer pd.mu.Unlock()
		if pd.windows[index] == w { // A new window may have the index already.
			delete(pd.windows, index)
		}
		return nil
	})
}
