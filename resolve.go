package nfsrdma

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
)

// resolve returns at least one address of host.
func (e *environment) resolve(ctx context.Context, host string, onlyIPv6 bool) ([]netip.Addr, *Error) {
	failed := &Error{Stage: StageResolve, Subject: strconv.Quote(host), Hint: "check the name, or give an IP address"}
	addresses, err := e.addresses(ctx, host)
	if err != nil {
		failed.Err = err
		return nil, failed
	}
	if onlyIPv6 {
		addresses = slices.DeleteFunc(addresses, netip.Addr.Is4)
		failed.Hint = "proto=rdma6 and proto=tcp6 need an IPv6 address"
	}
	if len(addresses) == 0 {
		failed.Err = errors.New("no usable address")
		return nil, failed
	}
	return addresses, nil
}

func (e *environment) addresses(ctx context.Context, host string) (addresses []netip.Addr, err error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.stageLimit)
	defer cancel()
	found, err := e.lookup(ctx, host)
	for _, ip := range found {
		if address, ok := netip.AddrFromSlice(ip.IP); ok {
			addresses = append(addresses, address.Unmap().WithZone(ip.Zone))
		}
	}
	return addresses, err
}

// eachAddress tries the addresses of host until one works. If none does, it returns the error of the one that got
// furthest, since that address is most likely the one that the user meant.
func eachAddress[T any](ctx context.Context, e *environment, host string, onlyIPv6 bool,
	try func(netip.Addr) (T, *Error),
) (T, *Error) {
	var none T
	addresses, furthest := e.resolve(ctx, host, onlyIPv6)
	for _, address := range addresses {
		result, err := try(address)
		if err == nil || ctx.Err() != nil {
			return result, err
		}
		if furthest == nil || progress(err) > progress(furthest) {
			furthest = err
		}
	}
	return none, furthest
}

// progress says how far an attempt got. A later stage ranks higher, and within a stage a failed dial ranks lowest.
func progress(err *Error) int {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return 2 * int(err.Stage)
	}
	return 2*int(err.Stage) + 1
}

// askPortmap returns the TCP port of a program on the server at ip, or 0 and the reason.
func (e *environment) askPortmap(ctx context.Context, ip netip.Addr, program, version uint32) (uint16, *Error) {
	ctx, cancel := context.WithTimeout(ctx, e.optionalLimit)
	defer cancel()
	address := netip.AddrPortFrom(ip, e.portmapPort)
	port, err := mountd.LookupPort(ctx, address, program, version)
	if err != nil {
		return 0, &Error{Stage: StagePortmap, Subject: address.String(), Err: err}
	}
	return port, nil
}
