package redial

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// A lane is one of the nconnect connections, and the connections that replace it. The lane's own goroutine dials, so
// that one caller's cancellation cannot fail another's wait. It dials only while a call waits, so that a connection
// which the server closed for being idle stays closed.
type lane struct {
	transport *Transport
	dial      func(context.Context) (Conn, error)
	// wanted holds a value while a call waits for a connection.
	wanted chan struct{}
	// closeErr is the first error from closing a connection. Only run writes it.
	closeErr error

	mu sync.Mutex
	// conn is the latest connection, which may have ended.
	conn Conn
	// dialErr is the error of the latest dial.
	dialErr error
	// dialed is closed and replaced after each dial, to wake the calls that wait.
	dialed chan struct{}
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
		giveUp := time.NewTimer(h.clamp(math.MaxInt64))
		select {
		case <-dialed:
		case <-giveUp.C:
		case <-ctx.Done():
		case <-l.transport.closing.Done():
		}
		giveUp.Stop()
	}
}

// current returns the connection if it is alive. Otherwise it asks for a dial, and returns a channel that is closed
// when the dial has ended.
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

// run is the lane's goroutine. It closes each connection before it dials the next, which may need the same pinned
// memory and regions.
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
			t.outages.up()
			l.publish(conn, nil)
			return conn
		}
		if !errors.Is(err, context.Canceled) {
			t.outages.down(err)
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
