// Package staging copies a call's data through other buffers, for memory that the adapter cannot expose where it lies.
package staging

import "github.com/nfsrdma/nfsrdma/verbs"

// Copies are the copies of one call. The zero value is ready to use, and Finish readies it for the next call.
type Copies struct {
	pending []copyBack
	copied  int
}

// A copyBack is memory that the server means to write, and the staging memory that it writes instead.
type copyBack struct {
	to, from []byte
	// at is the offset of this memory within its chunk.
	at int
}

// Add makes room the staging buffer for pieces, which start at offset at of their chunk. What the server is to read is
// copied in now, and what it is to write is copied back by Finish.
func (c *Copies) Add(room []byte, pieces [][]byte, at int, right verbs.Access) {
	if right != verbs.RemoteRead {
		// A server may count bytes that it never wrote, such as a pad. They must not hold another call's data.
		clear(room)
	}
	for _, piece := range pieces {
		if right == verbs.RemoteRead {
			c.copied += copy(room, piece)
		} else {
			c.pending = append(c.pending, copyBack{to: piece, from: room[:len(piece)], at: at})
		}
		room, at = room[len(piece):], at+len(piece)
	}
}

// Finish copies back the first written bytes of the writable chunk, and returns the bytes copied in either direction.
func (c *Copies) Finish(written int) int {
	copied := c.copied
	for _, back := range c.pending {
		copied += copy(back.to, back.from[:min(max(written-back.at, 0), len(back.from))])
	}
	clear(c.pending)
	c.pending, c.copied = c.pending[:0], 0
	return copied
}
