package memfs

import (
	"bytes"
	"slices"

	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

// A journal says which node holds which of a file's unstable data. For each block it lists, oldest first, the patches
// that turn the stable image into what readers see. An FS with one node keeps it empty, because all is that node's.
type journal map[uint64][]patch

// A patch is the part of an UNSTABLE WRITE that lies in one block.
type patch struct {
	node  *Node
	start int
	data  []byte
}

func (p patch) end() int { return p.start + len(p.data) }

// record enters a WRITE that node has taken.
func (c *content) record(node *Node, offset uint64, data []byte, stable bool) {
	if c.journal == nil {
		c.journal = journal{}
	}
	for e := range extents(offset, uint64(len(data))) {
		n := e.end - e.start
		if stable {
			c.journal.set(e.index, without(c.journal[e.index], e.start, e.end))
		} else {
			// A node's patches are committed or lost together, so one that a later one covers will never be seen again.
			covered := func(p patch) bool { return p.node == node && e.start <= p.start && p.end() <= e.end }
			c.journal[e.index] = append(slices.DeleteFunc(c.journal[e.index], covered), patch{node, e.start, bytes.Clone(data[:n])})
		}
		data = data[n:]
	}
}

func (j journal) set(index uint64, patches []patch) {
	if j[index] = patches; len(patches) == 0 {
		delete(j, index)
	}
}

// without returns patches less their bytes from start to end.
func without(patches []patch, start, end int) (rest []patch) {
	for _, p := range patches {
		if p.start < start {
			rest = append(rest, patch{p.node, p.start, p.data[:min(start, p.end())-p.start]})
		}
		if from := max(end, p.start); from < p.end() {
			rest = append(rest, patch{p.node, from, p.data[from-p.start:]})
		}
	}
	return rest
}

// cut drops the data from offset size on.
func (j journal) cut(size uint64) {
	for index, patches := range j {
		if kept := size - min(size, index*blockSize); kept < blockSize {
			j.set(index, without(patches, int(kept), blockSize))
		}
	}
}

// heldElsewhere reports whether a node other than this one has a patch.
func (j journal) heldElsewhere(node *Node) bool {
	for _, patches := range j {
		if slices.ContainsFunc(patches, func(p patch) bool { return p.node != node }) {
			return true
		}
	}
	return false
}

// commit makes stable what node holds of the file. Older data of other nodes can then no longer take its place.
func (c *content) commit(node *Node) {
	if !c.journal.heldElsewhere(node) {
		c.journal = nil
		c.commitAll()
		return
	}
	for index, patches := range c.journal {
		var others []patch
		for _, p := range patches {
			if p.node != node {
				others = append(others, p)
				continue
			}
			others = without(others, p.start, p.end())
			c.stable[index] = c.overwrite(c.stable[index], extent{index, p.start, p.end()}, block.Span{Data: p.data})
			c.stableSize = max(c.stableSize, index*blockSize+uint64(p.end()))
		}
		c.journal.set(index, others)
	}
}

// lose takes back what node holds of the file, which uncovers what was there before.
func (c *content) lose(node *Node) {
	c.rollBack()
	for index, patches := range c.journal {
		patches = slices.DeleteFunc(patches, func(p patch) bool { return p.node == node })
		for _, p := range patches {
			c.write(index*blockSize+uint64(p.start), block.Span{Data: p.data}, false)
		}
		c.journal.set(index, patches)
	}
}
