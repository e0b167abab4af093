package nfsrdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/transport/redial"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// mountVersion4 needs only the port of NFS. It tries each address of host in turn, or all RemotePorts at once.
func (m *mounter) mountVersion4(ctx context.Context, host, target string) (*nfs.Client, *Error) {
	o := &m.options
	try := func(ip netip.Addr) (*nfs.Client, *Error) {
		r := &pathResolver{mounter: m, ip: ip, address: netip.AddrPortFrom(ip, m.env.port(o, 0))}
		return r.connectVersion4(ctx, target)
	}
	if len(o.RemotePorts) > 0 {
		return try(o.RemotePorts[0])
	}
	return eachAddress(ctx, m.env, host, o.IPv6, try)
}

func (r *pathResolver) connectVersion4(ctx context.Context, target string) (_ *nfs.Client, failed *Error) {
	o := &r.options
	config := o.ClientConfig()
	if config.Version == "" {
		config.Version = nfs.Version4
	}
	null := rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version}
	if r.transport, failed = r.env.connect(ctx, r.address, null, o, sameServer(config.Credential)); failed != nil {
		return nil, failed
	}
	config.Slots = creditsInAll(r.transport)
	client, err := r.newVersion4Client(ctx, target, config)
	if o.Security == "" && errors.Is(err, nfs.Status(nfs4.ErrWrongSec)) {
		config.Credential = rpc.Credential{}
		client, err = r.newVersion4Client(ctx, target, config)
	}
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

func (r *pathResolver) newVersion4Client(ctx context.Context, target string, config nfs.Config) (_ *nfs.Client, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.env.stageLimit)
	defer cancel()
	r.target, r.export, r.pending, r.links = target, target, "", 0
	var root nfs.Handle
	if r.descend {
		config.Dir = strings.TrimSuffix(target, "/")
	} else if root, err = r.findExport(ctx, config); err != nil {
		return nil, err
	}
	return nfs.NewClient(ctx, r.transport, root, config)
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
		r.export, export = "/", handles.Root()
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

// sameServer returns a check that a connection leads to the server which answered first, since a session exists on only one.
func sameServer(credential rpc.Credential) redial.AdmitFunc {
	var first atomic.Pointer[string]
	return func(ctx context.Context, roundTrip func(context.Context, *rpc.Call) (rpc.Result, error)) error {
		server, err := nfs4client.Identify(ctx, roundTrip, credential)
		if err != nil {
			return err
		}
		if first.CompareAndSwap(nil, &server); server != *first.Load() {
			return fmt.Errorf("it is another server: %.200s, not %.200s", server, *first.Load())
		}
		return nil
	}
}
