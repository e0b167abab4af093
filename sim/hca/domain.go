package hca

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A domain is a protection domain. Its fields are guarded by the device's lock.
type domain struct {
	device   *Device
	children int // Open regions and queue pairs.
	closed   bool
	// bindable lists the regions that were registered with WindowBind.
	bindable []*region
}

// usable fails if nothing more can be made in the domain. The device's lock is held.
func (pd *domain) usable() error {
	if pd.closed {
		return fmt.Errorf("hca: protection domain: %w", net.ErrClosed)
	}
	return pd.device.present()
}

// pages returns the number of pages that memory touches.
func pages(memory []byte) int {
	return (int(address(memory)%pageSize) + len(memory) + pageSize - 1) / pageSize
}

// A memoryRegion is a region made by the blocking verb.
type memoryRegion struct {
	region
	memory [1][]byte
	pinned int64
}

func (pd *domain) Register(buf []byte, access verbs.Access) (verbs.MemoryRegion, error) {
	d := pd.device
	d.mayBlock()
	profile := &d.config.Profile
	switch {
	case len(buf) == 0 || uint64(len(buf)) > math.MaxUint32:
		return nil, fmt.Errorf("hca: register %d bytes: %w", len(buf), verbs.ErrInvalidRequest)
	case access&remoteRights != 0 && !profile.RemoteRegistration:
		return nil, fmt.Errorf("hca: register with remote rights: %w", verbs.ErrUnsupported)
	case access&verbs.WindowBind != 0 && profile.FastRegistration != verbs.MemoryWindows:
		return nil, fmt.Errorf("hca: register for windows: %w", verbs.ErrUnsupported)
	}
	if err := d.config.Hooks.register(); err != nil {
		return nil, err
	}
	m := &memoryRegion{memory: [1][]byte{buf}, pinned: int64(pages(buf)) * pageSize}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := pd.usable(); err != nil {
		return nil, err
	}
	if access&^verbs.RemoteRead != 0 && d.memory.refuses(buf) {
		d.stats.RefusedPins++
		return nil, fmt.Errorf("hca: register for writing: %w", verbs.ErrCannotPin)
	}
	if err := d.pin(m.pinned); err != nil {
		return nil, err
	}
	key := d.table.insert(&m.region)
	m.region = region{domain: pd, valid: true, mapping: mapping{
		segment: verbs.Segment{Key: key, Length: uint32(len(buf)), Addr: deviceAddress(key, buf)},
		access:  access, pieces: m.memory[:],
	}}
	if access&verbs.WindowBind != 0 {
		pd.bindable = append(pd.bindable, &m.region)
	}
	pd.children++
	d.stats.Registrations++
	return m, nil
}

func (m *memoryRegion) Local() verbs.Segment  { return m.segment }
func (m *memoryRegion) Remote() verbs.Segment { return m.segment }

func (m *memoryRegion) Close() error {
	pd := m.domain
	d := pd.device
	d.mayBlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if m.closed {
		return nil
	}
	if m.access&verbs.WindowBind != 0 {
		if d.hasValidWindow(func(w *region) bool { return w.backing == &m.region }) {
			return fmt.Errorf("hca: deregister a region with bound windows: %w", verbs.ErrBusy)
		}
		pd.bindable = slices.DeleteFunc(pd.bindable, func(r *region) bool { return r == &m.region })
	}
	pd.destroy(&m.region)
	d.unpin(m.pinned)
	d.stats.Deregistrations++
	return nil
}

// destroy takes r out of the key table. The device's lock is held.
func (pd *domain) destroy(r *region) {
	r.closed = true
	pd.device.table.remove(r.segment.Key)
	pd.device.revoke(r)
	pd.children--
}

func (pd *domain) Dial(ctx context.Context, address string, config verbs.QPConfig) (verbs.QueuePair, error) {
	d := pd.device
	if hook := d.config.Hooks.Dial; hook != nil {
		if err := hook(config); err != nil {
			return nil, err
		}
	}
	return pd.connect(&config, func(q *queuePair) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if d.host != nil {
			if err := d.host.admit(q, config.LocalAddr, address, cancel); err != nil {
				return err
			}
		}
		err := d.config.Hooks.handshake(ctx, address)
		if err == nil {
			err = d.medium.dial(ctx, q, address, &config)
		}
		if err != nil && q.Err() != nil {
			return q.Err() // The route or the adapter went during the handshake.
		}
		return err
	})
}

// connect makes a queue pair, posts its first Receives, and has link give it a link.
func (pd *domain) connect(config *verbs.QPConfig, link func(*queuePair) error) (verbs.QueuePair, error) {
	q, err := pd.newQueuePair(config)
	if err != nil {
		return nil, err
	}
	if err = q.PostReceive(config.Receives); err == nil {
		err = link(q)
	}
	if err != nil {
		q.discard()
		return nil, err
	}
	if l, ok := q.link.(*iwarpLink); ok {
		return pollingQueuePair{q, &l.reader, l}, nil
	}
	return q, nil
}

func (pd *domain) Close() error {
	d := pd.device
	d.mayBlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if pd.children > 0 {
		return fmt.Errorf("hca: protection domain has %d open regions or queue pairs: %w", pd.children, verbs.ErrBusy)
	}
	if !pd.closed {
		pd.closed = true
		d.children--
	}
	return nil
}
