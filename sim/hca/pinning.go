package hca

import (
	"sync"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// lockedMemory is the kernel's account of what one process has pinned. The devices of a Host share one.
// Its lock is taken after a device's.
type lockedMemory struct {
	mu      sync.Mutex
	pinned  int64
	refused [][]byte
}

// pin charges size bytes to the limit on locked memory. The device's lock is held.
func (d *Device) pin(size int64) error {
	m := d.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if limit := d.config.Profile.MaxPinned; limit > 0 && m.pinned+size > limit {
		return &verbs.PinError{Need: size, Limit: limit}
	}
	m.pinned += size
	d.stats.Pinned += size
	return nil
}

// unpin undoes pin. The device's lock is held.
func (d *Device) unpin(size int64) {
	m := d.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pinned -= size
	d.stats.Pinned -= size
}

// RefusePinning makes memory like a shared mapping of a local file. From now on, registering any of it fails with
// [verbs.ErrCannotPin], unless the rights allow only reading. On a device of a [Host] it holds for all of the host's.
func (d *Device) RefusePinning(memory []byte) { d.memory.refuse(memory) }

func (m *lockedMemory) refuse(memory []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refused = append(m.refused, memory)
}

func (m *lockedMemory) refuses(buf []byte) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return overlaps(m.refused, buf)
}
