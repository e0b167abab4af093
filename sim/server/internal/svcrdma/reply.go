package svcrdma

import (
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

var errEmptySegment = errors.New("a chunk has an empty segment")

// A reply describes the Send that will answer a call. Together with the RDMA Writes in worker.requests it is all that
// the client will see. Nothing is encoded or posted before transmit, so an error can still replace it.
type reply struct {
	header rpcrdma.Header
	// inline is the pieces of the RPC message that follow the header.
	inline [][]byte
	// invalidate is the key that the Send invalidates, or zero.
	invalidate verbs.Key

	encoded []byte
}

// plan starts a new reply of the given type to the current call.
func (w *worker) plan(proc rpcrdma.Proc) *reply {
	r := &w.reply
	r.header = rpcrdma.Header{XID: w.header.XID, Version: w.header.Version, Credits: uint32(w.Credits), Proc: proc}
	r.inline, r.invalidate = r.inline[:0], 0
	return r
}

func (w *worker) planError(e rpcrdma.Error) {
	w.deregister()
	w.plan(rpcrdma.ProcError).header.Error = e
}

// planReply decides how each part of the call's reply travels. The reply takes over the call's chunks.
func (w *worker) planReply() error {
	r := w.plan(rpcrdma.ProcMsg)
	r.header.Writes, r.header.Reply = w.header.Writes, w.header.Reply
	if w.invalidate {
		r.invalidate = soleKey(&w.header)
	}
	if err := w.planWriteList(r); err != nil {
		return err
	}
	if len(r.header.Reply) > 0 {
		if err := w.planReplyChunk(r); err != nil {
			return err
		}
	}
	if r.size() > w.sendSize {
		return errChunk
	}
	return nil
}

// planWriteList sends the bulk result to the first Write chunk, if there is one, and puts all else in r.inline.
func (w *worker) planWriteList(r *reply) error {
	writes := r.header.Writes
	if len(writes) > 0 && uint64(w.call.BulkLen()+w.writtenPad()) > writes[0].Length() {
		w.call.Refuse(rpc.AcceptError{Stat: rpc.SystemErr})
	}
	head, tail := w.call.Split()
	r.inline = append(r.inline, head)
	for _, span := range w.call.Bulk {
		r.inline = append(r.inline, span.Data)
	}
	if len(writes) == 0 {
		r.inline = append(r.inline, tail)
		return nil
	}
	r.inline = append(r.inline, tail[:w.writtenPad()])
	for _, chunk := range writes {
		if err := w.fill(chunk, r.inline[1:]); err != nil {
			return err
		}
		r.inline = r.inline[:1]
	}
	pad := xdr.Pad(w.call.BulkLen())
	if w.Quirks.CountPad {
		lastUsed(writes[0]).Length += uint32(pad)
	}
	r.inline = append(r.inline, tail[pad:])
	return nil
}

func lastUsed(chunk rpcrdma.Chunk) *rpcrdma.Segment {
	last := len(chunk) - 1
	for last > 0 && chunk[last].Length == 0 {
		last--
	}
	return &chunk[last]
}

// writtenPad returns how many bytes follow the bulk result into its Write chunk.
func (w *worker) writtenPad() int {
	if !w.Quirks.WritePad {
		return 0
	}
	return xdr.Pad(w.call.BulkLen())
}

func (w *worker) planReplyChunk(r *reply) error {
	if uint64(totalLength(r.inline)) > r.header.Reply.Length() {
		return errChunk
	}
	err := w.fill(r.header.Reply, r.inline)
	if errors.Is(err, errEmptySegment) {
		return errChunk
	}
	r.header.Proc, r.inline = rpcrdma.ProcNoMsg, r.inline[:0]
	return err
}

// fill prepares the RDMA Writes of pieces to chunk, which has room for them, and sets its lengths to the bytes used.
func (w *worker) fill(chunk rpcrdma.Chunk, pieces [][]byte) error {
	var used uint32
	for _, piece := range pieces {
		if len(piece) == 0 {
			continue
		}
		local, err := w.register(piece, 0)
		if err != nil {
			return err
		}
		for local.Length > 0 {
			if chunk[0].Length == 0 {
				return errEmptySegment
			}
			n := min(local.Length, chunk[0].Length-used)
			w.queue(verbs.OpWrite, local.Slice(0, int(n)), chunk[0], used)
			local = local.Slice(int(n), int(local.Length-n))
			if used += n; used == chunk[0].Length {
				chunk, used = chunk[1:], 0
			}
		}
	}
	for i := range chunk {
		chunk[i].Length, used = used, 0
	}
	return nil
}

// transmit posts the planned reply. It waits for the Send if wait is set or if RDMA Writes use the call's memory.
func (w *worker) transmit(wait bool) error {
	r := &w.reply
	if err := r.encode(); err != nil {
		return err
	}
	w.requests = append(w.requests, sendRequest(r.invalidate))
	return w.post(r.encoded, wait || len(w.regions) > 0)
}

func (r *reply) encode() (err error) {
	if r.encoded, err = r.header.Append(r.encoded[:0]); err != nil {
		return fmt.Errorf("encode a reply: %w", err)
	}
	for _, piece := range r.inline {
		r.encoded = append(r.encoded, piece...)
	}
	return nil
}

func sendRequest(invalidate verbs.Key) verbs.SendRequest {
	if invalidate == 0 {
		return verbs.SendRequest{Op: verbs.OpSend}
	}
	return verbs.SendRequest{Op: verbs.OpSendInvalidate, Remote: verbs.Segment{Key: invalidate}}
}

// size returns the length of the Send.
func (r *reply) size() int {
	n := rpcrdma.MinHeaderSize + totalLength(r.inline)
	for _, chunk := range r.header.Writes {
		n += rpcrdma.WriteChunkSize + len(chunk)*rpcrdma.SegmentSize
	}
	if len(r.header.Reply) > 0 {
		const count = 4
		n += count + len(r.header.Reply)*rpcrdma.SegmentSize
	}
	return n
}

func totalLength(pieces [][]byte) (n int) {
	for _, piece := range pieces {
		n += len(piece)
	}
	return n
}

// soleKey returns the key that all of a call's segments share, or zero.
func soleKey(h *rpcrdma.Header) verbs.Key {
	var key uint32
	several := false
	see := func(segments ...rpcrdma.Segment) {
		for _, s := range segments {
			if key == 0 {
				key = s.Handle
			}
			several = several || s.Handle != key
		}
	}
	for _, r := range h.Reads {
		see(r.Segment)
	}
	for _, chunk := range h.Writes {
		see(chunk...)
	}
	if see(h.Reply...); several {
		return 0
	}
	return verbs.Key(key)
}
