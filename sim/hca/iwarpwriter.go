package hca

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/transport/iovec"
	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// These bound one batch, which takes one system call if the socket has room.
const (
	batchBytes   = 1 << 20
	batchBuffers = 256
	arenaSize    = 32 << 10
	// maxCopied is the largest Send that is copied next to its header: cheaper than a buffer of its own.
	maxCopied = 4 << 10
)

// A message is one RDMAP message on its way out.
type message struct {
	// header is that of the message's next FPDU.
	header  iwarp.Header
	payload span
	// framed counts the bytes of payload that have been put in batches.
	framed int
	// request takes the place of payload in a Read Request.
	request iwarp.ReadRequest
	// finishes is whether writing the message's last byte completes the work request at index.
	finishes bool
	index    uint64
}

// A part is the stretch of a batch that belongs to one message.
type part struct {
	// memory is the registered memory that the part's buffers point into. It is empty if they all lie in the arena.
	memory span
	// end is the offset in the batch at which the part ends.
	end      int
	finishes bool
	index    uint64
}

// A writer frames messages into a batch and writes it. RDMA payload is written from where it lies, and its region is
// checked again before each attempt: once revoked, the rest is never sent, and the connection ends.
type writer struct {
	link   *iwarpLink
	digest iwarp.Digest
	msn    [iwarp.Queues]uint32

	current      message
	framing      bool // current has more FPDUs.
	responseTurn bool

	// arena holds the batch's headers, trailers and small Sends.
	arena []byte
	// sealed is how much of arena has been added to store.
	sealed int
	// store lists all the buffers of the batch.
	store [][]byte
	// buffers is the part of store that is yet to be written.
	buffers [][]byte
	parts   []part
	// settled counts the parts that are wholly written.
	settled       int
	size, written int

	vector sockio.Vector
	// attempt writes once and sets err. It is made once, so that writing does not allocate.
	attempt func(fd uintptr) bool
	mayWait bool
	err     error
}

func (w *writer) init(l *iwarpLink, crc bool) {
	w.link, w.digest.Enabled = l, crc
	w.arena = make([]byte, 0, arenaSize)
	w.attempt = func(fd uintptr) bool {
		w.err = w.writeOnce(fd)
		return !w.mayWait || !errors.Is(w.err, sockio.ErrNotReady)
	}
}

func (w *writer) empty() bool { return w.written == w.size }

func (w *writer) reset() {
	clear(w.store)
	w.arena, w.store, w.parts = w.arena[:0], w.store[:0], w.parts[:0]
	w.sealed, w.settled, w.size, w.written = 0, 0, 0, 0
}

func (w *writer) hasRoom() bool {
	const largestFrame = iwarp.MaxHeaderSize + maxCopied + iwarp.MaxTrailerSize
	return w.size < batchBytes && len(w.store) < batchBuffers && len(w.arena)+largestFrame <= arenaSize
}

// fill starts a new batch, if the last one is written.
func (w *writer) fill() error {
	if !w.empty() {
		return nil
	}
	w.reset()
	for w.hasRoom() && (w.framing || w.next()) {
		if err := w.frameMessage(); err != nil {
			return err
		}
	}
	w.seal()
	w.buffers = w.store
	w.link.pair.cq.vector.notify() // take also runs the requests that need no link.
	return nil
}

// next picks the next message. Read Responses and the send queue take turns.
func (w *writer) next() bool {
	if !w.link.dialer && !w.link.peerHasSent.Load() {
		return false
	}
	if w.responseTurn = !w.responseTurn; w.responseTurn {
		w.framing = w.nextUnposted() || w.nextPosted()
	} else {
		w.framing = w.nextPosted() || w.nextUnposted()
	}
	return w.framing
}

// nextUnposted takes a message that no work request stands behind: a Read Response or a probe.
func (w *writer) nextUnposted() (ok bool) {
	l := w.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.probeDue {
		l.probeDue, w.current = false, message{header: iwarp.Header{Op: iwarp.OpWrite}}
		return true
	}
	w.current, ok = l.responses.pop()
	return ok
}

func (w *writer) nextPosted() bool {
	l := w.link
	t, ok := l.pair.take()
	if !ok {
		return false
	}
	m := message{payload: t.memory, finishes: true, index: t.index}
	switch t.op {
	case verbs.OpWrite:
		m.header = iwarp.Header{Op: iwarp.OpWrite, STag: uint32(t.remote.Key), Offset: t.remote.Addr}
	case verbs.OpRead:
		m = message{header: w.untagged(iwarp.OpReadRequest), request: iwarp.ReadRequest{
			SinkSTag: uint32(t.local.Key), SinkOffset: t.local.Addr, Size: t.local.Length,
			SourceSTag: uint32(t.remote.Key), SourceOffset: t.remote.Addr,
		}}
		l.mu.Lock()
		l.reads.push(t) // take keeps to ORD, so there is room.
		l.mu.Unlock()
	case verbs.OpSendInvalidate:
		m.header = w.untagged(iwarp.OpSendInvalidate)
		m.header.STag = uint32(t.remote.Key)
	default:
		m.header = w.untagged(iwarp.OpSend)
	}
	w.current = m
	return true
}

