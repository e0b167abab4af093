package gonfsclient

import (
	"encoding/binary"
	"io"
	"net"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxDirPage bounds the result of READDIR and READDIRPLUS.
const maxDirPage = 64 << 10

// failureWords has the procedures that change something, each with the size of a failure that has no attributes.
var failureWords = map[nfs3.Proc]int{
	nfs3.ProcSetattr: 3, nfs3.ProcWrite: 3, nfs3.ProcCreate: 3, nfs3.ProcMkdir: 3, nfs3.ProcSymlink: 3,
	nfs3.ProcMknod: 3, nfs3.ProcRemove: 3, nfs3.ProcRmdir: 3, nfs3.ProcRename: 5, nfs3.ProcLink: 4,
}

// A request is a call of the library, taken apart for the transport.
type request struct {
	// refusal is the answer to a call that is not passed on to the server. Otherwise its head is nil.
	refusal reply

	proc          nfs3.Proc
	head, payload []byte
	sink          int // sink is the room needed for the data of READ.
	room          int // room is what the reply needs besides, for a path or directory entries.
}

func (q *request) size() int { return len(q.head) + len(q.payload) + q.sink + q.room }

func (q *request) changes() bool { return failureWords[q.proc] > 0 }

// parse makes a request of a call from the library. The request keeps message, and may alter it.
func (r *relay) parse(message []byte, whole bool) *request {
	h, args, err := rpcmsg.ParseCall(message)
	q := &request{proc: nfs3.Proc(h.Procedure), head: message}
	switch {
	case !whole || err != nil:
		return &request{refusal: accepted(rpc.GarbageArgs)}
	case h.Program != nfs3.Program:
		return &request{refusal: accepted(rpc.ProgUnavail)}
	case h.Version != nfs3.Version:
		return &request{refusal: accepted(rpc.ProgMismatch, nfs3.Version, nfs3.Version)}
	case q.proc >= nfs3.NumProcs:
		return &request{refusal: accepted(rpc.ProcUnavail)}
	case r.readOnly && q.changes():
		failure := make([]uint32, failureWords[q.proc])
		failure[0] = uint32(nfs3.ErrROFS)
		return &request{refusal: accepted(rpc.Success, failure...)}
	}
	d := xdr.NewDecoder(args)
	if r.findBulk(q, &d); d.Err() != nil {
		return &request{refusal: accepted(rpc.GarbageArgs)}
	}
	return q
}

// findBulk reads the arguments of the procedures whose call or reply has no small bound.
func (r *relay) findBulk(q *request, d *xdr.Decoder) {
	switch q.proc {
	case nfs3.ProcWrite:
		var args nfs3.WriteArgs
		args.Parse(d)
		q.splitPayload(d, args.Count)
	case nfs3.ProcSymlink:
		var args nfs3.SymlinkArgs
		args.Parse(d)
		q.splitPayload(d, args.PathLen)
	case nfs3.ProcRead:
		new(nfs3.RangeArgs).Parse(d)
		q.sink = q.clampCount(d, r.readSize)
	case nfs3.ProcReaddir:
		new(nfs3.ReaddirArgs).Parse(d)
		q.room = q.clampCount(d, r.dirPage())
	case nfs3.ProcReaddirplus:
		new(nfs3.ReaddirplusArgs).Parse(d)
		q.room = q.clampCount(d, r.dirPage())
	case nfs3.ProcReadlink:
		q.room = nfs3.MaxPath
	default:
	}
}

func (q *request) splitPayload(d *xdr.Decoder, size uint32) {
	if d.Err() == nil {
		q.head = q.head[:len(q.head)-len(d.Rest())]
		q.payload = d.Fixed(int(size))
	}
}

// clampCount lowers the count that d has just read to limit, in the call itself, and returns it.
func (q *request) clampCount(d *xdr.Decoder, limit int) int {
	if d.Err() != nil {
		return 0
	}
	word := q.head[len(q.head)-len(d.Rest())-wordSize:]
	count := min(binary.BigEndian.Uint32(word), uint32(limit))
	binary.BigEndian.PutUint32(word, count)
	return int(count)
}

const (
	wordSize = 4
	// maxRecord holds the largest WRITE and its headers.
	maxRecord = 1<<20 + 4<<10
)

// readRecord reads the next record. Of one over maxRecord it returns only the start, and reports that it is not whole.
func readRecord(in *record.Reader) (message []byte, whole bool, err error) {
	for in.Next(); in.More() && len(message) < maxRecord; {
		have, size := len(message), min(in.Left(), maxRecord-len(message))
		message = slices.Grow(message, size)[:have+size]
		in.Fill(message[have:])
	}
	return message, !in.More(), in.Err()
}

// A reply is an RPC reply without its XID. The data of a READ ends it, and has no pad yet.
type reply struct{ head, data []byte }

// accepted returns a reply that accepts the call with stat and the given words of results.
func accepted(stat rpc.AcceptStat, results ...uint32) reply {
	head := xdr.AppendWords(nil, rpcmsg.Reply, rpcmsg.Accepted, uint32(rpc.FlavorNone), 0, uint32(stat))
	return reply{head: xdr.AppendWords(head, results...)}
}

// write sends r as one fragment, because the library takes each fragment for a record.
func (r reply) write(w io.Writer, xid uint32) error {
	size := wordSize + len(r.head) + xdr.RoundUp(len(r.data))
	start := xdr.AppendUint32(record.AppendMark(nil, size), xid)
	parts := net.Buffers{start, r.head}
	if len(r.data) > 0 {
		parts = append(parts, r.data, xdr.AppendPad(nil, len(r.data)))
	}
	_, err := parts.WriteTo(w)
	return err
}
