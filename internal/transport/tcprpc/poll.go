package tcprpc

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
)

// An inbox is the socket as readReplies reads it. While that goroutine sleeps between two records, a caller whose call
// is alone may poll for a small reply in its place, as package batch explains.
type inbox struct {
	socket io.Reader
	raw    syscall.RawConn
	// between says that the next Read begins a record. into is where await reads to. Only readReplies
	// uses them.
	between bool
	into    [1][]byte

	// turn is held by whoever may read the socket, and guards the fields below.
	turn   sync.Mutex
	vector sockio.Vector
	// own is the list of buffers that take reads to, and n and err are the outcome of await or of take.
	own [1][]byte
	n   int
	err error
	// buffer receives a polled record, which polled reads through unread.
	buffer [record.BufferSize]byte
	unread bytes.Reader
	polled *recordReader

	// These are made once, so that reading does not allocate.
	awaitFunc func(fd uintptr) bool
	takeFunc  func(fd uintptr)
}

// errNotSmall means that the next record is not in the socket whole, or does not fit in the inbox's buffer.
var errNotSmall = errors.New("not a small record")

// init leaves the turn taken, on behalf of readReplies.
func (in *inbox) init(socket io.Reader, raw syscall.RawConn) {
	in.socket, in.raw, in.polled = socket, raw, newRecordReader(&in.unread)
	in.awaitFunc, in.takeFunc = in.await, in.take
	in.turn.Lock()
}

// Read gives up the turn for as long as it waits for a record to begin.
func (in *inbox) Read(p []byte) (int, error) {
	if !in.between {
		return in.socket.Read(p)
	}
	in.between, in.into[0] = false, p
	in.turn.Unlock()
	if err := in.raw.Read(in.awaitFunc); err != nil {
		in.turn.Lock()
		return 0, err
	}
	return in.n, readError(in.err)
}

// await takes the turn and reads once. If the socket is empty, it gives the turn up again and returns false.
func (in *inbox) await(fd uintptr) bool {
	in.turn.Lock()
	if in.n, in.err = in.vector.Read(fd, in.into[:]); errors.Is(in.err, sockio.ErrNotReady) {
		in.turn.Unlock()
		return false
	}
	return true
}

// take moves the next record from the socket to buffer. It takes nothing unless it can take all of the record.
func (in *inbox) take(fd uintptr) {
	in.own[0] = in.buffer[:]
	if in.n, in.err = in.vector.Peek(fd, in.own[:]); in.err != nil {
		return
	}
	if size, whole := record.Whole(in.buffer[:in.n]); whole {
		in.own[0] = in.buffer[:size]
		in.n, in.err = in.vector.Read(fd, in.own[:])
	} else {
		in.err = errNotSmall
	}
}

func readError(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return os.NewSyscallError("read", err)
}

// setPolling keeps the replies that a caller polls for from waking readReplies too, or ends that.
func (in *inbox) setPolling(on bool) {
	wakeAt := func(fd uintptr) { sockio.WakeAt(fd, 1) }
	if on {
		wakeAt = func(fd uintptr) { sockio.WakeAt(fd, batch.PollWakeAt) }
	}
	_ = in.raw.Control(wakeAt) // The next read reports a socket that has closed.
}

// pollFor polls until the slot wakes its caller, or for batch.PollTurns.
func (c *conn) pollFor(s *slot) {
	start := time.Now()
	for turn := 0; turn < batch.PollTurns && len(s.wake) == 0; turn++ {
		if err := c.poll(); errors.Is(err, sockio.ErrNotReady) {
			sockio.Yield()
		} else if err != nil {
			break
		}
	}
	hit := len(s.wake) > 0
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inbox.setPolling(false)
	c.polling = false
	c.pollBackoff.NotePoll(hit, time.Since(start))
}

// poll delivers one small reply, if one has arrived and readReplies is asleep.
func (c *conn) poll() error {
	in := &c.inbox
	if !in.turn.TryLock() {
		return sockio.ErrNotReady
	}
	var failure error
	defer func() {
		// Closing the socket waits for await to return, and that may be waiting for the turn.
		if in.turn.Unlock(); failure != nil {
			c.end(failure)
		}
	}()
	if err := in.raw.Control(in.takeFunc); err != nil {
		return err
	}
	if errors.Is(in.err, sockio.ErrNotReady) || errors.Is(in.err, errNotSmall) || errors.Is(in.err, io.EOF) {
		return in.err // Whatever the socket holds is still there for readReplies.
	}
	if failure = readError(in.err); failure == nil {
		in.unread.Reset(in.buffer[:in.n])
		failure = c.readRecord(in.polled)
	}
	return failure
}
