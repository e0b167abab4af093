package gonfsclient

import (
	"io"
	"net"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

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

// accepted returns a reply of the bridge's own making.
func accepted(stat rpc.AcceptStat, results ...uint32) reply {
	const emptyVerifier = 0
	head := xdr.AppendUint64(xdr.AppendUint32(xdr.AppendUint32(nil, rpcmsg.Reply), rpcmsg.Accepted), emptyVerifier)
	head = xdr.AppendUint32(head, uint32(stat))
	for _, word := range results {
		head = xdr.AppendUint32(head, word)
	}
	return reply{head: head}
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
