// Package drc is a duplicate request cache: it lets a call that is sent again get its first answer.
package drc

import (
	"hash/crc32"
	"sync"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// checksumBytes is how many bytes of the arguments are checksummed, to tell apart two calls with the same XID.
	checksumBytes = 256
	// Entries are made in batches, with room for any cached NFS reply, so that a call allocates nothing.
	batch, usualReply = 256, 304
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Key identifies a call.
type Key struct {
	client           string
	procedure        rpc.Procedure
	xid, length, sum uint32
}

// NewKey returns the key of a call. client is its address, with or without the port.
func NewKey(client string, xid uint32, procedure rpc.Procedure, args []byte) Key {
	sum := crc32.Checksum(args[:min(len(args), checksumBytes)], castagnoli)
	return Key{client: client, procedure: procedure, xid: xid, length: uint32(len(args)), sum: sum}
}

// An Entry holds the reply to one call, once that call has finished.
type Entry struct {
	key     Key
	reply   []byte
	running bool
	room    [usualReply]byte
}

// A Cache remembers the latest replies.
type Cache struct {
	size int

	mu       sync.Mutex
	finished sync.Cond
	byKey    map[Key]*Entry
	ring     []*Entry
	oldest   int
	unused   []Entry
}

// New returns a cache of size replies.
func New(size int) *Cache {
	c := &Cache{size: size, byKey: map[Key]*Entry{}}
	c.finished.L = &c.mu
	return c
}

// Begin returns an entry if the call is new; the caller runs it and calls Finish. Otherwise it appends the first
// reply to b, after waiting for it if need be.
func (c *Cache) Begin(key Key, b []byte) (*Entry, []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		e, known := c.byKey[key]
		if known && !e.running {
			return nil, append(b, e.reply...)
		}
		if !known {
			if e = c.takeEntry(); e != nil {
				e.key, e.running = key, true
				c.byKey[key] = e
				return e, b
			}
		}
		c.finished.Wait()
	}
}

// takeEntry returns an unused entry, evicting the oldest reply if the cache is full. It returns nil if the calls of all
// entries are still running.
func (c *Cache) takeEntry() *Entry {
	if len(c.ring) < c.size {
		if len(c.unused) == 0 {
			c.unused = make([]Entry, batch)
		}
		e := &c.unused[0]
		c.ring, c.unused = append(c.ring, e), c.unused[1:]
		return e
	}
	for range c.ring {
		e := c.ring[c.oldest]
		c.oldest = (c.oldest + 1) % len(c.ring)
		if !e.running {
			delete(c.byKey, e.key)
			return e
		}
	}
	return nil
}

// Finish stores a copy of reply in e.
func (c *Cache) Finish(e *Entry, reply []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.reply, e.running = append(e.room[:0], reply...), false
	c.finished.Broadcast()
}

// Clear forgets every reply. No call may be running.
func (c *Cache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.byKey)
	c.ring, c.oldest = nil, 0
}
