package redial

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A server that is still running a non-idempotent call drops its resend, as Linux does, and the reply to the first copy
// has no connection to go on. The call must then be sent once more, which takes a new connection. The client cannot tell
// a dropped resend from a slow one, so the wait doubles each time.

// firstResendTicks is the first such wait.
const firstResendTicks = 8

// An unansweredResend is the reason for ending a connection that works.
type unansweredResend struct{ ticks int }

func (e unansweredResend) Error() string {
	return fmt.Sprintf("no reply to a resent call in %v, although the server answers others", time.Duration(e.ticks)*tick)
}

// resendTicks returns the wait for the next try of call, or zero if only timeo applies. That is so once timeo has run out,
// since a slow reply is then to be expected.
func (h *history) resendTicks(call *rpc.Call) int {
	if !call.NonIdempotent || h.lost == nil || h.expiries > 0 {
		return 0
	}
	ticks := firstResendTicks
	// Every call of that connection gets the longer wait, or else new calls to a slow server would end one after another.
	if last, is := errors.AsType[unansweredResend](h.lost.Err()); is {
		ticks = 2 * last.ticks
	}
	// A soft call that is past its deadline would not be sent again. A probe's reply can take quietTicks more.
	if longest := time.Duration(ticks+quietTicks+1) * tick; h.clamp(longest) < longest {
		return 0
	}
	return ticks
}

// pendingResends are the resends of non-idempotent calls that wait on one connection.
type pendingResends struct {
	mu    sync.Mutex
	count int
	// waited counts the ticks since the latest one returned, because on a slow link each waits behind the others.
	waited, limit int
}

func (r *pendingResends) add(limit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count++
	r.limit = max(r.limit, limit)
}

func (r *pendingResends) remove() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waited = 0
	if r.count--; r.count == 0 {
		r.limit = 0
	}
}

// countTick returns an error if the resends are overdue.
func (r *pendingResends) countTick() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count == 0 {
		return nil
	}
	if r.waited++; r.waited <= r.limit {
		return nil
	}
	return unansweredResend{r.limit}
}
