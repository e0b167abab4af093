package xprt

import (
	"encoding/binary"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
)

// A checkedReply is a reply whose transport header has been checked against the call's.
type checkedReply struct {
	// usable is whether the reply came and the memory was revoked, both before the caller was woken.
	usable bool
	// receive is the index of the receive buffer, which the caller must post again.
	receive int
	// invalidated is whether the server invalidated one of the call's keys.
	invalidated bool

	err error
	// long is whether the RPC message is in the Reply chunk.
	long bool
	// inline is the RPC message, unless long is set.
	inline []byte
	// written is the number of bytes that the server put in the Write chunk or Reply chunk.
	written int
}

func protocolError(what string) error { return fmt.Errorf("%w: %s", rpc.ErrProtocol, what) }

// checkReply checks a reply's transport header against the chunks that the call offered. It trusts no number in h.
func (s *slot) checkReply(h *rpcrdma.Header, body []byte) checkedReply {
	fail := func(what string) checkedReply { return checkedReply{err: protocolError(what)} }
	switch {
	case h.Proc == rpcrdma.ProcError:
		return checkedReply{err: new(h.Error)}
	case len(h.Reads) > 0:
		return checkedReply{err: rpcrdma.ErrReadRead}
	case len(h.Writes) > 1:
		return fail("the reply has more Write chunks than the call")
	case h.Proc == rpcrdma.ProcMsgP && h.Align > 4 && uint64(h.Threshold) <= uint64(len(body)):
		// Below its threshold RDMA_MSGP is RDMA_MSG. Above, where the padding lies was never specified.
		return fail("the reply is RDMA_MSGP with padding")
	}
	var write rpcrdma.Chunk
	if len(h.Writes) == 1 {
		write = h.Writes[0]
	}
	r := checkedReply{long: h.Proc == rpcrdma.ProcNoMsg}
	var ok bool
	switch {
	case r.long && (s.plan.reply != replyReplyChunk || write.Length() > 0):
		return fail("the reply is RDMA_NOMSG, but not in an offered Reply chunk alone")
	case r.long:
		r.written, ok = filled(s.offered, h.Reply, 0)
	case h.Reply.Length() > 0:
		return fail("the reply is both inline and in a Reply chunk")
	case s.plan.reply == replyWriteChunk:
		r.inline = body
		r.written, ok = filled(s.offered, write, 3)
	default:
		r.inline, ok = body, write.Length() == 0
	}
	if !ok {
		return fail("the reply's chunk does not match the one offered")
	}
	return r
}

// filled returns how many bytes the returned chunk says were written to the offered one. ok is false if the two do not
// match, or if the segments were not filled in order. The last one used may claim up to excess bytes more than it
// holds, because RFC 5666 counts a pad that is not written.
func filled(offered, returned rpcrdma.Chunk, excess uint32) (n int, ok bool) {
	ended := false
	for i, got := range returned {
		if got.Length == 0 {
			ended = true
			continue
		}
		if ended || i >= len(offered) || got.Handle != offered[i].Handle || got.Length > offered[i].Length+excess {
			return 0, false
		}
		ended = got.Length != offered[i].Length
		n += int(got.Length)
	}
	return n, true
}

// deliver puts the reply in the call's Reply and Sink. The server no longer has access to either.
func (s *slot) deliver(call *rpc.Call) (rpc.Result, error) {
	r := &s.reply
	message, placed := r.inline, r.written
	switch {
	case r.err != nil:
		return rpc.Result{}, r.err
	case r.long && s.replyScratch != nil:
		message, placed = s.replyScratch[:r.written], 0
	case r.long:
		message, placed = call.Reply[:r.written], 0
	}
	if len(message) < 4 || binary.BigEndian.Uint32(message) != s.xid {
		return rpc.Result{}, protocolError("the RPC message does not have its transport header's XID")
	}
	if r.long && s.replyScratch == nil {
		return rpc.Result{ReplyLen: len(message)}, nil
	}
	return split(call, message, placed)
}

// split copies message to Reply, without its bulk result, which goes to Sink unless the server has placed it there.
func split(call *rpc.Call, message []byte, placed int) (result rpc.Result, err error) {
	before, after := message, []byte(nil)
	if len(call.Sink) > 0 {
		if offset, ok := call.Locate(message); ok {
			if offset < 0 || offset > len(message)-4 {
				return result, protocolError("the reply ends before its bulk result")
			}
			before = message[:offset+4]
			if result.SinkLen, after, err = takeBulk(call.Sink, message[offset:], placed); err != nil {
				return rpc.Result{}, err
			}
		}
	}
	if result.ReplyLen = len(before) + len(after); result.ReplyLen > len(call.Reply) {
		return rpc.Result{}, fmt.Errorf("%w: a reply of %d bytes is over the %d expected", rpc.ErrProtocol, result.ReplyLen, len(call.Reply))
	}
	copy(call.Reply[copy(call.Reply, before):], after)
	return result, nil
}

// takeBulk returns the length of the bulk result and the bytes that follow it, and copies the result to sink if it came
// inline. rest begins with the result's XDR length word, which is trusted over the chunk's length because older servers
// round that up.
func takeBulk(sink, rest []byte, placed int) (n int, after []byte, err error) {
	d := xdr.NewDecoder(rest)
	n = d.Length(len(sink))
	if placed == 0 {
		copy(sink, d.Fixed(n))
	}
	switch {
	case d.Err() != nil:
		return 0, nil, fmt.Errorf("%w: bulk result: %w", rpc.ErrProtocol, d.Err())
	case placed != 0 && placed != n && placed != xdr.RoundUp(n):
		return 0, nil, fmt.Errorf("%w: the Write chunk has %d bytes, and its length word says %d", rpc.ErrProtocol, placed, n)
	}
	return n, d.Rest(), nil
}
