package nfsrdma

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
)

// An Export is a directory that a server offers.
type Export struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Path string
	// Clients are the hosts, networks and groups that may mount it, in the server's own notation. None means everyone.
	Clients []string
}

// Exports asks the MOUNT service of host, which is a name or an IP address, for its list of exports, as showmount -e
// does. A server that has only version 4 has no such service.
func Exports(ctx context.Context, host string, options Options) ([]Export, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	closeTrace, err := options.openTrace()
	if err != nil {
		return nil, err
	}
	if closeTrace != nil {
		defer closeTrace()
	}
	env, host := standardEnvironment(), cmp.Or(options.MountHost, options.Host, strings.Trim(host, "[]"))
	exports, failed := eachAddress(ctx, env, host, options.IPv6, func(ip netip.Addr) (exports []Export, _ *Error) {
		c, failed := env.dialMountd(ctx, ip, &options)
		if failed != nil {
			return nil, failed
		}
		defer c.Close()
		list, err := c.List(ctx, c.Timeout)
		if err != nil {
			return nil, failure(StageMount, c.Address, err, hintMountLog)
		}
		for _, export := range list {
			exports = append(exports, Export{Path: export.Dir, Clients: export.Groups})
		}
		return exports, nil
	})
	if failed != nil {
		return nil, failed
	}
	return exports, nil
}
