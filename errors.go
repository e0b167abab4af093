package nfsrdma

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
)

// A Stage is one step of mounting.
type Stage uint8

// The stages. Later releases may add others, so their numbers need not follow the order in which they run.
const (
	StageSource Stage = iota + 1
	StageOption
	StageResolve
	StagePortmap
	StageMount
	StageDevice
	StageConnect
	StageNFS
)

var stageNames = map[Stage]string{
	StageSource: "source", StageOption: "option", StageResolve: "resolve", StagePortmap: "portmap",
	StageMount: "MOUNT", StageDevice: "device", StageConnect: "connect", StageNFS: "NFS",
}

// String returns the word that begins the message of an [Error] from this stage.
func (s Stage) String() string { return stageNames[s] }

// An Error is a failure to parse, dial or mount. Every error that this package returns is one.
type Error struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Stage Stage
	// Subject is what the stage worked on: an address, or a source, option or device as it was named.
	Subject string
	Err     error
	// Hint says what to try. It may be empty.
	Hint string

	// noMountd says that no MOUNT service answered.
	noMountd bool
}

// Error returns one line, without control characters whatever the server or the user sent.
func (e *Error) Error() string {
	line := e.Stage.String() + " " + e.Subject + ": " + describe(e.Err)
	if e.Hint != "" {
		line += "; " + e.Hint
	}
	return printable(line)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// describe returns the message of err without the addresses and system calls that package net adds.
func describe(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		cause := op.Err
		if call, ok := errors.AsType[*os.SyscallError](cause); ok {
			cause = call.Err
		}
		return strings.Replace(err.Error(), op.Error(), cause.Error(), 1)
	}
	return err.Error()
}

// printable escapes the control characters in s, so that a server's text cannot drive the user's terminal.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

const (
	hintNoPrivilege = "run as root or with CAP_NET_BIND_SERVICE, or leave out resvport"
	hintDenied      = "check that the export admits this host; unless it is marked insecure it needs a reserved port, " +
		"which takes root or CAP_NET_BIND_SERVICE and which noresvport rules out"
	hintMountLog     = "see the log of the server's MOUNT service"
	hintProgram      = "check port=, and that the server has this version turned on"
	hintLocalAddress = "check localports= against the addresses that \"ip address\" shows"
	hintUnreachable  = "check the address, and that the server is up and no firewall is in the way"

	hintOtherBuild = "install libibverbs-dev and librdmacm-dev, and build again with cgo and -tags ibverbs"
	hintNoDriver   = "install its provider (ibverbs-providers), load ib_uverbs and rdma_ucm, " +
		"and check access to /dev/infiniband"
	hintSoftPinsNothing = "device=soft needs no locked memory, but reaches only iWARP servers"
	hintVersionOnRDMA   = "nfs-ganesha serves version 3 over RDMA only if NFS_RDMA_Protocol_Versions has 3, " +
		"and ONTAP only from 9.15.1; proto=tcp may work"
	hintPortlist = `(on Linux, "rdma 20049" in /proc/fs/nfsd/portlist)`
)

// failure returns the Error of a stage that failed at an address. It uses hint unless the cause has a better one.
func failure(stage Stage, address netip.AddrPort, err error, hint string) *Error {
	_, refusedCredential := errors.AsType[*rpc.AuthError](err)
	switch {
	case errors.Is(err, context.Canceled):
		hint = ""
	case errors.Is(err, tcprpc.ErrNoReservedPort):
		hint = hintNoPrivilege
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		hint = hintUnreachable
	case errors.Is(err, syscall.EADDRNOTAVAIL) && stage == StageConnect:
		hint = hintLocalAddress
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

// firstCallHint says what to try after the first NFS calls of a mount have failed.
func firstCallHint(err error) string {
	_, inPath := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, syscall.EACCES) && inPath:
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

// version4Hint says what to try after the first calls of a mount with version 4 have failed.
func version4Hint(err error, o *Options) string {
	switch status, _ := errors.AsType[nfs.Status](err); {
	case status == nfs.Status(nfs4.ErrMinorVersMismatch) && (o.Version == nfs.Version41 || o.Version == nfs.Version42):
		return "the server does not speak version " + string(o.Version) + ": try vers=4 or vers=3"
	case status == nfs.Status(nfs4.ErrMinorVersMismatch):
		return "the server speaks neither version 4.1 nor 4.2, and this client does not speak 4.0: turn on one of those, or 3"
	case status == nfs.Status(nfs4.ErrWrongSec) && o.Security == SecurityNone:
		return "mount with sec=sys, and allow that on the export"
	case status == nfs.Status(nfs4.ErrWrongSec):
		return "allow sec=sys on the export, since this client has no Kerberos"
	case status == nfs.Status(nfs4.ErrMoved):
		return "this client does not follow referrals: mount from that server"
	case status == nfs.Status(nfs4.ErrAccess):
		return "a directory on the way is closed to this user or this host: version 4 must search each, from the server's root"
	case errors.Is(err, fs.ErrNotExist):
		return "the source must name a directory that exists and is exported to this host; " +
			"in version 4 its path starts at the server's root (on Linux, at an export with fsid=0 if there is one)"
	default:
		return firstCallHint(err)
	}
}

// mountHint says what to try after MOUNT has failed to give a file handle.
func mountHint(err error) string {
	if outside, ok := errors.AsType[*mountd.NotExportedError](err); ok {
		return "the server exports " + quoteList(outside.Exports)
	}
	switch refusal, refused := errors.AsType[*mountd.RefusedError](err); {
	case errors.Is(err, fs.ErrPermission):
		return hintDenied
	case refused && refusal.NoExports:
		return "the server lists no exports: check the path against its /etc/exports"
	default:
		return hintMountLog
	}
}

// maxListed bounds the items of a server's list that go into a message.
const maxListed = 8

func quoteList(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxListed)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if more := len(names) - maxListed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), more)
	}
	return strings.Join(quoted, ", ")
}

