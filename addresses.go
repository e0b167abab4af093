package nfsrdma

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	maxConnections = 64
	maxAddresses   = 1024
	// mountStagger is how long MOUNT at one address has to itself, before the next is asked too.
	mountStagger = 250 * time.Millisecond
)

var errTooManyAddresses = fmt.Errorf("more than %d addresses", maxAddresses)

// parseAddresses reads single addresses and inclusive ranges, joined by "~".
func parseAddresses(list string) (addresses []netip.Addr, err error) {
	for item := range strings.SplitSeq(list, "~") {
		first, last, err := parseRange(item)
		if err != nil {
			return nil, err
		}
		for address := first; address.IsValid() && !last.Less(address); address = address.Next() {
			if addresses = append(addresses, address); len(addresses) > maxAddresses {
				return nil, errTooManyAddresses
			}
		}
	}
	return addresses, checkAddresses(addresses)
}

func parseRange(item string) (first, last netip.Addr, err error) {
	from, to, isRange := strings.Cut(item, "-")
	if !isRange || strings.Contains(from, "%") && !strings.Contains(to, ":") { // A zone's name may have a dash.
		from, to = item, item
	}
	parse := func(text string) (netip.Addr, error) {
		address, err := netip.ParseAddr(strings.Trim(strings.TrimSpace(text), "[]"))
		return address.Unmap(), err
	}
	first, firstErr := parse(from)
	last, lastErr := parse(to)
	switch item = strings.TrimSpace(item); {
	case firstErr != nil || lastErr != nil:
		err = fmt.Errorf("%q is not an IP address, nor a range of two whole ones; write them as in 10.0.0.1-10.0.0.4~10.0.1.1", item)
	case first.Is4() != last.Is4():
		err = fmt.Errorf("the range %q mixes IPv4 and IPv6", item)
	case first.Zone() != last.Zone():
		err = fmt.Errorf("the range %q has two zones", item)
	case last.Less(first):
		err = fmt.Errorf("the range %q is reversed: it ends before it starts", item)
	}
	return first, last, err
}

func checkAddresses(addresses []netip.Addr) error {
	if len(addresses) > maxAddresses {
		return errTooManyAddresses
	}
	for _, address := range addresses {
		if !address.IsValid() || address.Unmap().IsUnspecified() || address.IsMulticast() {
			return fmt.Errorf("%v is not the address of one host", address)
		}
		if !sameFamily(address, addresses[0]) {
			return mixedFamilies(addresses[0], address)
		}
	}
	return nil
}

func sameFamily(a, b netip.Addr) bool { return a.Unmap().Is4() == b.Unmap().Is4() }

func mixedFamilies(a, b netip.Addr) error {
	return fmt.Errorf("IPv4 and IPv6 addresses cannot be mixed, as %v and %v are", a, b)
}

func (o *Options) validateAddresses() error {
	for name, list := range map[string][]netip.Addr{"remoteports": o.RemotePorts, "localports": o.LocalPorts} {
		if err := checkAddresses(list); err != nil {
			return optionError(name, err)
		}
		if o.IPv6 && len(list) > 0 && list[0].Unmap().Is4() {
			return optionError(name, fmt.Errorf("%v is an IPv4 address, and proto= asks for IPv6", list[0]))
		}
	}
	if len(o.RemotePorts) > 0 && len(o.LocalPorts) > 0 && !sameFamily(o.LocalPorts[0], o.RemotePorts[0]) {
		return optionError("localports", mixedFamilies(o.LocalPorts[0], o.RemotePorts[0]))
	}
	return nil
}

// prepareAddresses checks that this host has the local addresses, and for remoteports=dns fills in RemotePorts.
func (e *environment) prepareAddresses(ctx context.Context, host string, o *Options) *Error {
	o.LocalPorts = distinct(o.LocalPorts)
	ownNetwork := o.Proto != TCP && (o.Device != nil || o.Router != nil) // Its addresses need not be this host's.
	for _, local := range o.LocalPorts {
		if !ownNetwork && !hostHas(local) {
			failed := optionError("localports", fmt.Errorf("this host does not have the address %v", local))
			failed.Hint = hintLocalAddress
			return failed
		}
	}
	if o.RemotePortsDNS {
		found, failed := e.resolve(ctx, host, o.IPv6)
		if failed != nil {
			return failed
		}
		o.RemotePorts = slices.DeleteFunc(slices.Clone(found), func(remote netip.Addr) bool {
			return len(o.LocalPorts) > 0 && !sameFamily(o.LocalPorts[0], remote)
		})
		if len(o.RemotePorts) == 0 {
			return optionError("localports", mixedFamilies(o.LocalPorts[0], found[0]))
		}
		// A name server rotates its answers, and pairing with local addresses goes by their order.
		slices.SortFunc(o.RemotePorts, netip.Addr.Compare)
	}
	o.RemotePorts = distinct(o.RemotePorts[:min(len(o.RemotePorts), maxAddresses)])
	return nil
}

