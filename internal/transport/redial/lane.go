package redial

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// A lane is a succession of connections. Its own goroutine dials, so that no caller's cancellation fails another's
// wait, and only while a call waits, so that a server's idle close stays closed.
type lane struct {
	transport *Transport
	dial      func(context.Context) (Conn, error)
	wanted    chan struct{} // Holds a token while a call waits.
	closeErr  error         // Belongs to run.

	mu      sync.Mutex
	conn    Conn          // The latest, which may have ended.
	dialErr error         // Of the latest dial.
	dialed  chan struct{} // Closed and replaced after each dial.
}

func newLane(t *Transport, conn Conn, dial func(context.Context) (Conn, error)) *lane {
	return &lane{transport: t, dial: dial, conn: conn, wanted: make(chan struct{}, 1), dialed: make(chan struct{})}
}

// await returns a live connection.
func (l *lane) await(ctx context.Context, h *history) (Conn, error) {
	for {
		if err := l.transport.stopped(ctx, h); err != nil {
			return nil, err
		}
		conn, dialed := l.current(h)
		if conn != nil {
			return conn, nil
		}
		giveUp := time.NewTimer(h.cap(math.MaxInt64))
		select {
		case <-dialed:
		case <-giveUp.C:
		case <-ctx.Done():
		case <-l.transport.closing.Done():
		}
		giveUp.Stop()
	}
}

// current returns the connection if it lives. Otherwise it asks for a dial, and returns what signals the end of that.
func (l *lane) current(h *history) (Conn, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn.Err() == nil {
		return l.conn, nil
	}
	if l.dialErr != nil {
		h.last = l.dialErr
	}
	select {
	case l.wanted <- struct{}{}:
	default:
	}
	return nil, l.dialed
}

// run closes each connection before it dials the next, which may need the same pinned memory and regions.
func (l *lane) run(conn Conn) {
	for ; conn != nil; conn = l.reconnect() {
		select {
		case <-conn.Done():
		case <-l.transport.closing.Done():
		}
		if err := conn.Close(); l.closeErr == nil {
			l.closeErr = err
		}
	}
}

// reconnect returns the next connection, or nil once the transport closes.
func (l *lane) reconnect() Conn {
	t := l.transport
	for failures := 0; l.pause(failures); failures++ {
		conn, err := l.dial(t.closing)
		if err == nil {
			t.reconnects.Add(1)
			t.notice.up()
			l.publish(conn, nil)
			return conn
		}
		if !errors.Is(err, context.Canceled) {
			t.notice.down(err)
		}
		l.publish(nil, err)
	}
	return nil
}

// pause waits out the backoff and then for a call that wants a connection. It returns false once the transport closes.
func (l *lane) pause(failures int) bool {
	closing := l.transport.closing
	timer := time.NewTimer(backoff(failures))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-closing.Done():
	}
	select {
	case <-l.wanted:
	case <-closing.Done():
	}
	return closing.Err() == nil
}

func (l *lane) publish(conn Conn, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dialErr = err; err == nil {
		l.conn = conn
	}
	// Calls that still need a dial ask again as they wake.
	select {
	case <-l.wanted:
	default:
	}
	close(l.dialed)
	l.dialed = make(chan struct{})
}
