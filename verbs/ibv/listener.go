//go:build ibverbs && linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	backlog       = 128
	acceptTimeout = 10 * time.Second
)

type listener struct {
	device  *device
	id      *identifier
	address string
	open    context.Context
	cancel  context.CancelFunc
	waiting sync.Mutex // Held by Next, since a source has one waiter at a time.
	lifetime
}

func (d *device) Listen(address string) (verbs.Listener, error) {
	local, err := parseAddress(context.Background(), address)
	if err != nil {
		return nil, err
	}
	id, err := newIdentifier()
	if err != nil {
		return nil, err
	}
	result, errno := C.rdma_bind_addr(id.id, toSockaddr(local))
	switch {
	case result != 0:
		err = errno
	case id.id.verbs != nil && id.id.verbs != d.adapter.context:
		err = fmt.Errorf("the address belongs to %s, not to %s", nameOf(id.id.verbs), d.attributes.Name)
	default:
		if result, errno = C.rdma_listen(id.id, backlog); result != 0 {
			err = errno
		} else {
			err = d.adopt()
		}
	}
	if err != nil {
		id.close()
		return nil, fmt.Errorf("ibv: listen on %s: %w", address, err)
	}
	l := &listener{device: d, id: id, address: fromSockaddr(C.shim_local_addr(id.id)).String()}
	l.open, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

func (l *listener) Addr() string { return l.address }

func (l *listener) Next() (verbs.ConnRequest, error) {
	l.waiting.Lock()
	defer l.waiting.Unlock()
	for l.open.Err() == nil {
		e, err := l.id.next(l.open)
		switch {
		case l.open.Err() != nil && err != nil:
		case err != nil:
			return nil, err
		case e.kind == C.RDMA_CM_EVENT_DEVICE_REMOVAL:
			return nil, fmt.Errorf("%w: %w", net.ErrClosed, verbs.ErrDeviceRemoved)
		case e.kind == C.RDMA_CM_EVENT_CONNECT_REQUEST:
			if request := l.take(e); request != nil {
				return request, nil
			}
		}
	}
	return nil, net.ErrClosed
}

// take moves a request to an event channel of its own, or else rejects it. A listener on a wildcard address also gets
// the requests of other adapters.
func (l *listener) take(e event) *connRequest {
	if e.id.verbs == l.device.adapter.context {
		if own, err := newChannel(); err == nil {
			if C.rdma_migrate_id(e.id, own.channel) == 0 {
				own.id = e.id
				return &connRequest{device: l.device, id: own, peer: e.peer}
			}
			own.close()
		}
	}
	C.rdma_reject(e.id, nil, 0)
	C.rdma_destroy_id(e.id)
	return nil
}

func (l *listener) Close() error {
	l.cancel()
	l.waiting.Lock()
	defer l.waiting.Unlock()
	return l.end("listener", func() error {
		l.id.close()
		l.device.disown()
		return nil
	})
}

type connRequest struct {
	device *device
	id     *identifier
	peer   verbs.Peer
}

func (r *connRequest) Peer() verbs.Peer { return r.peer }

func (r *connRequest) Accept(pd verbs.ProtectionDomain, config verbs.QPConfig) (verbs.QueuePair, error) {
	own, ok := pd.(*domain)
	err := config.Check(r.device.attributes)
	if !ok || own.device != r.device {
		err = fmt.Errorf("accept in another device's protection domain: %w", verbs.ErrInvalidRequest)
	}
	if err != nil {
		_ = r.Reject() // The first error is the one to report.
		return nil, fmt.Errorf("ibv: %w", err)
	}
	config.OutboundReads = min(config.OutboundReads, r.peer.InboundReads)
	return own.connect(r.id, &config, func(q *queuePair, param *C.struct_rdma_conn_param) error {
		q.peer = r.peer
		if result, errno := C.rdma_accept(r.id.id, param); result != 0 {
			return fmt.Errorf("accept: %w", errno)
		}
		ctx, cancel := context.WithTimeout(context.Background(), acceptTimeout)
		defer cancel()
		_, err := r.id.expect(ctx, C.RDMA_CM_EVENT_ESTABLISHED)
		return err
	})
}

func (r *connRequest) Reject() error {
	defer r.id.close()
	if result, errno := C.rdma_reject(r.id.id, nil, 0); result != 0 {
		return fmt.Errorf("ibv: reject: %w", errno)
	}
	return nil
}
