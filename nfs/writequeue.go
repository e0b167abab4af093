package nfs

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// An extentState is how far an extent has come. A COMMIT with another verifier sends it back to queued.
type extentState int

const (
	filling    extentState = iota // may still grow
	queued                        // waits for its turn
	sending                       // its WRITE is in flight
	unstable                      // the server has it, but may lose it
	committing                    // a COMMIT that covers it is in flight
	stable
	numStates
)

// An extent is a run of written bytes, in a buffer from the write pool.
type extent struct {
	seq    uint64
	offset int64
	data   []byte
	*writer

	state    extentState
	verifier verifier
	// mixedVerifiers means that the server restarted or changed between two WRITEs of the extent, so no one verifier
	// covers it.
	mixedVerifiers bool
	// resend means that an earlier extent is to be sent again, so the WRITE of this one in flight does not count.
	resend bool
	// lent means that the source of a ReadFrom may be reading into the buffer beyond data.
	lent bool
}

func (e *extent) end() int64 { return e.offset + int64(len(e.data)) }

func (e *extent) overlaps(other *extent) bool {
	return e.offset < other.end() && other.offset < e.end()
}

// mayAppend reports whether p may be put behind the data of e, which is not full. While the room there is lent, only
// the bytes that the source has read into it may, and appending them moves nothing.
func (e *extent) mayAppend(p []byte) bool {
	return !e.lent || &e.data[:len(e.data)+1][len(e.data)] == &p[0]
}

// release hands the buffer of e to put, unless it is lent.
func (e *extent) release(put func([]byte)) {
	if !e.lent {
		put(e.data)
	}
}

// finishWrite takes in the outcome of sending e.
func (e *extent) finishWrite(state extentState, verifier verifier, mixedVerifiers bool) {
	if e.resend {
		state = queued
	}
	e.state, e.verifier, e.mixedVerifiers, e.resend = state, verifier, mixedVerifiers, false
}

// A writeQueue holds one file's extents in the order of their writing, and decides what may go out when.
//
// Extents leave only from the front. So one that is stable stays for as long as an earlier one might be sent again
// over it.
type writeQueue struct {
	extents []*extent
	lastSeq uint64
	// dueSeq is the last extent that someone wants stable.
	dueSeq uint64
}

func (q *writeQueue) empty() bool { return len(q.extents) == 0 }

func (q *writeQueue) count() (n [numStates]int) {
	for _, e := range q.extents {
		n[e.state]++
	}
	return n
}

func (q *writeQueue) unstableBytes() (n int64) {
	for _, e := range q.extents {
		if e.state != stable {
			n += int64(len(e.data))
		}
	}
	return n
}

// holds reports whether any extent up to seq remains.
func (q *writeQueue) holds(seq uint64) bool { return !q.empty() && q.extents[0].seq <= seq }

// filling returns the extent that may still grow, or nil.
func (q *writeQueue) filling() *extent {
	if q.empty() || q.extents[len(q.extents)-1].state != filling {
		return nil
	}
	return q.extents[len(q.extents)-1]
}

// endsAt reports whether the latest extent ends at offset.
func (q *writeQueue) endsAt(offset int64) bool {
	return !q.empty() && q.extents[len(q.extents)-1].end() == offset
}

func (q *writeQueue) seal() {
	if e := q.filling(); e != nil {
		e.state = queued
	}
}

// push adds e as the extent that is filling.
func (q *writeQueue) push(e *extent) {
	q.seal()
	q.lastSeq++
	e.seq = q.lastSeq
	q.extents = append(q.extents, e)
}

// makeDue asks for all that is in the queue to become stable.
func (q *writeQueue) makeDue() {
	q.seal()
	q.dueSeq = q.lastSeq
}

// isLoneFlush reports whether a single extent is all that a flush needs, so that FILE_SYNC saves the COMMIT.
func (q *writeQueue) isLoneFlush() bool { return len(q.extents) == 1 && q.holds(q.dueSeq) }

// nextWrite returns an extent that may be sent now, or nil.
func (q *writeQueue) nextWrite() *extent {
	for _, e := range q.extents {
		if e.state == queued && !slices.ContainsFunc(q.extents, e.waitsFor) {
			return e
		}
	}
	return nil
}

// waitsFor reports whether other keeps e from going out. Overlapping WRITEs go one at a time and in order.
func (e *extent) waitsFor(other *extent) bool {
	return (other.state == sending || other.state == queued && other.seq < e.seq) && e.overlaps(other)
}

// startCommit reports whether a COMMIT is called for, and marks what it covers. That is when batch extents are
// unstable, or when it would finish a flush.
func (q *writeQueue) startCommit(batch int) bool {
	n := q.count()[unstable]
	unsent := slices.ContainsFunc(q.extents, func(e *extent) bool { return e.seq <= q.dueSeq && e.state < unstable })
	if n == 0 || n < batch && (unsent || !q.holds(q.dueSeq)) {
		return false
	}
	for _, e := range q.extents {
		if e.state == unstable {
			e.state = committing
		}
	}
	return true
}

// committer returns the writer of the first extent that the COMMIT covers.
func (q *writeQueue) committer() *writer {
	return q.extents[slices.IndexFunc(q.extents, func(e *extent) bool { return e.state == committing })].writer
}

// committingAt returns the server addresses that hold what the COMMIT covers.
func (q *writeQueue) committingAt() (servers []rpc.ServerID) {
	for _, e := range q.extents {
		if e.state == committing && !slices.Contains(servers, e.verifier.server) {
			servers = append(servers, e.verifier.server)
		}
	}
	return servers
}

// finishCommit takes in the verifiers of a COMMIT at each address in committingAt, and reports whether data may have been lost.
// Everything from the first lost extent on is sent again, since it may lie over that one.
func (q *writeQueue) finishCommit(verifiers ...verifier) (lost bool) {
	for _, e := range q.extents {
		lost = lost || e.state == committing && (e.mixedVerifiers || !slices.Contains(verifiers, e.verifier))
		switch {
		case lost && e.state == sending:
			e.resend = true
		case lost && e.state != filling:
			e.state = queued
		case e.state == committing:
			e.state = stable
		}
	}
	return lost
}

// failCommit takes in a COMMIT that failed. What it covered for other users is sent again: the server may have
// dropped that, and need not say so twice.
func (q *writeQueue) failCommit() { q.finishCommit() }

// retire removes the extents that are done with, or have failed and have no call in flight, and hands their buffers to put.
func (q *writeQueue) retire(put func([]byte)) {
	front := true
	q.extents = slices.DeleteFunc(q.extents, func(e *extent) bool {
		done := front && e.state == stable || e.err != nil && e.state != sending && e.state != committing
		if done {
			e.release(put)
		}
		front = front && done
		return done
	})
}
