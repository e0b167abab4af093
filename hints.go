package nfsrdma

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	hintNoPrivilege = "run as root or with CAP_NET_BIND_SERVICE, or leave out resvport"
	hintDenied      = "check that the export admits this host; unless it is marked insecure it needs a reserved port, " +
		"which takes root or CAP_NET_BIND_SERVICE and which noresvport rules out"
	hintMountLog    = "see the log of the server's MOUNT service"
	hintProgram     = "check port=, and that the server has this version turned on"
	hintUnreachable = "check the address, and that the server is up and no firewall is in the way"
)

// failure describes a stage that failed at an address. The hint is for causes that have no better one.
func failure(stage Stage, address netip.AddrPort, err error, hint string) *Error {
	_, refusedCredential := errors.AsType[*rpc.AuthError](err)
	switch {
	case errors.Is(err, context.Canceled):
		hint = ""
	case errors.Is(err, tcprpc.ErrNoReservedPort):
		hint = hintNoPrivilege
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		hint = hintUnreachable
	case refusedCredential:
		hint = hintDenied
	}
	return &Error{Stage: stage, Subject: address.String(), Err: err, Hint: hint}
}

func refusedProgram(err error) bool {
	_, refused := errors.AsType[*rpc.AcceptError](err)
	return refused
}

func tcpHint(err error) string {
	if refusedProgram(err) {
		return hintProgram
	}
	return "check that the server listens for TCP there, or give its port with port="
}

func firstCallHint(err error) string {
	onTheWay, _ := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, syscall.EACCES) && onTheWay != nil:
		return "a directory on the way is closed to this user, and MOUNT refuses the whole path: check that it exists"
	case errors.Is(err, syscall.ELOOP):
		return "check the symbolic links in the path on the server"
	case errors.Is(err, fs.ErrPermission):
		return hintDenied
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return "the source must name a directory that exists"
	case errors.Is(err, syscall.ESTALE):
		return "check that mountport= and port= belong to the same server"
	default:
		return "the server took the connection but does not serve the export: see its log"
	}
}
