package rpcrdma

import (
	"errors"
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// ErrReadRead is the error of a call whose reply has a Read list. RFC 8166 removed that transfer model.
var ErrReadRead = errors.New("rpcrdma: the server replied with Read chunks (Read-Read), which RFC 8166 removed")

// A Code is the reason in an RDMA_ERROR message.
type Code uint32

// The codes.
const (
	CodeVers  Code = 1 // ERR_VERS
	CodeChunk Code = 2 // ERR_CHUNK
)

// An Error is the body of an RDMA_ERROR message. It does not say whether the call ran.
type Error struct {
	Code Code
	// Low and High are the versions that the server speaks, with CodeVers.
	Low, High uint32
}

func (e *Error) Error() string {
	if e.Code == CodeVers {
		return fmt.Sprintf("rpcrdma: ERR_VERS: the server speaks only versions %d to %d", e.Low, e.High)
	}
	return "rpcrdma: ERR_CHUNK: the server could not use the call's header or chunks"
}

func (e *Error) append(b []byte) []byte {
	b = xdr.AppendUint32(b, uint32(e.Code))
	if e.Code == CodeVers {
		b = xdr.AppendUint32(xdr.AppendUint32(b, e.Low), e.High)
	}
	return b
}

func (e *Error) parse(d *xdr.Decoder) {
	switch e.Code = Code(d.Uint32()); e.Code {
	case CodeVers:
		e.Low, e.High = d.Uint32(), d.Uint32()
	case CodeChunk:
	default:
		d.Fail(xdr.ErrBadValue)
	}
}
