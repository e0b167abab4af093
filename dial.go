package nfsrdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// maxConnectTime bounds the connecting however many paths there are to try.
const maxConnectTime = time.Minute

// Dial connects to any ONC RPC program on host, which is a name or an IP address, and checks that it answers NULL.
// It asks neither portmap nor MOUNT: the port is that of the options, or else 20049 for RDMA and 2049 for TCP.
// With [Options.RemotePorts] it succeeds if any of them answers. The context bounds only the connecting.
// The transport is an [rpc.PathReporter] and an [rpc.ActivityReporter].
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
	closeTrace, err := o.openTrace()
	if err != nil {
		return nil, err
	}
	t, err := e.dialHost(ctx, host, null, o)
	switch {
	case closeTrace == nil:
	case err != nil:
		closeTrace()
	default:
		t = afterClose(t, closeTrace)
	}
	return t, err
}

func (e *environment) dialHost(ctx context.Context, host string, null rpc.Procedure, o *Options) (rpc.Transport, error) {
	host = cmp.Or(o.Host, strings.Trim(host, "[]"))
	if err := e.prepareAddresses(ctx, host, o); err != nil {
		return nil, err
	}
	connect := func(ip netip.Addr) (rpc.Transport, *Error) {
		return e.connect(ctx, netip.AddrPortFrom(ip, e.port(o, 0)), null, o, nil)
	}
	var t rpc.Transport
	var failed *Error
	if len(o.RemotePorts) > 0 {
		t, failed = connect(o.RemotePorts[0])
	} else {
		t, failed = eachAddress(ctx, e, host, o.IPv6, connect)
	}
	if failed != nil {
		return nil, failed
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

// connect makes a transport to address, or to that port of all the options' RemotePorts, and checks that the program
// answers null, its NULL procedure. admit, which may be nil, is used only with several paths.
func (e *environment) connect(
	ctx context.Context, address netip.AddrPort, null rpc.Procedure, o *Options, admit redial.AdmitFunc,
) (rpc.Transport, *Error) {
	paths, connections, failed := o.paths(address)
	if failed != nil {
		return nil, failed
	}
	if len(paths) == 1 {
		admit = nil
	}
	limit := e.connectLimit
	if o.Proto != TCP && e.hardware.mayUseAdapter(o) {
		limit = e.adapterLimit
	}
	ctx, cancel := context.WithTimeout(ctx, min(limit+redial.FirstDialTime(len(paths), connections), maxConnectTime))
	defer cancel()

	if o.Proto == TCP {
		t, err := tcprpc.DialPaths(ctx, paths, tcprpc.Config{
			SourcePort: sourcePorts[o.ReservedPort], Null: null, Connections: connections, Admit: admit, Backchannel: o.Backchannel,
			Timeout: o.Timeout, Soft: o.Soft, Retransmits: o.retransmits(), Logger: o.Logger, Trace: o.Trace,
		})
		if err != nil {
			return nil, connectFailure(paths, err, func(_ netip.Addr, err error) string { return tcpHint(err) })
		}
		return t, nil
	}
	r := e.hardware.newRouter(o)
	t, err := xprt.DialPaths(ctx, paths, xprt.Config{
		Device: o.Device, Router: cmp.Or[verbs.Router](o.Router, r), Registration: r.openRegistration,
		Program: null.Program, Version: null.Version, Admit: admit, Backchannel: o.Backchannel,
		Credits: o.Credits, Inline: o.Inline, Connections: connections, RemoteInvalidation: o.RemoteInvalidation,
		Timeout: o.Timeout, Soft: o.Soft, Retransmits: o.retransmits(), Logger: o.Logger, Trace: o.Trace,
	})
	if err != nil {
		return nil, connectFailure(paths, err, r.connectHint)
	}
	return t, nil
}

// connectFailure explains why none of paths could be connected, by the failure of one of them.
func connectFailure(paths []rpc.Path, err error, hint func(server netip.Addr, err error) string) *Error {
	path := paths[0]
	if one, ok := errors.AsType[*redial.PathError](err); ok {
		path, err = one.Path, one.Err
	}
	if failed, ok := errors.AsType[*Error](err); ok {
		return failed
	}
	address := netip.MustParseAddrPort(path.Server)
	failed := failure(StageConnect, address, err, hint(address.Addr(), err))
	if refused, ok := errors.AsType[exportRefusal](err); ok {
		failed = failure(StageNFS, address, refused, firstCallHint(refused))
	}
	if failed.Subject = path.String(); len(paths) > 1 {
		failed.Subject += fmt.Sprintf(" (none of the %d paths works)", len(paths))
	}
	return failed
}

var sourcePorts = map[ReservedPort]tcprpc.SourcePort{
	ReservedPortIfPermitted: tcprpc.PreferReserved,
	ReservedPortAlways:      tcprpc.RequireReserved,
	ReservedPortNever:       tcprpc.AnyPort,
}

// dialMountd connects to MOUNT at mountport=, or else at the port that portmap gives or the usual one.
// A mountport= that is meant for UDP is tried first, and then the others.
func (e *environment) dialMountd(ctx context.Context, ip netip.Addr, o *Options) (*mountd.Client, *Error) {
	config := mountd.Config{
		SourcePort: sourcePorts[o.ReservedPort], Credential: o.Identity().Credential(),
		Timeout: e.stageLimit, ListTimeout: e.optionalLimit, UnmountTimeout: e.unmountLimit, Trace: o.Trace,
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
	port, failed := e.askPortmap(ctx, ip, mount3.Program, mount3.Version, o)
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

	// optionalLimit bounds a call that mounting can do without, connectLimit the connecting to NFS, adapterLimit the
	// same through an adapter, unmountLimit UMNT, and stageLimit every other stage.
	optionalLimit, stageLimit, connectLimit, adapterLimit, unmountLimit time.Duration
}

func standardEnvironment() *environment {
	return &environment{
		lookup:      net.DefaultResolver.LookupIPAddr,
		portmapPort: portmap.Port, mountPort: 20048, tcpPort: 2049, rdmaPort: 20049,
		hardware: hardware{installed: ibv.Installed, route: ibv.RouteFrom, open: ibv.Open},

		optionalLimit: 2 * time.Second,
		stageLimit:    5 * time.Second,
		connectLimit:  7 * time.Second,
		adapterLimit:  12 * time.Second, // An adapter's handshake may need 10 s, and the first call follows it.
		unmountLimit:  200 * time.Millisecond,
	}
}
