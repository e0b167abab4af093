package redial

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// A handshake gets handshakeTimeout, and more by handshakeStep each time that was too little. InfiniBand and RoCE
	// resend a lost request after 4.6 s, so the first allows for two resends.
	handshakeTimeout, handshakeStep, maxHandshakeTimeout = 10 * time.Second, 5 * time.Second, 30 * time.Second
	// spareTimeout takes its place while there are spare paths that the lane has not tried.
	spareTimeout = 2 * time.Second
	// otherPathsWait is how long Dial waits for the other paths once one has connected. They then go on in the background.
	otherPathsWait = time.Second
	// failuresBeforeReadmission is when a path that was once admitted is used in spite of Config.Admit, if no other is
	// left. The server has then changed as a whole, and callers must hear its errors.
	failuresBeforeReadmission = 8
)

var errSlowerThanOthers = errors.New("no answer yet, though another path has connected")

// A refusal is an error of Config.Admit on a connection that works.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool {
	_, is := errors.AsType[refusal](err)
	return is
}

// FirstDialTime is the most that Dial needs to try the spare paths, beyond the time of one handshake.
func FirstDialTime(paths, lanes int) time.Duration {
	return time.Duration(sparesPerLane(paths, lanes)) * spareTimeout
}

// connectLanes makes the first connections. Paths are dialled at once, and the lanes of one path in turn.
func (t *Transport) connectLanes(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopOthers := time.AfterFunc(otherPathsWait, cancel)
	stopOthers.Stop()
	defer stopOthers.Stop()
	connected := sync.OnceFunc(func() { stopOthers.Reset(otherPathsWait) })

	var dialing sync.WaitGroup
	for first := range min(len(t.paths), len(t.lanes)) {
		dialing.Go(func() {
			for i := first; i < len(t.lanes) && t.lanes[i].connectFirst(ctx); i += len(t.paths) {
				if t.multipath {
					connected()
				}
			}
		})
	}
	dialing.Wait()
	for _, l := range t.lanes {
		if l.conn.Load() != nil {
			t.logFirstDials()
			return nil
		}
	}
	return t.firstFailure()
}

// connectFirst tries the lane's path, and then its share of the spares.
func (l *lane) connectFirst(ctx context.Context) bool {
	for {
		_, c, err := l.dial(ctx)
		if l.publish(c, err); err == nil || ctx.Err() != nil || l.failures > l.transport.spares.perLane {
			return err == nil
		}
	}
}

func (t *Transport) logFirstDials() {
	for _, p := range t.paths {
		if failure := p.failure.Load(); failure != nil {
			if errors.Is(*failure, context.Canceled) {
				failure = &errSlowerThanOthers
				p.failure.Store(failure)
			}
			t.logDown(p, *failure)
		}
	}
}

// firstFailure returns the error of the first path that was refused, which got furthest, or else of the first path.
func (t *Transport) firstFailure() error {
	failed := t.paths[0]
	for _, p := range t.paths {
		if failure := p.failure.Load(); failure != nil && isRefusal(*failure) {
			failed = p
			break
		}
	}
	if !t.multipath {
		return *failed.failure.Load()
	}
	return &PathError{Path: failed.Path, Err: *failed.failure.Load()}
}

// dial tries once to connect the lane, and returns the path that it tried.
func (l *lane) dial(ctx context.Context) (*path, *connection, error) {
	timeout := min(handshakeTimeout+time.Duration(l.timeouts)*handshakeStep, maxHandshakeTimeout)
	if l.failures < l.transport.spares.perLane {
		timeout = spareTimeout
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.mu.Lock()
	p := l.path
	l.cancelDial = cancel
	l.mu.Unlock()

	began := time.Now()
	conn, err := l.connect(ctx, p, timeout)
	if err == nil {
		l.failures, l.timeouts = 0, 0
		return p, &connection{Conn: conn, lane: l, path: p}, nil
	}
	if l.failures++; time.Since(began) >= max(timeout, handshakeTimeout) {
		l.timeouts++
	}
	p.failure.Store(&err)
	l.tryAnotherPath()
	return p, nil, err
}

func (l *lane) connect(ctx context.Context, p *path, timeout time.Duration) (Conn, error) {
	t := l.transport
	if t.redundant { // A lone lane has nothing better to do than to wait for the reply to its first call.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	conn, err := t.config.Dial(ctx, Attempt{Lane: l.index, Path: p.Path, Timeout: timeout})
	if err != nil || t.config.Admit == nil {
		return conn, err
	}
	switch err = t.config.Admit(ctx, sendOnce(conn, maxReplyTimeout)); {
	case err == nil:
		p.admitted.Store(true)
		return conn, nil
	case ctx.Err() != nil || conn.Err() != nil:
	case p.admitted.Load() && l.failures >= failuresBeforeReadmission && !t.anyLive():
		return conn, nil
	default:
		err = refusal{err}
	}
	_ = conn.Close() // The first error is the one to report.
	return nil, err
}
