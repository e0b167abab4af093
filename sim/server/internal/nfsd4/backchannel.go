package nfsd4

import (
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A binding is a connection of a session, and the channels that it carries (RFC 8881 §2.10.3.1).
type binding struct {
	conn      svc.Conn
	direction nfs4.Direction
}

func (b *binding) ended() bool {
	select {
	case <-b.conn.Done():
		return true
	default:
		return false
	}
}

// bind returns the session's binding for conn. If it has none, it makes one with the given direction.
func (s *session) bind(conn svc.Conn, direction nfs4.Direction) *binding {
	for _, b := range s.bindings {
		if b.conn == conn {
			return b
		}
	}
	b := &binding{conn, direction}
	s.bindings = append(slices.DeleteFunc(s.bindings, (*binding).ended), b)
	return b
}

// backchannel returns the newest connection that can take the client's callbacks, with its session, or nil.
func (c *client) backchannel() (*session, svc.Conn) {
	for _, s := range slices.Backward(c.sessions) {
		for _, b := range slices.Backward(s.bindings) {
			if b.direction&nfs4.Back != 0 && !b.ended() {
				return s, b.conn
			}
		}
	}
	return nil, nil
}

// callbackFlags returns the flag of SEQUENCE that says why the client cannot be called back, or zero.
func (c *client) callbackFlags() uint32 {
	switch s, _ := c.backchannel(); {
	case s == nil:
		return nfs4.CallbackPathDown
	case c.callbackFault:
		return nfs4.BackchannelFault
	}
	return 0
}

// bindConn, as on Linux, changes the direction of a connection that the session knows only from Fore to both.
func (x *compound) bindConn() nfs4.Status {
	var a nfs4.BindConn
	switch a.Code(&x.in); {
	case x.malformed():
		return nfs4.ErrBadXDR
	case x.count > 1:
		return nfs4.ErrNotOnlyOp
	case !slices.Contains([]nfs4.Direction{nfs4.Fore, nfs4.Back, nfs4.ForeOrBoth, nfs4.BackOrBoth}, a.Direction):
		return nfs4.ErrInval
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.sessions[a.Session]
	if s == nil || !x.alive(s.client) {
		return nfs4.ErrBadSession
	}
	b := s.bind(x.call.Conn, a.Direction&nfs4.ForeOrBoth)
	switch {
	case a.Direction == nfs4.ForeOrBoth && b.direction != nfs4.Back:
		b.direction = nfs4.ForeOrBoth
	case a.Direction == nfs4.BackOrBoth && b.direction != nfs4.Fore:
	case a.Direction != b.direction:
		return nfs4.ErrInval
	}
	if s.client.renewed = time.Now(); b.direction != nfs4.Fore {
		s.client.callbackFault = false
	}
	(&nfs4.BindConn{Session: a.Session, Direction: b.direction}).Code(&x.out)
	return nfs4.OK
}
