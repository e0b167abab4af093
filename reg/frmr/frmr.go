// Package frmr is the FRMR mode: each segment is exposed by a fast-register request chained ahead of the Send, and
// taken back by a local invalidate or by the server's Send With Invalidate.
//
// Regions are allocated as calls first need them and then reused, so a steady connection runs no blocking verb.
//
// In user space a real adapter has memory windows in place of fast regions. They behave alike, but cover only memory
// that is registered already. There the mode keeps a bounded pool of it. Data that lies elsewhere is staged through
// the pool, and a caller avoids that copy by borrowing its buffers from the pool: see [reg.Factory].
package frmr

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// Open is the mode's [reg.OpenFunc].
func Open(pd verbs.ProtectionDomain, device verbs.Attributes, budget reg.Budget) (reg.Factory, error) {
	if _, err := reg.Choose(reg.FRMR, device); err != nil {
		return nil, err
	}
	f := &factory{pd: pd, limits: reg.Limits{
		Mode:        reg.FRMR,
		SegmentSize: device.MaxPages * device.PageSize,
		// Each connection gets an equal share, so that an idle one cannot keep regions that another needs.
		MaxSegments:        max(device.MaxFastRegions/max(budget.Connections, 1), 1),
		RequestsPerSegment: 2,
		RemoteInvalidation: device.RemoteInvalidation,
	}}
	if device.FastRegistration == verbs.MemoryWindows {
		var err error
		if f.pool, err = newPool(pd, device.PageSize, budget); err != nil {
			return nil, err
		}
		f.limits.SegmentSize, f.limits.MaxBytes = math.MaxInt32, f.pool.slabSize
		f.limits.RevokeAfterReply = device.RemoteInvalidation
	}
	return f, nil
}

type factory struct {
	pd     verbs.ProtectionDomain
	limits reg.Limits
	// pool is nil on a device with page lists, whose fast regions can cover any memory.
	pool *pool
}

func (f *factory) Limits() reg.Limits { return f.limits }

func (f *factory) Lend(size int) []byte {
	if f.pool == nil || size <= 0 {
		return nil
	}
	return f.pool.get(size, 1)
}

func (f *factory) Reclaim(b []byte) bool { return f.pool != nil && f.pool.put(b) }

func (f *factory) Close() error {
	if f.pool == nil {
		return nil
	}
	return f.pool.close()
}

func (f *factory) New(segments int) (reg.Strategy, error) {
	s := &strategy{factory: f}
	for range segments {
		r, err := s.allocate()
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.put(r)
	}
	return s, nil
}

// A region is a fast region and what is known of its state.
type region struct {
	verbs.FastRegion
	key verbs.Key
	// exposed is whether the region may be valid: its registration was posted, and no invalidation has been confirmed.
	exposed bool
	next    *region
}

// A strategy holds one connection's regions. The idle ones form a FIFO queue, so that a key is repeated as seldom as
// possible.
type strategy struct {
	*factory

	mu          sync.Mutex
	first, last *region
	allocated   int
}

var errShareUsed = fmt.Errorf("frmr: all of this connection's regions are in use: %w", verbs.ErrExhausted)

func (s *strategy) NewLease() reg.Lease { return &lease{strategy: s, stage: stage{pool: s.pool}} }

// get returns an invalid region. It blocks only if none is idle.
func (s *strategy) get() (*region, error) {
	s.mu.Lock()
	r := s.first
	if r != nil {
		s.first, r.next = r.next, nil
	}
	s.mu.Unlock()
	if r != nil {
		return r, nil
	}
	return s.allocate()
}

func (s *strategy) put(r *region) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.first == nil {
		s.first = r
	} else {
		s.last.next = r
	}
	s.last = r
}

func (s *strategy) allocate() (*region, error) {
	if !s.count(+1) {
		return nil, errShareUsed
	}
	fast, err := s.pd.AllocFastRegion()
	if err != nil {
		s.count(-1)
		return nil, err
	}
	return &region{FastRegion: fast}, nil
}

func (s *strategy) destroy(r *region) error {
	s.count(-1)
	return r.Close()
}

// count adds delta to the number of allocated regions. It refuses, and returns false, if that would exceed the
// connection's share.
func (s *strategy) count(delta int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.allocated+delta > s.limits.MaxSegments {
		return false
	}
	s.allocated += delta
	return true
}

func (s *strategy) Close() (err error) {
	for r := s.first; r != nil; r = r.next {
		err = errors.Join(err, s.destroy(r))
	}
	s.first = nil
	return err
}
