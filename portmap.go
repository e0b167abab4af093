package nfsrdma

import (
	"context"
	"errors"
	"net/netip"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/portmap"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// askPortmap returns the TCP port of a program on the server at ip, or 0 and the reason.
func (e *environment) askPortmap(ctx context.Context, ip netip.Addr, program, version uint32) (uint16, *Error) {
	ctx, cancel := context.WithTimeout(ctx, e.optionalLimit)
	defer cancel()
	address := netip.AddrPortFrom(ip, e.portmapPort)
	port, err := registeredPort(ctx, address, program, version)
	if err == nil && port == 0 {
		err = errors.New("version 3 over TCP is not registered")
	}
	if err != nil {
		return 0, &Error{Stage: StagePortmap, Subject: address.String(), Err: err}
	}
	return port, nil
}

func registeredPort(ctx context.Context, address netip.AddrPort, program, version uint32) (uint16, error) {
	t, err := tcprpc.Dial(ctx, address.String(), tcprpc.Config{})
	if err != nil {
		return 0, err
	}
	defer t.Close()
	if address.Addr().Is6() {
		var result portmap.GetaddrRes
		err = exchange{
			procedure: rpc.Procedure{Program: portmap.Program, Version: portmap.VersionRpcbind, Number: portmap.ProcGetaddr},
			arguments: portmap.Binding{Program: program, Version: version, NetID: portmap.NetIDTCP6},
			results:   &result,
		}.run(ctx, t)
		return result.Port, err
	}
	var result portmap.GetportRes
	err = exchange{
		procedure: rpc.Procedure{Program: portmap.Program, Version: portmap.Version, Number: portmap.ProcGetport},
		arguments: portmap.Mapping{Program: program, Version: version, Protocol: portmap.ProtocolTCP},
		results:   &result,
	}.run(ctx, t)
	return result.Port, err
}
