package nfs

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// The bytes that one client's pools may hold by default, and the most that can be configured.
	readBudget, writeBudget, maxBudget = 16 << 20, 24 << 20, 1 << 40
	// maxBuffers keeps the calls in flight within a usual grant of credits when transfers are small.
	maxBuffers = 96
	// maxConfiguredBuffers takes its place for a configured bound, since a file's buffers are searched one by one.
	maxConfiguredBuffers = 4096
	// spareSize is the size of the private buffer that a copy falls back on when it cannot have one from a pool.
	spareSize = 64 << 10
	// maxSpares is the most of those in use at once.
	maxSpares = 4096
)

// A pool lends buffers of two sizes, within a bound on their bytes. It takes them from the transport if that has
// registered ones, and else allocates them. All of the client's own memory that a READ or a WRITE exposes comes from
// a pool.
type pool struct {
	size        int // of a full buffer
	full, small sizeClass
	lender      rpc.Lender // may be nil

	units   int64 // the bound, in small buffers
	room    *semaphore.Weighted
	loans   atomic.Int32
	waiting atomic.Int32

	mu        sync.Mutex // guards allocated and the free lists
	allocated int64      // the units of the pool's own buffers, free or on loan
}

// A sizeClass is the buffers of one size.
type sizeClass struct {
	size  int
	units int64 // how much of the bound each takes
	free  [][]byte
}

// newPool returns a pool of the configured bytes, or with zero of the usual ones. Its full buffers have the given
// size, unless the bound is less than that.
func newPool(size int, configured, usual int64, t rpc.Transport) *pool {
	budget := cmp.Or(configured, usual)
	size = int(min(int64(size), budget-budget%pageSize))
	// A larger bound allows more buffers in proportion.
	most := max(maxBuffers, maxBuffers*budget/writeBudget, min(configured/int64(size), maxConfiguredBuffers))
	capacity := min(budget/int64(size), most)
	parts := max(min(most/capacity, int64(size/pageSize)), 1)

	p := &pool{size: size, full: sizeClass{size: size, units: parts}, units: capacity * parts}
	if parts > 1 {
		p.small = sizeClass{size: size / int(parts) / pageSize * pageSize, units: 1}
	}
	p.room = semaphore.NewWeighted(p.units)
	p.lender, _ = t.(rpc.Lender)
	return p
}

// capacity returns the most full buffers that can be on loan.
func (p *pool) capacity() int { return int(p.units / p.full.units) }

// hasWaiters reports whether anyone waits in get.
func (p *pool) hasWaiters() bool { return p.waiting.Load() > 0 }

func (p *pool) classFor(n int) *sizeClass {
	if n <= p.small.size {
		return &p.small
	}
	return &p.full
}

// tryGet returns a small buffer if that holds n bytes, and else a full one. It returns nil if there is no room.
func (p *pool) tryGet(n int) []byte {
	class := p.classFor(n)
	if !p.room.TryAcquire(class.units) {
		return nil
	}
	return p.take(class)
}

// get is like tryGet, but waits for room. Before that it calls reclaim, which should make others return buffers.
func (p *pool) get(ctx context.Context, n int, reclaim func()) ([]byte, error) {
	if b := p.tryGet(n); b != nil {
		return b, nil
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	reclaim()
	class := p.classFor(n)
	if err := p.room.Acquire(ctx, class.units); err != nil {
		return nil, err
	}
	return p.take(class), nil
}

func (p *pool) take(class *sizeClass) []byte {
	p.loans.Add(1)
	if p.lender != nil {
		if b := p.lender.Lend(class.size); b != nil {
			return b[:class.size:class.size] // put knows the class by the capacity.
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(class.free) > 0 {
		return class.pop()
	}
	// Free buffers of the other size count against the bound too, so they make way.
	p.allocated += class.units
	for _, other := range []*sizeClass{&p.small, &p.full} {
		for ; p.allocated > p.units && len(other.free) > 0; p.allocated -= other.units {
			other.pop()
		}
	}
	return make([]byte, class.size)
}

func (c *sizeClass) pop() (b []byte) {
	last := len(c.free) - 1
	b, c.free[last], c.free = c.free[last], nil, c.free[:last]
	return b
}

// put ends the loan of b, which may have been shortened.
func (p *pool) put(b []byte) {
	class := p.classFor(cap(b))
	if p.lender == nil || !p.lender.Reclaim(b) {
		p.mu.Lock()
		class.free = append(class.free, b[:class.size])
		p.mu.Unlock()
	}
	p.loans.Add(-1)
	p.room.Release(class.units)
}

// A holderSet lists who has buffers of a pool, so that getting some back costs the same however many files are open.
// The zero value is empty.
type holderSet[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{}
}

func (s *holderSet[T]) add(holder T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[T]struct{}{}
	}
	s.members[holder] = struct{}{}
}

func (s *holderSet[T]) remove(holder T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, holder)
}

// appendTo appends the members to list.
func (s *holderSet[T]) appendTo(list []T) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	for holder := range s.members {
		list = append(list, holder)
	}
	return list
}

// A spareCount bounds the private buffers. Nobody waits for one, since their holders may be waiting for each other.
type spareCount struct{ inUse atomic.Int32 }

func (s *spareCount) get() ([]byte, error) {
	if s.inUse.Add(1) > maxSpares {
		s.inUse.Add(-1)
		return nil, fmt.Errorf("%w: over %d copies at once on one client", syscall.ENOBUFS, maxSpares)
	}
	return make([]byte, spareSize), nil
}

// put ends the use of b, which may be nil.
func (s *spareCount) put(b []byte) {
	if b != nil {
		s.inUse.Add(-1)
	}
}
