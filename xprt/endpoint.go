package xprt

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// An endpoint is what a transport has on one device. It lasts for as long as any lane's route leads through the device.
type endpoint struct {
	// name is what the Router calls the device.
	name       string
	device     verbs.Device
	attributes verbs.Attributes
	pd         verbs.ProtectionDomain
	factory    reg.Factory
	// sizes are those of a connection.
	sizes sizes

	// connections counts those that are open or being made, and loans the buffers that the factory has lent.
	connections, loans atomic.Int32

	// The lock of endpoints guards these. removed means that the device has gone, so that no more lanes may attach.
	lanes   int
	removed bool
}

// endpoints opens and closes the endpoints of one transport.
type endpoints struct {
	transport *Transport
	// devices is how many devices are expected to share the locked memory.
	devices int
	// list is replaced as a whole, under mu. It keeps a closed endpoint for as long as buffers of it are on loan.
	list       atomic.Pointer[[]*endpoint]
	maxPayload atomic.Int64

	// mu is held while an endpoint is opened or closed, which blocks.
	mu   sync.Mutex
	pins map[pinOwner]*pinShare
	// promised is whether callers have been told maxPayload. From then on it is the least that a device must carry.
	promised bool
	closeErr error
}

func (es *endpoints) init(t *Transport, paths []rpc.Path) {
	es.transport, es.devices, es.pins = t, 1, map[pinOwner]*pinShare{}
	es.list.Store(new([]*endpoint))
	es.maxPayload.Store(int64(t.config.MaxPayload))
	if t.config.Device == nil && t.multipath {
		// Routes cannot show the number, since a port may be down now. Few hosts have more than two without naming them.
		locals := map[netip.Addr]bool{}
		for _, p := range paths {
			locals[p.Local] = true
		}
		es.devices = min(max(len(locals), 2), len(t.lanes))
	}
}

func (es *endpoints) fixMaxPayload() {
	es.mu.Lock()
	defer es.mu.Unlock()
	es.promised = true
}

// route names the device for path. It is "" for Config.Device.
func (es *endpoints) route(ctx context.Context, path rpc.Path) (string, error) {
	config := &es.transport.config
	if config.Device != nil {
		return "", nil
	}
	server, err := netip.ParseAddrPort(path.Server)
	if err != nil {
		return "", fmt.Errorf("xprt: a Router needs an IP address and a port: %w", err)
	}
	return config.Router.Route(ctx, path.Local, server.Addr())
}

// attach gives l the endpoint through which path leads now, and memory there.
func (es *endpoints) attach(ctx context.Context, l *lane, path rpc.Path) error {
	name, err := es.route(ctx, path)
	if err != nil {
		// The device may be about to go, and some drivers wait with that until it is closed.
		es.detach(l)
		return err
	}
	es.mu.Lock()
	defer es.mu.Unlock()
	usable := func(e *endpoint) bool { return e.name == name && e.lanes > 0 && !e.removed }
	if l.endpoint != nil && usable(l.endpoint) {
		return nil
	}
	es.detachLocked(l) // The new device needs the locked memory of the old one.
	list := *es.list.Load()
	if i := slices.IndexFunc(list, usable); i >= 0 {
		l.endpoint = list[i]
	} else if l.endpoint, err = es.open(name); err != nil {
		return err
	}
	l.endpoint.lanes++
	if err = l.registerBuffers(); err != nil {
		l.endpoint.removed = l.endpoint.removed || errors.Is(err, verbs.ErrDeviceRemoved)
		es.detachLocked(l)
	}
	return err
}

// retire notes that the device of l has gone, so that the next dial opens it afresh.
func (es *endpoints) retire(l *lane) {
	es.mu.Lock()
	defer es.mu.Unlock()
	l.endpoint.removed = true
	es.detachLocked(l)
}

func (es *endpoints) detach(l *lane) {
	es.mu.Lock()
	defer es.mu.Unlock()
	es.detachLocked(l)
}

func (es *endpoints) detachLocked(l *lane) {
	e := l.endpoint
	if e == nil {
		return
	}
	err := closeAll(l.memory)
	l.endpoint, l.memory, l.buffers = nil, nil, nil
	if e.lanes--; e.lanes == 0 {
		err = errors.Join(err, es.release(e))
	}
	if es.closeErr == nil && !e.removed {
		es.closeErr = err
	}
}

