//go:build ibverbs && linux && cgo

package ibv

/*
#cgo LDFLAGS: -libverbs -lrdmacm
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// Built is whether this build can use real adapters.
const Built = true

type device struct {
	adapter    *adapter
	attributes verbs.Attributes
	iwarp      bool
	lifetime

	vectorsMu sync.Mutex
	vectors   []*vector // Nil where no completion queue uses one.
}

// Open opens the adapter with the given name, such as "mlx5_0". After a removal it opens the one that has the name now.
func Open(name string) (verbs.Device, error) {
	if err := checkPinLimit(); err != nil {
		return nil, err
	}
	a, err := openAdapter(name)
	if err != nil {
		return nil, err
	}
	context := a.context
	var limits C.struct_ibv_device_attr
	if err := errnoOf(C.ibv_query_device(context, &limits)); err != nil {
		a.release()
		return nil, fmt.Errorf("query %s: %w", name, err)
	}
	iwarp := context.device.transport_type == C.IBV_TRANSPORT_IWARP
	d := &device{adapter: a, iwarp: iwarp, attributes: verbs.Attributes{
		Name:               name,
		RemoteRegistration: true,
		PageSize:           os.Getpagesize(),
		MaxPinned:          pinLimit(),
		ProcessPinLimit:    true,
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
		return nil
	})
}
