package nfs

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// The bytes that one client's pools may hold.
	readBudget, writeBudget = 16 << 20, 24 << 20
	// maxBuffers keeps the calls in flight within a usual grant of credits when transfers are small.
	maxBuffers = 96
	// spareSize is the size of the private buffer that a copy falls back on when it cannot have one from a pool.
	spareSize = 64 << 10
	// maxSpares is the most of those in use at once.
	maxSpares = 4096
)

// A pool lends a bounded number of equal buffers. It takes them from the transport if that has registered ones, and
// else allocates them. All of the client's own memory that a READ or a WRITE exposes comes from a pool.
type pool struct {
	size    int
	lender  rpc.Lender    // may be nil
	loans   chan struct{} // one element for each buffer on loan
	waiting atomic.Int32

	mu   sync.Mutex
	free [][]byte
}

func newPool(size, budget int, t rpc.Transport) *pool {
	lender, _ := t.(rpc.Lender)
	return &pool{size: size, lender: lender, loans: make(chan struct{}, min(budget/size, maxBuffers))}
}

// capacity returns the most buffers that can be on loan.
func (p *pool) capacity() int { return cap(p.loans) }

// hasWaiters reports whether anyone waits in get.
func (p *pool) hasWaiters() bool { return p.waiting.Load() > 0 }

// tryGet returns a buffer, or nil if all are on loan.
func (p *pool) tryGet() []byte {
	select {
	case p.loans <- struct{}{}:
		return p.take()
	default:
		return nil
	}
}

// get returns a buffer. If it has to wait it first calls reclaim, which should make others return theirs.
func (p *pool) get(ctx context.Context, reclaim func()) ([]byte, error) {
	if b := p.tryGet(); b != nil {
		return b, nil
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	reclaim()
	select {
	case p.loans <- struct{}{}:
		return p.take(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *pool) take() []byte {
	if p.lender != nil {
		if b := p.lender.Lend(p.size); b != nil {
			return b
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.free) - 1
	if last < 0 {
		return make([]byte, p.size)
	}
	b := p.free[last]
	p.free = p.free[:last]
	return b
}

// put ends the loan of b, which may have been shortened.
func (p *pool) put(b []byte) {
	if p.lender == nil || !p.lender.Reclaim(b) {
		p.mu.Lock()
		p.free = append(p.free, b[:p.size])
		p.mu.Unlock()
	}
	<-p.loans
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
