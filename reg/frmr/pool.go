package frmr

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/internal/transport/callsize"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	// maxPool is the largest size of a pool. It is enough for a client's read-ahead and write-behind, with room left
	// for staging.
	maxPool = 64 << 20
	// alignment keeps allocations on cache lines of their own.
	alignment = 64
	// growthRetryInterval is how long a pool that failed to grow waits before it tries again.
	growthRetryInterval = time.Second
)

var errPoolFull = fmt.Errorf("frmr: the registered pool is in use: %w", verbs.ErrExhausted)

// A pool is registered memory for windows to cover. It grows by slabs up to its bound, and outlives connections.
//
// A slab holds one largest call. The first is never lent, so whatever borrowers hold, every call can be staged once
// the calls before it have ended.
type pool struct {
	pd                 verbs.ProtectionDomain
	slabSize, maxSlabs int

	// growing is held while a slab is registered, which blocks. It is taken before mu, and guards failedAt.
	growing  sync.Mutex
	failedAt time.Time

	mu     sync.Mutex
	slabs  []*slab
	closed bool
}

// A slab is one registered block of a pool. Its memory is garbage-collected, so a buffer that is still on loan at Close
// stays safe to use.
type slab struct {
	memory []byte
	region verbs.MemoryRegion
	// free lists the unused extents in order. Adjacent ones are merged.
	free []extent
}

type extent struct{ start, end int }

// newPool registers the first slab. It settles for a smaller one if other users of the limit have left no more.
func newPool(pd verbs.ProtectionDomain, pageSize int, budget reg.Budget) (*pool, error) {
	room := maxPool
	if budget.Pinned > 0 {
		// An adapter's own queues count against the limit too.
		room = int(min(budget.Pinned-budget.Pinned/8, maxPool))
	}
	slack := callsize.SlackPages * pageSize
	// A call with a payload in each direction is rare, so slabs have room for one only if the pool can still have
	// eight.
	size := 2*budget.MaxPayload + slack
	if 8*size > room {
		size = budget.MaxPayload + slack
	}
	for p := (&pool{pd: pd}); ; size = (size-slack)/2 + slack {
		smallest := size < 2*callsize.MinPayload+slack
		if size > room && !smallest && budget.Pinned > 0 {
			continue
		}
		p.slabSize, p.maxSlabs = size, max(room/(size+pageSize), 1)
		switch err := p.addSlab(); {
		case err == nil:
			return p, nil
		case smallest || !errors.Is(err, verbs.ErrExhausted):
			return nil, err
		}
	}
}

func (p *pool) addSlab() error {
	// A call has up to three staging buffers, and all but the last are rounded up.
	size := p.slabSize + 2*alignment
	s := &slab{memory: make([]byte, size), free: []extent{{0, size}}}
	var err error
	if s.region, err = p.pd.Register(s.memory, verbs.WindowBind); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slabs = append(p.slabs, s)
	return nil
}

// get returns n bytes from the slabs from firstSlab on, or nil. It blocks only to register a new slab.
func (p *pool) get(n, firstSlab int) []byte {
	b, full := p.take(n, firstSlab)
	if b != nil || full || n > p.slabSize {
		return b
	}
	p.growing.Lock()
	defer p.growing.Unlock()
	for {
		if b, full = p.take(n, firstSlab); b != nil || full || time.Since(p.failedAt) < growthRetryInterval {
			return b
		}
		if p.addSlab() != nil {
			p.failedAt = time.Now()
		}
	}
}

// take returns n bytes from the slabs that exist, or nil. full is whether the pool can grow no more.
func (p *pool) take(n, firstSlab int) (b []byte, full bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := firstSlab; i < len(p.slabs) && b == nil && !p.closed; i++ {
		b = p.slabs[i].take(n)
	}
	return b, p.closed || len(p.slabs) == p.maxSlabs
}

// put takes back what get returned, however it has been shortened, and reports whether b is the pool's.
func (p *pool) put(b []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, start := p.find(b[:cap(b)])
	if s != nil {
		s.give(extent{start, min(start+roundUp(cap(b)), len(s.memory))})
	}
	return s != nil
}

func (p *pool) contains(b []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, _ := p.find(b)
	return s != nil
}

func (p *pool) find(b []byte) (_ *slab, start int) {
	for _, s := range p.slabs {
		offset := uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(&s.memory[0]))
		if offset < uintptr(len(s.memory)) {
			return s, int(offset)
		}
	}
	return nil, 0
}

// close deregisters the slabs, but still knows them, so that a late put is recognised.
func (p *pool) close() (err error) {
	p.growing.Lock()
	defer p.growing.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, s := range p.slabs {
		err = errors.Join(err, s.region.Close())
	}
	return err
}

func roundUp(n int) int { return (n + alignment - 1) &^ (alignment - 1) }

func (s *slab) take(n int) []byte {
	i := slices.IndexFunc(s.free, func(e extent) bool { return e.end-e.start >= n })
	if i < 0 {
		return nil
	}
	e := &s.free[i]
	b := s.memory[e.start : e.start+n : e.start+n]
	if e.start += roundUp(n); e.start >= e.end {
		s.free = slices.Delete(s.free, i, i+1)
	}
	return b
}

func (s *slab) give(e extent) {
	after, _ := slices.BinarySearchFunc(s.free, e, func(a, b extent) int { return a.start - b.start })
	before := after
	if before > 0 && s.free[before-1].end == e.start {
		before--
		e.start = s.free[before].start
	}
	if after < len(s.free) && s.free[after].start == e.end {
		e.end = s.free[after].end
		after++
	}
	s.free = slices.Replace(s.free, before, after, e)
}
