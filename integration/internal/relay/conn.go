package relay

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

const (
	segmentSize = 64 << 10
	// maxSegments bounds what is on its way in one direction of a connection. Beyond that the sender has to wait.
	maxSegments = 256
	// serverWait bounds the wait for a server to take a connection, and to close one.
	serverWait = 10 * time.Second
)

// A wire is one direction of a link.
type wire struct {
	rate  int
	delay time.Duration

	mu sync.Mutex
	// freeAt is when the wire will have sent all that it has been given.
	freeAt time.Time
}

// arrival returns when n bytes that are sent now reach the other end.
func (w *wire) arrival(n int) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.freeAt.Before(now) {
		w.freeAt = now
	}
	if w.rate > 0 {
		w.freeAt = w.freeAt.Add(time.Duration(n) * time.Second / time.Duration(w.rate))
	}
	return w.freeAt.Add(w.delay)
}

// A segment is the bytes of one read. Segments wait side by side, so a late timer costs no throughput.
type segment struct {
	data []byte
	due  time.Time
}

// A conn is a client's connection, and the one to the server that continues it.
//
// Whatever becomes of the client's connection, the server's ends in good order, because the lab survives nothing else.
// Linux's siw stops listening for good if a connection closes before it has been accepted, and QEMU's port forwarding
// (libslirp 4.7, soread) aborts if one is reset while bytes wait in both directions.
type conn struct {
	relay  *Relay
	client *net.TCPConn
	ctx    context.Context
	end    context.CancelFunc
	// lostBytes is whether any of its bytes were discarded. The relay's lock guards it.
	lostBytes bool
}

func (c *conn) reset() {
	_ = c.client.SetLinger(0) // It may be closed already.
	c.end()
}

// run serves the direction from the client. It dials the server only once there are bytes for it.
func (c *conn) run() {
	r := c.relay
	context.AfterFunc(c.ctx, func() { _ = c.client.Close() })
	var server net.Conn
	calls := c.receive(c.client, &r.toServer, func() {})
	c.deliver(calls, func(data []byte) (err error) {
		if server == nil {
			if server, err = net.DialTimeout("tcp", r.server, serverWait); err != nil {
				return err
			}
			r.running.Go(func() { c.passReplies(server.(*net.TCPConn)) })
		}
		_, err = server.Write(data)
		return err
	})
	drain(calls)
}

// passReplies serves the direction from the server, and closes that connection.
func (c *conn) passReplies(server *net.TCPConn) {
	defer server.Close()
	answered := make(chan struct{})
	replies := c.receive(server, &c.relay.toClient, sync.OnceFunc(func() { close(answered) }))
	c.deliver(replies, func(data []byte) error {
		if before := c.relay.config.BeforeReply; before != nil {
			before()
		}
		_, err := c.client.Write(data)
		return err
	})
	_ = server.SetReadDeadline(time.Now().Add(serverWait)) // These two fail only if the server has gone.
	<-answered
	drainUntilQuiet(replies, c.relay.config.CloseWhenQuiet)
	_ = server.CloseWrite()
	drain(replies)
}

// receive puts what a socket brings on a wire, and calls heard after each read. The last segment is empty.
func (c *conn) receive(from net.Conn, w *wire, heard func()) <-chan segment {
	segments := make(chan segment, maxSegments)
	c.relay.running.Go(func() {
		defer close(segments)
		buffer := make([]byte, segmentSize)
		for n := 1; n > 0; {
			n, _ = from.Read(buffer) // Any error ends the connection.
			heard()
			segments <- segment{bytes.Clone(buffer[:n]), w.arrival(n)}
		}
	})
	return segments
}

func drain(segments <-chan segment) {
	for range segments {
	}
}

func drainUntilQuiet(segments <-chan segment, quiet time.Duration) {
	for open := true; open; {
		select {
		case _, open = <-segments:
		case <-time.After(quiet):
			return
		}
	}
}

// deliver writes each segment when it is due, as far as the relay's state allows, and then ends the connection.
func (c *conn) deliver(segments <-chan segment, write func([]byte) error) {
	defer c.end()
	for {
		select {
		case <-c.ctx.Done():
			return
		case s := <-segments:
			time.Sleep(time.Until(s.due))
			if admitted := c.relay.admit(c, len(s.data)); len(s.data) == 0 || admitted && write(s.data) != nil {
				return
			}
		}
	}
}
