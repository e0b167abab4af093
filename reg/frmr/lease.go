package frmr

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/transport/iovec"
	"github.com/nfsrdma/nfsrdma/verbs"
)

type lease struct {
	strategy *strategy
	regions  []*region
	// pieces is scratch space for Map's working copy.
	pieces [][]byte
	stage  stage
}

func (l *lease) Map(segments []verbs.Segment, pieces [][]byte, right verbs.Access) (_ []verbs.Segment, err error) {
	if l.stage.pool == nil {
		l.pieces = append(l.pieces[:0], pieces...)
	} else if l.pieces, err = l.stage.substitute(l.pieces[:0], pieces, right); err != nil {
		return segments, err
	}
	defer clear(l.pieces)
	for rest := l.pieces; len(rest) > 0; {
		r, err := l.strategy.get()
		if err != nil {
			return segments, err
		}
		l.regions = append(l.regions, r)
		segment, err := r.Map(rest, right)
		if err != nil {
			return segments, err
		}
		r.key = segment.Key
		segments = append(segments, segment)
		rest = iovec.Advance(rest, int(segment.Length))
	}
	return segments, nil
}

func (l *lease) AppendExpose(requests []verbs.SendRequest) []verbs.SendRequest {
	for _, r := range l.regions {
		r.exposed = true
		requests = append(requests, verbs.SendRequest{Op: verbs.OpFastRegister, Region: r.FastRegion})
	}
	return requests
}

func (l *lease) Invalidated(key verbs.Key) {
	for _, r := range l.regions {
		if r.key == key {
			r.exposed = false
		}
	}
}

func (l *lease) AppendRevoke(requests []verbs.SendRequest) []verbs.SendRequest {
	for _, r := range l.regions {
		if r.exposed {
			requests = append(requests, verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: r.FastRegion})
		}
	}
	return requests
}

func (l *lease) Revoked() {
	for _, r := range l.regions {
		r.exposed = false
	}
}

// Release destroys the regions whose invalidation never completed: a flushed request leaves their state unknown.
func (l *lease) Release(written int) (copied int, err error) {
	kept := l.regions[:0]
	for _, r := range l.regions {
		if r.exposed {
			err = errors.Join(err, l.strategy.destroy(r))
		} else {
			kept = append(kept, r)
		}
	}
	l.regions = kept
	return l.stage.finish(written, err == nil), err
}

func (l *lease) Recycle() {
	for _, r := range l.regions {
		l.strategy.put(r)
	}
	l.regions = l.regions[:0]
}
