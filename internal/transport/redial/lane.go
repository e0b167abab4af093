package redial

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// pathRetryInterval is the longest pause between dials when there are several paths. Any may soon be the only one.
const pathRetryInterval = time.Second

// A lane is one of the nconnect connections, and the connections that replace it. The lane's own goroutine dials, so
// that one caller's cancellation cannot fail another's wait. With one path it dials only after a call has found it
// down, so that a connection which the server closed for being idle stays closed. One of several lanes then goes on
// until it succeeds, since calls do not wait for it. With a backchannel every lane dials unasked.
type lane struct {
	transport *Transport
	index     int
	// wanted holds a value when a call has found the lane down since its last dial.
	wanted chan struct{}
	// pathWorks holds a value when another lane has connected on the same path, which makes a backoff pointless.
	pathWorks chan struct{}
	// conn is the latest connection, which may have ended, or nil before the first. It changes under mu.
	conn atomic.Pointer[connection]

	// Only the goroutine that dials uses these.
	// failures counts the dials that have failed in a row, and timeouts those of them that ran out of time.
	failures, timeouts int
	// shortLived counts the connections in a row that ended soon after they were made.
	shortLived int
	// closeErr is the first error from closing a connection.
	closeErr error

	mu   sync.Mutex
	path *path
	// dialErr is the error of the latest dial.
	dialErr error
	// failure is the error of the latest dial that failed, or else the reason why the connection before conn ended.
	failure error
	// cancelDial ends the dial that is under way, if there is one.
	cancelDial context.CancelFunc
}

func (l *lane) state() (_ *path, _ *connection, dialErr error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.path, l.conn.Load(), l.dialErr
}

// want asks for a dial, unless the lane is up.
func (l *lane) want() {
	if len(l.wanted) > 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.conn.Load().live() && len(l.wanted) == 0 {
		l.wanted <- struct{}{}
	}
}

// restartDial gives up a dial that may be waiting for an answer to a request which was lost.
func (l *lane) restartDial() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancelDial != nil {
		l.cancelDial()
	}
}

// run is the lane's goroutine. It closes each connection before it dials the next, which may need the same pinned
// memory and regions.
func (l *lane) run() {
	if c := l.conn.Load(); c != nil {
		l.closeWhenDone(c)
	}
	for t := l.transport; l.pause(); {
		began, first := time.Now(), l.failures == 0
		p, c, err := l.dial(t.closing)
		if err != nil {
			l.logFailedDial(p, err)
			l.publish(nil, err)
			continue
		}
		if last := l.conn.Load(); last != nil {
			t.reconnects.Add(1)
			last.falseAlarm.Store(errors.Is(last.Err(), errSilent) && first && time.Since(began) < time.Second)
		}
		l.publish(c, nil)
		l.closeWhenDone(c)
	}
}

// logFailedDial names only the first path in a row of spares that fail, since there may be hundreds.
func (l *lane) logFailedDial(p *path, err error) {
	switch t := l.transport; {
	case errors.Is(err, context.Canceled):
	case t.spares.perLane == 0 || l.failures == 1 || isRefusal(err):
		t.logDown(p, err)
	case l.failures > t.spares.perLane && !t.anyLive():
		t.outages.down(err)
	}
}

func (l *lane) closeWhenDone(c *connection) {
	began := time.Now()
	select {
	case <-c.Done():
		l.noteLifetime(time.Since(began))
		c.path.losses.Add(1)
		c.path.failure.Store(new(c.Err()))
	case <-l.transport.closing.Done():
	}
	if errors.Is(c.Err(), errSilent) {
		l.tryAnotherPath()
	} else if errors.Is(c.Err(), ErrTimeout) {
		l.transport.watchdog.timedOut.Store(true)
	}
	if err := c.Close(); l.closeErr == nil {
		l.closeErr = err
	}
}

// tryAnotherPath moves the lane to a spare path, if there is one.
func (l *lane) tryAnotherPath() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.path = l.transport.spares.exchange(l.path)
}

// pause waits out the backoff and then for a reason to dial. It returns false once the transport closes.
func (l *lane) pause() bool {
	t := l.transport
	wait := backoff(l.failures)
	var retry <-chan time.Time
	if t.multipath {
		wait, retry = min(wait, pathRetryInterval), time.After(pathRetryInterval)
	}
	t.sleep(t.closing, wait, l.pathWorks)
	switch {
	case t.staysConnected() && l.failures == 0:
		if wait = backoff(max(l.shortLived-1, 0)); t.multipath {
			wait = min(wait, pathRetryInterval)
		}
		t.sleep(t.closing, wait, l.wanted)
	case t.staysConnected():
	case !t.redundant || l.failures == 0:
		select {
		case <-l.wanted:
		case <-retry:
		case <-t.closing.Done():
		}
	}
	return t.closing.Err() == nil
}

// publish makes the outcome of a dial known, and wakes the calls that wait.
func (l *lane) publish(c *connection, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.conn.Load(); last != nil && l.dialErr == nil {
		l.failure = last.Err()
	}
	l.failure, l.cancelDial = cmp.Or(err, l.failure), nil
	if l.dialErr = err; err == nil {
		l.transport.logUp(c)
		l.conn.Store(c)
		l.wakeSiblings(c.path)
	}
	// Calls that still need a dial ask again as they wake.
	select {
	case <-l.wanted:
	default:
	}
	close(*l.transport.dialed.Swap(new(make(chan struct{}))))
}

// wakeSiblings ends the backoff of the other lanes that have lost a connection on p. Calls may be waiting for them.
func (l *lane) wakeSiblings(p *path) {
	for _, other := range l.transport.lanes {
		if c := other.conn.Load(); c != nil && c.path == p && !c.live() && other != l {
			select {
			case other.pathWorks <- struct{}{}:
			default:
			}
		}
	}
}
