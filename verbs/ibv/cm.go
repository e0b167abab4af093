//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// An identifier is an rdma_cm identifier with an event channel to itself.
type identifier struct {
	id      *C.struct_rdma_cm_id
	channel *C.struct_rdma_event_channel
	events  *source
}

// newChannel returns an identifier that has no id yet.
func newChannel() (*identifier, error) {
	channel, errno := C.rdma_create_event_channel()
	if channel == nil {
		return nil, fmt.Errorf("%w: the connection manager (module rdma_ucm) cannot be opened: %w", ErrNoDevice, errno)
	}
	events, err := newSource(int(channel.fd))
	if err != nil {
		C.rdma_destroy_event_channel(channel)
		return nil, err
	}
	return &identifier{channel: channel, events: events}, nil
}

func newIdentifier() (*identifier, error) {
	i, err := newChannel()
	if err != nil {
		return nil, err
	}
	var id *C.struct_rdma_cm_id
	if result, errno := C.rdma_create_id(i.channel, &id, nil, C.RDMA_PS_TCP); result != 0 {
		i.close()
		return nil, failed("create a connection identifier", errno)
	}
	i.id = id
	return i, nil
}

func (i *identifier) close() {
	i.events.close()
	if i.id != nil {
		C.rdma_destroy_id(i.id)
	}
	C.rdma_destroy_event_channel(i.channel)
}

// An event is a copy of an rdma_cm event, which stays valid after the original has been acknowledged.
type event struct {
	kind   C.enum_rdma_cm_event_type
	status int
	id     *C.struct_rdma_cm_id
	peer   verbs.Peer // Of a request or a connection.
}

func (i *identifier) next(ctx context.Context) (e event, err error) {
	waitErr := i.events.await(ctx, func() bool {
		var raw *C.struct_rdma_cm_event
		result, errno := C.rdma_get_cm_event(i.channel, &raw)
		if result != 0 {
			err = errno
			return !errors.Is(errno, syscall.EAGAIN)
		}
		defer C.rdma_ack_cm_event(raw)
		e, err = event{kind: raw.event, status: int(raw.status), id: raw.id}, nil
		if e.kind == C.RDMA_CM_EVENT_CONNECT_REQUEST || e.kind == C.RDMA_CM_EVENT_ESTABLISHED {
			// The depths are reported as this side should set them.
			param := C.shim_conn_param(raw)
			e.peer = verbs.Peer{Addr: fromSockaddr(C.shim_peer_addr(raw.id)).String(), InboundReads: int(param.initiator_depth)}
			if param.private_data != nil {
				e.peer.PrivateData = C.GoBytes(param.private_data, C.int(param.private_data_len))
			}
		}
		return true
	})
	if waitErr != nil {
		return event{}, waitErr
	}
	return e, err
}

// expect waits for the event that ends a step, and returns the reason for any other.
func (i *identifier) expect(ctx context.Context, want C.enum_rdma_cm_event_type) (event, error) {
	e, err := i.next(ctx)
	if err != nil || e.kind == want {
		return e, err
	}
	return e, e.refusal()
}

// These are InfiniBand's reason codes for rejecting a connection. Most others mean that nobody listens.
const (
	staleConnection = 10
	consumerReject  = 28 // The listener said no.
)

func (e event) refusal() error {
	switch e.kind {
	case C.RDMA_CM_EVENT_ADDR_ERROR, C.RDMA_CM_EVENT_ROUTE_ERROR:
		return fmt.Errorf("%w: %w", ErrNoRoute, syscall.Errno(-e.status))
	case C.RDMA_CM_EVENT_UNREACHABLE:
		return syscall.EHOSTUNREACH
	case C.RDMA_CM_EVENT_REJECTED:
		switch e.status {
		case staleConnection:
			return verbs.ErrStaleConnection
		case consumerReject, -int(syscall.ECONNRESET):
			return verbs.ErrRejected
		}
		return syscall.ECONNREFUSED
	case C.RDMA_CM_EVENT_ADDR_CHANGE:
		return fmt.Errorf("%w: the local address has moved to another port", verbs.ErrLink)
	case C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		return fmt.Errorf("%w: %w", verbs.ErrLink, verbs.ErrDeviceRemoved)
	default:
		return fmt.Errorf("%w: %s, status %d", verbs.ErrLink, C.GoString(C.rdma_event_str(e.kind)), e.status)
	}
}

// ending returns why e ends an open connection, or nil if it does not.
func (e event) ending() error {
	switch e.kind {
	case C.RDMA_CM_EVENT_ESTABLISHED, C.RDMA_CM_EVENT_TIMEWAIT_EXIT:
		return nil
	case C.RDMA_CM_EVENT_DISCONNECTED:
		return errPeerClosed
	default:
		return e.refusal()
	}
}

func parseAddress(ctx context.Context, address string) (netip.AddrPort, error) {
	if parsed, err := netip.ParseAddrPort(address); err == nil {
		return parsed, nil
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil || host == "" {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(port)), err
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(found[0], uint16(port)), nil
}

// networkOrder swaps a port between the host's byte order and the network's.
func networkOrder(port uint16) uint16 {
	bytes := [2]byte{byte(port >> 8), byte(port)}
	return *(*uint16)(unsafe.Pointer(&bytes))
}

func toSockaddr(address netip.AddrPort) *C.struct_sockaddr {
	ip, port := address.Addr().Unmap(), networkOrder(address.Port())
	if ip.Is4() {
		return (*C.struct_sockaddr)(unsafe.Pointer(&unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: ip.As4()}))
	}
	scope, _ := strconv.Atoi(ip.Zone())
	if link, err := net.InterfaceByName(ip.Zone()); err == nil {
		scope = link.Index
	}
	return (*C.struct_sockaddr)(unsafe.Pointer(&unix.RawSockaddrInet6{
		Family: unix.AF_INET6, Port: port, Addr: ip.As16(), Scope_id: uint32(scope),
	}))
}

func fromSockaddr(address *C.struct_sockaddr) netip.AddrPort {
	if address.sa_family == unix.AF_INET {
		v4 := (*unix.RawSockaddrInet4)(unsafe.Pointer(address))
		return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), networkOrder(v4.Port))
	}
	v6 := (*unix.RawSockaddrInet6)(unsafe.Pointer(address))
	return netip.AddrPortFrom(netip.AddrFrom16(v6.Addr), networkOrder(v6.Port))
}
