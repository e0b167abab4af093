package check

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// A shape says how a call and its reply travel. The zero value is inline.
type shape struct {
	// read and long are the numbers of segments of the Read chunk and of the position-zero Read chunk.
	read, long int
	// padded puts the pad into the Read chunk too.
	padded bool
	// write and whole are the Write chunk and the Reply chunk.
	write, whole room
	// inline is the size of the data that is expected in the RPC reply itself.
	inline int
	// abandon cuts the connection as soon as the call is sent.
	abandon bool
}

type room struct{ size, segments int }

// subjects names the checks that must not have failed if a call of this shape is to show anything.
func (s shape) subjects() (names []string) {
	for i, used := range []bool{s.read > 0, s.long > 0, s.write.size > 0, s.whole.size > 0} {
		if used {
			names = append(names, uninvited, []string{readChunk, longCall, writeChunk, replyChunk}[i])
		}
	}
	return names
}

// A sighting is what the server did with one call.
type sighting struct {
	// offered is the header of the call, and header that of the reply.
	offered, header rpcrdma.Header
	// sent and received are the sizes of the two Sends.
	sent, received int
	invalidated    *verbs.Key
	// sink is all the memory of the Write chunk.
	sink []byte
}

// untouched fills the memory that the server may write.
const untouched = 0xa5

// An exposure is the memory that one call opens to the server.
type exposure struct {
	link     *rdmaLink
	call     *call
	whole    []byte
	requests []verbs.SendRequest
	owned    []io.Closer
	err      error
}

// expose cuts memory into segments, each with a key of its own. Their ends fall on no particular boundary.
func (e *exposure) expose(memory []byte, segments int, right verbs.Access) (chunk rpcrdma.Chunk) {
	for left := segments; len(memory) > 0 && e.err == nil; left = max(left-1, 1) {
		var s verbs.Segment
		s, e.err = e.register(memory[:min(len(memory)/left|1, len(memory))], right)
		chunk, memory = append(chunk, rpcrdma.Segment{Handle: uint32(s.Key), Length: s.Length, Offset: s.Addr}), memory[s.Length:]
	}
	return chunk
}

// register exposes the start of memory, until the exposure's regions are closed.
func (e *exposure) register(memory []byte, right verbs.Access) (none verbs.Segment, _ error) {
	l := e.link
	if l.mode == reg.Register || l.device.FastRegistration == verbs.MemoryWindows {
		access := right
		if l.mode == reg.FRMR {
			access = verbs.WindowBind | verbs.LocalWrite
		}
		region, err := l.pd.Register(memory, access)
		if err != nil {
			return none, err
		}
		if e.owned = append(e.owned, region); l.mode == reg.Register {
			return region.Remote(), nil
		}
	}
	fast, err := l.pd.AllocFastRegion()
	if err != nil {
		return none, err
	}
	e.owned, e.requests = append(e.owned, fast), append(e.requests, verbs.SendRequest{Op: verbs.OpFastRegister, Region: fast})
	return fast.Map([][]byte{memory}, right)
}

// marshal returns the call's Send.
func (e *exposure) marshal() ([]byte, error) {
	k := e.call
	k.seen = sighting{sink: bytes.Repeat([]byte{untouched}, k.write.size)}
	h := &k.seen.offered
	h.XID, h.Credits = k.xid, uint32(e.link.offer.credits)
	binary.BigEndian.PutUint32(k.head, k.xid)
	addReads := func(position int, memory []byte, segments int) {
		for _, s := range e.expose(memory, segments, verbs.RemoteRead) {
			h.Reads = append(h.Reads, rpcrdma.ReadSegment{Position: uint32(position), Segment: s})
		}
	}
	data := xdr.AppendPad(slices.Clone(k.data), len(k.data))
	body := slices.Concat(k.head, data, k.tail)
	if k.read > 0 {
		body = slices.Concat(k.head, k.tail)
	}
	if k.long > 0 {
		addReads(0, body, k.long)
		h.Proc, body = rpcrdma.ProcNoMsg, nil
	}
	if !k.padded {
		data = data[:len(k.data)]
	}
	if k.read > 0 {
		addReads(len(k.head), data, k.read)
	}
	if k.write.size > 0 {
		h.Writes = []rpcrdma.Chunk{e.expose(k.seen.sink, k.write.segments, verbs.RemoteWrite)}
	}
	e.whole = bytes.Repeat([]byte{untouched}, k.whole.size)
	h.Reply = e.expose(e.whole, k.whole.segments, verbs.RemoteWrite)
	message, err := h.Append(nil)
	if k.seen.sent = len(message) + len(body); k.seen.sent > e.link.send {
		err = fmt.Errorf("a call of %d bytes does not fit the inline threshold of %d", k.seen.sent, e.link.send)
	}
	return append(message, body...), errors.Join(e.err, err)
}

// unmarshal takes the reply out of its Send and chunks. It fails if that cannot be done by the rules.
func (e *exposure) unmarshal(a arrival) (err error) {
	k := e.call
	offered, h := &k.seen.offered, &k.seen.header
	k.seen.received, k.seen.invalidated = len(a.message), a.invalidated
	switch k.reply, err = h.Parse(a.message); {
	case err != nil:
		return err
	case h.Proc == rpcrdma.ProcError:
		return &h.Error
	case h.Proc != rpcrdma.ProcMsg && h.Proc != rpcrdma.ProcNoMsg:
		return fmt.Errorf("the reply has the retired type %d", h.Proc)
	case len(a.message) > e.link.receive:
		return fmt.Errorf("a Send of %d bytes exceeds the inline threshold of %d", len(a.message), e.link.receive)
	case len(h.Reads) > 0:
		return errors.New("the reply has a Read list")
	case len(h.Writes) != len(offered.Writes):
		return fmt.Errorf("%d Write chunks came back in place of %d", len(h.Writes), len(offered.Writes))
	}
	if len(h.Writes) > 0 {
		if k.placed, err = filled(k.seen.sink, offered.Writes[0], h.Writes[0]); err != nil {
			return fmt.Errorf("the Write chunk: %w", err)
		}
	}
	if h.Proc == rpcrdma.ProcNoMsg {
		if k.reply, err = filled(e.whole, offered.Reply, h.Reply); err != nil {
			return fmt.Errorf("the Reply chunk: %w", err)
		}
	}
	if !bytes.HasPrefix(k.reply, k.head[:4]) {
		return errors.New("the RPC reply does not begin with the XID of its transport header")
	}
	return nil
}

// filled returns the part of a chunk's memory that the server says it has written (RFC 8166 §3.4.6).
func filled(memory []byte, offered, returned rpcrdma.Chunk) ([]byte, error) {
	if len(returned) != len(offered) {
		return nil, fmt.Errorf("%d segments came back in place of %d", len(returned), len(offered))
	}
	for i, s := range returned {
		switch {
		case s.Handle != offered[i].Handle || s.Offset != offered[i].Offset:
			return nil, fmt.Errorf("segment %d came back with another handle or offset", i)
		case s.Length > offered[i].Length:
			return nil, fmt.Errorf("segment %d has room for %d bytes, and came back with %d", i, offered[i].Length, s.Length)
		case s.Length > 0 && returned[:i].Length() < offered[:i].Length():
			return nil, fmt.Errorf("segment %d is used before the earlier ones are full", i)
		}
	}
	return memory[:returned.Length()], nil
}
