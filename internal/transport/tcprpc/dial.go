package tcprpc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A SourcePort says which local ports a connection may come from.
// Many servers trust only the reserved ones, below 1024, which take privilege to bind.
type SourcePort uint8

// The values of SourcePort.
const (
	AnyPort SourcePort = iota
	// PreferReserved takes a reserved port if it can have one, and otherwise any.
	PreferReserved
	// RequireReserved fails with [ErrNoReservedPort] if it cannot have one.
	RequireReserved
)

// ErrNoReservedPort means that no reserved port is free, or that the process may not bind one.
var ErrNoReservedPort = errors.New("cannot bind a reserved port")

// Reserved ports are taken from the range that the Linux client uses, which avoids most well-known services.
const firstReserved, reservedCount = 665, 1024 - 665

// A dialer makes the successive connections of one lane.
type dialer struct {
	// lastPort is used again if possible: a server's duplicate request cache knows a resent call by its source port.
	lastPort int
}

func (d *dialer) dial(ctx context.Context, path rpc.Path, policy SourcePort) (*net.TCPConn, error) {
	socket, err := pickPort(d.lastPort, policy, func(port int) (*net.TCPConn, error) {
		return dialFrom(ctx, port, path)
	})
	if err != nil {
		return nil, err
	}
	if local, ok := socket.LocalAddr().(*net.TCPAddr); ok {
		d.lastPort = local.Port
	}
	return socket, nil
}

// pickPort calls connect with one local port after another, until it succeeds or fails for a reason other than the
// port. Port 0 leaves the choice to the system.
func pickPort(last int, policy SourcePort, connect func(port int) (*net.TCPConn, error)) (*net.TCPConn, error) {
	if last != 0 {
		if socket, err := connect(last); !portTaken(err) && !portForbidden(err) {
			return socket, err
		}
	}
	if policy == AnyPort {
		return connect(0)
	}
	socket, err := pickReserved(connect)
	if policy == PreferReserved && errors.Is(err, ErrNoReservedPort) {
		return connect(0)
	}
	return socket, err
}

func pickReserved(connect func(port int) (*net.TCPConn, error)) (socket *net.TCPConn, err error) {
	start := rand.IntN(reservedCount)
	for i := range reservedCount {
		socket, err = connect(firstReserved + (start+i)%reservedCount)
		if portForbidden(err) {
			break
		}
		if !portTaken(err) {
			return socket, err
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrNoReservedPort, err)
}

func portTaken(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL)
}

func portForbidden(err error) bool { return errors.Is(err, fs.ErrPermission) }

func dialFrom(ctx context.Context, port int, path rpc.Path) (*net.TCPConn, error) {
	// Even port 0 is bound first. A port that connect picks may be shared with other sockets, and then cannot be bound again.
	local := &net.TCPAddr{IP: path.Local.AsSlice(), Port: port, Zone: path.Local.Zone()}
	socket, err := (&net.Dialer{LocalAddr: local, Control: reuseAddress}).DialContext(ctx, "tcp", path.Server)
	if err != nil {
		return nil, err
	}
	tcp, _ := socket.(*net.TCPConn) // The network "tcp" gives nothing else.
	return tcp, nil
}

// reuseAddress keeps connections in TIME_WAIT from using up the few reserved ports.
func reuseAddress(_, _ string, raw syscall.RawConn) error {
	var optionErr error
	err := raw.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	})
	return errors.Join(err, optionErr)
}
