package nfsrdma

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// Dial connects to any ONC RPC program on host, which is a name or an IP address, and checks that it answers NULL.
// It asks neither portmap nor MOUNT: the port is that of the options, or else 20049 for RDMA and 2049 for TCP.
// The context bounds only the connecting.
func Dial(ctx context.Context, host string, program, version uint32, options Options) (rpc.Transport, error) {
	return standardEnvironment().dial(ctx, host, rpc.Procedure{Program: program, Version: version}, &options)
}

// StatsOf returns the counters of an RDMA transport from [Dial] or from a mounted client. It reports false for TCP.
func StatsOf(t rpc.Transport) (xprt.Stats, bool) {
	if counted, ok := t.(interface{ Stats() xprt.Stats }); ok {
		return counted.Stats(), true
	}
	return xprt.Stats{}, false
}

func (e *environment) dial(ctx context.Context, host string, null rpc.Procedure, o *Options) (rpc.Transport, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	host = cmp.Or(o.Host, strings.Trim(host, "[]"))
	t, err := eachAddress(ctx, e, host, o.IPv6, func(ip netip.Addr) (rpc.Transport, *Error) {
		return e.connect(ctx, netip.AddrPortFrom(ip, e.port(o, 0)), null, o)
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// port returns the port to connect to. registered is the TCP port that portmap gave, or 0.
func (e *environment) port(o *Options, registered uint16) uint16 {
	if o.Proto == TCP {
		return cmp.Or(uint16(o.Port), registered, e.tcpPort)
	}
	return cmp.Or(uint16(o.Port), e.rdmaPort)
}

// connect makes a transport to one address, and calls null on it.
func (e *environment) connect(ctx context.Context, address netip.AddrPort, null rpc.Procedure, o *Options,
) (rpc.Transport, *Error) {
	ctx, cancel := context.WithTimeout(ctx, e.connectLimit)
	defer cancel()
	if o.Proto == TCP {
		return connectTCP(ctx, address, null, o)
	}
	return e.connectRDMA(ctx, address, null, o)
}

func connectTCP(ctx context.Context, address netip.AddrPort, null rpc.Procedure, o *Options) (rpc.Transport, *Error) {
	t, err := tcprpc.Dial(ctx, address.String(), tcprpc.Config{
		SourcePort: sourcePorts[o.ReservedPort], Connections: o.Connections,
		Timeout: o.Timeout, Soft: o.Soft, Retransmits: o.retransmits(), Logger: o.Logger,
	})
	if err == nil {
		if err = (exchange{procedure: null}).run(ctx, t); err == nil {
			return t, nil
		}
		_ = t.Close()
	}
	return nil, failure(StageConnect, address, err, tcpHint(err))
}

var sourcePorts = map[ReservedPort]tcprpc.SourcePort{
	ReservedPortIfPermitted: tcprpc.PreferReserved,
	ReservedPortAlways:      tcprpc.RequireReserved,
	ReservedPortNever:       tcprpc.AnyPort,
}

func (e *environment) connectRDMA(ctx context.Context, address netip.AddrPort, null rpc.Procedure, o *Options,
) (rpc.Transport, *Error) {
	a, failed := e.hardware.adapterFor(ctx, address.Addr(), o)
	if failed != nil {
		return nil, failed
	}
	t, err := xprt.Dial(ctx, address.String(), xprt.Config{
		Device: a.device, Registration: a.registration, Program: null.Program, Version: null.Version,
		Credits: o.Credits, Inline: o.Inline, Connections: o.Connections,
		Timeout: o.Timeout, Soft: o.Soft, Retransmits: o.retransmits(), Logger: o.Logger,
	})
	if err != nil {
		_ = a.close()
		return nil, failure(StageConnect, address, err, a.connectHint(err))
	}
	return &rdmaTransport{t, a}, nil
}

// An rdmaTransport takes its adapter with it when it closes.
type rdmaTransport struct {
	*xprt.Transport
	adapter adapter
}

func (t *rdmaTransport) Close() error { return errors.Join(t.Transport.Close(), t.adapter.close()) }
