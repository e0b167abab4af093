package memfs

import (
	"bytes"
	"maps"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
)

// Seek returns the first offset, from offset on, that lies in a hole or else in data, and whether that is the file's
// end. A hole is a page of zeros, however it came about.
func (fs *FS) Seek(u User, h nfs3.Handle, offset uint64, hole bool) (found uint64, eof bool, status nfs3.Status) {
	status, _ = fs.inspect(&h, func(n *inode) nfs3.Status {
		c := &n.content
		if status := u.checkFile(mayRead, n); status != nfs3.OK {
			return status
		}
		if hole {
			found = c.nextHole(offset)
		} else {
			found = c.nextData(offset)
		}
		if eof = found == c.size; offset >= c.size || eof && !hole {
			return nfs3.ErrNXIO
		}
		return nfs3.OK
	})
	return found, eof, status
}

func (c *content) nextHole(offset uint64) uint64 {
	for c.hasData(offset) {
		offset += pageSize - offset%pageSize
	}
	return min(offset, c.size)
}

func (c *content) nextData(offset uint64) uint64 {
	for _, index := range slices.Sorted(maps.Keys(c.blocks)) {
		for at := max(offset, index*blockSize); at/blockSize == index; at += pageSize - at%pageSize {
			if c.hasData(at) {
				return at
			}
		}
	}
	return c.size
}

// hasData reports whether the page around offset holds anything but zeros.
func (c *content) hasData(offset uint64) bool {
	b, start := c.blocks[offset/blockSize], int(offset%blockSize&^(pageSize-1))
	if start >= b.Len() {
		return false
	}
	page := b.Data[start:min(start+pageSize, b.Len())]
	return !bytes.Equal(page, zeros[:len(page)])
}

// Allocate gives space to a range of a file, which may grow.
func (fs *FS) Allocate(u User, h nfs3.Handle, offset, length uint64) nfs3.Status {
	return fs.changeRange(u, h, offset, length, func(n *inode) nfs3.Status {
		c := &n.content
		if length > fs.capacity || c.growth(offset, length) > fs.free() {
			return nfs3.ErrNoSpc
		}
		fs.editContent(u, n, func() {
			for e := range extents(offset, length) {
				if start := max(e.start, c.blocks[e.index].Len()); start < e.end {
					c.write(e.index*blockSize+uint64(start), block.Span{Data: zeros[:e.end-start]}, true)
				}
			}
		})
		return nfs3.OK
	})
}

// Deallocate makes a hole of a range of a file, which keeps its size.
func (fs *FS) Deallocate(u User, h nfs3.Handle, offset, length uint64) nfs3.Status {
	return fs.changeRange(u, h, offset, length, func(n *inode) nfs3.Status {
		fs.editContent(u, n, func() { n.content.punch(offset, offset+length) })
		return nfs3.OK
	})
}

// changeRange checks a range, and makes the whole file stable before it runs do, which then has one image to change.
func (fs *FS) changeRange(u User, h nfs3.Handle, offset, length uint64, do func(*inode) nfs3.Status) nfs3.Status {
	status, _ := fs.change(&h, func(n *inode) nfs3.Status {
		switch status := fs.contest(u.checkFile(mayWrite, n), u, n); {
		case status != nfs3.OK:
			return status
		case length == 0, length > maxFileSize, offset > maxFileSize:
			return nfs3.ErrInval
		case offset > maxFileSize-length:
			return nfs3.ErrFBig
		}
		n.content.journal = nil
		n.content.commitAll()
		return do(n)
	})
	return status
}

// punch drops or clears the data from start to end, all of which is stable.
func (c *content) punch(start, end uint64) {
	for index, b := range c.blocks {
		base, had := index*blockSize, uint64(b.Len())
		from, to := max(start, base)-base, min(max(end, base)-base, had)
		switch {
		case from >= to:
		case from == 0 && to == had:
			b.Release()
			delete(c.blocks, index)
			c.used -= had
		case to == had:
			c.blocks[index] = b.Resize(int(from), 0)
			c.used -= had - from
		default:
			c.blocks[index] = b.Resize(int(had), 0)
			clear(c.blocks[index].Data[from:to])
		}
	}
}
