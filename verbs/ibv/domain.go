//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

type domain struct {
	device *device
	pd     *C.struct_ibv_pd
	lifetime

	mu sync.Mutex
	// regions keeps each one reachable: the runtime panics if it collects a Pinner that still pins.
	regions  map[*memoryRegion]struct{}
	bindable []*memoryRegion
	// windows holds the open windows, by the part of their keys that never changes.
	windows map[verbs.Key]*window
}

func (d *device) AllocPD() (verbs.ProtectionDomain, error) {
	if err := d.checkPresent(); err != nil {
		return nil, err
	}
	if err := d.adopt(); err != nil {
		return nil, err
	}
	pd, errno := C.ibv_alloc_pd(d.adapter.context)
	if pd == nil {
		d.disown()
		return nil, d.failed("allocate a protection domain", errno)
	}
	return &domain{device: d, pd: pd, regions: map[*memoryRegion]struct{}{}, windows: map[verbs.Key]*window{}}, nil
}

func (pd *domain) Close() error {
	return pd.end("protection domain", func() error {
		err := destroyed(C.ibv_dealloc_pd(pd.pd))
		if err == nil {
			pd.device.disown()
		}
		return err
	})
}

// accessFlags adds the local right that verbs require with a remote one.
func (d *device) accessFlags(access verbs.Access) (flags C.uint) {
	if access&^verbs.RemoteRead != 0 {
		flags |= C.IBV_ACCESS_LOCAL_WRITE
	}
	if access&verbs.WindowBind != 0 {
		flags |= C.IBV_ACCESS_MW_BIND
	}
	if access&verbs.ReadSink != 0 && d.iwarp {
		access |= verbs.RemoteWrite
	}
	return flags | remoteFlags(access)
}

func remoteFlags(access verbs.Access) (flags C.uint) {
	if access&verbs.RemoteRead != 0 {
		flags |= C.IBV_ACCESS_REMOTE_READ
	}
	if access&verbs.RemoteWrite != 0 {
		flags |= C.IBV_ACCESS_REMOTE_WRITE
	}
	return flags
}

type memoryRegion struct {
	domain        *domain
	mr            *C.struct_ibv_mr
	local, remote verbs.Segment
	pinner        runtime.Pinner // The C library keeps the address.
	lifetime
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func (pd *domain) Register(buf []byte, access verbs.Access) (verbs.MemoryRegion, error) {
	if len(buf) == 0 || uint64(len(buf)) > math.MaxUint32 {
		return nil, fmt.Errorf("ibv: register %d bytes: %w", len(buf), verbs.ErrInvalidRequest)
	}
	if err := pd.device.knownRemoval(); err != nil {
		return nil, err
	}
	if err := pd.adopt(); err != nil {
		return nil, err
	}
	m := &memoryRegion{domain: pd}
	m.pinner.Pin(&buf[0])
	mr, errno := C.shim_reg_mr(pd.pd, unsafe.Pointer(&buf[0]), C.size_t(len(buf)), pd.device.accessFlags(access))
	if mr == nil {
		m.pinner.Unpin()
		pd.disown()
		return nil, pd.device.registerFailed(len(buf), errno)
	}
	m.mr = mr
	m.local = verbs.Segment{Key: verbs.Key(mr.lkey), Length: uint32(len(buf)), Addr: addressOf(buf)}
	m.remote = verbs.Segment{Key: verbs.Key(mr.rkey), Length: m.local.Length, Addr: m.local.Addr}

	pd.mu.Lock()
	defer pd.mu.Unlock()
	pd.regions[m] = struct{}{}
	if access&verbs.WindowBind != 0 {
		pd.bindable = append(pd.bindable, m)
	}
	return m, nil
}

func (d *device) registerFailed(size int, errno error) error {
	if errors.Is(errno, syscall.EFAULT) {
		return fmt.Errorf("register memory: %w (%w)", verbs.ErrCannotPin, errno)
	}
	if limit := pinLimit(); limit > 0 && (errors.Is(errno, syscall.ENOMEM) || errors.Is(errno, syscall.EPERM)) {
		return &verbs.PinError{Need: int64(size), Limit: limit}
	}
	return d.failed("register memory", errno)
}

func (m *memoryRegion) Local() verbs.Segment  { return m.local }
func (m *memoryRegion) Remote() verbs.Segment { return m.remote }

func (m *memoryRegion) Close() error {
	return m.end("memory region", func() error {
		if err := destroyed(C.ibv_dereg_mr(m.mr)); err != nil {
			return err
		}
		m.pinner.Unpin()
		pd := m.domain
		pd.disown()
		pd.mu.Lock()
		defer pd.mu.Unlock()
		delete(pd.regions, m)
		pd.bindable = slices.DeleteFunc(pd.bindable, func(other *memoryRegion) bool { return other == m })
		return nil
	})
}

// backing returns the region that lets a window cover s, or nil.
func (pd *domain) backing(s verbs.Segment) *memoryRegion {
	pd.mu.Lock()
	defer pd.mu.Unlock()
	for _, m := range pd.bindable {
		if m.local.Addr <= s.Addr && s.Addr+uint64(s.Length) <= m.local.Addr+uint64(m.local.Length) {
			return m
		}
	}
	return nil
}
