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
)

var (
	errSlowerThanOthers = errors.New("no answer yet, though another path has connected")
	errOtherAdmitted    = errors.New("left out again, since another path has been admitted")
)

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
// otherPathsWait after the first success. Dials that are still under way then outlive ctx, except for its deadline.
func (t *Transport) startLanes(ctx context.Context) (connected bool) {
	dialCtx, cancel := context.WithCancel(t.closing)
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	deadline, _ := ctx.Deadline()
	outcomes, decided := make(chan bool, len(t.lanes)), make(chan struct{})
	defer close(decided)
	// Paths are dialled at once, and the lanes of one path in turn, for as long as they succeed.
	turns := make([]chan bool, len(t.lanes))
	for i, l := range t.lanes {
		turns[i] = make(chan bool, 1)
		t.running.Go(func() {
			up := (i < len(t.paths) || <-turns[i-len(t.paths)]) && l.connectFirst(dialCtx, deadline)
			turns[i] <- up
			outcomes <- up
			<-decided
			l.run()
		})
	}
	if connected = t.awaitFirstDials(outcomes); !connected {
		t.cancel()
	}
	return connected
}

func (t *Transport) awaitFirstDials(outcomes <-chan bool) (connected bool) {
	var enough <-chan time.Time
	for range t.lanes {
		select {
		case up := <-outcomes:
			if up && !connected && t.multipath {
				enough = time.After(otherPathsWait)
			}
			connected = connected || up
		case <-enough:
			return true
		}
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
	connected := map[*path]bool{}
	for _, l := range t.lanes {
		l.mu.Lock() // A dial that ends meanwhile then logs after this.
		defer l.mu.Unlock()
		connected[l.path] = connected[l.path] || l.conn.Load() != nil
	}
	for _, p := range t.paths {
		up, assigned := connected[p]
		if assigned && !up {
			p.failure.CompareAndSwap(nil, &errSlowerThanOthers)
		}
		if failure := p.failure.Load(); failure != nil && (assigned || isRefusal(*failure)) {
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
	c, err := l.connect(ctx, p, timeout)
	if p.refused.Store(isRefusal(err) || err == nil && c.unadmitted); err == nil {
		l.failures, l.timeouts = 0, 0
		return p, c, nil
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

func (l *lane) connect(ctx context.Context, p *path, timeout time.Duration) (*connection, error) {
	t := l.transport
	if t.redundant { // A lone lane has nothing better to do than to wait for the reply to its first call.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	conn, err := t.config.Dial(ctx, Attempt{Lane: l.index, Path: p.Path, Timeout: timeout, lane: l, path: p})
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, lane: l, path: p}
	if t.config.Admit != nil {
		err = t.admit(ctx, c)
	}
	if connected := t.config.Backchannel.Connected; connected != nil && err == nil {
		err = connected(ctx, soleConnection{c})
	}
	if err != nil {
		_ = conn.Close() // The first error is the one to report.
		return nil, err
	}
	return c, nil
}

// admit applies Config.Admit. If every path that was once admitted is refused now, the server has changed as a whole, and
// callers must hear its errors. Those paths are then used all the same, until one is admitted again.
func (t *Transport) admit(ctx context.Context, c *connection) error {
	err := t.config.Admit(ctx, c.sendOnce(maxReplyTimeout))
	mayPass := func(p *path) bool { return p != c.path && p.admitted.Load() && !p.refused.Load() }
	switch {
	case err == nil:
		c.path.admitted.Store(true)
		for _, l := range t.lanes {
			if other := l.conn.Load(); other != nil && other.unadmitted {
				other.Abort(errOtherAdmitted)
			}
		}
		return nil
	case ctx.Err() != nil || c.Err() != nil: // The server has said nothing.
		return err
	case c.path.admitted.Load() && !slices.ContainsFunc(t.paths, mayPass):
		c.unadmitted = true
		return nil
	}
	return refusal{err}
}
