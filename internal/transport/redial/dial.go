package redial

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// A handshake gets handshakeTimeout, and more by handshakeStep each time that was too little. InfiniBand and RoCE
	// resend a lost request after 4.6 s, so the first allows for two resends.
	handshakeTimeout, handshakeStep, maxHandshakeTimeout = 10 * time.Second, 5 * time.Second, 30 * time.Second
	// spareTimeout takes its place if there are spare paths, which would wait meanwhile. A path that has missed that
	// shortTries times gets the full time once, since its handshakes may only be slow.
	spareTimeout, shortTries = 2 * time.Second, 3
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

// startLanes starts the lanes' goroutines, and waits for their first dials: for all of them, or with several paths until
// otherPathsWait after the first success. Paths are dialled at once, and the lanes of one path in turn.
func (t *Transport) startLanes(ctx context.Context) (connected bool) {
	dialCtx, cancel := context.WithCancel(t.closing)
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	deadline, _ := ctx.Deadline()
	groups := min(len(t.paths), len(t.lanes))
	successes, ended, started := make(chan struct{}, len(t.lanes)), make(chan struct{}, groups), make(chan struct{})
	for first := range groups {
		t.running.Go(func() {
			for i, up := first, true; i < len(t.lanes); i += len(t.paths) {
				if up = up && t.lanes[i].connectFirst(dialCtx, deadline); up {
					successes <- struct{}{}
				}
				t.running.Go(func() {
					<-started
					t.lanes[i].run()
				})
			}
			ended <- struct{}{}
		})
	}
	defer close(started)
	var enough <-chan time.Time
	for groups > 0 {
		select {
		case <-ended:
			groups--
		case <-successes:
			if enough == nil && t.multipath {
				enough = time.After(otherPathsWait)
			}
		case <-enough:
			groups = 0
		}
	}
	if connected = slices.ContainsFunc(t.lanes, func(l *lane) bool { return l.conn.Load() != nil }); !connected {
		t.cancel()
	}
	return connected
}

// connectFirst tries the lane's path, and then its share of the spares.
func (l *lane) connectFirst(ctx context.Context, deadline time.Time) bool {
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	for {
		_, c, err := l.dial(ctx)
		if l.publish(c, err); err == nil || ctx.Err() != nil || l.failures > l.transport.spares.perLane {
			return err == nil
		}
	}
}

// logFirstDials logs the paths that did not connect. Had none connected, the error would have said so instead.
func (t *Transport) logFirstDials() {
	for _, l := range t.lanes {
		if p, c, _ := l.state(); c == nil && t.multipath {
			p.failure.CompareAndSwap(nil, &errSlowerThanOthers)
		}
	}
	for _, p := range t.paths {
		if failure := p.failure.Load(); failure != nil {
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.mu.Lock()
	p := l.path
	l.cancelDial = cancel
	l.mu.Unlock()

	began, timeout := time.Now(), l.timeoutFor(p)
	conn, err := l.connect(ctx, p, timeout)
	if err == nil {
		l.failures, l.timeouts = 0, 0
		return p, &connection{Conn: conn, lane: l, path: p}, nil
	}
	l.failures++
	switch timedOut := time.Since(began) >= timeout; {
	case timeout != spareTimeout:
		if p.shortTimeouts.Store(0); timedOut {
			l.timeouts++
		}
	case timedOut:
		p.shortTimeouts.Add(1)
	}
	p.failure.Store(&err)
	l.tryAnotherPath()
	return p, nil, err
}

func (l *lane) timeoutFor(p *path) time.Duration {
	spares := l.transport.spares.perLane
	lastOfDial := l.conn.Load() == nil && l.failures == spares
	if spares > 0 && p.shortTimeouts.Load() < shortTries && !lastOfDial {
		return spareTimeout
	}
	return min(handshakeTimeout+time.Duration(l.timeouts)*handshakeStep, maxHandshakeTimeout)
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
