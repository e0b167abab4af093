package redial

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	maxReplyTimeout = 600 * time.Second // nfs(5)

	minBackoff = 10 * time.Millisecond
	maxBackoff = 5 * time.Second
)

var (
	errGaveUp   = fmt.Errorf("%w: the server did not answer and the mount is soft", syscall.EIO)
	errNoResend = errors.New("the call got no reply and must not be sent twice")
)

// backoff returns the pause after so many failures in a row. Jitter keeps clients of one server from returning in step.
func backoff(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	d := min(minBackoff<<min(failures-1, 16), maxBackoff)
	return d/2 + rand.N(d/2)
}

// A policy holds the mount options timeo, soft and retrans, which decide how long a call is tried.
type policy struct {
	timeout     time.Duration
	soft        bool
	retransmits int
}

// replyTimeout backs off linearly, as nfs(5) describes for TCP.
func (p policy) replyTimeout(expiries int) time.Duration {
	return max(p.timeout, min(p.timeout*time.Duration(expiries+1), maxReplyTimeout))
}

// begin starts a call's history. A soft call gets one deadline, which is the sum of the timeouts of all its tries. Past
// the deadline it gives up as soon as it is not waiting for a reply on a live connection.
func (p policy) begin() history {
	if !p.soft {
		return history{}
	}
	deadline := time.Now()
	for try := range p.retransmits + 1 {
		deadline = deadline.Add(p.replyTimeout(try))
	}
	return history{deadline: deadline}
}

// A history records the tries of one call, across connections.
type history struct {
	// deadline is when a soft call gives up. It is zero on a hard mount.
	deadline time.Time
	// sends counts the times that the call was sent, expiries those that it timed out, and losses those that its connection
	// broke. falseAlarms counts the connections before its latest that were wrongly ended as silent.
	sends, expiries, losses, falseAlarms int
	// last is the latest failure of a connection or a dial.
	last error
	// lost is the connection on which the call was last sent, and passedOverAt is when it first waited for that one's
	// lane although another was live.
	lost         *connection
	passedOverAt time.Time
}

func (h *history) expired() bool { return !h.deadline.IsZero() && !time.Now().Before(h.deadline) }

// clamp shortens a wait to the time that the call has left.
func (h *history) clamp(d time.Duration) time.Duration {
	if h.deadline.IsZero() {
		return d
	}
	return min(d, time.Until(h.deadline))
}

func (h *history) fail(reason error) error {
	return &callError{reason: reason, last: h.last, sent: h.sends > 0}
}

// A callError is why a call failed, whether it may have run, and what was wrong with the connection meanwhile.
type callError struct {
	reason, last error
	sent         bool
}

func (e *callError) outcome() error {
	if e.sent {
		return rpc.ErrMayHaveRun
	}
	return rpc.ErrNotSent
}

func (e *callError) Error() string {
	if e.last == nil {
		return fmt.Sprintf("%v (%v)", e.reason, e.outcome())
	}
	return fmt.Sprintf("%v (%v; last failure: %v)", e.reason, e.outcome(), e.last)
}

// Unwrap leaves out the last failure: its errno or timeout is the socket's, and must not pass for the call's.
func (e *callError) Unwrap() []error { return []error{e.reason, e.outcome()} }
