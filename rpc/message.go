package rpc

import (
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

const minCallHeader = 40

const (
	// ReplyHeaderSize is the size of a successful reply's header when its verifier is empty.
	ReplyHeaderSize = 24
	// MaxReplyHeaderSize is the size of the largest reply header. A server may answer AUTH_SYS with a verifier.
	MaxReplyHeaderSize = ReplyHeaderSize + rpcmsg.MaxAuthBody + 8
)

// A Procedure names one remote procedure.
type Procedure struct{ Program, Version, Number uint32 }

// AppendCall appends the header of a call to b. The XID is left zero, for the transport to fill in.
func AppendCall(b []byte, p Procedure, cred Credential) []byte {
	b = xdr.AppendWords(b, 0, rpcmsg.Call, rpcmsg.Version, p.Program, p.Version, p.Number, uint32(cred.flavor))
	b = xdr.AppendOpaque(b, cred.body)
	return xdr.AppendUint64(b, 0) // The verifier is an empty AUTH_NONE.
}

// ParseReply returns the results that follow a reply's header.
// A refusal is an [*AcceptError], [*AuthError] or [*VersionError]; a malformed header matches [ErrProtocol].
func ParseReply(reply []byte) (results []byte, err error) {
	d := xdr.NewDecoder(reply)
	d.Uint32() // The transport has matched the XID.
	if d.Uint32() != rpcmsg.Reply {
		d.Fail(xdr.ErrBadValue)
	}
	switch d.Uint32() {
	case rpcmsg.Accepted:
		err = parseAccepted(&d)
	case rpcmsg.Denied:
		err = parseDenied(&d)
	default:
		d.Fail(xdr.ErrBadValue)
	}
	if d.Err() != nil {
		return nil, fmt.Errorf("%w: RPC reply header: %w", ErrProtocol, d.Err())
	}
	if err != nil {
		return nil, err
	}
	return d.Rest(), nil
}

func parseAccepted(d *xdr.Decoder) error {
	d.Uint32() // The verifier proves nothing under AUTH_NONE and AUTH_SYS.
	d.Opaque(rpcmsg.MaxAuthBody)
	switch stat := AcceptStat(d.Uint32()); stat {
	case Success:
		return nil
	case ProgMismatch:
		return &AcceptError{Stat: stat, Low: d.Uint32(), High: d.Uint32()}
	default:
		return &AcceptError{Stat: stat}
	}
}

func parseDenied(d *xdr.Decoder) error {
	switch d.Uint32() {
	case rpcmsg.RPCMismatch:
		return &VersionError{Low: d.Uint32(), High: d.Uint32()}
	case rpcmsg.AuthError:
		return &AuthError{Stat: AuthStat(d.Uint32())}
	default:
		d.Fail(xdr.ErrBadValue)
		return nil
	}
}

// LocateInResults makes a function for [Call.Locate] from one that is given only the results of a successful reply.
func LocateInResults(locate func(results []byte) (offset int, ok bool)) func(reply []byte) (offset int, ok bool) {
	return func(reply []byte) (int, bool) {
		results, err := ParseReply(reply)
		if err != nil {
			return 0, false
		}
		offset, ok := locate(results)
		return len(reply) - len(results) + offset, ok
	}
}
