package nfsrdma

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// exportListRoom holds some thousands of exports. A longer list counts as none.
const exportListRoom = 1 << 20

// A mountd is a connection to a server's MOUNT service.
type mountd struct {
	env        *environment
	address    netip.AddrPort
	sourcePort tcprpc.SourcePort
	credential rpc.Credential
	transport  rpc.Transport
}

// dialMountd tries mountport= alone, or else the port that portmap gives and then the usual one.
// A mountport= that is meant for UDP is only the first to be tried.
func (e *environment) dialMountd(ctx context.Context, ip netip.Addr, o *Options) (*mountd, *Error) {
	if o.MountPort != 0 {
		const hint = "check mountport=, and that the server's MOUNT service is running"
		m, err := e.dialFirstMountd(ctx, ip, o, []uint16{uint16(o.MountPort)}, hint)
		if err == nil || !o.mountPortIsUDP {
			return m, err
		}
	}
	port, err := e.askPortmap(ctx, ip, mount3.Program, mount3.Version)
	ports := slices.Compact([]uint16{port, e.mountPort})
	hint := "check that the server is up and serves NFS version 3, or give its MOUNT port with mountport="
	if err != nil {
		ports, hint = ports[1:], err.Error()+"; "+hint
	}
	return e.dialFirstMountd(ctx, ip, o, ports, hint)
}

// dialFirstMountd connects to the first of ports at which MOUNT answers, or returns the first failure with hint.
func (e *environment) dialFirstMountd(
	ctx context.Context, ip netip.Addr, o *Options, ports []uint16, hint string,
) (*mountd, *Error) {
	m := &mountd{env: e, sourcePort: sourcePorts[o.ReservedPort], credential: o.Identity().Credential()}
	var first *Error
	for _, port := range ports {
		m.address = netip.AddrPortFrom(ip, port)
		err := m.open(ctx)
		if err == nil {
			return m, nil
		}
		if first == nil {
			first = failure(StageMount, m.address, err, hint)
		}
	}
	return nil, first
}

// open connects, and checks that it is MOUNT that answers.
func (m *mountd) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.env.stageLimit)
	defer cancel()
	t, err := m.dial(ctx)
	if err != nil {
		return err
	}
	if err := m.exchange(mount3.ProcNull).run(ctx, t); err != nil {
		_ = t.Close()
		return err
	}
	m.transport = t
	return nil
}

func (m *mountd) dial(ctx context.Context) (*tcprpc.Transport, error) {
	return tcprpc.Dial(ctx, m.address.String(), tcprpc.Config{SourcePort: m.sourcePort})
}

func (m *mountd) exchange(procedure uint32) exchange {
	return exchange{
		procedure:  rpc.Procedure{Program: mount3.Program, Version: mount3.Version, Number: procedure},
		credential: m.credential,
	}
}

// exports returns the exported directories, or none if the server will not say.
func (m *mountd) exports(ctx context.Context) (dirs []string) {
	ctx, cancel := context.WithTimeout(ctx, m.env.optionalLimit)
	defer cancel()
	var list mount3.Exports
	x := m.exchange(mount3.ProcExport)
	x.results, x.room = &list, exportListRoom
	if x.run(ctx, m.transport) != nil {
		return nil
	}
	for _, export := range list {
		dirs = append(dirs, export.Dir)
	}
	return dirs
}

// mnt asks for the handle of dir. A status other than OK is a *refusal.
func (m *mountd) mnt(ctx context.Context, dir string) (mount3.MntRes, error) {
	if len(dir) > mount3.MaxPath {
		return mount3.MntRes{}, &refusal{dir, mount3.ErrNameTooLong}
	}
	var result mount3.MntRes
	x := m.exchange(mount3.ProcMnt)
	x.arguments, x.results = mount3.Path(dir), &result
	err := x.run(ctx, m.transport)
	if err == nil && result.Status != mount3.OK {
		err = &refusal{dir, result.Status}
	}
	return result, err
}

// umnt takes dir off the server's list of mounts, over a connection of its own. That list is only advisory,
// so it spends a moment at most and ignores failure.
func (m *mountd) umnt(dir string) {
	ctx, cancel := context.WithTimeout(context.Background(), m.env.unmountLimit)
	defer cancel()
	t, err := m.dial(ctx)
	if err != nil {
		return
	}
	defer t.Close()
	x := m.exchange(mount3.ProcUmnt)
	x.arguments = mount3.Path(dir)
	_ = x.run(ctx, t)
}

// A refusal is a MNT that the server answered with an error. It matches the errno of the same meaning.
type refusal struct {
	dir    string
	status mount3.Status
}

func (r *refusal) Error() string { return fmt.Sprintf("%q: %s", r.dir, r.status) }

func (r *refusal) Unwrap() error {
	if errno, known := refusalErrnos[r.status]; known {
		return errno
	}
	return syscall.EIO
}

var refusalErrnos = map[mount3.Status]syscall.Errno{
	mount3.ErrPerm: syscall.EPERM, mount3.ErrNoEnt: syscall.ENOENT, mount3.ErrAcces: syscall.EACCES,
	mount3.ErrNotDir: syscall.ENOTDIR, mount3.ErrInval: syscall.EINVAL, mount3.ErrNameTooLong: syscall.ENAMETOOLONG,
	mount3.ErrNotSupp: syscall.ENOTSUP,
}