func (es *endpoints) release(e *endpoint) error {
	err := closeAll(e.factory, e.pd)
	if es.transport.config.Device == nil {
		err = errors.Join(err, e.device.Close())
	}
	return err
}

func (es *endpoints) open(name string) (_ *endpoint, err error) {
	config := &es.transport.config
	e := &endpoint{name: name, device: config.Device}
	if e.device == nil {
		if e.device, err = config.Router.Open(name); err != nil {
			return nil, err
		}
	}
	if err = es.setUp(e); err != nil {
		_ = es.release(e) // The first error is the one to report.
		return nil, err
	}
	es.maxPayload.Store(int64(e.sizes.maxPayload))
	list := slices.DeleteFunc(slices.Clone(*es.list.Load()), func(e *endpoint) bool { return e.lanes == 0 && e.loans.Load() == 0 })
	es.list.Store(new(append(list, e)))
	return e, nil
}

func (es *endpoints) setUp(e *endpoint) error {
	t := es.transport
	if e.attributes = e.device.Attributes(); t.config.RemoteInvalidation && e.attributes.FastRegistration == verbs.MemoryWindows {
		e.attributes.RemoteInvalidation = true
	}
	d := demand{inline: t.config.Inline, maxPayload: t.MaxPayload(), connections: len(t.lanes), minCredits: 1}
	if t.multipath {
		d.minCredits = 2 // One is kept for probes.
	}
	d.credits, d.callbacks = max(t.config.Credits, d.minCredits), t.callbacks.Credits()
	pins := es.pinsFor(&e.attributes)
	if pins != nil {
		d.pinLimit = pins.budget
	}
	budget, err := d.chunkBudget(&e.attributes, es.devices)
	if err != nil {
		return err
	}
	pd, err := e.device.AllocPD()
	if err != nil {
		return err
	}
	if e.pd = pd; pins != nil {
		pd = chargedDomain{ProtectionDomain: pd, share: pins, pageSize: e.attributes.PageSize}
	}
	if e.factory, err = t.config.Registration(pd, e.attributes, budget); err != nil {
		return err
	}
	if e.sizes, err = d.fitTo(&e.attributes, e.factory.Limits()); err != nil {
		return err
	}
	if es.promised && e.sizes.maxPayload < d.maxPayload {
		return fmt.Errorf("xprt: %s can carry only %d of the %d bytes that a call may have: %w",
			e.attributes.Name, e.sizes.maxPayload, d.maxPayload, verbs.ErrExhausted)
	}
	if pins != nil {
		pins.reserve(d.reservations(&e.sizes))
	}
	return nil
}

// pinsFor returns the transport's share of the locked memory that device draws on, or nil if that has no limit.
func (es *endpoints) pinsFor(device *verbs.Attributes) *pinShare {
	if device.MaxPinned == 0 {
		return nil
	}
	owner := pinOwnerOf(&es.transport.config, device)
	if es.pins[owner] == nil {
		es.pins[owner] = joinPinAccount(owner, device.MaxPinned)
	}
	return es.pins[owner]
}

// close follows the detaching of every lane.
func (es *endpoints) close() error {
	es.mu.Lock()
	defer es.mu.Unlock()
	for _, share := range es.pins {
		share.leave()
	}
	return es.closeErr
}

// lend prefers a device that has connections, since a buffer of one device is staged on any other.
func (es *endpoints) lend(size int) []byte {
	list := *es.list.Load()
	e := list[len(list)-1]
	if i := slices.IndexFunc(list, func(e *endpoint) bool { return e.connections.Load() > 0 }); i >= 0 {
		e = list[i]
	}
	e.loans.Add(1) // Counting first keeps the endpoint in the list.
	b := e.factory.Lend(size)
	if b == nil {
		e.loans.Add(-1)
	}
	return b
}

func (es *endpoints) reclaim(b []byte) bool {
	for _, e := range *es.list.Load() {
		if e.factory.Reclaim(b) {
			e.loans.Add(-1)
			return true
		}
	}
	return false
}
