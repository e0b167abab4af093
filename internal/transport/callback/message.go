package callback

import (
	"context"
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func reply(ctx context.Context, handler func(context.Context, rpc.Callback) ([]byte, error), message []byte) []byte {
	h, args, err := rpcmsg.ParseCall(message)
	credential, known := credentialOf(h.Credential)
	switch {
	case errors.Is(err, rpcmsg.ErrNotCall):
		return nil
	case errors.Is(err, rpcmsg.ErrVersion):
		return denial(h.XID, rpcmsg.RPCMismatch, rpcmsg.Version, rpcmsg.Version)
	case errors.Is(err, rpcmsg.ErrCredential), !known:
		return denial(h.XID, rpcmsg.AuthError, uint32(rpc.AuthBadCred))
	case err != nil, rpc.Flavor(h.Verifier.Flavor) != rpc.FlavorNone:
		return denial(h.XID, rpcmsg.AuthError, uint32(rpc.AuthBadVerf))
	}
	results, err := handler(ctx, rpc.Callback{
		Procedure: rpc.Procedure{Program: h.Program, Version: h.Version, Number: h.Procedure}, Credential: credential, Args: args,
	})
	if refusal, ok := errors.AsType[*rpc.AcceptError](err); ok && refusal.Stat != rpc.Success {
		return Refusal(h.XID, *refusal)
	}
	if err != nil || xdr.Pad(len(results)) != 0 {
		return Refusal(h.XID, rpc.AcceptError{Stat: rpc.SystemErr})
	}
	return append(accepted(h.XID, rpc.Success), results...)
}

// credentialOf decodes AUTH_NONE and AUTH_SYS. It leaves out the stamp, so that equal identities compare equal.
func credentialOf(auth rpcmsg.Auth) (_ rpc.Credential, ok bool) {
	if flavor := rpc.Flavor(auth.Flavor); flavor != rpc.FlavorSys {
		return rpc.Credential{}, flavor == rpc.FlavorNone
	}
	d := xdr.NewDecoder(auth.Body)
	d.Uint32()
	who := rpc.AuthSys{Machine: string(d.Opaque(rpcmsg.MaxMachineName)), UID: d.Uint32(), GID: d.Uint32()}
	for range d.Length(rpcmsg.MaxGroups) {
		who.Groups = append(who.Groups, d.Uint32())
	}
	return who.Credential(), d.Err() == nil
}

// Refusal returns a whole reply that has no results.
func Refusal(xid uint32, refusal rpc.AcceptError) []byte {
	if refusal.Stat == rpc.ProgMismatch {
		return xdr.AppendWords(accepted(xid, refusal.Stat), refusal.Low, refusal.High)
	}
	return accepted(xid, refusal.Stat)
}

func accepted(xid uint32, stat rpc.AcceptStat) []byte {
	return xdr.AppendWords(nil, xid, rpcmsg.Reply, rpcmsg.Accepted, uint32(rpc.FlavorNone), 0, uint32(stat))
}

func denial(xid uint32, reason ...uint32) []byte {
	return xdr.AppendWords(xdr.AppendWords(nil, xid, rpcmsg.Reply, rpcmsg.Denied), reason...)
}
