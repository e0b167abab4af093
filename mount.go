package nfsrdma

import (
	"cmp"
	"context"
	"net/netip"
	"path"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// Mount returns a client whose root is the directory that source names, as [ParseSource] reads it.
// That may be an export or any directory below one. A symbolic link in the source's path means what it does on the
// server, so it may lead into another export. The context bounds only the mounting.
func Mount(ctx context.Context, source string, options Options) (*nfs.Client, error) {
	m := mounter{env: standardEnvironment(), options: options, descend: true}
	client, _, err := m.mount(ctx, source)
	return client, err
}

// MountExport is like [Mount], but the client's root is the export that holds the source's path. rest is the path
// below that root, or "." if they are the same. It keeps a trailing slash, and need not exist or be a directory.
//
// Symbolic links on the way are followed as by Mount, but one at the end only if a slash comes after it. If the way
// leads through a directory that the user may not search, the root is the first directory behind that one.
func MountExport(ctx context.Context, source string, options Options) (client *nfs.Client, rest string, err error) {
	m := mounter{env: standardEnvironment(), options: options}
	return m.mount(ctx, source)
}

// A mounter runs the stages of one mount.
type mounter struct {
	env     *environment
	options Options
	descend bool // Whether the client's root is the target rather than its export.

	followLast bool   // Whether a symbolic link at the end of the source's path is followed.
	target     string // The source's path, clean, and in the end with its links resolved.
	export     string // The export that the last attempt found.
}

func (m *mounter) mount(ctx context.Context, text string) (client *nfs.Client, rest string, err error) {
	source, err := ParseSource(text)
	if err != nil {
		return nil, "", err
	}
	o := &m.options
	if err := cmp.Or(o.apply(source.Options), o.validate()); err != nil {
		return nil, "", err
	}
	if err := m.env.hardware.check(o); err != nil {
		return nil, "", err
	}
	slash := strings.HasSuffix(source.Path, "/") || strings.HasSuffix(source.Path, "/.")
	m.followLast = m.descend || slash
	client, failed := eachAddress(ctx, m.env, cmp.Or(o.Host, source.Host), o.IPv6,
		func(ip netip.Addr) (*nfs.Client, *Error) { return m.mountFrom(ctx, ip, path.Clean(source.Path)) })
	if failed != nil {
		return nil, "", failed
	}
	rest, _ = below(m.export, m.target)
	if rest != "" && slash {
		rest += "/"
	}
	return client, cmp.Or(rest, "."), nil
}

// mountFrom mounts target from one address of the server.
func (m *mounter) mountFrom(ctx context.Context, ip netip.Addr, target string) (client *nfs.Client, failed *Error) {
	m.target = target
	r := &pathResolver{mounter: m, ip: ip}
	if r.grant, failed = m.obtain(ctx, ip, m.holderOf(target)); failed != nil {
		return nil, failed
	}
	defer func() {
		if failed != nil {
			r.grant.release()
		}
	}()
	if _, _, failed = m.settings(r.grant); failed != nil { // An export that cannot be used needs no connection.
		return nil, failed
	}
	r.address = netip.AddrPortFrom(ip, m.nfsPort(ctx, ip))
	program := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}
	if r.transport, failed = m.env.connect(ctx, r.address, program, &m.options); failed != nil {
		return nil, failed
	}
	if failed = r.resolve(ctx); failed == nil {
		client, failed = m.newClient(ctx, r.transport, r.address, r.grant)
	}
	if failed != nil {
		_ = r.transport.Close()
	}
	m.export = r.grant.dir
	return client, failed
}

// A mountCall asks MOUNT for a directory.
type mountCall func(context.Context, *mountd) (*grant, *Error)

// holderOf asks for a directory that holds within. If that is to be the client's root, it asks for within itself first.
func (m *mounter) holderOf(within string) mountCall {
	return func(ctx context.Context, server *mountd) (*grant, *Error) {
		return server.mountHolder(ctx, within, m.descend)
	}
}

// obtain makes call to the first address of MOUNT at which it succeeds.
func (m *mounter) obtain(ctx context.Context, ip netip.Addr, call mountCall) (*grant, *Error) {
	host := cmp.Or(m.options.MountHost, ip.String())
	return eachAddress(ctx, m.env, host, false, func(ip netip.Addr) (*grant, *Error) {
		server, err := m.env.dialMountd(ctx, ip, &m.options)
		if err != nil {
			return nil, err
		}
		defer server.transport.Close()
		return call(ctx, server)
	})
}

// newClient makes the client, which closes t and releases g when it closes.
func (m *mounter) newClient(ctx context.Context, t rpc.Transport, at netip.AddrPort, g *grant) (*nfs.Client, *Error) {
	root, config, failed := m.settings(g)
	if failed != nil {
		return nil, failed
	}
	ctx, cancel := context.WithTimeout(ctx, m.env.stageLimit)
	defer cancel()
	client, err := nfs.NewClient(ctx, t, root, config)
	if err != nil {
		return nil, failure(StageNFS, at, err, firstCallHint(err))
	}
	return client, nil
}

// settings returns the root handle and the configuration of a client of g.
func (m *mounter) settings(g *grant) (root nfs.Handle, config nfs.Config, _ *Error) {
	root, err := nfs.NewHandle(g.Handle)
	if err != nil {
		return root, config, failure(StageMount, g.server.address, err, hintMountLog)
	}
	if config, err = m.clientConfig(g); err != nil {
		const hint = "mount with sec=sys, and allow that on the export"
		return root, config, failure(StageMount, g.server.address, err, hint)
	}
	return root, config, nil
}

// ClientConfig returns the settings that [Mount] takes from o for its client. It is for a program that has a root
// handle already, and calls [Dial] and [nfs.NewClient] itself.
func (o *Options) ClientConfig() nfs.Config {
	config := nfs.Config{
		ReadSize: transferSize(o.ReadSize), WriteSize: transferSize(o.WriteSize), ReadOnly: o.ReadOnly, Sync: o.Sync,
	}
	if o.Security != SecurityNone {
		config.Credential = o.Identity().Credential()
	}
	return config
}

func (m *mounter) clientConfig(g *grant) (config nfs.Config, err error) {
	o := &m.options
	config = o.ClientConfig()
	config.OnClose = func() error { g.release(); return nil }
	if m.descend {
		config.Dir, _ = below(g.dir, m.target)
	}
	config.Credential, err = chooseCredential(o.Security, g.server.credential, g.Flavors)
	return config, err
}

// nfsPort asks portmap only about TCP, because Linux does not register its RDMA port.
func (m *mounter) nfsPort(ctx context.Context, ip netip.Addr) uint16 {
	o := &m.options
	var registered uint16
	if o.Proto == TCP && o.Port == 0 && o.MountPort == 0 {
		registered, _ = m.env.askPortmap(ctx, ip, nfs3.Program, nfs3.Version) // Without it the usual port is tried.
	}
	return m.env.port(o, registered)
}
