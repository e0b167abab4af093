package nfsd4

import (
	"context"
	"errors"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// callbackPause is how long a callback waits before it is made again, when the client has asked for that.
const callbackPause = 2 * time.Second

var callbackNames = map[nfs4.CallbackOp]string{
	nfs4.CallbackRecall: "CB_RECALL", nfs4.CallbackRecallAny: "CB_RECALL_ANY", nfs4.CallbackNotifyLock: "CB_NOTIFY_LOCK",
}

// A callback is the operation that follows CB_SEQUENCE.
type callback struct {
	op   nfs4.CallbackOp
	args interface{ Code(*nfs4.Coder) }
	// about is the delegation of a recall, which is not repeated once that is gone.
	about *state
	flaw  Flaw
}

// An answer is what the server reads from the reply to a callback.
type answer struct {
	// status is that of the last operation. A refusal by RPC, or a reply that cannot be read, counts as ErrBadXDR.
	status nfs4.Status
	// sequenced says that CB_SEQUENCE succeeded, so the slot has moved on.
	sequenced bool
}

// callBack queues cb, and reports false if the client has no backchannel. The caller holds the lock.
func (s *Server) callBack(c *client, cb callback) bool {
	if session, _ := c.backchannel(); session == nil {
		return false
	}
	if c.callbacks = append(c.callbacks, cb); len(c.callbacks) == 1 {
		s.calling.Go(func() { s.drain(c) })
	}
	return true
}

// callAll queues cb for every client, and returns how many have a backchannel.
func (s *Server) callAll(cb callback) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		if s.callBack(c, cb) {
			n++
		}
	}
	return n
}

// drain makes a client's callbacks one at a time, on slot 0, as Linux does.
func (s *Server) drain(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(c.callbacks) > 0; c.callbacks = c.callbacks[1:] {
		s.deliver(c, c.callbacks[0])
	}
}

// deliver makes one callback until it is answered, for at most a lease. The caller holds the lock, which it lets go meanwhile.
func (s *Server) deliver(c *client, cb callback) {
	for start, disowned := time.Now(), false; time.Since(start) < s.config.Lease; {
		session, conn := c.backchannel()
		if session == nil {
			return
		}
		if cb.flaw != 0 {
			s.misbehave(session, conn, cb.flaw)
			return
		}
		s.callbacks[callbackNames[cb.op]]++
		got, err := s.exchange(conn, session.callHeader(), session.encode(session.nextSequence(), cb))
		if got.sequenced {
			session.answered(cb)
		}
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			c.callbackFault = true
		case err != nil: // The connection has failed, and another may be bound.
			s.pause(conn)
		case got.status == nfs4.ErrDelay:
			s.pause(conn)
		case !got.sequenced:
			c.callbackFault = true
			return
		case !disowned && (got.status == nfs4.ErrBadStateid || got.status == nfs4.ErrBadHandle):
			disowned = true // The recall may have overtaken the reply to its OPEN.
			s.pause(conn)
		default:
			return
		}
		if err == nil && got.sequenced && cb.about != nil && !cb.about.file.states[cb.about] {
			return
		}
	}
}

// pause waits without the lock, but no longer than conn lasts.
func (s *Server) pause(conn svc.Conn) {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-time.After(callbackPause):
	case <-conn.Done():
	}
}

func (s *session) callHeader() []byte {
	procedure := rpc.Procedure{Program: s.callbackProgram, Version: nfs4.CallbackVersion, Number: nfs4.ProcCompound}
	return rpc.AppendCall(nil, procedure, rpc.Credential{})
}

func (s *session) nextSequence() nfs4.SequenceArgs {
	return nfs4.SequenceArgs{Session: s.id, Sequence: s.callbackSequence + 1}
}

func (s *session) answered(cb callback) {
	s.callbackSequence++
	s.lastCallback = cb
}

// encode returns the arguments of a CB_COMPOUND.
func (s *session) encode(sequence nfs4.SequenceArgs, cb callback) []byte {
	var out nfs4.Coder
	(&nfs4.CallbackArgs{Minor: s.minor, Count: 2}).Code(&out)
	out.Out = xdr.AppendUint32(out.Out, uint32(nfs4.CallbackSequence))
	(&nfs4.CallbackSequenceArgs{SequenceArgs: sequence}).Code(&out)
	out.Out = xdr.AppendUint32(out.Out, uint32(cb.op))
	cb.args.Code(&out)
	return out.Out
}

// exchange sends a callback, and waits for its reply without the lock. As on Linux, it waits a tenth of the lease.
func (s *Server) exchange(conn svc.Conn, header, args []byte) (answer, error) {
	s.mu.Unlock()
	defer s.mu.Lock()
	ctx, cancel := context.WithTimeout(context.Background(), max(s.config.Lease/10, time.Second))
	defer cancel()
	reply, err := conn.Callback(ctx, append(header, args...))
	if err != nil {
		return answer{}, errors.Join(err, ctx.Err())
	}
	results, _ := rpc.ParseReply(reply) // A refusal has no results, so they fail to decode.
	d := xdr.NewDecoder(results)
	in := &nfs4.Coder{In: &d}
	var r nfs4.CompoundRes
	r.Code(in)
	got := answer{status: r.Status}
	if r.Count > 0 && nfs4.CallbackOp(d.Uint32()) == nfs4.CallbackSequence && nfs4.Status(d.Uint32()) == nfs4.OK {
		new(nfs4.CallbackSequenceRes).Code(in)
		got.sequenced = true
	}
	if d.Err() != nil {
		got = answer{status: nfs4.ErrBadXDR}
	}
	return got, nil
}
