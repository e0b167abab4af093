//go:build ibverbs && linux && cgo

package ibv

/*
#cgo LDFLAGS: -libverbs -lrdmacm
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// Built is whether this build can use real adapters.
const Built = true

type device struct {
	adapter    *adapter
	contexts   contextList
	attributes verbs.Attributes
	iwarp      bool
	lifetime

	vectorsMu sync.Mutex
	vectors   []*vector // Nil where no completion queue uses one.
}

// Open opens the adapter with the given name, such as "mlx5_0".
func Open(name string) (verbs.Device, error) {
	if err := checkPinLimit(); err != nil {
		return nil, err
	}
	contexts := listContexts()
	d, err := open(contexts, name)
	if err != nil {
		contexts.free()
		return nil, err
	}
	return d, nil
}

func open(contexts contextList, name string) (*device, error) {
	context := contexts.find(name)
	if context == nil {
		return nil, ErrNoDevice
	}
	var limits C.struct_ibv_device_attr
	if err := errnoOf(C.ibv_query_device(context, &limits)); err != nil {
		return nil, fmt.Errorf("query %s: %w", name, err)
	}
	a, err := watchAdapter(context)
	if err != nil {
		return nil, err
	}
	iwarp := context.device.transport_type == C.IBV_TRANSPORT_IWARP
	d := &device{adapter: a, contexts: contexts, iwarp: iwarp, attributes: verbs.Attributes{
		Name:               name,
		RemoteRegistration: true,
		PageSize:           os.Getpagesize(),
		MaxPinned:          pinLimit(),
		MaxSendDepth:       int(limits.max_qp_wr),
		MaxReceiveDepth:    int(limits.max_qp_wr),
		MaxCQDepth:         int(limits.max_cqe),
		// The handshake has eight bits for it, and siw wants a power of two.
		MaxReads: min(int(limits.max_qp_rd_atom), int(limits.max_qp_init_rd_atom), 128),
		Vectors:  max(min(int(context.num_comp_vectors), runtime.GOMAXPROCS(0)), 1),
	}}
	d.vectors = make([]*vector, d.attributes.Vectors)
	if hasWindows(context) {
		d.attributes.FastRegistration = verbs.MemoryWindows
		d.attributes.MaxFastRegions = cmp.Or(int(limits.max_mw), int(limits.max_mr))
	}
	return d, nil
}

// A contextList is librdmacm's own contexts, since a connection's queue pair must be made in one of those.
// Holding it is what keeps the library from freeing the context of an adapter that has been removed.
type contextList []*C.struct_ibv_context

func listContexts() contextList {
	var count C.int
	list := C.rdma_get_devices(&count)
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

// hasWindows reports whether the adapter has memory windows. It allocates one to find out, because several drivers'
// capability flags are wrong in either direction.
func hasWindows(context *C.struct_ibv_context) bool {
	pd := C.ibv_alloc_pd(context)
	if pd == nil {
		return false
	}
	defer C.ibv_dealloc_pd(pd)
	window := C.shim_alloc_mw(pd)
	return window != nil && C.shim_dealloc_mw(window) == 0
}

func (d *device) Attributes() verbs.Attributes { return d.attributes }

func (d *device) Close() error {
	return d.end("device", func() error {
		d.adapter.release()
		d.contexts.free()
		return nil
	})
}

// errnoOf converts the result of a function that returns its errno. A few drivers return it negated.
func errnoOf(result C.int) error {
	if result == 0 {
		return nil
	}
	return syscall.Errno(max(result, -result))
}

// destroyed converts the result of a destructor. Once an adapter has been removed they all give EIO, with nothing left.
func destroyed(result C.int) error {
	switch err := errnoOf(result); {
	case errors.Is(err, syscall.EIO):
		return nil
	case errors.Is(err, syscall.EBUSY):
		return verbs.ErrBusy
	default:
		return err
	}
}

// failed returns the reason why a constructor returned nil, which not every driver leaves in errno.
func failed(doing string, errno error) error {
	if errors.Is(errno, syscall.ENOMEM) {
		return fmt.Errorf("%s: %w (%w)", doing, verbs.ErrExhausted, errno)
	}
	if errno == nil || errors.Is(errno, syscall.EOPNOTSUPP) {
		errno = verbs.ErrUnsupported
	}
	return fmt.Errorf("%s: %w", doing, errno)
}
