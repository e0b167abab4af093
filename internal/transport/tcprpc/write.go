package tcprpc

import (
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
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
		calls, pieces = c.takeBatch(calls[:0], pieces[:0])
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
	return n, n > 0 && len(c.answers) == 0 && batch.WorthHolding(n, c.taken) && !slices.ContainsFunc(c.queue, (*slot).isBulk)
}

func (s *slot) isBulk() bool { return len(s.call.Payload)+len(s.call.Sink) > batch.MaxHeldBulk }

// takeBatch moves calls from the front of the queue to batch, and borrows their memory. It appends to pieces what must
// be written ahead of them.
func (c *conn) takeBatch(batch []*slot, pieces net.Buffers) ([]*slot, net.Buffers) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pieces, c.direct.rest, c.direct.writerBusy = append(pieces, c.direct.rest...), nil, true
	pieces = c.takeAnswers(pieces)
	size, now := 0, redial.Now()
	for _, s := range c.queue {
		if size >= batchBytes {
			signal(c.queued)
			break
		}
		size += s.call.Len()
		c.markSent(s, now)
		s.loans++
		batch = append(batch, s)
	}
	c.queue = slices.Delete(c.queue, 0, len(batch))
	return batch, pieces
}

func (c *conn) markSent(s *slot, now redial.Instant) {
	s.sent, s.sentAt = true, now
	c.pending[xidOf(s.call)] = s
	if s.timer == nil {
		s.timer = time.AfterFunc(s.timeout, func() { c.end(redial.ErrTimeout) })
	} else {
		s.timer.Reset(s.timeout)
	}
}

func (c *conn) returnBatch(batch []*slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.direct.writerBusy = false
	for _, s := range batch {
		s.endLoan()
	}
}

// A directWriter lets a caller write its own call, which spares waking writeCalls. conn.mu guards it, and is held during
// the write, which never waits.
type directWriter struct {
	raw syscall.RawConn
	// writerBusy is whether writeCalls has the socket.
	writerBusy bool
	// rest is a copy of the end of a record that the socket took only in part. writeCalls writes it next.
	rest net.Buffers

	vector  sockio.Vector
	pieces  net.Buffers
	written int
	// write writes pieces and sets written. It is made once, so that writing does not allocate.
	write func(fd uintptr)
}

func (w *directWriter) init(raw syscall.RawConn) {
	w.raw = raw
	// After an error the call is queued, and writeCalls finds that the connection has failed.
	w.write = func(fd uintptr) { w.written, _ = w.vector.Write(fd, w.pieces) }
}

// mayWriteDirectly reports whether the call is small and alone. Until the first reply the reader may not have started.
func (c *conn) mayWriteDirectly(s *slot) bool {
	return c.taken == 1 && c.answered && !s.isBulk() && !c.direct.writerBusy && c.direct.rest == nil
}

// writeDirectly returns false if the socket took none of the call.
func (c *conn) writeDirectly(s *slot) bool {
	w := &c.direct
	w.pieces = s.appendRecord(w.pieces[:0])
	defer clear(w.pieces)
	now := redial.Now() // On loopback the server may answer before the write returns.
	if w.raw.Control(w.write) != nil || w.written == 0 {
		return false
	}
	c.markSent(s, now)
	if w.written < record.MarkSize+s.call.Len() {
		w.rest = net.Buffers{slices.Concat(w.pieces...)[w.written:]}
		signal(c.queued)
	}
	return true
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
