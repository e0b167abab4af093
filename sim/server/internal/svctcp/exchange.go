package svctcp

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// An Exchange lets an interceptor take a call through its steps one by one.
type Exchange struct {
	Call    *svc.Call
	Message []byte
	conn    *conn
}

// Run returns the whole reply, or nil if there is none.
func (x *Exchange) Run() []byte {
	if x.Call.Context.Err() != nil || !x.conn.dispatcher.Serve(x.Call, x.Message) {
		return nil
	}
	head, tail := x.Call.Split()
	pieces := [][]byte{head}
	for _, span := range x.Call.Bulk {
		pieces = append(pieces, span.Data)
	}
	return slices.Concat(append(pieces, tail)...)
}

// Send writes message as one record, unless the connection has ended.
func (x *Exchange) Send(message []byte) {
	if x.Call.Context.Err() == nil {
		_ = x.conn.out.send(message)
	}
}

// Disconnect ends the connection.
func (x *Exchange) Disconnect() { x.conn.end() }
