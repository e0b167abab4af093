package hca

import (
	"errors"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
)

// While someone is reading, arrivals wake nobody below these sizes. Otherwise each wakes the thread in Go's poller.
const streamWakeAt, pollWakeAt = 2 << 20, streamBuffer

// A reader feeds inbound from the socket. It has a goroutine, which sleeps until there are bytes, but a caller that
// waits for a message may take its turn instead.
type reader struct {
	link *tcpLink
	// These belong to the goroutine.
	patience  patience
	streaming bool

	turn    sync.Mutex // Held from a read until its bytes are processed.
	in      inbound
	err     error
	attempt func(fd uintptr) // Made once, so that reading does not allocate.
}

func (r *reader) init(l *tcpLink, crc bool) {
	r.link, r.in.link, r.in.pair = l, l, l.pair
	s := &r.in.stream
	s.digest.Enabled, s.copied, s.buffer = crc, &l.pair.device.copied, make([]byte, streamBuffer)
	r.attempt = func(fd uintptr) {
		if r.err = l.pair.Err(); r.err == nil {
			r.err = s.read(fd)
		}
	}
}

// run returns once the connection has failed.
func (r *reader) run() {
	await := r.await
	for r.link.pair.Err() == nil {
		if err := r.link.raw.Read(await); err != nil {
			r.link.fail(err)
			return
		}
		placed := r.in.stream.placed
		if sends := r.endTurn(); r.link.dialer {
			r.patience.earn(placed, sends)
		}
	}
}

// await begins a turn with a read, or returns false if the goroutine is to sleep.
func (r *reader) await(fd uintptr) bool {
	for began := r.begin(fd); !began; {
		if r.patience.left == 0 {
			r.setStreaming(fd, false)
			return false
		}
		start := time.Now()
		r.patience.yield()
		began = r.begin(fd)
		r.patience.spend(time.Since(start))
	}
	if r.in.stream.placed > 0 || r.patience.crowd {
		r.setStreaming(fd, true)
	}
	return true
}

// begin reads once, and keeps the turn unless there was nothing.
func (r *reader) begin(fd uintptr) bool {
	r.turn.Lock()
	r.attempt(fd)
	idle := errors.Is(r.err, sockio.ErrNotReady)
	if idle {
		r.turn.Unlock()
	}
	return !idle
}

func (r *reader) setStreaming(fd uintptr, on bool) {
	switch {
	case on == r.streaming:
	case on:
		sockio.WakeAt(fd, streamWakeAt)
	default:
		sockio.WakeAt(fd, 1)
	}
	r.streaming = on
}

func (r *reader) SetPolling(on bool) {
	wakeAt := func(fd uintptr) { sockio.WakeAt(fd, 1) }
	if on {
		wakeAt = func(fd uintptr) { sockio.WakeAt(fd, pollWakeAt) }
	}
	_ = r.link.raw.Control(wakeAt) // The next read reports a socket that has closed.
}

// Poll reads once, unless someone else is reading.
func (r *reader) Poll() {
	if r.turn.TryLock() {
		if r.link.raw.Control(r.attempt) == nil && !errors.Is(r.err, sockio.ErrNotReady) {
			r.endTurn()
			return
		}
		r.turn.Unlock()
	}
	sockio.Yield()
}

// endTurn processes what a read has brought, and then runs the handlers. It returns how many Sends have ended.
func (r *reader) endTurn() (sends int) {
	err, msn := r.err, &r.in.msn[iwarp.OpSend.Queue()]
	before := *msn
	if err == nil {
		err = r.in.process()
	}
	if err != nil {
		r.link.fail(err) // Before the next turn, which would find the stream out of step.
	}
	sends = int(*msn - before)
	r.turn.Unlock()
	r.link.pair.cq.vector.dispatch()
	return sends
}