// distinct returns a copy of addresses without repeats.
func distinct(addresses []netip.Addr) (result []netip.Addr) {
	for _, address := range addresses {
		if address = address.Unmap(); !slices.Contains(result, address) {
			result = append(result, address)
		}
	}
	return result
}

// hostHas asks the kernel by binding, since an interface such as loopback has more addresses than it lists.
func hostHas(local netip.Addr) bool {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(local, 0)))
	if err == nil {
		_ = socket.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EINVAL)
}

// paths pairs the server's addresses with the local ones, in order, repeating the shorter list. Without RemotePorts the
// server's only address is the given one. If there are more paths than connections they start at a random one, so that
// many clients spread over all of them.
func (o *Options) paths(server netip.AddrPort) (paths []rpc.Path, connections int, _ *Error) {
	remotes, locals := o.RemotePorts, o.LocalPorts
	if len(remotes) == 0 {
		remotes = []netip.Addr{server.Addr()}
	}
	if len(locals) == 0 {
		locals = []netip.Addr{{}}
	} else if !sameFamily(locals[0], remotes[0]) {
		return nil, 0, optionError("localports", mixedFamilies(locals[0], remotes[0]))
	}
	for i := range max(len(remotes), len(locals)) {
		remote := netip.AddrPortFrom(remotes[i%len(remotes)], server.Port())
		paths = append(paths, rpc.Path{Server: remote.String(), Local: locals[i%len(locals)]})
	}
	if connections = o.Connections; connections == 0 {
		connections = min(len(paths), maxConnections)
	}
	if len(paths) > connections {
		start := rand.IntN(len(paths))
		paths = slices.Concat(paths[start:], paths[:start])
	}
	return paths, connections, nil
}

// mountAtAnyAddress asks MOUNT at the addresses of host and then at RemotePorts, each soon after the last, and returns the
// resolver of the first that gives a handle.
func (m *mounter) mountAtAnyAddress(ctx context.Context, host string) (winner *pathResolver, furthest *Error) {
	addresses, _ := m.env.resolve(ctx, host, m.options.IPv6) // RemotePorts are enough without them.
	addresses = distinct(slices.Concat(addresses, m.options.RemotePorts))
	if m.options.MountHost != "" {
		addresses = addresses[:1] // MOUNT runs at none of them.
	}
	ctx, cancel := context.WithTimeout(ctx, maxConnectTime)
	defer cancel()
	type outcome struct {
		*pathResolver
		failed *Error
	}
	outcomes, stagger := make(chan outcome), min(mountStagger, maxConnectTime/2/time.Duration(len(addresses)))
	for running := 0; running > 0 || len(addresses) > 0; {
		var next <-chan time.Time
		if len(addresses) > 0 {
			r := &pathResolver{mounter: m, ip: addresses[0]}
			addresses, running, next = addresses[1:], running+1, time.After(stagger)
			go func() { outcomes <- outcome{r, r.mountTarget(ctx)} }()
		}
		select {
		case <-next:
		case o := <-outcomes:
			switch running--; {
			case o.failed == nil && winner == nil:
				winner = o.pathResolver
				cancel()
			case o.failed == nil:
				o.mounted.Unmount()
			case furthest == nil || progress(o.failed) > progress(furthest):
				furthest = o.failed
			}
		}
		if ctx.Err() != nil {
			addresses = nil
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, furthest
}

// An exportRefusal is the answer of a server address that does not serve the export.
type exportRefusal struct{ error }

func (r exportRefusal) Error() string { return "it refuses the export's handle: " + r.error.Error() }
func (r exportRefusal) Unwrap() error { return r.error }

// knowsExport returns a check that a connection's server takes the handle that MOUNT gave.
func knowsExport(mounted *mountd.Mount, credential rpc.Credential) redial.AdmitFunc {
	root, _ := nfs3.NewHandle(mounted.Handle) // The caller has checked it.
	getattr := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version, Number: uint32(nfs3.ProcGetattr)}
	return func(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)) error {
		var result nfs3.GetattrRes
		call := plaincall.Call{
			Procedure: getattr, Credential: credential, Args: root, Results: &result, MaxResults: nfs3.ProcGetattr.MaxResult(),
		}
		if err := call.Do(ctx, roundTrip); err != nil || result.Status == nfs3.OK || result.Status == nfs3.ErrJukebox {
			return err
		}
		return exportRefusal{nfs.Status(result.Status)}
	}
}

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
func (e *environment) askPortmap(ctx context.Context, ip netip.Addr, program, version uint32, o *Options) (uint16, *Error) {
	ctx, cancel := context.WithTimeout(ctx, e.optionalLimit)
	defer cancel()
	address := netip.AddrPortFrom(ip, e.portmapPort)
	port, err := mountd.LookupPort(ctx, address, program, version, o.Trace)
	if err != nil {
		return 0, &Error{Stage: StagePortmap, Subject: address.String(), Err: err}
	}
	return port, nil
}
