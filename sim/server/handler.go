package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// A Request is one call of an ONC RPC program.
type Request struct {
	XID       uint32
	Procedure rpc.Procedure
	// Flavor is the kind of credential. Under AUTH_NONE, Credential is user and group 65534.
	Flavor     rpc.Flavor
	Credential rpc.AuthSys
	// Args is the encoded arguments, with any Read chunks in place.
	Args []byte
}

// A Response is the encoded results of a call: Head, then Bulk, then Tail. It may refer to the Request's Args.
type Response struct {
	// Head and Tail are each a multiple of 4 bytes.
	Head []byte
	// Bulk, unless it is nil, is the bytes of one opaque result, which go by Write chunk if the call has one.
	// The server adds the length word and the pad. It holds at most [Config.MaxPayload] bytes.
	Bulk []byte
	Tail []byte
}

// A Handler answers calls, many at once. It may wait, but must return when ctx ends, as it does with the connection.
// So it must not wait for the server's Disconnect, Reboot or Close. It keeps nothing of the Request.
//
// An [*rpc.AcceptError] is sent as it is, and any other error as SYSTEM_ERR.
type Handler func(ctx context.Context, request Request) (Response, error)

// Handle serves one version of an ONC RPC program on every listener, in place of any earlier handler. The server
// answers NULL itself. Calls bypass the duplicate request cache, so one that is sent twice runs twice.
func (s *Server) Handle(program, version uint32, handler Handler) {
	s.dispatcher.Register(svc.Program{Number: program, Version: version, Serve: func(c *svc.Call) rpc.AcceptStat {
		response, err := handler(c.Context, newRequest(c))
		if err == nil {
			err = response.encode(c, s.config.MaxPayload)
		}
		if err == nil {
			return rpc.Success
		}
		if refusal, ok := errors.AsType[*rpc.AcceptError](err); ok {
			c.Refuse(*refusal)
			return rpc.Success
		}
		if c.Context.Err() == nil {
			s.config.Logger.Warn("handler failed", "procedure", c.Procedure, "error", err)
		}
		return rpc.SystemErr
	}})
}

func newRequest(c *svc.Call) Request {
	who := &c.Credential
	return Request{
		XID: c.XID, Procedure: c.Procedure, Flavor: who.Flavor, Args: c.Args,
		Credential: rpc.AuthSys{Machine: who.Machine, UID: who.UID, GID: who.GID, Groups: who.Groups},
	}
}

// encode copies r, because the memory of the arguments is reused before the reply has gone.
func (r Response) encode(c *svc.Call, maxPayload int) error {
	if xdr.Pad(len(r.Head)) != 0 || xdr.Pad(len(r.Tail)) != 0 {
		return errors.New("Response.Head and Response.Tail must each be a multiple of 4 bytes")
	}
	if len(r.Bulk) > maxPayload {
		return fmt.Errorf("Response.Bulk has %d bytes, more than Config.MaxPayload", len(r.Bulk))
	}
	c.Reply = append(c.Reply, r.Head...)
	if r.Bulk != nil {
		bulk := block.Get(len(r.Bulk))
		copy(bulk.Data, r.Bulk)
		c.Bulk = append(c.Bulk, block.Span{Data: bulk.Data, Block: bulk})
		c.Reply = xdr.AppendUint32(c.Reply, uint32(len(r.Bulk)))
		c.PlaceBulk()
	}
	c.Reply = append(c.Reply, r.Tail...)
	return nil
}
