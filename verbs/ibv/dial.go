//go:build ibverbs && linux && cgo

package ibv

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	resolveMilliseconds = 2000
	// transportRetries is how often InfiniBand and RoCE resend a packet. Linux's client uses as many.
	transportRetries = 6
)

// Route returns the name of the adapter through which ip is reached.
func Route(ctx context.Context, ip netip.Addr) (string, error) {
	return RouteFrom(ctx, netip.Addr{}, ip)
}

// RouteFrom returns the name of the adapter through which remote is reached from local. A zero local means any.
func RouteFrom(ctx context.Context, local, remote netip.Addr) (string, error) {
	if err := checkPinLimit(); err != nil {
		return "", err
	}
	noticeRemovals()
	id, err := resolve(ctx, netip.AddrPortFrom(local, 0), netip.AddrPortFrom(remote, 0))
	if err != nil {
		return "", err
	}
	defer id.close()
	return nameOf(id.id.verbs), nil
}

func resolve(ctx context.Context, local, remote netip.AddrPort) (*identifier, error) {
	id, err := newIdentifier()
	if err != nil {
		return nil, err
	}
	var source *C.struct_sockaddr
	if local.Addr().IsValid() {
		source = toSockaddr(local)
	}
	if result, errno := C.rdma_resolve_addr(id.id, source, toSockaddr(remote), resolveMilliseconds); result != 0 {
		err = fmt.Errorf("%w: %w", ErrNoRoute, errno)
	} else {
		_, err = id.expect(ctx, C.RDMA_CM_EVENT_ADDR_RESOLVED)
	}
	if err != nil {
		id.close()
		return nil, err
	}
	return id, nil
}

func (pd *domain) Dial(ctx context.Context, address string, config verbs.QPConfig) (verbs.QueuePair, error) {
	if err := config.Check(pd.device.attributes); err != nil {
		return nil, fmt.Errorf("ibv: %w", err)
	}
	target, err := parseAddress(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := pd.device.checkPresent(); err != nil {
		return nil, err
	}
	q, err := pd.dial(ctx, sourceFor(&config, target.Addr()), target, &config)
	if config.LocalPort != 0 && portRefused(err) {
		q, err = pd.dial(ctx, netip.AddrPortFrom(config.LocalAddr, 0), target, &config)
	}
	if err != nil {
		return nil, cmp.Or(pd.device.checkPresent(), err)
	}
	return q, nil
}

// sourceFor returns the address to bind. A port alone is bound on the wildcard address, which belongs to no device, so
// that the route still chooses one. That would lose the zone of a link-local target, which therefore gets any port.
func sourceFor(config *verbs.QPConfig, target netip.Addr) netip.AddrPort {
	switch {
	case config.LocalAddr.IsValid() || config.LocalPort == 0 || target.Zone() != "":
		return netip.AddrPortFrom(config.LocalAddr, config.LocalPort)
	case target.Unmap().Is4():
		return netip.AddrPortFrom(netip.IPv4Unspecified(), config.LocalPort)
	default:
		return netip.AddrPortFrom(netip.IPv6Unspecified(), config.LocalPort)
	}
}

// portRefused reports whether err may mean that the source port is taken or reserved. iWARP finds that out only while it
// connects, because the port must be free for TCP too.
func portRefused(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EACCES)
}

func (pd *domain) dial(ctx context.Context, source, target netip.AddrPort, config *verbs.QPConfig) (verbs.QueuePair, error) {
	id, err := resolve(ctx, source, target)
	if err != nil {
		return nil, err
	}
	if err := pd.device.findRoute(ctx, id); err != nil {
		id.close()
		return nil, err
	}
	return pd.connect(id, config, func(q *queuePair, param *C.struct_rdma_conn_param) error {
		if result, errno := C.rdma_connect(id.id, param); result != 0 {
			return errno
		}
		established, err := id.expect(ctx, C.RDMA_CM_EVENT_ESTABLISHED)
		q.peer = established.peer
		return err
	})
}

func (d *device) findRoute(ctx context.Context, id *identifier) error {
	if id.id.verbs != d.adapter.context {
		return fmt.Errorf("%w but %s, which is not %s", ErrNoRoute, nameOf(id.id.verbs), d.attributes.Name)
	}
	if result, errno := C.rdma_resolve_route(id.id, resolveMilliseconds); result != 0 {
		return fmt.Errorf("%w: %w", ErrNoRoute, errno)
	}
	_, err := id.expect(ctx, C.RDMA_CM_EVENT_ROUTE_RESOLVED)
	return err
}

// connect makes a queue pair on id, and has handshake connect it. If that fails, id is closed.
func (pd *domain) connect(id *identifier, config *verbs.QPConfig, handshake func(*queuePair, *C.struct_rdma_conn_param) error,
) (verbs.QueuePair, error) {
	q, err := pd.newQueuePair(id, config)
	if err != nil {
		id.close()
		return nil, err
	}
	q.mayRead = config.OutboundReads > 0
	// With no retry when the peer has no Receive, every kind of link fails alike, and at once.
	param := C.struct_rdma_conn_param{
		responder_resources: C.uint8_t(config.InboundReads), initiator_depth: C.uint8_t(config.OutboundReads),
		retry_count: transportRetries, rnr_retry_count: 0,
		private_data: C.CBytes(config.PrivateData), private_data_len: C.uint8_t(len(config.PrivateData)),
	}
	defer C.free(param.private_data)
	if err = q.PostReceive(config.Receives); err == nil {
		err = handshake(q, &param)
	}
	if err != nil {
		_ = q.destroy() // The first error is the one to report.
		return nil, err
	}
	q.running.Go(q.watch)
	return q, nil
}
