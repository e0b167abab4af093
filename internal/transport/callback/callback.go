// Package callback answers the calls that a server makes in the reverse direction (RFC 8167), for RDMA and TCP alike.
// It counts their credits, runs the handler and encodes its reply. A transport only moves the messages.
package callback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const defaultCredits, maxCredits = 2, 64

// ErrOverCredits ends a connection. Waiting for a credit would hold up the replies behind the call,
// and dropping the call would leave the server waiting for its answer.
var ErrOverCredits = errors.New("the server made more callbacks than it has credits for")

// A Service runs the handlers of one transport. They may outlive their connection, so that one which waits for a call of
// its own does not hold up the reconnect which that call needs.
type Service struct {
	config   rpc.Backchannel
	accepted atomic.Uint64

	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// NewService checks a backchannel's settings, and applies their defaults.
func NewService(config rpc.Backchannel) (*Service, error) {
	if config.Credits = cmp.Or(config.Credits, defaultCredits); config.Credits < 1 || config.Credits > maxCredits {
		return nil, fmt.Errorf("%d credits for the backchannel is not from 1 to %d", config.Credits, maxCredits)
	}
	if config.Handler == nil {
		config.Credits = 0
	}
	return &Service{config: config}, nil
}

// Credits returns the grant of each connection, which is zero if there is no handler.
func (s *Service) Credits() int { return s.config.Credits }

// Accepted counts the calls that have taken a credit.
func (s *Service) Accepted() uint64 { return s.accepted.Load() }

// Close waits for the handlers. It follows the end of every connection.
func (s *Service) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.running.Wait()
}

// A Responder takes the calls of one connection.
type Responder struct {
	service    *Service
	ctx        context.Context
	cancel     context.CancelFunc
	unanswered atomic.Int32
}

// NewResponder returns nil if there is no handler.
func (s *Service) NewResponder() *Responder {
	if s.config.Handler == nil {
		return nil
	}
	r := &Responder{service: s}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Accept takes a credit for a call, and runs answer on a goroutine of its own. It does not block.
func (r *Responder) Accept(answer func()) error {
	s := r.service
	if int(r.unanswered.Add(1)) > s.config.Credits {
		return ErrOverCredits
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.accepted.Add(1)
		s.running.Go(answer)
	}
	return nil
}

// Release frees the credit of an accepted call. That must precede the sending of its reply, upon which the server may
// call again at once. It must follow any wait for room to send, or waiting replies could pile up without bound.
func (r *Responder) Release() { r.unanswered.Add(-1) }

// Reply runs the call in message, and returns the whole reply, or nil if the message is too short to get one.
func (r *Responder) Reply(message []byte) []byte {
	return reply(r.ctx, r.service.config.Handler, message)
}

// Context is that of the handlers.
func (r *Responder) Context() context.Context { return r.ctx }

// End ends the handlers' context. r may be nil.
func (r *Responder) End() {
	if r != nil {
		r.cancel()
	}
}
