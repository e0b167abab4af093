package svc

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// nobody is the user and group of a call with AUTH_NONE.
const nobody = 65534

// A Credential says who claims to make a call.
type Credential struct {
	Flavor   rpc.Flavor
	Machine  string
	UID, GID uint32
	Groups   []uint32
}

func (c *Credential) parse(flavor rpc.Flavor, body []byte) (ok bool) {
	last := c.Machine
	*c = Credential{Flavor: flavor, UID: nobody, GID: nobody, Groups: c.Groups[:0]}
	if flavor != rpc.FlavorSys {
		return flavor == rpc.FlavorNone
	}
	d := xdr.NewDecoder(body)
	d.Uint32() // The stamp is arbitrary.
	machine := d.Opaque(rpcmsg.MaxMachineName)
	if c.Machine = last; last != string(machine) { // Reusing the last name saves an allocation.
		c.Machine = string(machine)
	}
	c.UID, c.GID = d.Uint32(), d.Uint32()
	for range d.Length(rpcmsg.MaxGroups) {
		c.Groups = append(c.Groups, d.Uint32())
	}
	return d.Err() == nil
}

// parse decodes a call's header, and reports whether the call may run. If not, Reply holds the denial, or is empty
// because message is no call at all.
func (c *Call) parse(message []byte) (ok bool) {
	h, args, err := rpcmsg.ParseCall(message)
	c.XID, c.Procedure = h.XID, rpc.Procedure{Program: h.Program, Version: h.Version, Number: h.Procedure}
	switch {
	case errors.Is(err, rpcmsg.ErrNotCall):
		return false
	case errors.Is(err, rpcmsg.ErrVersion):
		c.appendWords(c.XID, rpcmsg.Reply, rpcmsg.Denied, rpcmsg.RPCMismatch, rpcmsg.Version, rpcmsg.Version)
		return false
	case errors.Is(err, rpcmsg.ErrCredential), !c.Credential.parse(rpc.Flavor(h.Credential.Flavor), h.Credential.Body):
		return c.deny(rpc.AuthBadCred)
	case err != nil, rpc.Flavor(h.Verifier.Flavor) != rpc.FlavorNone:
		return c.deny(rpc.AuthBadVerf)
	}
	c.Args, c.Size = args, len(message)
	return true
}

func (c *Call) deny(stat rpc.AuthStat) bool {
	c.appendWords(c.XID, rpcmsg.Reply, rpcmsg.Denied, rpcmsg.AuthError, uint32(stat))
	return false
}

func (c *Call) accept(stat rpc.AcceptStat) {
	c.appendWords(c.XID, rpcmsg.Reply, rpcmsg.Accepted, uint32(rpc.FlavorNone), 0, uint32(stat))
}

func (c *Call) appendWords(words ...uint32) { c.Reply = xdr.AppendWords(c.Reply, words...) }
