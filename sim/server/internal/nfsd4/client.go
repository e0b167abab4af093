package nfsd4

import (
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// exchangeFlags are SUPP_MOVED_REFER and USE_NON_PNFS, as Linux sets them.
const exchangeFlags = 0x20001

// A client is the record of one run of a client (RFC 8881 §2.4). Its first session confirms it.
type client struct {
	id       nfs4.ClientID
	owner    string
	verifier uint64
	// uid and host are where its EXCHANGE_ID came from.
	uid     uint32
	host    string
	renewed time.Time

	confirmed, reclaimComplete bool
	// created is the result of the last CREATE_SESSION, for a replay.
	created  nfs4.CreateSessionRes
	sessions []*session
	// states holds all by stateid, and revoked those of them that wait for FREE_STATEID.
	states  map[[12]byte]*state
	revoked map[*state]bool
	// callbacks is a queue, whose first is being made. callbackFault says that one has failed since the last bind.
	callbacks     []callback
	callbackFault bool
}

func (c *client) hasState() bool { return len(c.states) > len(c.revoked) }

func (c *client) busy() bool { return len(c.sessions) > 0 || c.hasState() }

// revocationFlags returns the flags of SEQUENCE that tell of state which is revoked and not yet freed.
func (c *client) revocationFlags() (flags uint32) {
	for st := range c.revoked {
		if st.revoked == nfs4.ErrDelegRevoked {
			flags |= nfs4.RecallableStateRevoked
		} else {
			flags |= nfs4.AdminStateRevoked
		}
	}
	return flags
}

// lapsed reports whether the lease of c has run out.
func (s *Server) lapsed(c *client) bool { return time.Since(c.renewed) > s.config.Lease }

// alive reports whether c, which may be nil, is still a client. It destroys one whose lease has run out, unless that has
// state: as on Linux, such a "courtesy" client stays until its state is in another's way.
func (s *Server) alive(c *client) bool {
	if c != nil && s.lapsed(c) && !c.hasState() {
		s.destroy(c)
		return false
	}
	return c != nil
}

// destroy drops c and its recovery record.
func (s *Server) destroy(c *client) {
	if s.dropState(c); c.confirmed {
		s.recovery.forget(c.owner)
	}
}

func (s *Server) dropState(c *client) {
	for _, session := range c.sessions {
		delete(s.sessions, session.id)
	}
	c.sessions = nil
	for _, st := range c.states {
		s.drop(st)
	}
	delete(s.clients, c.id)
}

// findOwner returns the client of an owner that is confirmed, or else the one that is not. There is at most one of each.
func (s *Server) findOwner(owner string, confirmed bool) *client {
	for _, c := range s.clients {
		if s.alive(c) && c.owner == owner && c.confirmed == confirmed {
			return c
		}
	}
	return nil
}

func (x *compound) exchangeID() nfs4.Status {
	var a nfs4.ExchangeIDArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if len(a.Owner) == 0 || a.Flags&nfs4.ExchangeConfirmed != 0 {
		return nfs4.ErrInval
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	r := nfs4.ExchangeIDRes{Flags: exchangeFlags, MajorID: x.owner, Scope: x.owner}
	owner := string(a.Owner)
	c := x.findOwner(owner, true)
	switch {
	case c != nil && c.uid != x.user.UID && c.busy():
		return nfs4.ErrClidInUse
	case c != nil && c.uid == x.user.UID && c.verifier == a.Verifier:
		r.Flags |= nfs4.ExchangeConfirmed
	default:
		if earlier := x.findOwner(owner, false); earlier != nil {
			x.destroy(earlier)
		}
		c = &client{
			id: nfs4.ClientID(x.newID()), owner: owner, verifier: a.Verifier, uid: x.user.UID, host: x.call.Host,
			renewed: time.Now(), states: map[[12]byte]*state{}, revoked: map[*state]bool{},
		}
		x.clients[c.id] = c
	}
	r.Client, r.Sequence = c.id, c.created.Sequence+1
	r.Code(&x.out)
	return nfs4.OK
}

func (x *compound) destroyClientID() nfs4.Status {
	var id nfs4.ClientID
	if id.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	switch c := x.clients[id]; {
	case !x.alive(c):
		return nfs4.ErrStaleClientID
	case c.busy():
		return nfs4.ErrClientIDBusy
	default:
		x.destroy(c)
		return nfs4.OK
	}
}
