package svctcp

import (
	"net"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

const (
	// copyBelow is the size under which a copy is cheaper than another element of the vector.
	copyBelow = 1024
	// flushAt is the number of queued bytes at which an outbox is written without waiting for more.
	flushAt = 128 << 10
)

// An outbox gathers replies for one write.
type outbox struct {
	socket net.Conn

	mu      sync.Mutex
	size    int
	copied  []byte // copied holds the queued bytes, except for large spans of bulk data.
	listed  int    // listed counts the bytes of copied that vector refers to already.
	vector  [][]byte
	held    []block.Span
	writing net.Buffers // writing is a field because a local variable would be allocated for each write.
}

// add queues the reply of call, which may be released afterwards.
func (o *outbox) add(call *svc.Call) {
	o.mu.Lock()
	defer o.mu.Unlock()
	size := len(call.Reply) + call.BulkLen()
	head, tail := call.Split()
	o.copied = append(record.AppendMark(o.copied, size), head...)
	for _, span := range call.Bulk {
		if len(span.Data) < copyBelow {
			o.copied = append(o.copied, span.Data...)
			continue
		}
		o.listCopied()
		o.vector = append(o.vector, span.Data)
		o.held = append(o.held, block.Span{Block: span.Block.Retain()})
	}
	o.copied = append(o.copied, tail...)
	if o.size += record.MarkSize + size; o.size >= flushAt {
		o.flushLocked()
	}
}

// send writes a whole message behind what is queued. A failure shows as the end of the connection.
func (o *outbox) send(message []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.copied = append(record.AppendMark(o.copied, len(message)), message...)
	o.size += record.MarkSize + len(message)
	o.flushLocked()
	return nil
}

func (o *outbox) listCopied() {
	if o.listed < len(o.copied) {
		o.vector = append(o.vector, o.copied[o.listed:])
		o.listed = len(o.copied)
	}
}

// flush writes what is queued. A failure closes the socket, which is how the reader learns of it.
func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushLocked()
}

func (o *outbox) flushLocked() {
	if o.size == 0 {
		return
	}
	var err error
	if len(o.vector) == 0 {
		_, err = o.socket.Write(o.copied)
	} else {
		o.listCopied()
		o.writing = o.vector
		_, err = o.writing.WriteTo(o.socket)
	}
	if err != nil {
		_ = o.socket.Close()
	}
	clear(o.vector)
	o.size, o.copied, o.listed, o.vector, o.held = 0, o.copied[:0], 0, o.vector[:0], block.ReleaseAll(o.held)
}
