package nfsrdma

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"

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
	route     func(context.Context, netip.Addr) (string, error)
	open      func(name string) (verbs.Device, error)
}

// An adapter is the device of one transport, and the way to register memory with it.
type adapter struct {
	device       verbs.Device
	registration reg.OpenFunc
	borrowed     bool // borrowed says that the device came from Options.Device, so that the caller closes it.
	inKernel     bool // inKernel says that the device is a real adapter, not the simulated one.
	// passedOver is why device=auto took none of the adapters that the host has.
	passedOver error
}

// check refuses a named device that is missing or lacks the registration mode, before any server is contacted.
func (h hardware) check(o *Options) error {
	if o.Proto == TCP || o.usesAutoDevice() {
		return nil
	}
	a, err := h.openAdapter(o.DeviceName, o)
	if err != nil {
		return err
	}
	_ = a.close() // The device is unused, so a failure to close it loses nothing.
	return nil
}

func (o *Options) usesAutoDevice() bool {
	return o.Device == nil && (o.DeviceName == "" || o.DeviceName == autoDevice)
}

// adapterFor opens the device with which to reach ip. A loopback address is only for the simulated one, because
// rdma_cm would bind it to whichever adapter comes first.
func (h hardware) adapterFor(ctx context.Context, ip netip.Addr, o *Options) (adapter, *Error) {
	if !o.usesAutoDevice() {
		a, err := h.openAdapter(o.DeviceName, o)
		if err == nil && a.inKernel && ip.IsLoopback() {
			_ = a.close()
			return adapter{}, h.failure(o.DeviceName, errLoopback)
		}
		return a, err
	}
	if ip.IsLoopback() || len(h.installed()) == 0 {
		return h.openAdapter(softDevice, o)
	}
	name, err := h.route(ctx, ip)
	if err == nil {
		return h.openAdapter(name, o)
	}
	if errors.Is(err, verbs.ErrExhausted) || ctx.Err() != nil { // These errors do not show that no adapter has a route.
		return adapter{}, h.failure(autoDevice, err)
	}
	a, failed := h.openAdapter(softDevice, o)
	a.passedOver = err
	return a, failed
}

func (h hardware) openAdapter(name string, o *Options) (adapter, *Error) {
	a := adapter{device: o.Device, borrowed: o.Device != nil}
	if !a.borrowed {
		var err *Error
		if a.device, err = h.openDevice(name, o.CRC); err != nil {
			return adapter{}, err
		}
		a.inKernel = name != softDevice
	}
	attributes := a.device.Attributes()
	mode, err := reg.Choose(o.MemReg, attributes)
	if err != nil {
		_ = a.close() // The device is unused, so a failure to close it loses nothing.
		return adapter{}, h.failure(attributes.Name, err)
	}
	a.registration = strategies[mode]
	return a, nil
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

func (a adapter) close() error {
	if a.borrowed {
		return nil
	}
	return a.device.Close()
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
