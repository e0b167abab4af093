//go:build fuse && linux

package fusefs

import (
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// hugeCookies makes a server seem to give cookies above 2^63, and to check their verifier.
type hugeCookies struct {
	rpc.Transport
	resumed, refused atomic.Int32 // the calls that brought a cookie back, and those that brought a wrong one
}

func (h *hugeCookies) Close() error { return nil } // The harness owns the transport.

func (h *hugeCookies) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	const procedureAt, credentialAt, high, verifier = 20, 28, 1 << 63, 1<<63 + 7
	if binary.BigEndian.Uint32(call.Head[procedureAt:]) != uint32(nfs3.ProcReaddirplus) {
		return h.Transport.RoundTrip(ctx, call)
	}
	d := xdr.NewDecoder(call.Head[credentialAt:])
	d.Opaque(400)
	d.Uint64() // the call's empty verifier
	header := slices.Clone(call.Head[:len(call.Head)-len(d.Rest())])
	var args nfs3.ReaddirplusArgs
	if args.Parse(&d); args.Cookie != 0 {
		if h.resumed.Add(1); args.Cookie < high || args.Verifier != verifier {
			h.refused.Add(1)
		}
		args.Cookie, args.Verifier = args.Cookie&^high, 0
	}
	plain := *call
	plain.Head = args.Append(header)
	result, err := h.Transport.RoundTrip(ctx, &plain)
	if err != nil {
		return result, err
	}

	d = xdr.NewDecoder(call.Reply[rpc.ReplyHeaderSize:result.ReplyLen])
	var res nfs3.ReaddirRes
	res.Parse(&d)
	res.Verifier = verifier
	page := res.Append(nil)
	for entry := new(nfs3.EntryPlus); entry.Next(&d); {
		entry.Cookie |= high
		page = entry.Append(page)
	}
	copy(call.Reply[rpc.ReplyHeaderSize:], page)
	return result, nil
}
