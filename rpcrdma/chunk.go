package rpcrdma

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// A Segment is one range of the client's memory (RFC 8166 §3.4.3).
type Segment struct {
	Handle uint32
	Length uint32
	Offset uint64
}

// A ReadSegment is one entry of the Read list. Entries with the same Position form one Read chunk.
type ReadSegment struct {
	// Position is where the chunk belongs in the RPC message, counted from its XID. It is a multiple of 4.
	Position uint32
	Segment
}

// A Chunk is a Write chunk or a Reply chunk: segments that are filled in order.
type Chunk []Segment

// Length returns the sum of the segments' lengths.
func (c Chunk) Length() uint64 {
	var n uint64
	for _, s := range c {
		n += uint64(s.Length)
	}
	return n
}

func (s Segment) append(b []byte) []byte {
	return xdr.AppendUint64(xdr.AppendUint32(xdr.AppendUint32(b, s.Handle), s.Length), s.Offset)
}

func (c Chunk) append(b []byte) []byte {
	b = xdr.AppendUint32(b, uint32(len(c)))
	for _, s := range c {
		b = s.append(b)
	}
	return b
}

func (h *Header) appendLists(b []byte) []byte {
	for _, r := range h.Reads {
		b = r.append(xdr.AppendUint32(xdr.AppendBool(b, true), r.Position))
	}
	b = xdr.AppendBool(b, false)
	for _, c := range h.Writes {
		b = c.append(xdr.AppendBool(b, true))
	}
	b = xdr.AppendBool(b, false)
	if len(h.Reply) == 0 {
		return xdr.AppendBool(b, false)
	}
	return h.Reply.append(xdr.AppendBool(b, true))
}

func parseSegment(d *xdr.Decoder) Segment {
	return Segment{Handle: d.Uint32(), Length: d.Uint32(), Offset: d.Uint64()}
}

func parseChunk(d *xdr.Decoder, room Chunk) Chunk {
	room = room[:0]
	for range d.Count(SegmentSize) {
		room = append(room, parseSegment(d))
	}
	return room
}

func (h *Header) parseLists(d *xdr.Decoder) {
	for d.Bool() {
		r := ReadSegment{Position: d.Uint32(), Segment: parseSegment(d)}
		if r.Position%4 != 0 {
			d.Fail(xdr.ErrBadValue)
		}
		h.Reads = append(h.Reads, r)
	}
	for d.Bool() {
		// Reslicing, unlike append, keeps the capacity of the chunk that an earlier Parse left here.
		last := len(h.Writes)
		h.Writes = slices.Grow(h.Writes, 1)[:last+1]
		h.Writes[last] = parseChunk(d, h.Writes[last])
	}
	if d.Bool() {
		h.Reply = parseChunk(d, h.Reply)
	}
}
