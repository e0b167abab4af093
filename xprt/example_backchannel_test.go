package xprt_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// The client subscribes on each new connection, and the server then calls it there, in the reverse direction.
func Example_backchannel() {
	subscribe := rpc.Procedure{Program: 0x20000099, Version: 1, Number: 1}
	notify := rpc.Procedure{Program: 0x40000099, Version: 1, Number: 1}

	ctx, device := context.Background(), hca.New(hca.Config{Fabric: hca.NewFabric()})
	defer device.Close()
	s, subscribers := server.New(server.Config{}), make(chan server.Conn, 1)
	defer s.Close()
	s.Handle(subscribe.Program, subscribe.Version, func(ctx context.Context, _ server.Request) (server.Response, error) {
		conn, _ := server.ConnOf(ctx)
		subscribers <- conn
		return server.Response{}, nil
	})
	address, err := s.ListenRDMA(device, "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}

	transport, err := xprt.Dial(ctx, address, xprt.Config{
		Device: device, Registration: frmr.Open, Program: subscribe.Program, Version: subscribe.Version,
		Backchannel: rpc.Backchannel{
			Connected: func(ctx context.Context, conn rpc.Connection) error {
				call := rpc.Call{Head: rpc.AppendCall(nil, subscribe, rpc.Credential{}), Reply: make([]byte, rpc.MaxReplyHeaderSize)}
				result, err := conn.RoundTrip(ctx, &call)
				if err == nil {
					_, err = rpc.ParseReply(call.Reply[:result.ReplyLen])
				}
				return err
			},
			Handler: func(_ context.Context, call rpc.Callback) ([]byte, error) {
				if call.Procedure != notify {
					return nil, &rpc.AcceptError{Stat: rpc.ProcUnavail}
				}
				return bytes.ToUpper(call.Args), nil
			},
		},
	})
	if err != nil {
		log.Panic(err)
	}
	defer transport.Close()

	conn := <-subscribers
	results, err := conn.Call(ctx, rpc.Callback{Procedure: notify, Args: []byte("news")})
	fmt.Println(string(results), err)

	s.Disconnect() // The client connects again, although it has no call to make.
	conn = <-subscribers
	results, err = conn.Call(ctx, rpc.Callback{Procedure: notify, Args: []byte("more")})
	fmt.Println(string(results), err)
	// Output:
	// NEWS <nil>
	// MORE <nil>
}
