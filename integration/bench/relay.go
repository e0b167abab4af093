package main

import (
	"io"
	"net"
	"time"
)

// replyDelay is the round trip of the modelled network.
const replyDelay = time.Millisecond

// relay listens on a free port, and passes each connection on to the server's RDMA port. It holds back all that the
// server sends by replyDelay, so an RDMA Read pays for a round trip too.
func (t *testbed) relay() (port string, err error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(*address, "0"))
	if err != nil {
		return "", err
	}
	t.atClose(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relayConn(client, net.JoinHostPort(*address, t.rdmaPort))
		}
	}()
	_, port, err = net.SplitHostPort(listener.Addr().String())
	return port, err
}

func relayConn(client net.Conn, serverAddress string) {
	defer client.Close()
	server, err := net.Dial("tcp", serverAddress)
	if err != nil {
		return // The client sees its connection close, and reports that.
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	type segment struct {
		data []byte
		due  time.Time
	}
	// Segments wait side by side, so the delay does not limit the rate.
	segments := make(chan segment, 4096)
	go func() {
		defer close(segments)
		for buffer := make([]byte, mib); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			segments <- segment{append([]byte(nil), buffer[:n]...), time.Now().Add(replyDelay)}
		}
	}()
	for s := range segments {
		time.Sleep(time.Until(s.due))
		_, _ = client.Write(s.data) // If the client has gone, the copy above closes the other connection.
	}
}
