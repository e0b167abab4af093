package nfsrdma

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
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

// connect makes a transport to one address, and checks that the program answers null, its NULL procedure.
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
		if err = plaincall.Null(ctx, null.Program, null.Version, t.RoundTrip); err == nil {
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
		Credits: o.Credits, Inline: o.Inline, Connections: o.Connections, RemoteInvalidation: o.RemoteInvalidation,
		Timeout: o.Timeout, Soft: o.Soft, Retransmits: o.retransmits(), Logger: o.Logger,
	})
	if err != nil {
		_ = a.close()
		return nil, failure(StageConnect, address, err, a.connectHint(err))
	}
	return &rdmaTransport{t, a}, nil
}

// An rdmaTransport closes its adapter when it is closed.
type rdmaTransport struct {
	*xprt.Transport
	adapter adapter
}

func (t *rdmaTransport) Close() error { return errors.Join(t.Transport.Close(), t.adapter.close()) }

// dialMountd connects to MOUNT at mountport=, or else at the port that portmap gives or the usual one.
// A mountport= that is meant for UDP is tried first, and then the others.
func (e *environment) dialMountd(ctx context.Context, ip netip.Addr, o *Options) (*mountd.Client, *Error) {
	config := mountd.Config{
		SourcePort: sourcePorts[o.ReservedPort], Credential: o.Identity().Credential(),
		Timeout: e.stageLimit, ListTimeout: e.optionalLimit, UnmountTimeout: e.unmountLimit,
	}
	dialFirst := func(hint string, ports ...uint16) (_ *mountd.Client, first *Error) {
		for _, port := range ports {
			address := netip.AddrPortFrom(ip, port)
			c, err := mountd.Dial(ctx, address, config)
			if err == nil {
				return c, nil
			}
			first = cmp.Or(first, failure(StageMount, address, err, hint))
		}
		return nil, first
	}
	if o.MountPort != 0 {
		c, failed := dialFirst("check mountport=, and that the server's MOUNT service is running", uint16(o.MountPort))
		if failed == nil || !o.mountPortIsUDP {
			return c, failed
		}
	}
	const hint = "check that the server is up and serves NFS version 3, or give its MOUNT port with mountport="
	port, failed := e.askPortmap(ctx, ip, mount3.Program, mount3.Version)
	if failed != nil {
		return dialFirst(failed.Error()+"; "+hint, e.mountPort)
	}
	return dialFirst(hint, slices.Compact([]uint16{port, e.mountPort})...)
}

// An environment holds the resolver, the usual ports, the adapters and the time limits that mounting uses.
// Tests make their own, so that they reach only servers that they started.
type environment struct {
	lookup                                    func(ctx context.Context, host string) ([]net.IPAddr, error)
	portmapPort, mountPort, tcpPort, rdmaPort uint16
	hardware                                  hardware

	// optionalLimit bounds a call that mounting can do without, connectLimit the connecting to NFS, unmountLimit
	// UMNT, and stageLimit every other stage.
	optionalLimit, stageLimit, connectLimit, unmountLimit time.Duration
}

func standardEnvironment() *environment {
	return &environment{
		lookup:      net.DefaultResolver.LookupIPAddr,
		portmapPort: portmap.Port, mountPort: 20048, tcpPort: 2049, rdmaPort: 20049,
		hardware: hardware{installed: ibv.Installed, route: ibv.Route, open: ibv.Open},

		optionalLimit: 2 * time.Second,
		stageLimit:    5 * time.Second,
		connectLimit:  7 * time.Second, // The RDMA handshake times out sooner, because its error says more.
		unmountLimit:  200 * time.Millisecond,
	}
}
