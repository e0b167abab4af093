// Package mountd asks a server's portmap service (RFC 1833) for ports, and its MOUNT service (RFC 1813 appendix I) for
// the file handle at which an NFS version 3 client starts. Both always run over TCP.
//
// Its errors say only what happened. The caller adds the address and what to try.
package mountd

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// maxResults is room for any result of portmap or MOUNT except the list of exports.
	maxResults = 2048
	// maxExportList is room for some thousands of exports. A longer list is treated as if the server had given none.
	maxExportList = 1 << 20
)

// Config says how a Client connects and how long it waits.
type Config struct {
	SourcePort tcprpc.SourcePort
	Credential rpc.Credential
	// Timeout bounds connecting, and the MNT calls for one path. ListTimeout bounds EXPORT, which a mount can do
	// without, and UnmountTimeout bounds UMNT.
	Timeout, ListTimeout, UnmountTimeout time.Duration
	// Trace may be nil.
	Trace rpc.TraceFunc
}

// A Client is a connection to a server's MOUNT service.
type Client struct {
	Config
	Address   netip.AddrPort
	transport rpc.Transport
}

// Dial connects to address, and checks that it is MOUNT that answers there.
func Dial(ctx context.Context, address netip.AddrPort, config Config) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	c := &Client{Config: config, Address: address}
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	if err := c.call(ctx, mount3.ProcNull, plaincall.Call{}); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Close closes the connection. The Client's mounts stay valid, and can still be unmounted.
func (c *Client) Close() error { return c.transport.Close() }

func (c *Client) connect(ctx context.Context) (err error) {
	c.transport, err = tcprpc.Dial(ctx, c.Address.String(), tcprpc.Config{SourcePort: c.SourcePort, Trace: c.Trace})
	return err
}

func (c *Client) call(ctx context.Context, procedure uint32, call plaincall.Call) error {
	call.Procedure = rpc.Procedure{Program: mount3.Program, Version: mount3.Version, Number: procedure}
	call.Credential, call.MaxResults = c.Credential, cmp.Or(call.MaxResults, maxResults)
	return call.Do(ctx, c.transport.RoundTrip)
}

// List returns the server's list of exports, for which it waits no longer than limit.
func (c *Client) List(ctx context.Context, limit time.Duration) (list mount3.Exports, _ error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := c.call(ctx, mount3.ProcExport, plaincall.Call{Results: &list, MaxResults: maxExportList})
	return list, err
}

// exports returns the exported directories, or none if the server will not list them.
func (c *Client) exports(ctx context.Context) (dirs []string) {
	list, err := c.List(ctx, c.ListTimeout)
	if err != nil {
		return nil
	}
	for _, export := range list {
		dirs = append(dirs, export.Dir)
	}
	return dirs
}

// A Mount is a path for which MNT has given a file handle: an export, or something below one.
type Mount struct {
	mount3.MntRes
	Server *Client
	// Dir is the path as it was sent.
	Dir string
	// Exports is the server's export list, if it was asked for and given. What it names is sure to be a directory.
	Exports []string

	unmounted sync.Once
}

// Mount mounts the first of dirs that the server does not refuse. If it refuses all, the error is the first
// [*RefusedError].
func (c *Client) Mount(ctx context.Context, dirs ...string) (_ *Mount, first error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	for _, dir := range dirs {
		m := &Mount{Server: c, Dir: dir}
		if len(dir) > mount3.MaxPath {
			m.Status = mount3.ErrNameTooLong
		} else if err := c.call(ctx, mount3.ProcMnt, plaincall.Call{Args: mount3.Path(dir), Results: &m.MntRes}); err != nil {
			return nil, err
		}
		if m.Status == mount3.OK {
			return m, nil
		}
		first = cmp.Or[error](first, &RefusedError{dir: dir, status: m.Status})
	}
	return nil, first
}

// Unmount takes m off the server's list of mounts, once, over a connection of its own. That list is only advisory,
// so a failure is ignored.
func (m *Mount) Unmount() {
	m.unmounted.Do(func() {
		c := &Client{Config: m.Server.Config, Address: m.Server.Address}
		ctx, cancel := context.WithTimeout(context.Background(), c.UnmountTimeout)
		defer cancel()
		if c.connect(ctx) == nil {
			_ = c.call(ctx, mount3.ProcUmnt, plaincall.Call{Args: mount3.Path(m.Dir)})
			_ = c.Close()
		}
	})
}

// A RefusedError is a MNT that the server answered with an error. It matches the errno of the same meaning.
type RefusedError struct {
	// NoExports says that the server also listed no exports, so that nothing shows whether the path lies in one.
	NoExports bool

	dir    string
	status mount3.Status
}

func (e *RefusedError) Error() string { return fmt.Sprintf("%q: %s", e.dir, e.status) }
func (e *RefusedError) Unwrap() error { return cmp.Or(errnos[e.status], syscall.EIO) }

var errnos = map[mount3.Status]syscall.Errno{
	mount3.ErrPerm: syscall.EPERM, mount3.ErrNoEnt: syscall.ENOENT, mount3.ErrAcces: syscall.EACCES,
	mount3.ErrNotDir: syscall.ENOTDIR, mount3.ErrInval: syscall.EINVAL, mount3.ErrNameTooLong: syscall.ENAMETOOLONG,
	mount3.ErrNotSupp: syscall.ENOTSUP,
}
