package rpc

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// A Flavor is a kind of authentication.
type Flavor uint32

// The flavors that this package encodes.
const (
	FlavorNone Flavor = 0
	FlavorSys  Flavor = 1
)

// A Credential says who makes a call. It is immutable and comparable. The zero value is AUTH_NONE.
type Credential struct {
	flavor Flavor
	body   string
}

// Flavor returns the kind of c.
func (c Credential) Flavor() Flavor { return c.flavor }

// AuthSys is a Unix identity, which the server takes on trust.
type AuthSys struct {
	Machine  string
	UID, GID uint32
	// Groups are the supplementary groups. AUTH_SYS carries only the first 16.
	Groups []uint32
}

// Credential encodes a.
func (a AuthSys) Credential() Credential {
	b := xdr.AppendUint32(nil, 0) // The stamp is arbitrary.
	b = xdr.AppendOpaque(b, a.Machine[:min(len(a.Machine), rpcmsg.MaxMachineName)])
	groups := a.Groups[:min(len(a.Groups), rpcmsg.MaxGroups)]
	b = xdr.AppendWords(b, a.UID, a.GID, uint32(len(groups)))
	b = xdr.AppendWords(b, groups...)
	return Credential{flavor: FlavorSys, body: string(b)}
}
