package hca

import (
	"fmt"
	"math"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A fastRegion is a region that work requests register and invalidate.
type fastRegion struct {
	region
	next   mapping // What Map prepared.
	mapped bool
}

func (pd *domain) AllocFastRegion() (verbs.FastRegion, error) {
	d := pd.device
	d.mayBlock()
	profile := &d.config.Profile
	if profile.FastRegistration == verbs.NoFastRegistration {
		return nil, fmt.Errorf("hca: fast registration: %w", verbs.ErrUnsupported)
	}
	if err := d.config.Hooks.register(); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := pd.usable(); err != nil {
		return nil, err
	}
	if d.table.fast >= profile.MaxFastRegions {
		return nil, fmt.Errorf("hca: all %d fast regions are in use: %w", profile.MaxFastRegions, verbs.ErrExhausted)
	}
	f := &fastRegion{region: region{domain: pd, fast: true}}
	f.segment.Key = d.table.insert(&f.region)
	f.next.segment.Key = f.segment.Key
	d.table.fast++
	pd.children++
	return f, nil
}

func (f *fastRegion) Map(pieces [][]byte, access verbs.Access) (verbs.Segment, error) {
	if len(pieces) == 0 || slices.ContainsFunc(pieces, func(p []byte) bool { return len(p) == 0 }) {
		return verbs.Segment{}, fmt.Errorf("hca: map empty memory: %w", verbs.ErrInvalidRequest)
	}
	d := f.domain.device
	d.mu.Lock()
	defer d.mu.Unlock()
	next := &f.next
	clear(next.pieces)
	f.mapped = false
	if profile := &d.config.Profile; profile.FastRegistration == verbs.MemoryWindows {
		piece := pieces[0][:min(len(pieces[0]), math.MaxInt32)]
		if next.backing = f.domain.backing(piece); next.backing == nil {
			return verbs.Segment{}, verbs.ErrNotRegistered
		}
		next.pieces = append(next.pieces[:0], piece)
	} else {
		next.pieces = appendPageList(next.pieces[:0], pieces, profile.MaxPages, profile.Gaps)
	}
	key := next.segment.Key&^0xff | (next.segment.Key+1)&0xff
	next.segment, next.access = verbs.Segment{Key: key, Addr: deviceAddress(key, pieces[0])}, access
	for _, piece := range next.pieces {
		next.segment.Length += uint32(len(piece))
	}
	f.mapped = true
	return next.segment, nil
}

// appendPageList appends as much of pieces as one page list can describe. Without gaps, only the first page may
// start, and only the last may end, inside a page.
func appendPageList(list, pieces [][]byte, maxPages int, gaps bool) [][]byte {
	room := min(max(maxPages, 1), math.MaxInt32/pageSize)
	for i, piece := range pieces {
		start := int(address(piece) % pageSize)
		if i > 0 && !gaps {
			previous := pieces[i-1]
			if start != 0 || (address(previous)+uintptr(len(previous)))%pageSize != 0 {
				break
			}
		}
		piece = piece[:min(len(piece), room*pageSize-start)]
		list = append(list, piece)
		if room -= pages(piece); room == 0 {
			break
		}
	}
	return list
}

// backing returns the region that lets a window cover memory, or nil. The device's lock is held.
func (pd *domain) backing(memory []byte) *region {
	for _, r := range pd.bindable {
		start := address(r.pieces[0])
		if start <= address(memory) && address(memory)+uintptr(len(memory)) <= start+uintptr(r.segment.Length) {
			return r
		}
	}
	return nil
}

// hasValidWindow reports whether a bound window matches. The device's lock is held.
func (d *Device) hasValidWindow(match func(*region) bool) bool {
	for _, r := range d.table.regions {
		if r.valid && r.backing != nil && match(r) {
			return true
		}
	}
	return false
}

// register runs a fast-register request.
func (f *fastRegion) register(q *queuePair) error {
	d := q.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.closed || f.valid || f.holds > 0 || !f.mapped || f.next.backing != nil && f.next.backing.closed {
		return verbs.ErrRegionState
	}
	spare := f.pieces
	f.mapping, f.next.pieces = f.next, spare
	f.valid, f.owner, f.mapped = true, q, false
	d.stats.FastRegistrations++
	return nil
}

// invalidate runs a local-invalidate request.
func (f *fastRegion) invalidate(q *queuePair) error {
	d := q.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if !f.valid || f.owner != q {
		return verbs.ErrRegionState
	}
	d.revoke(&f.region)
	d.stats.LocalInvalidations++
	return nil
}

// invalidateForPeer does the second half of a Send With Invalidate. As on siw and rxe, the region may be invalid
// already: the peer cannot know that this side has just given up on it.
func (q *queuePair) invalidateForPeer(key verbs.Key) error {
	d := q.device
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.table.find(key)
	able := d.config.Profile.RemoteInvalidation || d.config.Profile.FastRegistration == verbs.MemoryWindows
	if !able || r == nil || !r.fast || r.domain != q.domain || r.valid && r.owner != q {
		return refused(iwarp.CauseCannotInvalidate)
	}
	if r.valid {
		d.revoke(r)
		d.stats.RemoteInvalidations++
	}
	return nil
}

func (f *fastRegion) Close() error {
	d := f.domain.device
	d.mayBlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !f.closed {
		f.domain.destroy(&f.region)
		d.table.fast--
	}
	return nil
}
