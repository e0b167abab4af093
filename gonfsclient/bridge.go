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
	failCalls  context.CancelFunc // From then on every call is answered with an error.
	closed     chan struct{}
	goroutines sync.WaitGroup

	writeMu sync.Mutex // Taken before mu.

	mu       sync.Mutex
	running  map[uint32]*visit
	spent    int
	answered map[uint32]reply
	order    []uint32 // The keys of answered, oldest first.
}

// A visit is a call in progress.
type visit struct {
	xid    uint32
	cost   int
	sent   time.Time // When the library last sent it. The bridge's mu guards it.
	resent chan struct{}
}

func startBridge(conn net.Conn, r *relay, interval time.Duration) *bridge {
	b := &bridge{
		conn: conn, relay: r, interval: interval, closed: make(chan struct{}),
		running: map[uint32]*visit{}, answered: map[uint32]reply{},
	}
	b.calls, b.failCalls = context.WithCancel(context.Background())
	b.goroutines.Go(b.read)
	return b
}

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
	if v := b.running[xid]; v != nil {
		v.sent = time.Now()
		select {
		case v.resent <- struct{}{}:
		default:
		}
		return
	}
	v := &visit{xid: xid, cost: callOverhead + q.size(), sent: time.Now(), resent: make(chan struct{}, 1)}
	if b.spent+v.cost > budget {
		return
	}
	b.running[xid] = v
	b.spent += v.cost
	if earlier, ok := b.answered[xid]; ok {
		b.goroutines.Go(func() { b.repeat(v, earlier) })
	} else {
		b.goroutines.Go(func() { b.run(v, q) })
	}
}

func (b *bridge) run(v *visit, q *request) {
	// A change must not reach the server after the library has told its caller that it failed.
	ctx, cancel := context.WithTimeout(b.calls, librarySends*b.interval)
	defer cancel()
	b.answer(v, b.relay.serve(ctx, q), q.changes())
}

// repeat answers a resend that crossed its reply. If that reply did arrive, a second close behind it would block the
// library's reader, while a late one is only logged.
func (b *bridge) repeat(v *visit, r reply) {
	select {
	case <-time.After(b.margin()):
		b.answer(v, r, false)
	case <-b.closed:
	}
}

func (b *bridge) answer(v *visit, r reply, remember bool) {
	for !b.tryAnswer(v, r, remember) {
		select {
		case <-v.resent:
		case <-time.After(b.interval): // The library has given up.
			b.finish(v, r, remember)
			return
		case <-b.closed:
			return
		}
	}
}

func (b *bridge) tryAnswer(v *visit, r reply, remember bool) bool {
	b.writeMu.Lock()
	defer b.writeMu.Unlock()
	b.mu.Lock()
	late := time.Since(v.sent) > b.interval-b.margin()
	b.mu.Unlock()
	if late {
		return false
	}
	b.finish(v, r, remember)
	_ = r.write(b.conn, v.xid) // Only a closed library fails it.
	return true
}

func (b *bridge) finish(v *visit, r reply, remember bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.running, v.xid)
	b.spent -= v.cost
	if !remember {
		return
	}
	b.answered[v.xid] = r
	if b.order = append(b.order, v.xid); len(b.order) > remembered {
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
