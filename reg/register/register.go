// Package register is the REGISTER mode: each chunk is registered with the blocking verb, where it lies, and
// deregistered before its call returns.
//
// It works on every real adapter, but costs two trips to the driver for each segment. It copies only memory that the
// kernel refuses to pin, such as a shared mapping of a local file that the server is to write. It never invites remote
// invalidation, which ends the connection when it hits an ordinary region.
package register

import (
	"errors"
	"math"

	"github.com/nfsrdma/nfsrdma/internal/transport/staging"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// Open is the mode's [reg.OpenFunc].
func Open(pd verbs.ProtectionDomain, device verbs.Attributes, budget reg.Budget) (reg.Factory, error) {
	if _, err := reg.Choose(reg.Register, device); err != nil {
		return nil, err
	}
	return &strategy{pd: pd, maxBytes: int(min(budget.Pinned, math.MaxInt32))}, nil
}

// A strategy keeps nothing for a connection, so it is its own factory.
type strategy struct {
	pd       verbs.ProtectionDomain
	maxBytes int
}

func (s *strategy) Limits() reg.Limits {
	return reg.Limits{Mode: reg.Register, SegmentSize: math.MaxInt32, MaxBytes: s.maxBytes}
}

func (s *strategy) New(int) (reg.Strategy, error) { return s, nil }
func (s *strategy) NewLease() reg.Lease           { return &lease{pd: s.pd} }
func (*strategy) Lend(int) []byte                 { return nil }
func (*strategy) Reclaim([]byte) bool             { return false }
func (*strategy) Close() error                    { return nil }

type lease struct {
	pd      verbs.ProtectionDomain
	regions []verbs.MemoryRegion
	copies  staging.Copies
}

func (l *lease) Map(segments []verbs.Segment, pieces [][]byte, right verbs.Access) ([]verbs.Segment, error) {
	at := 0
	for i, piece := range pieces {
		region, err := l.pd.Register(piece, right)
		if errors.Is(err, verbs.ErrCannotPin) {
			room := make([]byte, len(piece))
			l.copies.Add(room, pieces[i:i+1], at, right)
			region, err = l.pd.Register(room, right)
		}
		if err != nil {
			return segments, err
		}
		l.regions = append(l.regions, region)
		segments = append(segments, region.Remote())
		at += len(piece)
	}
	return segments, nil
}

func (l *lease) Release(written int) (copied int, err error) {
	for _, region := range l.regions {
		err = errors.Join(err, region.Close())
	}
	clear(l.regions)
	l.regions = l.regions[:0]
	return l.copies.Finish(written), err
}

func (*lease) AppendExpose(requests []verbs.SendRequest) []verbs.SendRequest { return requests }
func (*lease) AppendRevoke(requests []verbs.SendRequest) []verbs.SendRequest { return requests }
func (*lease) Invalidated(verbs.Key)                                         {}
func (*lease) Revoked()                                                      {}
func (*lease) Recycle()                                                      {}
