package gonfsclient

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// acceptPause is the wait after a failed accept, such as for want of descriptors.
	acceptPause = 10 * time.Millisecond
	tokenLimit  = 10 * time.Second
)

// A privateListener is a loopback listener that admits one connection. It goes on listening afterwards, and refuses
// all others, so that nobody else can take the port that the library would dial again.
type privateListener struct {
	socket   net.Listener
	admitted chan net.Conn

	// Once decided is closed, peer and token say which connection is admitted. Without a peer, none is.
	decide  sync.Once
	decided chan struct{}
	peer    string
	token   []byte

	goroutines sync.WaitGroup
}

func listenPrivately() (*privateListener, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &privateListener{socket: listener, admitted: make(chan net.Conn, 1), decided: make(chan struct{})}
	l.goroutines.Go(l.accept)
	return l, nil
}

// accept checks each connection in a goroutine of its own, so that other processes cannot fill
// the backlog ahead of the library.
func (l *privateListener) accept() {
	for {
		conn, err := l.socket.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			l.goroutines.Go(func() { l.authenticate(conn) })
		}
	}
}

func (l *privateListener) authenticate(conn net.Conn) {
	<-l.decided
	if conn.RemoteAddr().String() == l.peer && l.sendsToken(conn) {
		l.admitted <- conn
	} else {
		_ = conn.Close()
	}
}

// sendsToken reports whether conn sends the token. The address alone is no proof, since another process may have had
// the same port just before or after the library.
func (l *privateListener) sendsToken(conn net.Conn) bool {
	shown := make([]byte, len(l.token))
	_ = conn.SetReadDeadline(time.Now().Add(tokenLimit))
	_, err := io.ReadFull(conn, shown)
	return err == nil && bytes.Equal(shown, l.token) && conn.SetReadDeadline(time.Time{}) == nil
}

// admit returns the other end of dialled, on which nothing must have been sent yet.
func (l *privateListener) admit(ctx context.Context, dialled net.Conn) (net.Conn, error) {
	l.decide.Do(func() {
		l.peer, l.token = dialled.LocalAddr().String(), []byte(rand.Text())
		close(l.decided)
	})
	if _, err := dialled.Write(l.token); err != nil {
		return nil, err
	}
	select {
	case conn := <-l.admitted:
		return conn, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *privateListener) close() error {
	l.decide.Do(func() { close(l.decided) })
	err := l.socket.Close()
	l.goroutines.Wait()
	if len(l.admitted) > 0 {
		_ = (<-l.admitted).Close()
	}
	return err
}
