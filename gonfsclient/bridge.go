package gonfsclient

import (
	"context"
	"encoding/binary"
	"math"
	"net"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
)

const (
	// budget bounds the bytes of the calls in progress and their replies. A call beyond it is dropped, and so waits
	// for the library's resend. To stop reading instead would deadlock: the library writes under its reader's lock.
	budget = 256 << 20
	// callOverhead stands for a call's goroutine and the fixed part of its reply.
	callOverhead = 16 << 10
	// remembered is how many replies to changes are kept for a resend that crosses its reply.
	remembered = 1024
)

// A bridge serves the library's connection, with one goroutine that reads and one for each call. It never hangs up.
//
// The library waits one interval for a reply, then sends the call again. A reply that arrives just between two waits
// is lost, or blocks the library's reader for ever. So in the last fifth of an interval a reply waits for the resend.
type bridge struct {
	conn     net.Conn
	relay    *relay
	interval time.Duration

	calls      context.Context
	failCalls  context.CancelFunc // After failCalls, every call is answered with an error.
	closed     chan struct{}
	goroutines sync.WaitGroup

	writeMu sync.Mutex // writeMu is taken before mu.

	mu       sync.Mutex
	running  map[uint32]*pendingCall
	spent    int // spent is the part of budget that the running calls use.
	answered map[uint32]reply
	order    []uint32 // order holds the keys of answered, oldest first.
}

// A pendingCall is a call in progress.
type pendingCall struct {
	xid    uint32
	cost   int
	sent   time.Time // sent is when the library last sent the call. The bridge's mu guards it.
	resent chan struct{}
}

func startBridge(conn net.Conn, r *relay, interval time.Duration) *bridge {
	b := &bridge{
		conn: conn, relay: r, interval: interval, closed: make(chan struct{}),
		running: map[uint32]*pendingCall{}, answered: map[uint32]reply{},
	}
	b.calls, b.failCalls = context.WithCancel(context.Background())
	b.goroutines.Go(b.read)
	return b
}

// margin is the end of each interval, in which a reply is held back until the library's resend.
func (b *bridge) margin() time.Duration { return b.interval / 5 }

func (b *bridge) read() {
	defer b.failCalls()
	stream := record.NewReader(b.conn, math.MaxInt)
	for {
		message, whole, err := readRecord(stream)
		if err != nil {
			return
		}
		if len(message) >= wordSize {
			xid := binary.BigEndian.Uint32(message)
			b.receive(xid, b.relay.parse(message, whole))
		}
	}
}

func (b *bridge) receive(xid uint32, q *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if call := b.running[xid]; call != nil {
		call.sent = time.Now()
		select {
		case call.resent <- struct{}{}:
		default:
		}
		return
	}
	call := &pendingCall{xid: xid, cost: callOverhead + q.size(), sent: time.Now(), resent: make(chan struct{}, 1)}
	if b.spent+call.cost > budget {
		return
	}
	b.running[xid] = call
	b.spent += call.cost
	if earlier, ok := b.answered[xid]; ok {
		b.goroutines.Go(func() { b.repeat(call, earlier) })
	} else {
		b.goroutines.Go(func() { b.run(call, q) })
	}
}

func (b *bridge) run(call *pendingCall, q *request) {
	// A change must not reach the server after the library has told its caller that it failed.
	ctx, cancel := context.WithTimeout(b.calls, librarySends*b.interval)
	defer cancel()
	b.answer(call, b.relay.serve(ctx, q), q.changes())
}

// repeat answers a resend that crossed its reply. If that reply did arrive, a second close behind it would block the
// library's reader, while a late one is only logged.
func (b *bridge) repeat(call *pendingCall, r reply) {
	select {
	case <-time.After(b.margin()):
		b.answer(call, r, false)
	case <-b.closed:
	}
}

func (b *bridge) answer(call *pendingCall, r reply, remember bool) {
	for !b.tryAnswer(call, r, remember) {
		select {
		case <-call.resent:
		case <-time.After(b.interval): // The library has given up.
			b.finish(call, r, remember)
			return
		case <-b.closed:
			return
		}
	}
}

func (b *bridge) tryAnswer(call *pendingCall, r reply, remember bool) bool {
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	b.mu.Lock()
	late := time.Since(call.sent) > b.interval-b.margin()
	b.mu.Unlock()
	if late {
		return false
	}
	b.finish(call, r, remember)
	_ = r.write(b.conn, call.xid) // The write fails only if the library has closed.
	return true
}

func (b *bridge) finish(call *pendingCall, r reply, remember bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.running, call.xid)
	b.spent -= call.cost
	if !remember {
		return
	}
	b.answered[call.xid] = r
	if b.order = append(b.order, call.xid); len(b.order) > remembered {
		delete(b.answered, b.order[0])
		b.order = b.order[1:]
	}
}

func (b *bridge) close() {
	b.failCalls()
	close(b.closed)
	_ = b.conn.Close()
	b.goroutines.Wait()
}
