package hca

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A Host is a machine with several adapters of one kind, and the routes that lead through them.
//
// Its devices share one limit on locked memory, as those of a process do. They report that only if the profile sets
// ProcessPinLimit, since a program then takes all such devices in its process for one host's, even those of another test.
//
// The methods that change a host end connections, so a hook must not call them. They panic at an unknown adapter's name.
type Host struct {
	config Config
	memory lockedMemory

	mu      sync.Mutex // Taken before any other lock of the package.
	present map[string]bool
	// routes and locals give the adapter for a remote and for a local address. The zero address has the default route.
	routes, locals map[netip.Addr]string
	devices        []*Device
}

// A route is the addresses of a dialled queue pair, and the means to end its Dial.
type route struct {
	local, remote netip.Addr
	cancelDial    context.CancelFunc
}

var _ verbs.Router = (*Host)(nil)

// NewHost returns a host with an adapter for each name. The default route leads through the first.
func NewHost(config Config, first string, others ...string) *Host {
	h := &Host{
		config: config, present: map[string]bool{first: true},
		routes: map[netip.Addr]string{{}: first}, locals: map[netip.Addr]string{},
	}
	for _, name := range others {
		h.present[name] = true
	}
	return h
}

// Route implements [verbs.Router]. A local address decides alone, and one that [Host.SetLocal] has not given to the host
// fails with EADDRNOTAVAIL. A route through a removed adapter fails with ENETUNREACH.
func (h *Host) Route(_ context.Context, local, remote netip.Addr) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lookUp(local, remote)
}

func (h *Host) lookUp(local, remote netip.Addr) (string, error) {
	name, ok := h.routes[remote]
	if !ok {
		name = h.routes[netip.Addr{}]
	}
	if local.IsValid() {
		if name, ok = h.locals[local]; !ok {
			return "", fmt.Errorf("hca: local address %v: %w", local, syscall.EADDRNOTAVAIL)
		}
	}
	if !h.present[name] {
		return "", fmt.Errorf("hca: route to %v: %w", remote, syscall.ENETUNREACH)
	}
	return name, nil
}

// Open implements [verbs.Router]. Each call gives a new [*Device]. An adapter that is unknown or removed fails with ENODEV.
func (h *Host) Open(name string) (verbs.Device, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.present[name] {
		return nil, fmt.Errorf("hca: open %s: %w", name, syscall.ENODEV)
	}
	d := New(h.config)
	d.config.Profile.Name, d.host, d.memory = name, h, &h.memory
	h.devices = append(h.devices, d)
	return d, nil
}

// Devices returns every device that Open has given, in order, whether or not it has been closed.
func (h *Host) Devices() []*Device {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.devices)
}

// SetRoute leads the route to remote through the named adapter. The zero address stands for the default route.
// Connections that took the route through another adapter end, and dials on that one fail with ENETUNREACH.
// It returns how many connections and dials it has ended.
func (h *Host) SetRoute(remote netip.Addr, name string) int {
	return h.change(name, func() { h.routes[remote] = name })
}

// SetLocal gives a local address to the named adapter, or moves it there as SetRoute moves a route.
func (h *Host) SetLocal(local netip.Addr, name string) int {
	return h.change(name, func() { h.locals[local] = name })
}

// Remove takes the named adapter away, and returns how many connections and dials that has ended. They fail with
// [verbs.ErrDeviceRemoved], and so does every verb that would make something on a device of the adapter. What is posted is
// flushed, and closing still works.
func (h *Host) Remove(name string) int {
	return h.change(name, func() {
		h.present[name] = false
		for _, d := range h.devices {
			if d.config.Profile.Name == name && d.present() == nil {
				close(d.removed)
			}
		}
	})
}

// Restore brings a removed adapter back, with its routes. Devices that were opened before stay removed.
func (h *Host) Restore(name string) { h.change(name, func() { h.present[name] = true }) }

// RefusePinning is [Device.RefusePinning] for all devices of the host, including those yet to be opened.
func (h *Host) RefusePinning(memory []byte) { h.memory.refuse(memory) }

// change applies a change to the named adapter, ends the queue pairs that cannot go on after it, and counts them.
func (h *Host) change(name string, apply func()) (ended int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, known := h.present[name]; !known {
		panic("hca: the host has no adapter " + name)
	}
	apply()
	for _, d := range h.devices {
		for _, q := range d.queuePairs() {
			err := h.check(q)
			if err == nil || q.Err() != nil {
				continue
			}
			ended++
			if q.fail(fmt.Errorf("%w: %w", verbs.ErrLink, err)); q.route != nil {
				q.route.cancelDial()
			}
		}
	}
	return ended
}

// admit checks the route of a queue pair that is about to dial address, and records it for later changes.
func (h *Host) admit(q *queuePair, local netip.Addr, address string, cancelDial context.CancelFunc) error {
	remote, _ := netip.ParseAddrPort(address) // A name takes the default route.
	h.mu.Lock()
	defer h.mu.Unlock()
	q.route = &route{local: local, remote: remote.Addr(), cancelDial: cancelDial}
	return h.check(q)
}

// check fails if q's adapter is gone, or its route leads elsewhere. The lock is held.
func (h *Host) check(q *queuePair) error {
	if err := q.device.present(); err != nil || q.route == nil {
		return err
	}
	name, err := h.lookUp(q.route.local, q.route.remote)
	if own := q.device.config.Profile.Name; err == nil && name != own {
		return fmt.Errorf("hca: the route to %v leads through %s, not %s: %w", q.route.remote, name, own, syscall.ENETUNREACH)
	}
	return err
}
