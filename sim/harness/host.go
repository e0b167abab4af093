package harness

import (
	"context"
	"net/netip"
	"strconv"
	"sync"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func adapterName(index int) string { return "hca" + strconv.Itoa(index) }

// startHost gives the client a host with count adapters, and shares its local addresses out over them.
func (h *Harness) startHost(config hca.Config, count int) {
	for i := range count {
		h.adapters = append(h.adapters, adapterName(i))
	}
	h.Host = hca.NewHost(config, h.adapters[0], h.adapters[1:]...)
	for i, local := range h.options.LocalPorts {
		h.Host.SetLocal(local, h.adapters[i%count])
	}
	h.router = &router{Host: h.Host, origins: map[connection]origin{}}
}

// devices returns every device that the client has had.
func (h *Harness) devices() []*hca.Device {
	if h.Host != nil {
		return h.Host.Devices()
	}
	return []*hca.Device{h.Device}
}

// RefusePinning is [hca.Device.RefusePinning] for all of the client's adapters.
func (h *Harness) RefusePinning(memory []byte) {
	if h.Host != nil {
		h.Host.RefusePinning(memory)
	} else {
		h.Device.RefusePinning(memory)
	}
}

// An origin is the client's end of a connection. local is zero unless the dial named an address.
type origin struct {
	device *hca.Device
	local  netip.Addr
}

// originOf returns the client's end of the latest connection from peer to node.
func (h *Harness) originOf(peer netip.AddrPort, node *Node) origin {
	if h.router == nil {
		return origin{device: h.Device}
	}
	h.router.mu.Lock()
	defer h.router.mu.Unlock()
	if o, ok := h.router.origins[connection{peer, node.Address}]; ok {
		return o
	}
	if o, ok := h.router.origins[connection{netip.AddrPortFrom(netip.Addr{}, peer.Port()), node.Address}]; ok {
		return o
	}
	h.reportProblem("a connection was dialled past the Router of the harness's Options, so its keys cannot be checked")
	return origin{device: h.Host.Devices()[0]}
}

// A router is a Host that notes the device of each connection. Each device numbers its own keys, so the checks must
// know on which to look one up.
type router struct {
	*hca.Host
	mu      sync.Mutex
	origins map[connection]origin
}

type connection struct {
	from netip.AddrPort // Its address is zero if the dial left that to the route.
	to   string
}

type routedDevice struct {
	*hca.Device
	router *router
}

type routedDomain struct {
	verbs.ProtectionDomain
	device routedDevice
}

func (r *router) Open(name string) (verbs.Device, error) {
	device, err := r.Host.Open(name)
	if simulated, ok := device.(*hca.Device); ok {
		return routedDevice{simulated, r}, nil
	}
	return nil, err
}

func (d routedDevice) AllocPD() (verbs.ProtectionDomain, error) {
	pd, err := d.Device.AllocPD()
	if err != nil {
		return nil, err
	}
	return routedDomain{pd, d}, nil
}

func (pd routedDomain) Dial(ctx context.Context, address string, config verbs.QPConfig) (verbs.QueuePair, error) {
	qp, err := pd.ProtectionDomain.Dial(ctx, address, config)
	if source, ok := qp.(verbs.PortReporter); ok && err == nil {
		r, from := pd.device.router, netip.AddrPortFrom(config.LocalAddr, source.LocalPort())
		r.mu.Lock()
		defer r.mu.Unlock()
		r.origins[connection{from, address}] = origin{pd.device.Device, config.LocalAddr}
	}
	return qp, err
}
