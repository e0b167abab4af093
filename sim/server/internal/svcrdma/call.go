package svcrdma

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const (
	pageSize = 4096
	// spareSegments is how many segments a chunk may have beyond one for each page of the largest payload.
	spareSegments = 4
	cacheLine     = 64
)

// parse decodes and checks the transport header, and returns the inline part of the RPC message.
func (w *worker) parse(message []byte) (inline []byte, err error) {
	h := &w.header
	inline, err = h.Parse(message)
	switch {
	case errors.Is(err, rpcrdma.ErrVersion):
		return nil, err
	case h.Proc == rpcrdma.ProcDone, h.Proc == rpcrdma.ProcError:
		return nil, errIgnored
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errChunk, err)
	case h.Proc == rpcrdma.ProcMsgP:
		return nil, fmt.Errorf("%w: %w", errChunk, rpcrdma.ErrRetired)
	}
	// A Reply chunk of no segments parses as absent, but its header ends with 1, 0 instead of 0, 0.
	if end := len(message) - len(inline); len(h.Reply) == 0 && binary.BigEndian.Uint64(message[end-8:]) != 0 {
		return nil, errChunk
	}
	maxSegments := w.MaxPayload/pageSize + spareSegments
	unusable := func(c rpcrdma.Chunk) bool { return len(c) == 0 || len(c) > maxSegments }
	size := uint64(len(inline)) + readLength(h.Reads)
	if slices.ContainsFunc(h.Writes, unusable) || len(h.Reply) > maxSegments ||
		len(h.Reads) > 0 && size > uint64(w.MaxPayload+svc.Overhead) {
		return nil, errChunk
	}
	return inline, nil
}

func readLength(reads []rpcrdma.ReadSegment) (n uint64) {
	for _, r := range reads {
		n += uint64(r.Length)
	}
	return n
}

// cutChunk splits a sorted Read list after its first chunk.
func cutChunk(reads []rpcrdma.ReadSegment) (chunk, rest []rpcrdma.ReadSegment) {
	n := 0
	for n < len(reads) && reads[n].Position == reads[0].Position {
		n++
	}
	return reads[:n], reads[n:]
}

// assemble returns the RPC message with its Read chunks in place.
func (w *worker) assemble(inline []byte) (message []byte, err error) {
	reads := w.header.Reads
	if w.Quirks.AppendReads && !isCompound(inline) {
		for i := range reads {
			reads[i].Position = uint32(len(inline)) &^ 3 // A position is a multiple of 4.
		}
	}
	slices.SortStableFunc(reads, func(a, b rpcrdma.ReadSegment) int { return cmp.Compare(a.Position, b.Position) })
	if first, rest := cutChunk(reads); len(first) > 0 && first[0].Position == 0 {
		if inline, err = w.pull(nil, first); err != nil {
			return nil, err
		}
		reads = rest
	} else if w.header.Proc == rpcrdma.ProcNoMsg {
		return nil, errChunk
	}
	if len(reads) == 0 {
		return inline, nil
	}
	return w.pull(inline, reads)
}

// isCompound reports whether a call is of NFS version 4. There ganesha takes a WRITE's data from the appended chunk and
// then goes back to the inline bytes, which has the effect of honouring the position.
func isCompound(message []byte) bool {
	h, _, _ := rpcmsg.ParseCall(message)
	return h.Program == nfs4.Program && h.Version == nfs4.Version
}

// assembledSize returns the size of a message that has inline bytes besides its chunks.
func assembledSize(inline int, reads []rpcrdma.ReadSegment) (int, error) {
	size := 0
	for len(reads) > 0 {
		var chunk []rpcrdma.ReadSegment
		chunk, reads = cutChunk(reads)
		gap := int64(chunk[0].Position) - int64(size)
		if gap < 0 || gap > int64(inline) {
			return 0, errPosition
		}
		inline -= int(gap)
		size += int(gap) + xdr.RoundUp(int(readLength(chunk)))
	}
	return size + inline, nil
}

// pull reads the chunks of reads from the client and merges them with inline in a new block, which becomes the call's
// Backing.
func (w *worker) pull(inline []byte, reads []rpcrdma.ReadSegment) ([]byte, error) {
	size, err := assembledSize(len(inline), reads)
	if err != nil || size == 0 {
		return nil, cmp.Or(err, errChunk)
	}
	defer w.call.Backing.Release() // The old backing may hold inline.
	// The first chunk starts on a cache line, because a file may keep it in place as its data, and copies from there
	// are faster.
	lead := -int(reads[0].Position) & (cacheLine - 1)
	w.call.Backing = block.Get(lead + size)
	message := w.call.Backing.Data[lead:]
	local, err := w.register(message, verbs.LocalWrite|verbs.ReadSink)
	if err != nil {
		return nil, err
	}
	w.layOut(message, local, inline, reads)
	if len(w.requests) > 0 {
		if err := w.post(nil, true); err != nil {
			return nil, err
		}
	}
	w.deregister()
	return message, nil
}

// layOut copies inline to its places in message, and prepares the RDMA Reads that fill the rest.
func (w *worker) layOut(message []byte, local verbs.Segment, inline []byte, reads []rpcrdma.ReadSegment) {
	at := 0
	for len(reads) > 0 {
		var chunk []rpcrdma.ReadSegment
		chunk, reads = cutChunk(reads)
		n := copy(message[at:chunk[0].Position], inline)
		at, inline = at+n, inline[n:]
		for _, r := range chunk {
			if r.Length > 0 {
				w.queue(verbs.OpRead, local.Slice(at, int(r.Length)), r.Segment, 0)
				at += int(r.Length)
			}
		}
		clear(message[at:xdr.RoundUp(at)])
		at = xdr.RoundUp(at)
	}
	copy(message[at:], inline)
}
