// Package plaincall makes RPC calls that have no bulk data, such as NULL and those of portmap and MOUNT.
// Each call allocates its buffers, so the calls of NFS do not go this way.
package plaincall

import (
	"context"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// A RoundTrip sends a call and waits for its reply, as [rpc.Transport.RoundTrip] does.
type RoundTrip func(context.Context, *rpc.Call) (rpc.Result, error)

// A Call describes one call. Args and Results are nil for a procedure that has none.
type Call struct {
	Procedure  rpc.Procedure
	Credential rpc.Credential
	Args       interface{ Append([]byte) []byte }
	Results    interface{ Parse(*xdr.Decoder) }
	// MaxResults is the size of the largest results that the reply may hold.
	MaxResults int
}

// Null calls procedure 0 of a program, which does nothing, with AUTH_NONE.
func Null(ctx context.Context, program, version uint32, roundTrip RoundTrip) error {
	return Call{Procedure: rpc.Procedure{Program: program, Version: version}}.Do(ctx, roundTrip)
}

// Do makes the call, and decodes the reply into c.Results.
func (c Call) Do(ctx context.Context, roundTrip RoundTrip) error {
	call := rpc.Call{
		Head:  rpc.AppendCall(nil, c.Procedure, c.Credential),
		Reply: make([]byte, rpc.MaxReplyHeaderSize+c.MaxResults),
	}
	if c.Args != nil {
		call.Head = c.Args.Append(call.Head)
	}
	result, err := roundTrip(ctx, &call)
	if err != nil {
		return err
	}
	results, err := rpc.ParseReply(call.Reply[:result.ReplyLen])
	if err != nil || c.Results == nil {
		return err
	}
	d := xdr.NewDecoder(results)
	if c.Results.Parse(&d); d.Err() != nil {
		return fmt.Errorf("%w: %w", rpc.ErrProtocol, d.Err())
	}
	return nil
}
