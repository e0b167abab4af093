package tcprpc

import (
	"net"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// batchBytes is the size at which a batch takes no more calls. No call returns until its whole batch is written, so
// batches must stay short.
const batchBytes = 256 << 10

var zeroPad [3]byte

// writeCalls writes queued calls until the connection ends, and returns the reason.
func (c *conn) writeCalls() error {
	var (
		calls          []*slot
		pieces, unsent net.Buffers
		backoff        batch.Backoff
	)
	for {
		select {
		case <-c.queued:
		case <-c.done:
			return c.Err()
		}
		backoff.Gather(c.held)
		calls, pieces = c.takeBatch(calls[:0]), pieces[:0]
		c.reading.Do(c.startReading)
		for _, s := range calls {
			pieces = s.appendRecord(pieces)
		}
		unsent = pieces // WriteTo consumes its receiver.
		_, err := unsent.WriteTo(c.socket)
		c.returnBatch(calls)
		if err != nil {
			return err
		}
	}
}

// held returns how many calls are queued, and whether they should wait for more.
func (c *conn) held() (n int, hold bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n = len(c.queue)
	isBulk := func(s *slot) bool { return len(s.call.Payload)+len(s.call.Sink) > batch.MaxHeldBulk }
	return n, n > 0 && batch.WorthHolding(n, c.taken) && !slices.ContainsFunc(c.queue, isBulk)
}

// takeBatch moves calls from the front of the queue to batch, and borrows their memory.
func (c *conn) takeBatch(batch []*slot) []*slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := 0
	for _, s := range c.queue {
		if size >= batchBytes {
			signal(c.queued)
			break
		}
		size += s.call.Len()
		s.sent = true
		s.loans++
		c.pending[xidOf(s.call)] = s
		if s.timer == nil {
			s.timer = time.AfterFunc(s.timeout, func() { c.end(redial.ErrTimeout) })
		} else {
			s.timer.Reset(s.timeout)
		}
		batch = append(batch, s)
	}
	c.queue = slices.Delete(c.queue, 0, len(batch))
	return batch
}

func (c *conn) returnBatch(batch []*slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range batch {
		s.endLoan()
	}
}

// appendRecord appends the pieces of the slot's call, as a record of one fragment.
func (s *slot) appendRecord(pieces net.Buffers) net.Buffers {
	call := s.call
	mark := record.AppendMark(s.mark[:0], call.Len())
	for _, piece := range [...][]byte{mark, call.Head, call.Payload, zeroPad[:xdr.Pad(len(call.Payload))], call.Tail} {
		if len(piece) > 0 {
			pieces = append(pieces, piece)
		}
	}
	return pieces
}
