package nfsrdma

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/reg/register"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
)

// The values of device= that are not an adapter's name.
const (
	autoDevice = "auto"
	softDevice = "soft"
)

var strategies = map[reg.Mode]reg.OpenFunc{reg.FRMR: frmr.Open, reg.Register: register.Open}

var (
	errLoopback = errors.New("an adapter cannot be used with a loopback address")
	errNoDriver = errors.New("the kernel has it, but libibverbs cannot open it")
)

// hardware holds the functions of package ibv that find and open the host's real adapters. Tests replace them.
type hardware struct {
	installed func() []string
	route     func(ctx context.Context, local, remote netip.Addr) (string, error)
	open      func(name string) (verbs.Device, error)
}

// check refuses a named device that is missing or lacks the registration mode, before any server is contacted.
func (h hardware) check(o *Options) error {
	device := o.Device
	switch {
	case o.Proto == TCP, device == nil && (o.Router != nil || isAuto(o.DeviceName)):
		return nil
	case device == nil:
		var failed *Error
		if device, failed = h.openDevice(o.DeviceName, o.CRC); failed != nil {
			return failed
		}
		defer device.Close()
	}
	_, err := h.newRouter(o).chooseMode(device.Attributes())
	return err
}

func isAuto(name string) bool { return name == "" || name == autoDevice }

// mayUseAdapter reports whether the device may be any but "soft".
func (h hardware) mayUseAdapter(o *Options) bool {
	return o.Device != nil || o.Router != nil || o.DeviceName != softDevice && len(h.installed()) > 0
}

// A router is the [verbs.Router] of one transport. It applies device= and memreg= to the host's adapters.
type router struct {
	hardware
	name string
	mode reg.Mode
	crc  bool

	mu sync.Mutex
	// choices holds the latest choice for each server address.
	choices map[netip.Addr]choice
}

// A choice is the device with which to reach a server address. The zero value is a device that the caller gave.
type choice struct {
	name string
	// passedOver is why device=auto took none of the adapters that the host has.
	passedOver error
}

func (c choice) inKernel() bool { return c.name != "" && c.name != softDevice }

func (h hardware) newRouter(o *Options) *router {
	return &router{hardware: h, name: o.DeviceName, mode: o.MemReg, crc: o.CRC, choices: map[netip.Addr]choice{}}
}

func (r *router) choiceFor(remote netip.Addr) choice {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.choices[remote]
}

func (r *router) Route(ctx context.Context, local, remote netip.Addr) (string, error) {
	c, err := r.choose(ctx, local, remote)
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.choices[remote] = c
	return c.name, nil
}

// choose gives a loopback address only to the simulated device, because rdma_cm would bind it to whichever adapter
// comes first.
func (r *router) choose(ctx context.Context, local, remote netip.Addr) (choice, error) {
	switch {
	case !isAuto(r.name) && r.name != softDevice && remote.IsLoopback() && slices.Contains(r.installed(), r.name):
		return choice{}, r.failure(r.name, errLoopback)
	case !isAuto(r.name):
		return choice{name: r.name}, nil
	case r.choiceFor(remote).inKernel():
		// An adapter that has lost its route is waited for. The simulated one is no stand-in: it would stay for good.
		name, err := r.route(ctx, local, remote)
		return choice{name: name}, err
	case remote.IsLoopback() || len(r.installed()) == 0:
		return choice{name: softDevice}, nil
	}
	switch name, err := r.route(ctx, local, remote); {
	case err == nil:
		return choice{name: name}, nil
	case errors.Is(err, verbs.ErrExhausted) || ctx.Err() != nil: // These errors do not show that no adapter has a route.
		return choice{}, r.failure(autoDevice, err)
	default:
		return choice{name: softDevice, passedOver: err}, nil
	}
}

func (r *router) Open(name string) (verbs.Device, error) {
	device, failed := r.openDevice(name, r.crc)
	if failed != nil {
		return nil, failed
	}
	return device, nil
}

func (r *router) chooseMode(device verbs.Attributes) (reg.Mode, error) {
	mode, err := reg.Choose(r.mode, device)
	if err != nil {
		return mode, r.failure(device.Name, err)
	}
	return mode, nil
}

// openRegistration is a [reg.OpenFunc] that picks the mode for each device.
func (r *router) openRegistration(pd verbs.ProtectionDomain, device verbs.Attributes, budget reg.Budget) (reg.Factory, error) {
	mode, err := r.chooseMode(device)
	if err != nil {
		return nil, err
	}
	return strategies[mode](pd, device, budget)
}

func (h hardware) openDevice(name string, crc bool) (verbs.Device, *Error) {
	if name == softDevice {
		return hca.New(hca.Config{CRC: crc}), nil
	}
	if !slices.Contains(h.installed(), name) {
		return nil, h.failure(name, ibv.ErrNoDevice)
	}
	device, err := h.open(name)
	if errors.Is(err, ibv.ErrNoDevice) {
		err = errNoDriver
	}
	if err != nil {
		return nil, h.failure(name, err)
	}
	return device, nil
}

func (h hardware) failure(name string, err error) *Error {
	return &Error{Stage: StageDevice, Subject: strconv.Quote(name), Err: err, Hint: deviceHint(err, h.installed())}
}

// A DeviceInfo describes one device that device= can name.
type DeviceInfo struct {
	// Attributes holds only the name if Err is set.
	verbs.Attributes
	// Protocol is empty for an adapter of some other kind.
	Protocol ibv.Protocol
	// Simulated is true of "soft" alone.
	Simulated bool
	// Modes are those that memreg= can name. The first is the one that "auto" picks.
	Modes []reg.Mode
	// Err is why this process cannot use the device, and what to do about that.
	Err error
}

// Devices lists the host's adapters, usable or not, and then the simulated one.
func Devices() []DeviceInfo { return standardEnvironment().hardware.list() }

func (h hardware) list() (devices []DeviceInfo) {
	for _, name := range h.installed() {
		info := h.describe(name)
		info.Protocol = ibv.ProtocolOf(name)
		devices = append(devices, info)
	}
	soft := h.describe(softDevice)
	soft.Protocol, soft.Simulated = ibv.IWARP, true
	return append(devices, soft)
}

func (h hardware) describe(name string) DeviceInfo {
	device, err := h.openDevice(name, false)
	if err != nil {
		return DeviceInfo{Attributes: verbs.Attributes{Name: name}, Err: err}
	}
	defer device.Close()
	info := DeviceInfo{Attributes: device.Attributes()}
	for _, mode := range []reg.Mode{reg.FRMR, reg.Register} {
		if _, err := reg.Choose(mode, info.Attributes); err == nil {
			info.Modes = append(info.Modes, mode)
		}
	}
	return info
}
