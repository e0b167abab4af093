package hca

import (
	"fmt"
	"net"
	"sync"

	"github.com/nfsrdma/nfsrdma/verbs"
)

type listener struct {
	device   *Device
	address  string
	stop     func()
	requests chan *connRequest // Unbuffered, so that Close strands none.
	closed   chan struct{}
	closing  sync.Once
}

// Listen implements [verbs.Device].
func (d *Device) Listen(address string) (verbs.Listener, error) {
	if err := d.addChild(); err != nil {
		return nil, err
	}
	l := &listener{device: d, requests: make(chan *connRequest), closed: make(chan struct{})}
	var err error
	if l.address, l.stop, err = d.medium.listen(l, address); err != nil {
		d.removeChild(0)
		return nil, err
	}
	return l, nil
}

func (l *listener) Addr() string { return l.address }

func (l *listener) Next() (verbs.ConnRequest, error) {
	l.device.mayBlock()
	select {
	case request := <-l.requests:
		return request, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-l.device.removed:
		return nil, l.device.present()
	}
}

func (l *listener) Close() error {
	l.device.mayBlock()
	l.closing.Do(func() {
		close(l.closed)
		l.stop()
		l.device.removeChild(0)
	})
	return nil
}

// A connRequest is a dialer that waits. Its medium supplies the two answers.
type connRequest struct {
	device *Device
	peer   verbs.Peer
	accept func(*queuePair, *verbs.QPConfig) error
	reject func()
}

func (r *connRequest) Peer() verbs.Peer { return r.peer }

func (r *connRequest) Accept(pd verbs.ProtectionDomain, config verbs.QPConfig) (verbs.QueuePair, error) {
	own, ok := pd.(*domain)
	if !ok || own.device != r.device {
		r.reject()
		return nil, fmt.Errorf("hca: accept in another device's protection domain: %w", verbs.ErrInvalidRequest)
	}
	q, err := own.connect(&config, func(q *queuePair) error { return r.accept(q, &config) })
	if err != nil {
		r.reject()
	}
	return q, err
}

func (r *connRequest) Reject() error {
	r.device.mayBlock()
	r.reject()
	return nil
}
