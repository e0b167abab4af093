package nfsrdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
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
	descend bool // descend makes the client's root the target rather than its export.

	followLast bool   // followLast says that a symbolic link at the end of the source's path is followed.
	target     string // target is the source's path, cleaned. A pathResolver replaces the links in it.
	export     string // export is the directory that the last attempt mounted.
	closeTrace func() // closeTrace is nil without a trace file.
}

// release is the last thing that a client does as it closes.
func (m *mounter) release() error {
	if m.closeTrace != nil {
		m.closeTrace()
	}
	return nil
}

func (m *mounter) mount(ctx context.Context, text string) (client *nfs.Client, rest string, err error) {
	source, err := ParseSource(text)
	if err != nil {
		return nil, "", err
	}
	o := &m.options
	o.Backchannel = rpc.Backchannel{} // A client of version 4 has its own, and one of version 3 needs none.
	if err := cmp.Or(o.Apply(source.Options), o.validate()); err != nil {
		return nil, "", err
	}
	if err := m.env.hardware.check(o); err != nil {
		return nil, "", err
	}
	if m.closeTrace, err = o.openTrace(); err != nil {
		return nil, "", err
	}
	slash := strings.HasSuffix(source.Path, "/") || strings.HasSuffix(source.Path, "/.")
	m.followLast = m.descend || slash
	client, failed := m.mountFromHost(ctx, cmp.Or(o.Host, source.Host), path.Clean(source.Path))
	if failed != nil {
		_ = m.release()
		return nil, "", failed
	}
	rest, _ = mountd.Below(m.export, m.target)
	if rest != "" && slash {
		rest += "/"
	}
	return client, cmp.Or(rest, "."), nil
}

// mountFromHost mounts with the version that the options name. Without one it takes 4 only if they ask for locks on
// the server, or if 3 is not to be had.
func (m *mounter) mountFromHost(ctx context.Context, host, target string) (*nfs.Client, *Error) {
	o := &m.options
	if failed := m.env.prepareAddresses(ctx, host, o); failed != nil {
		return nil, failed
	}
	if o.Version != "" && o.Version != nfs.Version3 || o.FUSE.Locking == LockingOnServer {
		return m.mountVersion4(ctx, host, target)
	}
	client, failed3 := m.mountVersion3(ctx, host, target)
	if failed3 == nil || o.Version != "" || ctx.Err() != nil || !lacksVersion3(failed3) {
		return client, failed3
	}
	client, failed4 := m.mountVersion4(ctx, host, target)
	if failed4 != nil {
		return nil, bothFailed(ctx, failed3, failed4)
	}
	return client, nil
}

// lacksVersion3 reports whether MOUNT could not be reached, or the version was refused. A server that turns this client
// away has version 3, and a reserved port that cannot be bound says nothing about the server.
func lacksVersion3(failed *Error) bool {
	_, refusedCredential := errors.AsType[*rpc.AuthError](failed)
	return refusedProgram(failed) || failed.noMountd && !refusedCredential && !errors.Is(failed, tcprpc.ErrNoReservedPort)
}

// bothFailed returns the error of version 4 if the server speaks that, and else of version 3. Its hint tells of the other.
func bothFailed(ctx context.Context, failed3, failed4 *Error) *Error {
	failed, other := failed3, "version 4 failed too: "+failed4.Error()
	switch {
	case ctx.Err() != nil:
		return failed4
	case failed4.Stage == StageNFS:
		failed, other = failed4, "version 3 failed first: "+failed3.Error()
	case refusedProgram(failed3) && refusedProgram(failed4):
		other = "there is no version in common, since 4 is refused too"
	}
	failed.Hint = strings.TrimPrefix(failed.Hint+"; "+other, "; ")
	return failed
}

// mountVersion3 tries each address of host in turn. With RemotePorts there is one try, with any address for MOUNT.
func (m *mounter) mountVersion3(ctx context.Context, host, target string) (*nfs.Client, *Error) {
	o := &m.options
	if len(o.RemotePorts) > 0 {
		m.target = target
		r, failed := m.mountAtAnyAddress(ctx, host)
		if failed != nil {
			return nil, failed
		}
		return r.connect(ctx)
	}
	return eachAddress(ctx, m.env, host, o.IPv6, func(ip netip.Addr) (*nfs.Client, *Error) {
		m.target = target
		r := &pathResolver{mounter: m, ip: ip}
		if failed := r.mountTarget(ctx); failed != nil {
			return nil, failed
		}
		return r.connect(ctx)
	})
}

func (r *pathResolver) mountTarget(ctx context.Context) (failed *Error) {
	r.mounted, failed = r.mountExport(ctx, r.target)
	return failed
}

