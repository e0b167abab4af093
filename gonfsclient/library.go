package gonfsclient

import (
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"syscall"
	"time"

	gorpc "github.com/willscott/go-nfs-client/nfs/rpc"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	// dialTries is needed because the library binds a random port, and does not try another if that is taken.
	dialTries = 100
	// librarySends is how often the library sends a call before it gives up.
	librarySends = 100
	// drainLimit is how long the library's callers get to collect their last replies.
	drainLimit = 2 * time.Second
)

// A library is go-nfs-client's RPC client, with the unexported fields that are needed to find its socket and to close
// it without a panic. The client's own lock guards them.
type library struct {
	client  *gorpc.Client
	conn    net.Conn
	closed  *bool
	waiting *map[uint32]chan io.ReadSeeker
}

func dialLibrary(address string) (*library, error) {
	client, err := gorpc.DialTCP("tcp4", address, false)
	for try := 1; try < dialTries && errors.Is(err, syscall.EADDRINUSE); try++ {
		client, err = gorpc.DialTCP("tcp4", address, false)
	}
	if err != nil {
		return nil, err
	}
	client.Lock()
	conn, connErr := field[net.Conn](client, "wc")
	closed, closedErr := field[bool](client, "closed")
	waiting, waitingErr := field[map[uint32]chan io.ReadSeeker](client, "replies")
	client.Unlock()
	if err := errors.Join(connErr, closedErr, waitingErr); err != nil {
		client.Close()
		return nil, fmt.Errorf("this version of go-nfs-client is not supported: %w", err)
	}
	return &library{client: client, conn: *conn, closed: closed, waiting: waiting}, nil
}

// field returns the address of an unexported field of client.
func field[T any](client *gorpc.Client, name string) (*T, error) {
	if f, ok := reflect.TypeFor[gorpc.Client]().FieldByName(name); ok && f.Type == reflect.TypeFor[T]() {
		if value, err := reflect.ValueOf(client).Elem().FieldByIndexErr(f.Index); err == nil {
			return (*T)(value.Addr().UnsafePointer()), nil
		}
	}
	return nil, fmt.Errorf("%T has no field %s of type %v", client, name, reflect.TypeFor[T]())
}

// close ends the client. Its own Close and its reader would each close the channel of a waiting call, and the second
// would panic. So in one step the waiting calls are forgotten and new ones are shut out.
func (l *library) close() {
	l.client.Lock()
	for start := time.Now(); len(*l.waiting) > 0 && time.Since(start) < drainLimit; {
		l.client.Unlock()
		time.Sleep(time.Millisecond)
		l.client.Lock()
	}
	clear(*l.waiting)
	*l.closed = true
	_ = l.conn.Close()
	l.client.Unlock()
	l.client.Close()
}

// authOf returns a credential in the library's form, which unlike its AuthUnix can hold supplementary groups.
func authOf(credential rpc.Credential) gorpc.Auth {
	// A Credential does not export its body, so the body is read back from an encoded call.
	h, _, _ := rpcmsg.ParseCall(rpc.AppendCall(nil, rpc.Procedure{}, credential))
	return gorpc.Auth(h.Credential)
}
