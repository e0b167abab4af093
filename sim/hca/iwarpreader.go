package hca

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
)

// A reader reads the socket and passes the bytes to inbound. Its goroutine sleeps until there are bytes, but a caller
// that waits for a message may poll in its place. A turn is one read and the processing of its bytes, and only one
// goroutine has a turn at a time. Package batch explains the heuristics by which the reader waits.
type reader struct {
	link *iwarpLink
	// Only the reader's goroutine uses these fields.
	spin batch.SpinBudget
	// streaming is whether the socket's wake threshold is raised for a fast stream.
	streaming bool

	// turn is held for the length of a turn, and guards in and err.
	turn sync.Mutex
	in   inbound
	err  error
	// attempt reads once and sets err. It is made once, so that reading does not allocate.
	attempt func(fd uintptr)
}

func (r *reader) init(l *iwarpLink, crc bool) {
	r.link, r.in.link, r.in.pair = l, l, l.pair
	s := &r.in.stream
	s.digest.Enabled, s.copied, s.buffer = crc, &l.pair.device.copied, make([]byte, streamBuffer)
	r.attempt = func(fd uintptr) {
		if r.err = l.pair.Err(); r.err == nil {
			r.err = s.read(fd)
		}
	}
}

// run is the reader's goroutine. It returns once the connection has failed.
func (r *reader) run() {
	await := r.await
	for r.link.pair.Err() == nil {
		if err := r.link.raw.Read(await); err != nil {
			r.link.fail(err)
			return
		}
		placed := r.in.stream.placed
		if sends := r.endTurn(); r.link.dialer && placed == 0 {
			r.spin.Earn(sends)
		}
	}
}

// await begins a turn with a read, or returns false if the goroutine is to sleep.
func (r *reader) await(fd uintptr) bool {
	for began := r.begin(fd); !began; {
		if r.spin.Left == 0 {
			r.setStreaming(fd, false)
			return false
		}
		start := time.Now()
		runtime.Gosched() // The next replies depend on the callers that the last ones woke.
		began = r.begin(fd)
		r.spin.Spend(time.Since(start))
	}
	if r.in.stream.placed > 0 || r.spin.Left > 0 {
		r.setStreaming(fd, true)
	}
	return true
}

// begin starts a turn and reads once. If the socket is empty, it ends the turn and returns false.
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
		sockio.WakeAt(fd, batch.StreamWakeAt)
	default:
		sockio.WakeAt(fd, 1)
	}
	r.streaming = on
}

func (r *reader) SetPolling(on bool) {
	wakeAt := func(fd uintptr) { sockio.WakeAt(fd, 1) }
	if on {
		wakeAt = func(fd uintptr) { sockio.WakeAt(fd, batch.PollWakeAt) }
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
