//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A contextList is librdmacm's own contexts, since a connection's queue pair must be made in one of those.
// The library closes the context of a removed adapter once it has made a list without it, and no list holds it.
type contextList []*C.struct_ibv_context

// listContexts needs the lock of adapters.
func listContexts() contextList {
	var count C.int
	list := C.shim_get_devices(&count)
	return unsafe.Slice(list, count)
}

func (l contextList) find(name string) *C.struct_ibv_context {
	for _, context := range l {
		if nameOf(context) == name {
			return context
		}
	}
	return nil
}

func (l contextList) free() {
	if l != nil {
		C.rdma_free_devices(unsafe.SliceData(l))
	}
}

func nameOf(context *C.struct_ibv_context) string {
	return C.GoString(C.ibv_get_device_name(context.device))
}

// noticeRemovals marks the open adapters that have been removed, and lets librdmacm close the removed ones that are not
// open. The kernel does not finish removing an rxe or siw device until then.
func noticeRemovals() {
	adapters.Lock()
	defer adapters.Unlock()
	listContexts().free()
	for _, a := range adapters.byContext {
		// Its list is renewed, because the old one also holds the adapters that have been removed since.
		list := listContexts()
		present := slices.Contains(list, a.context)
		if present {
			list, a.contexts = a.contexts, list
		}
		list.free()
		a.removed.Store(!present)
	}
}

// checkPresent asks the kernel whether the device has been removed.
func (d *device) checkPresent() error {
	noticeRemovals()
	return d.knownRemoval()
}

// knownRemoval reports only a removal that has been noticed, and so is quick enough for the verbs that calls run.
func (d *device) knownRemoval() error {
	if d.adapter.removed.Load() {
		return fmt.Errorf("%s: %w", d.attributes.Name, verbs.ErrDeviceRemoved)
	}
	return nil
}
