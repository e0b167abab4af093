package mountd

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// LookupPort asks the portmap service at address for the TCP port of a program. With an error the port is 0.
func LookupPort(ctx context.Context, address netip.AddrPort, program, version uint32, trace rpc.TraceFunc) (uint16, error) {
	t, err := tcprpc.Dial(ctx, address.String(), tcprpc.Config{Trace: trace})
	if err != nil {
		return 0, err
	}
	defer t.Close()
	var ipv4 portmap.GetportRes
	var ipv6 portmap.GetaddrRes
	call := plaincall.Call{
		Procedure: rpc.Procedure{Program: portmap.Program, Version: portmap.Version, Number: portmap.ProcGetport},
		Args:      portmap.Mapping{Program: program, Version: version, Protocol: portmap.ProtocolTCP},
		Results:   &ipv4, MaxResults: maxResults,
	}
	if address.Addr().Is6() { // GETPORT knows only IPv4.
		call.Procedure.Version, call.Procedure.Number = portmap.VersionRpcbind, portmap.ProcGetaddr
		call.Args, call.Results = portmap.Binding{Program: program, Version: version, NetID: portmap.NetIDTCP6}, &ipv6
	}
	if err := call.Do(ctx, t.RoundTrip); err != nil {
		return 0, err
	}
	if port := cmp.Or(ipv4.Port, ipv6.Port); port != 0 {
		return port, nil
	}
	return 0, fmt.Errorf("version %d over TCP is not registered", version)
}
