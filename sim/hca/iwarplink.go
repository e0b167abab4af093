package hca

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// siw sends its MPA reply before it watches the socket, so a prompt first frame can lie unread until more bytes come. A
// dialer therefore sends a probe, which is an empty RDMA Write, now and then until it has heard from the peer.
const (
	probeInterval = 20 * time.Millisecond
	maxProbes     = 500
)

// An iwarpLink is an iWARP connection.
//
//	socket -> reader (its goroutine, or a caller who polls) -> regions, Receives, completion handlers
//	             | Read Responses to send; room for more Reads
//	             v
//	socket <- writer (a poster, for one attempt; else a goroutine while there is work) <- send queue
//
// The reader never writes and nobody but the writer's goroutine waits for the socket, so two saturated peers
// cannot wait for each other.
type iwarpLink struct {
	pair   *queuePair
	conn   net.Conn
	raw    syscall.RawConn
	meter  sockio.Meter
	dialer bool
	// peerHasSent is whether a frame has arrived. Until then a listener may not send (RFC 5044 §7.1.2).
	peerHasSent atomic.Bool
	ended       sync.WaitGroup
	reader      reader
	writer      writer
	// drain is the body of the writer's goroutine. It is made once, so that starting it does not allocate.
	drain func()

	mu        sync.Mutex
	ownership ownership
	failure   error
	probe     *time.Timer
	probes    int
	probeDue  bool
	// responses holds the Read Responses that are yet to be sent. IRD, the inbound Read depth, bounds them.
	responses fifo[message]
	// reads holds this side's Reads that await their responses. ORD, the outbound Read depth, bounds them.
	reads fifo[transfer]
}

// An ownership says whether a goroutine is using a link's writer. Only one may at a time.
type ownership uint8

const (
	unowned ownership = iota
	owned
	ownedWithNewWork // Work has come since the owner last looked, so the owner must look again.
)

func startLink(q *queuePair, conn net.Conn, ours, theirs *iwarp.Startup) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return fmt.Errorf("hca: %T is not a socket: %w", conn, verbs.ErrUnsupported)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	ord, crc := int(min(ours.ORD, theirs.IRD)), ours.CRC || theirs.CRC
	l := &iwarpLink{pair: q, conn: conn, raw: raw, dialer: !ours.Reply}
	// One more than IRD: the empty Read that may open a peer-to-peer connection does not count.
	l.responses.ring, l.reads.ring = make([]message, ours.IRD+1), make([]transfer, ord)
	l.reader.init(l, crc)
	l.writer.init(l, crc)
	l.drain = func() { l.write(true) }
	// hangUp makes the matching call of Done.
	l.ended.Add(1)
	if l.dialer {
		l.mu.Lock()
		l.probe = time.AfterFunc(probeInterval, l.probePeer)
		l.mu.Unlock()
	}
	q.port = portOf(conn.LocalAddr().String())
	q.attach(l, peerOf(conn, theirs), ord)
	l.ended.Go(l.reader.run)
	return nil
}

func (l *iwarpLink) probePeer() {
	l.mu.Lock()
	l.probes++
	due := l.failure == nil && !l.peerHasSent.Load() && l.probes <= maxProbes
	if due {
		l.probeDue = true
		l.probe.Reset(probeInterval)
	}
	l.mu.Unlock()
	if due {
		l.kick()
	}
}

// kick writes from the caller's goroutine, which saves a hand-off when the socket has room.
func (l *iwarpLink) kick() {
	if l.acquireWriter() {
		l.write(false)
	}
}

// wakeWriter starts the writer's goroutine, for a caller that must not write to the socket itself.
func (l *iwarpLink) wakeWriter() {
	if l.acquireWriter() {
		go l.drain()
	}
}

// acquireWriter reports whether the caller now owns the writer. If not, its owner will look for work again.
func (l *iwarpLink) acquireWriter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ownership != unowned {
		l.ownership = ownedWithNewWork
		return false
	}
	l.ownership = owned
	return true
}

// write sends until there is nothing left. If it may not wait, it makes one attempt and leaves the rest to a goroutine.
func (l *iwarpLink) write(mayWait bool) {
	w := &l.writer
	for attempts := 0; ; attempts++ {
		err := w.fill()
		switch {
		case err != nil:
		case w.empty():
			if l.releaseWriter() {
				return
			}
		case mayWait || attempts == 0:
			err = w.flush(mayWait)
		default:
			go l.drain()
			return
		}
		if err != nil {
			l.fail(err)
			l.hangUp()
			return
		}
	}
}

// releaseWriter gives up the writer, unless work has come meanwhile, and reports whether its caller may stop writing.
// After a failure the writer is never given up, so that hangUp runs once.
func (l *iwarpLink) releaseWriter() bool {
	l.mu.Lock()
	failed, again := l.failure != nil, l.ownership == ownedWithNewWork
	if l.ownership = owned; !failed && !again {
		l.ownership = unowned
	}
	l.mu.Unlock()
	if failed {
		l.hangUp()
	}
	return failed || !again
}

// fail puts the queue pair in its error state, with err translated to one of the errors of package verbs.
func (l *iwarpLink) fail(err error) {
	_, isViolation := errors.AsType[violation](err)
	switch {
	case isViolation || errors.Is(err, verbs.ErrLocalProtection):
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE):
		err = errPeerClosed
	default:
		if cause, ok := errors.AsType[iwarp.Cause](err); ok {
			err = violation{verbs.ErrLink, cause}
		} else {
			err = fmt.Errorf("%w: %w", verbs.ErrLink, err)
		}
	}
	l.pair.fail(err)
}

func (l *iwarpLink) abort(err error) {
	_ = l.conn.SetDeadline(time.Unix(1, 0)) // Wakes the reader and the writer. It fails only once they are gone.
	l.mu.Lock()
	l.failure = err
	l.mu.Unlock()
	if l.acquireWriter() {
		l.hangUp()
	}
}

// hangUp tells the peer what it did wrong, if that can be done without waiting, and closes the socket.
// The caller owns the writer, and the queue pair has failed.
func (l *iwarpLink) hangUp() {
	if v, ok := errors.AsType[violation](l.pair.Err()); ok {
		l.writer.terminate(v.cause)
	}
	l.mu.Lock()
	if l.probe != nil {
		l.probe.Stop()
	}
	l.mu.Unlock()
	// Close waits for the reader's goroutine to leave the socket, and that may be waiting for the caller's turn to end.
	go func() {
		_ = l.conn.Close()
		l.ended.Done()
	}()
}

func (l *iwarpLink) wait() { l.ended.Wait() }

// A fifo is a queue of fixed size.
type fifo[T message | transfer] struct {
	ring         []T
	first, count int
}

func (f *fifo[T]) push(v T) bool {
	if f.count == len(f.ring) {
		return false
	}
	f.ring[(f.first+f.count)%len(f.ring)] = v
	f.count++
	return true
}

func (f *fifo[T]) pop() (v T, ok bool) {
	if f.count == 0 {
		return v, false
	}
	v = f.ring[f.first]
	f.first, f.count = (f.first+1)%len(f.ring), f.count-1
	return v, true
}