// connect follows mountTarget. It connects to NFS, resolves the rest of the path and makes the client.
func (r *pathResolver) connect(ctx context.Context) (client *nfs.Client, failed *Error) {
	defer func() {
		if failed != nil {
			r.mounted.Unmount()
		}
	}()
	_, config, failed := r.settings(r.mounted)
	if failed != nil { // An export that cannot be used needs no connection.
		return nil, failed
	}
	r.address = netip.AddrPortFrom(r.ip, r.nfsPort(ctx, r.ip))
	program := rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}
	r.transport, failed = r.env.connect(ctx, r.address, program, &r.options, knowsExport(r.mounted, config.Credential))
	if failed != nil {
		return nil, failed
	}
	if failed = r.resolve(ctx); failed == nil {
		client, failed = r.newClient(ctx)
	}
	if failed != nil {
		_ = r.transport.Close()
	}
	r.export = r.mounted.Dir
	return client, failed
}

// mountExport mounts a directory that holds within. If the client's root is to be the target, it tries within first.
func (r *pathResolver) mountExport(ctx context.Context, within string) (*mountd.Mount, *Error) {
	return r.askMountd(ctx, func(c *mountd.Client) (*mountd.Mount, error) {
		return c.MountExport(ctx, within, r.descend)
	})
}

// askMountd runs ask on a connection to each address of the MOUNT service in turn, until it succeeds.
func (r *pathResolver) askMountd(ctx context.Context, ask func(*mountd.Client) (*mountd.Mount, error),
) (*mountd.Mount, *Error) {
	host := cmp.Or(r.options.MountHost, r.ip.String())
	return eachAddress(ctx, r.env, host, false, func(ip netip.Addr) (*mountd.Mount, *Error) {
		c, failed := r.env.dialMountd(ctx, ip, &r.options)
		if failed != nil {
			failed.noMountd = true
			return nil, failed
		}
		defer c.Close()
		mounted, err := ask(c)
		if err != nil {
			return nil, failure(StageMount, c.Address, err, mountHint(err))
		}
		return mounted, nil
	})
}

// newClient makes the client, which closes the transport and unmounts when it is closed.
func (r *pathResolver) newClient(ctx context.Context) (*nfs.Client, *Error) {
	root, config, failed := r.settings(r.mounted)
	if failed != nil {
		return nil, failed
	}
	ctx, cancel := context.WithTimeout(ctx, r.env.stageLimit)
	defer cancel()
	client, err := nfs.NewClient(ctx, r.transport, root, config)
	if err != nil {
		return nil, failure(StageNFS, r.address, err, firstCallHint(err))
	}
	return client, nil
}

// settings returns the root handle and the configuration for a client of what was mounted.
func (m *mounter) settings(mounted *mountd.Mount) (root nfs.Handle, config nfs.Config, _ *Error) {
	server := mounted.Server
	root, err := nfs.NewHandle(mounted.Handle)
	if err != nil {
		return root, config, failure(StageMount, server.Address, err, hintMountLog)
	}
	config = m.options.ClientConfig()
	config.OnClose = func() error { mounted.Unmount(); return m.release() }
	if m.descend {
		config.Dir, _ = mountd.Below(mounted.Dir, m.target)
	}
	if config.Credential, err = chooseCredential(m.options.Security, server.Credential, mounted.Flavors); err != nil {
		return root, config, failure(StageMount, server.Address, err, "mount with sec=sys, and allow that on the export")
	}
	return root, config, nil
}

// nfsPort returns the port of NFS. It asks portmap only about TCP, because Linux does not register its RDMA port.
func (m *mounter) nfsPort(ctx context.Context, ip netip.Addr) uint16 {
	o := &m.options
	var registered uint16
	if o.Proto == TCP && o.Port == 0 && o.MountPort == 0 {
		registered, _ = m.env.askPortmap(ctx, ip, nfs3.Program, nfs3.Version, o) // Without it the usual port is tried.
	}
	return m.env.port(o, registered)
}

// chooseCredential returns sys or AUTH_NONE, whichever suits sec= and the flavors that MNT offered.
func chooseCredential(want Security, sys rpc.Credential, offered []uint32) (rpc.Credential, error) {
	// Some servers send no list. One that offers AUTH_NONE takes any credential, and ignores it.
	takesSys := len(offered) == 0 || slices.Contains(offered, uint32(rpc.FlavorSys))
	takesNone := len(offered) == 0 || slices.Contains(offered, uint32(rpc.FlavorNone))
	switch {
	case want == "" && takesSys, want == SecuritySys && (takesSys || takesNone):
		return sys, nil
	case takesNone:
		return rpc.Credential{}, nil
	}
	var names []string
	for _, flavor := range offered[:min(len(offered), maxListed)] {
		name, known := flavorNames[flavor]
		if !known {
			name = strconv.FormatUint(uint64(flavor), 10)
		}
		names = append(names, name)
	}
	return rpc.Credential{}, fmt.Errorf("the export takes only sec=%s", strings.Join(names, ":"))
}

var flavorNames = map[uint32]string{1: "sys", 6: "gss", 390003: "krb5", 390004: "krb5i", 390005: "krb5p"}
