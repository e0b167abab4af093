package gonfsclient

import (
	"encoding/binary"
	"io"
	"net"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	wordSize     = 4
	lastFragment = 1 << 31
	// maxRecord holds the largest WRITE and its headers.
	maxRecord = 1<<20 + 4<<10
)

// readRecord reads one record (RFC 5531 §11). Of one over maxRecord it keeps only the start, and stays in step.
func readRecord(r io.Reader) (record []byte, whole bool, err error) {
	whole = true
	for mark := uint32(0); mark&lastFragment == 0; {
		if err := binary.Read(r, binary.BigEndian, &mark); err != nil {
			return nil, false, err
		}
		size, start := int(mark&^lastFragment), len(record)
		keep := min(size, maxRecord-start)
		record = slices.Grow(record, keep)[:start+keep]
		if _, err := io.ReadFull(r, record[start:]); err != nil {
			return nil, false, err
		}
		if keep < size {
			whole = false
			if _, err := io.CopyN(io.Discard, r, int64(size-keep)); err != nil {
				return nil, false, err
			}
		}
	}
	return record, whole, nil
}

// A reply is an RPC reply without its XID. The data of a READ ends it, and has no pad yet.
type reply struct{ head, data []byte }

// accepted returns a reply of the bridge's own making.
func accepted(stat rpc.AcceptStat, results ...uint32) reply {
	const msgReply, msgAccepted, emptyVerifier = 1, 0, 0
	head := xdr.AppendUint64(xdr.AppendUint32(xdr.AppendUint32(nil, msgReply), msgAccepted), emptyVerifier)
	head = xdr.AppendUint32(head, uint32(stat))
	for _, word := range results {
		head = xdr.AppendUint32(head, word)
	}
	return reply{head: head}
}

// write sends r as one fragment, because the library takes each fragment for a record.
func (r reply) write(w io.Writer, xid uint32) error {
	size := wordSize + len(r.head) + xdr.RoundUp(len(r.data))
	start := xdr.AppendUint32(xdr.AppendUint32(nil, lastFragment|uint32(size)), xid)
	parts := net.Buffers{start, r.head}
	if len(r.data) > 0 {
		parts = append(parts, r.data, xdr.AppendPad(nil, len(r.data)))
	}
	_, err := parts.WriteTo(w)
	return err
}