func overPinLimit(err error) bool {
	_, over := errors.AsType[*verbs.PinError](err)
	return over
}

// deviceHint says what to try when a device cannot be opened or used. It is empty if err names a remedy itself.
func deviceHint(err error, installed []string) string {
	switch {
	case errors.Is(err, ibv.ErrNotBuilt):
		return hintOtherBuild
	case errors.Is(err, errNoDriver):
		return hintNoDriver
	case errors.Is(err, errLoopback):
		return "give the server's address on the adapter's network, or use device=soft"
	case overPinLimit(err):
		return hintSoftPinsNothing
	case !errors.Is(err, ibv.ErrNoDevice):
		return ""
	case len(installed) == 0:
		return "this host has no adapter: use device=soft, which speaks iWARP without RDMA hardware"
	default:
		return "this host has " + quoteList(installed) + ": name one, or use device=auto or device=soft"
	}
}

func (r *router) connectHint(server netip.Addr, err error) string {
	switch c := r.choiceFor(server); {
	case refusedProgram(err):
		return hintProgram + ": " + hintVersionOnRDMA
	case c.inKernel():
		return hardwareHint(err, c.name)
	case c.passedOver != nil:
		return softHint(err) + "; " + passedOverHint(c.passedOver)
	default:
		return softHint(err)
	}
}

func softHint(err error) string {
	switch {
	case errors.Is(err, verbs.ErrNotRDMA):
		return "give the server's NFS/RDMA port with port= (usually 20049), or use proto=tcp if this is its TCP port"
	case errors.Is(err, verbs.ErrRejected):
		return "the server may be out of RDMA resources: see its log, or try fewer credits="
	case errors.Is(err, verbs.ErrExhausted):
		return "try fewer credits=, or a smaller rsize= and wsize="
	default:
		return "check that the server listens for RDMA there on an iWARP device " + hintPortlist +
			", or try port= or proto=tcp"
	}
}

// passedOverHint explains why the simulated device was tried on a host with adapters.
func passedOverHint(why error) string {
	const tried = "device=soft was used because "
	switch {
	case errors.Is(why, ibv.ErrNotBuilt):
		return tried + "this build cannot use the host's RDMA adapters: " + hintOtherBuild
	case errors.Is(why, ibv.ErrNoDevice):
		return tried + "no adapter can be opened: " + hintNoDriver
	default:
		return tried + "no adapter has a route there: for RoCE or InfiniBand, give the server's address on that network"
	}
}

func hardwareHint(err error, name string) string {
	switch {
	case overPinLimit(err):
		return hintSoftPinsNothing
	case errors.Is(err, ibv.ErrNoDevice):
		return hintNoDriver
	case errors.Is(err, ibv.ErrNoRoute):
		return "give the server's address on the network of " + name + ", check its link (rdma link), or use device=auto"
	case errors.Is(err, verbs.ErrRejected):
		return name + " reached the server: check that port= is its NFS/RDMA port (usually 20049), and see its log"
	case errors.Is(err, verbs.ErrExhausted):
		return "ask less of " + name + " with fewer credits= or nconnect=, or raise ulimit -l"
	default:
		return "check that the server listens for RDMA there " + hintPortlist + " on the same kind of device as " +
			name + ", or try port=, device=soft or proto=tcp"
	}
}