func (w *writer) untagged(op iwarp.Opcode) iwarp.Header {
	w.msn[op.Queue()]++
	return iwarp.Header{Op: op, MSN: w.msn[op.Queue()]}
}

// frameMessage adds as many FPDUs of the current message as fit.
func (w *writer) frameMessage() error {
	m := &w.current
	h := &m.header
	if h.Op == iwarp.OpReadRequest {
		var payload [iwarp.ReadRequestSize]byte
		w.frameControl(*h, m.request.Append(payload[:0]))
		w.framing = false
		return nil
	}
	if !m.payload.hold() {
		return revoked(m.finishes)
	}
	defer m.payload.release()
	copied := !h.Op.Tagged() && m.payload.length <= maxCopied
	for w.framing && w.hasRoom() {
		h.Length = min(m.payload.length-m.framed, iwarp.MaxPayload)
		h.Last = m.framed+h.Length == m.payload.length
		w.frame(h, m.payload.slice(m.framed, h.Length), copied)
		m.framed += h.Length
		h.Offset += uint64(h.Length)
		w.framing = !h.Last
	}
	p := part{end: w.size, finishes: m.finishes && h.Last, index: m.index}
	if !copied {
		p.memory = m.payload
	}
	w.parts = append(w.parts, p)
	return nil
}

// revoked returns the error for memory that was revoked while a message used it. It is a local error if this side
// posted the message, and the peer's if the message is a Read Response.
func revoked(posted bool) error {
	if posted {
		return verbs.ErrLocalProtection
	}
	return refused(iwarp.CauseSTag)
}

// frame adds one FPDU, whose payload is held.
func (w *writer) frame(h *iwarp.Header, payload span, copied bool) {
	w.begin(h)
	for done := 0; done < payload.length; {
		run := payload.run(done)
		done += len(run)
		w.digest.Add(run)
		if copied {
			w.arena = append(w.arena, run...)
		} else {
			w.seal()
			w.store = append(w.store, run)
		}
	}
	w.arena = w.digest.AppendTrailer(w.arena, h)
}

// frameControl adds a whole message whose payload the link itself made.
func (w *writer) frameControl(h iwarp.Header, payload []byte) {
	h.Length, h.Last = len(payload), true
	w.begin(&h)
	w.arena = append(w.arena, payload...)
	w.digest.Add(w.arena[len(w.arena)-h.Length:])
	w.arena = w.digest.AppendTrailer(w.arena, &h)
}

func (w *writer) begin(h *iwarp.Header) {
	start := len(w.arena)
	w.arena = h.Append(w.arena)
	w.digest.Add(w.arena[start:])
	w.size += h.Size() + h.Length + h.TrailerSize()
}

// seal adds to store, as one buffer, what has been appended to the arena since the last seal.
func (w *writer) seal() {
	if w.sealed < len(w.arena) {
		w.store = append(w.store, w.arena[w.sealed:])
		w.sealed = len(w.arena)
	}
}

// flush writes some of the batch, and finishes the requests that are then wholly on the socket.
func (w *writer) flush(mayWait bool) error {
	w.mayWait = mayWait
	if err := w.link.raw.Write(w.attempt); err != nil {
		return err
	}
	if w.err != nil && !errors.Is(w.err, sockio.ErrNotReady) {
		return w.err
	}
	q := w.link.pair
	for ; w.settled < len(w.parts) && w.parts[w.settled].end <= w.written; w.settled++ {
		if p := &w.parts[w.settled]; p.finishes {
			q.finish(p.index, nil)
		}
	}
	q.cq.vector.notify()
	return nil
}

func (w *writer) writeOnce(fd uintptr) (err error) {
	pending := w.parts[w.settled:]
	held := 0
	for held < len(pending) && pending[held].memory.hold() {
		held++
	}
	n := 0
	if held == len(pending) {
		n, err = w.vector.Write(fd, w.buffers)
	} else {
		err = revoked(pending[held].finishes)
	}
	for i := range held {
		pending[i].memory.release()
	}
	w.written += n
	w.buffers = iovec.Advance(w.buffers, n)
	return err
}

// terminate makes one attempt to send a Terminate, unless the stream is in the middle of a frame.
func (w *writer) terminate(cause iwarp.Cause) {
	if w.written > 0 && !w.empty() {
		return
	}
	w.reset()
	w.frameControl(w.untagged(iwarp.OpTerminate), iwarp.AppendTerminate(nil, cause))
	w.seal()
	_ = w.link.raw.Control(func(fd uintptr) { _, _ = w.vector.Write(fd, w.store) })
}
