package nfsd4

import (
	"maps"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// recovery is what a server keeps on stable storage, and its grace period (RFC 8881 §8.4.2).
type recovery struct {
	// records holds the owners of the clients that may reclaim after a reboot.
	records map[string]bool
	// awaited holds those that have yet to finish in this grace period. It is nil outside one.
	awaited  map[string]bool
	graceEnd time.Time
	// full keeps the grace period going when no client is awaited.
	full bool
}

func (r *recovery) start(grace time.Duration, full bool) {
	if r.inGrace(); len(r.records) > 0 {
		r.awaited, r.graceEnd, r.full = maps.Clone(r.records), time.Now().Add(grace), full
	}
}

// inGrace reports whether the grace period is running. If it has just ended, the clients that missed it lose their
// records, since others may now take what they held.
func (r *recovery) inGrace() bool {
	if r.awaited != nil && (len(r.awaited) == 0 && !r.full || !time.Now().Before(r.graceEnd)) {
		for owner := range r.awaited {
			delete(r.records, owner)
		}
		r.awaited = nil
	}
	return r.awaited != nil
}

func (r *recovery) forget(owner string) {
	delete(r.records, owner)
	delete(r.awaited, owner)
}

// checkGrace refuses an operation that could conflict with an open that has yet to be reclaimed.
func (x *compound) checkGrace() nfs4.Status {
	x.mu.Lock()
	defer x.mu.Unlock()
	return refuseIf(x.recovery.inGrace(), nfs4.ErrGrace)
}

// checkClaim checks that this is the time for the client to reclaim state, or else to make new. The caller holds the lock.
func (x *compound) checkClaim(reclaim bool) nfs4.Status {
	c, grace := x.session.client, x.recovery.inGrace()
	switch {
	case !reclaim:
		return refuseIf(grace || !c.reclaimComplete, nfs4.ErrGrace)
	case !grace, c.reclaimComplete:
		return nfs4.ErrNoGrace
	}
	return refuseIf(!x.recovery.records[c.owner], nfs4.ErrReclaimBad)
}

func (x *compound) reclaimComplete() nfs4.Status {
	var a nfs4.ReclaimCompleteArgs
	if a.Code(&x.in); x.malformed() {
		return nfs4.ErrBadXDR
	}
	if a.OneFS {
		return refuseIf(x.current.file.IsZero(), nfs4.ErrNoFileHandle)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	c := x.session.client
	switch {
	case x.clients[c.id] != c:
		return nfs4.ErrExpired
	case c.reclaimComplete:
		return nfs4.ErrCompleteAlready
	}
	c.reclaimComplete, x.recovery.records[c.owner] = true, true
	delete(x.recovery.awaited, c.owner)
	return nfs4.OK
}
