package nfsrdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

var nullVersion4 = rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version}

// mountVersion4 needs only the port of NFS. It tries each address of host in turn, or all RemotePorts at once.
func (m *mounter) mountVersion4(ctx context.Context, host, target string) (*nfs.Client, *Error) {
	o := &m.options
	try := func(ip netip.Addr) (*nfs.Client, *Error) {
		r := &pathResolver{mounter: m, ip: ip, address: netip.AddrPortFrom(ip, m.env.port(o, 0))}
		return r.connectVersion4(ctx, target)
	}
	if len(o.RemotePorts) > 0 {
		named, _ := m.env.resolve(ctx, host, o.IPv6) // RemotePorts are enough without them.
		at := slices.IndexFunc(o.RemotePorts, func(ip netip.Addr) bool { return slices.Contains(named, ip) })
		return try(o.RemotePorts[max(at, 0)])
	}
	return eachAddress(ctx, m.env, host, o.IPv6, try)
}

func (r *pathResolver) connectVersion4(ctx context.Context, target string) (_ *nfs.Client, failed *Error) {
	o := &r.options
	config := o.ClientConfig()
	if config.Version == "" {
		config.Version = nfs.Version4
	}
	check := &serverCheck{credential: config.Credential}
	if len(o.RemotePorts) > 1 {
		check.askFirst(ctx, r.env, r.address, *o)
	}
	config.Callbacks = new(nfs.Callbacks)
	dialing := *o
	dialing.Backchannel = config.Callbacks.Backchannel()
	if r.transport, failed = r.env.connect(ctx, r.address, nullVersion4, &dialing, check.admit); failed != nil {
		if status, refused := errors.AsType[nfs4.Status](failed); refused {
			failed.Stage, failed.Err, failed.Hint = StageNFS, nfs.Status(status), version4Hint(nfs.Status(status), o)
		} else if refusedProgram(failed) {
			failed.Hint = "check port=, and that the server has version 4 turned on for this transport, or try vers=3"
		}
		return nil, failed
	}
	config.Slots, config.OnClose = creditsInAll(r.transport), r.release
	client, err := r.newVersion4Client(ctx, target, config)
	if err != nil {
		_ = r.transport.Close()
		return nil, failure(StageNFS, r.address, err, version4Hint(err, o))
	}
	return client, nil
}

// creditsInAll returns the calls that t can have in flight on all its connections, or 0 if it has no such limit.
func creditsInAll(t rpc.Transport) int {
	stats, _ := StatsOf(t)
	return stats.Credits * stats.Connections
}

func (r *pathResolver) newVersion4Client(ctx context.Context, target string, config nfs.Config) (*nfs.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, r.env.stageLimit)
	defer cancel()
	r.target, r.export = target, target
	if r.descend {
		config.Dir = strings.TrimSuffix(target, "/")
		client, err := nfs.NewClient(ctx, r.transport, nfs.Handle{}, config)
		if !r.mayTryNone(err) {
			return client, err
		}
	}
	root, err := r.findExport(ctx, config)
	if err != nil {
		return nil, err
	}
	if r.descend {
		config.Dir, _ = mountd.Below(r.export, r.target)
	}
	if r.anonymous {
		config.Credential = rpc.Credential{}
	}
	return nfs.NewClient(ctx, r.transport, root, config)
}

// mayTryNone reports whether err refuses AUTH_SYS, and the options leave the choice to the export.
func (r *pathResolver) mayTryNone(err error) bool {
	return r.options.Security == "" && errors.Is(err, nfs.Status(nfs4.ErrWrongSec))
}

// lookUp changes to AUTH_NONE at an export that wants it. The directories above may refuse that flavor.
func (r *pathResolver) lookUp(ctx context.Context, handles nfs.Handles, name nfs.Name) (nfs.Node, error) {
	if !r.anonymous {
		node, err := handles.Lookup(ctx, name)
		if r.anonymous = r.mounted == nil && r.mayTryNone(err); !r.anonymous {
			return node, err
		}
	}
	return handles.Lookup(nfs.WithCredential(ctx, rpc.Credential{}), name)
}

// findExport follows the target from the server's root. Version 4 has no list of exports, so it takes for the export the
// last directory on the way at which another file system begins.
func (r *pathResolver) findExport(ctx context.Context, config nfs.Config) (export nfs.Handle, _ error) {
	client, err := nfs.NewClient(ctx, borrowedTransport{r.transport}, nfs.Handle{},
		nfs.Config{Version: config.Version, Credential: config.Credential, Slots: 1})
	if err != nil {
		return export, err
	}
	defer client.Close()
	handles := client.Handles()
	top, err := handles.Getattr(ctx, handles.Root())
	for result := newTarget; err == nil && result == newTarget; {
		fsid := top.FSID
		r.export, export, r.anonymous = "/", handles.Root(), false
		result, _, err = r.lookUpNames(ctx, handles, "/", func(at string, dir nfs.Node) {
			if dir.Attr.FSID != fsid {
				r.export, export, fsid = at, dir.Handle, dir.Attr.FSID
			}
		})
	}
	r.target = strings.TrimSuffix(r.target+"/"+r.pending, "/")
	return export, err
}

// closesExport reports whether err is a refusal that concerns a whole file system, and not one name in it.
func closesExport(err error) bool {
	status, _ := errors.AsType[nfs.Status](err)
	return status == nfs.Status(nfs4.ErrWrongSec) || status == nfs.Status(nfs4.ErrMoved) || status == nfs.Status(nfs4.ErrPerm)
}

// A serverCheck admits only connections to one server, since a session exists on only one.
type serverCheck struct {
	credential rpc.Credential
	// first is the identity of the server that answered first.
	first atomic.Pointer[string]
}

func (s *serverCheck) admit(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)) error {
	server, err := nfs4client.Identify(ctx, roundTrip, s.credential)
	if err != nil {
		return err
	}
	if s.first.CompareAndSwap(nil, &server); server != *s.first.Load() {
		return fmt.Errorf("it is another server: %.200s, not %.200s", server, *s.first.Load())
	}
	return nil
}

// askFirst gives the server at address a head start, so that a race does not decide which server is mounted.
func (s *serverCheck) askFirst(ctx context.Context, e *environment, address netip.AddrPort, o Options) {
	ctx, cancel := context.WithTimeout(ctx, e.optionalLimit)
	defer cancel()
	if at := slices.Index(o.RemotePorts, address.Addr()); len(o.LocalPorts) > 0 {
		o.LocalPorts = []netip.Addr{o.LocalPorts[at%len(o.LocalPorts)]}
	}
	o.RemotePorts, o.Connections, o.Logger, o.Backchannel = nil, 1, nil, rpc.Backchannel{}
	if t, failed := e.connect(ctx, address, nullVersion4, &o, nil); failed == nil {
		_ = s.admit(ctx, t.RoundTrip) // A failure shows when the address is dialled with the others.
		_ = t.Close()
	}
}
