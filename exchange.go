package nfsrdma

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// smallResults is room for any result of portmap or MOUNT but a list.
const smallResults = 2048

// An exchange is one call without bulk data. It may lack arguments, results or both.
type exchange struct {
	procedure  rpc.Procedure
	credential rpc.Credential
	arguments  interface{ Append([]byte) []byte }
	results    interface{ Parse(*xdr.Decoder) }
	room       int // For the results; smallResults by default.
}

func (x exchange) run(ctx context.Context, t rpc.Transport) error {
	call := rpc.Call{
		Head:  rpc.AppendCall(nil, x.procedure, x.credential),
		Reply: make([]byte, rpc.MaxReplyHeaderSize+cmp.Or(x.room, smallResults)),
	}
	if x.arguments != nil {
		call.Head = x.arguments.Append(call.Head)
	}
	result, err := t.RoundTrip(ctx, &call)
	if err != nil {
		return err
	}
	results, err := rpc.ParseReply(call.Reply[:result.ReplyLen])
	if err != nil || x.results == nil {
		return err
	}
	d := xdr.NewDecoder(results)
	if x.results.Parse(&d); d.Err() != nil {
		return fmt.Errorf("%w: %w", rpc.ErrProtocol, d.Err())
	}
	return nil
}
