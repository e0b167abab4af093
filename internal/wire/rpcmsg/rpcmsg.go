// Package rpcmsg holds the numbers of the ONC RPC message (RFC 5531), and the parser of a call's header.
package rpcmsg

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// Version is the version of the RPC protocol itself.
const Version = 2

// The values of msg_type, reply_stat and reject_stat (§9).
const (
	Call  = 0
	Reply = 1

	Accepted = 0
	Denied   = 1

	RPCMismatch = 0
	AuthError   = 1
)

// The limits of a credential or verifier (§8.2), and of AUTH_SYS (appendix A).
const (
	MaxAuthBody    = 400
	MaxMachineName = 255
	MaxGroups      = 16
)

// The errors of ParseCall. Each names the first part of the header that is wrong, because a server answers each in
// its own way.
var (
	ErrNotCall    = errors.New("the message is not a call")
	ErrVersion    = errors.New("the call is for another version of RPC")
	ErrCredential = errors.New("the call's credential is malformed")
	ErrVerifier   = errors.New("the call's verifier is malformed")
)

// An Auth is a credential or a verifier (opaque_auth).
type Auth struct {
	Flavor uint32
	Body   []byte
}

// A CallHeader is the part of a call that comes before its arguments (§9).
type CallHeader struct {
	XID, Program, Version, Procedure uint32
	Credential, Verifier             Auth
}

// ParseCall decodes the header of a call, and returns the arguments that follow it. It does not allocate: the byte
// slices are views of message. With an error, h holds the fields that precede the fault.
func ParseCall(message []byte) (h CallHeader, args []byte, err error) {
	d := xdr.NewDecoder(message)
	h.XID = d.Uint32()
	if kind, version := d.Uint32(), d.Uint32(); d.Err() != nil || kind != Call {
		return h, nil, ErrNotCall
	} else if version != Version {
		return h, nil, ErrVersion
	}
	h.Program, h.Version, h.Procedure = d.Uint32(), d.Uint32(), d.Uint32()
	if h.Credential = (Auth{d.Uint32(), d.Opaque(MaxAuthBody)}); d.Err() != nil {
		return h, nil, ErrCredential
	}
	if h.Verifier = (Auth{d.Uint32(), d.Opaque(MaxAuthBody)}); d.Err() != nil {
		return h, nil, ErrVerifier
	}
	return h, d.Rest(), nil
}
