package memfs

import (
	"iter"

	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

const (
	// blockSize is the usual transfer size, so that one READ or WRITE is one block.
	blockSize = 1 << 20
	// minAdopted is the smallest WRITE for which a file adopts the call's buffer, that is, keeps it instead of copying
	// from it.
	minAdopted = 32 << 10
)

// zeros is what holes read as. Nothing writes to it.
var zeros [blockSize]byte

// content is the data of a regular file. Blocks are copied on write while a reply or the stable image shares them.
type content struct {
	// blocks are keyed by offset divided by blockSize. A missing block is a hole, and so is the rest of a short one.
	blocks     map[uint64]*block.Block
	size, used uint64

	// stable holds, for each block that was written UNSTABLE, the version that a crash brings back, which is nil for a
	// hole. stableSize is the size that a crash brings back.
	stable     map[uint64]*block.Block
	stableSize uint64
	journal    journal
}

// An extent is the part of a range that lies in one block.
type extent struct {
	index      uint64
	start, end int
}

func extents(offset, length uint64) iter.Seq[extent] {
	return func(yield func(extent) bool) {
		for end := offset + length; offset < end; {
			start := offset % blockSize
			n := min(end-offset, blockSize-start)
			if !yield(extent{offset / blockSize, int(start), int(start + n)}) {
				return
			}
			offset += n
		}
	}
}

// read appends references to a range of the file to spans.
func (c *content) read(spans []block.Span, offset, length uint64) []block.Span {
	for e := range extents(offset, length) {
		b := c.blocks[e.index]
		if stored := min(e.end, b.Len()); e.start < stored {
			spans = append(spans, block.Span{Data: b.Data[e.start:stored], Block: b.Retain()})
			e.start = stored
		}
		if e.start < e.end {
			spans = append(spans, block.Span{Data: zeros[:e.end-e.start]})
		}
	}
	return spans
}

// growth returns how much a write would add to used.
func (c *content) growth(offset, length uint64) (n uint64) {
	for e := range extents(offset, length) {
		n += uint64(max(e.end-c.blocks[e.index].Len(), 0))
	}
	return n
}

// write stores data, which is not empty. It may adopt data's block.
func (c *content) write(offset uint64, data block.Span, stable bool) {
	if c.blocks == nil {
		c.blocks, c.stable = map[uint64]*block.Block{}, map[uint64]*block.Block{}
	}
	length := uint64(len(data.Data))
	if offset%blockSize != 0 || length > blockSize || len(data.Data) < max(minAdopted, data.Block.Len()/2) {
		data.Block = nil
	}
	c.used += c.growth(offset, length)
	for e := range extents(offset, length) {
		part := block.Span{Data: data.Data[:e.end-e.start], Block: data.Block}
		data.Data = data.Data[len(part.Data):]
		switch old, dirty := c.stable[e.index]; {
		case stable && dirty:
			c.stable[e.index] = c.overwrite(old, e, part)
		case !stable && !dirty:
			c.stable[e.index] = c.blocks[e.index].Retain()
		}
		c.blocks[e.index] = c.overwrite(c.blocks[e.index], e, part)
	}
	if c.size = max(c.size, offset+length); stable {
		c.stableSize = max(c.stableSize, offset+length)
	}
}

// overwrite consumes the reference to b, and returns a block with the same data except that extent e holds part.
func (c *content) overwrite(b *block.Block, e extent, part block.Span) *block.Block {
	had := b.Len()
	if part.Block != nil && e.end >= had {
		b.Release()
		part.Block.Data = part.Data
		return part.Block.Retain()
	}
	room := 0
	if c.blocks[e.index-1].Len() == blockSize {
		room = blockSize // A file that has filled one block will likely fill the next.
	}
	b = b.Resize(max(had, e.end), room)
	clear(b.Data[min(had, e.start):e.start])
	copy(b.Data[e.start:], part.Data)
	return b
}

// truncate sets the size, in the stable image too.
func (c *content) truncate(size uint64) {
	if size < c.size {
		cut(c.stable, size)
		c.journal.cut(size)
		c.used -= cut(c.blocks, size)
	}
	c.size, c.stableSize = size, size
}

// cut drops the data in blocks from offset size on, and returns the number of bytes dropped.
func cut(blocks map[uint64]*block.Block, size uint64) (dropped uint64) {
	for index, b := range blocks {
		start, had := index*blockSize, uint64(b.Len())
		switch {
		case start >= size:
			b.Release()
			delete(blocks, index)
			dropped += had
		case start+had > size:
			blocks[index] = b.Resize(int(size-start), 0)
			dropped += start + had - size
		}
	}
	return dropped
}

// commitAll makes the whole file stable.
func (c *content) commitAll() {
	for _, b := range c.stable {
		b.Release()
	}
	clear(c.stable)
	c.stableSize = c.size
}

// rollBack returns the file to its stable image.
func (c *content) rollBack() {
	for index, old := range c.stable {
		lost := c.blocks[index]
		c.used -= uint64(lost.Len() - old.Len())
		lost.Release()
		if c.blocks[index] = old; old == nil {
			delete(c.blocks, index)
		}
	}
	clear(c.stable)
	c.size = c.stableSize
}
