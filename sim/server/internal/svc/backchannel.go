package svc

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
)

var errConnEnded = errors.New("the client's connection has ended")

// A Backchannel is the [Conn] of both transports. It assigns XIDs, keeps to the client's credits, and matches replies.
type Backchannel struct {
	ctx context.Context
	// send transmits a whole call. It may wait, but not beyond the end of the connection.
	send    func(call []byte) error
	sending sync.WaitGroup

	mu  sync.Mutex
	xid uint32
	// credits starts at one (RFC 8166 §3.3.3).
	credits int
	// unanswered holds the calls by XID. One whose caller has left stays, and so keeps its credit, until its reply comes.
	unanswered map[uint32]chan<- outcome
	// answered is closed and replaced whenever a credit may have become free.
	answered chan struct{}
}

type outcome struct {
	reply []byte
	err   error
}

type connKey struct{}

// NewBackchannel takes a connection's context, and returns one from which [ConnOf] gets the Backchannel.
func NewBackchannel(ctx context.Context, send func(call []byte) error) (context.Context, *Backchannel) {
	b := &Backchannel{
		ctx: ctx, send: send, xid: rand.Uint32(), credits: 1, unanswered: map[uint32]chan<- outcome{}, answered: make(chan struct{}),
	}
	return context.WithValue(ctx, connKey{}, b), b
}

// ConnOf returns the connection that ctx belongs to, or nil.
func ConnOf(ctx context.Context) Conn {
	conn, _ := ctx.Value(connKey{}).(Conn)
	return conn
}

// Done implements [Conn].
func (b *Backchannel) Done() <-chan struct{} { return b.ctx.Done() }

// Callback implements [Conn].
func (b *Backchannel) Callback(ctx context.Context, call []byte) (reply []byte, err error) {
	if len(call) < rpcmsg.DirectionSize {
		return nil, rpcmsg.ErrNotCall
	}
	done := make(chan outcome, 1)
	for ctx.Err() == nil && b.ctx.Err() == nil {
		select {
		case <-b.start(call, done):
		case o := <-done:
			return o.reply, o.err
		case <-ctx.Done():
		case <-b.ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, errConnEnded
}

// start sends a call and returns nil. If no credit is free, it returns a channel that says when to try again.
func (b *Backchannel) start(call []byte, done chan<- outcome) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unanswered) >= b.credits || b.ctx.Err() != nil {
		return b.answered
	}
	b.xid++
	xid := b.xid
	binary.BigEndian.PutUint32(call, xid)
	b.unanswered[xid] = done
	message := slices.Clone(call) // The caller may leave while the transport still waits for room.
	b.sending.Go(func() {
		if err := b.send(message); err != nil {
			b.Deliver(xid, 0, nil, err)
		}
	})
	return nil
}

// Deliver ends the callback with the given XID, by a copy of reply or by err, and reports whether there was one. A grant
// of zero leaves the credits as they are.
func (b *Backchannel) Deliver(xid uint32, grant int, reply []byte, err error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	done := b.unanswered[xid]
	if done == nil {
		return false
	}
	delete(b.unanswered, xid)
	done <- outcome{slices.Clone(reply), err}
	if grant > 0 {
		b.credits = grant
	}
	close(b.answered)
	b.answered = make(chan struct{})
	return true
}

// Wait returns once nothing is being sent. It follows the end of the connection's context.
func (b *Backchannel) Wait() {
	b.mu.Lock() // A start that has not seen the end yet gets to count its send first.
	b.credits = 0
	b.mu.Unlock()
	b.sending.Wait()
}
