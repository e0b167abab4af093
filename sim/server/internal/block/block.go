// Package block holds pooled, reference-counted buffers. Calls are read into them, files are made of them and
// replies are sent from them, so bulk data need not be copied on its way through the server.
package block

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	minShift, maxShift = 6, 25

	// Blocks of 1<<slackShift bytes and more have slack extra bytes, so that a payload whose size is a power of two
	// fits in that size class together with the headers of its call.
	slack      = 1024
	slackShift = 15
)

var pools [maxShift + 1]sync.Pool

// A Block is a buffer that goes back to its pool with its last reference.
type Block struct {
	// Data is the part in use. It may be changed, or narrowed, only while the block is not shared.
	Data []byte

	memory []byte
	shift  int
	refs   atomic.Int32
}

func capacity(shift int) int {
	if shift >= slackShift {
		return 1<<shift + slack
	}
	return 1 << shift
}

// Get returns a block with one reference and n bytes of arbitrary Data. n is at most 32 MiB.
func Get(n int) *Block {
	shift := max(bits.Len(uint(n))-1, minShift)
	if capacity(shift) < n {
		shift++
	}
	b, ok := pools[shift].Get().(*Block)
	if !ok {
		b = &Block{memory: make([]byte, capacity(shift)), shift: shift}
	}
	b.Data = b.memory[:n]
	b.refs.Store(1)
	return b
}

// Len returns the length of Data. A nil block is empty.
func (b *Block) Len() int {
	if b == nil {
		return 0
	}
	return len(b.Data)
}

// Retain adds a reference to b, which may be nil, and returns b.
func (b *Block) Retain() *Block {
	if b != nil {
		b.refs.Add(1)
	}
	return b
}

// Release drops a reference to b, which may be nil.
func (b *Block) Release() {
	if b == nil {
		return
	}
	switch refs := b.refs.Add(-1); {
	case refs == 0:
		pools[b.shift].Put(b)
	case refs < 0:
		panic("block: released too often")
	}
}

// Resize consumes a reference to b, which may be nil, and returns the only reference to a block of n bytes that starts
// with b's data. Added bytes are arbitrary. If it must copy, the new block has capacity for at least room bytes.
func (b *Block) Resize(n, room int) *Block {
	if b != nil && b.refs.Load() == 1 && n <= cap(b.Data) && max(n, room) >= cap(b.Data)/2 {
		b.Data = b.Data[:n]
		return b
	}
	fresh := Get(max(n, room))
	fresh.Data = fresh.Data[:n]
	if b != nil {
		copy(fresh.Data, b.Data)
		b.Release()
	}
	return fresh
}

// A Span is a range of bytes with a reference to their block. The bytes do not change while the reference is held.
type Span struct {
	Data []byte
	// Block is nil if Data is not pooled.
	Block *Block
}

// ReleaseAll releases spans, and returns the slice emptied.
func ReleaseAll(spans []Span) []Span {
	for _, s := range spans {
		s.Block.Release()
	}
	clear(spans)
	return spans[:0]
}
