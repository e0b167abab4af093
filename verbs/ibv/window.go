//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A window is a type-2 memory window. It follows its own state as requests are posted, and lets none reach the driver
// that does not suit it: rxe follows a null pointer in the kernel on invalidating a window that is not bound.
type window struct {
	domain *domain
	mw     *C.struct_ibv_mw
	lifetime

	// These fields hold what Map prepared for the next bind.
	next    verbs.Segment
	access  verbs.Access
	backing *memoryRegion

	// These fields are set while the window is bound.
	key    verbs.Key
	owner  *queuePair
	within *memoryRegion
}

func (pd *domain) AllocFastRegion() (verbs.FastRegion, error) {
	if err := pd.adopt(); err != nil {
		return nil, err
	}
	mw, errno := C.shim_alloc_mw(pd.pd)
	if mw == nil {
		pd.disown()
		return nil, failed("allocate a memory window", errno)
	}
	return &window{domain: pd, mw: mw, next: verbs.Segment{Key: verbs.Key(mw.rkey)}}, nil
}

func (w *window) Map(pieces [][]byte, access verbs.Access) (verbs.Segment, error) {
	if len(pieces) == 0 || len(pieces[0]) == 0 {
		return verbs.Segment{}, fmt.Errorf("ibv: map empty memory: %w", verbs.ErrInvalidRequest)
	}
	next := verbs.Segment{
		Key:  w.next.Key&^0xff | (w.next.Key+1)&0xff,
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
	if w.owner != q {
		return false
	}
	r.opcode, r.rkey = C.IBV_WR_LOCAL_INV, C.uint32_t(w.key)
	w.unbind()
	return true
}

func (w *window) unbind() {
	if w.within != nil {
		w.within.disown()
	}
	w.owner, w.within = nil, nil
}

func (w *window) Close() error {
	return w.end("memory window", func() error {
		err := destroyed(C.shim_dealloc_mw(w.mw))
		if err == nil {
			w.mw = nil
			w.unbind()
			w.domain.disown()
		}
		return err
	})
}
