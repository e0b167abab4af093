//go:build guest

package differential

import (
	"io"
	"log"
	"net"
	"sync"
	"sync/atomic"
)

const nfsPort = 2049

// A relay forwards connections to the guest's NFS server, and can hold back the replies.
type relay struct {
	port    int
	current atomic.Pointer[pause]
}

// A pause holds back every reply, from the first that arrives while its condition is true.
type pause struct {
	condition func() bool
	begun     atomic.Bool
	over      chan struct{}
}

var theRelay = sync.OnceValue(func() *relay {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	r := &relay{port: int(listener.Addr().(*net.TCPAddr).AddrPort().Port())}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.forward(client)
		}
	}()
	return r
})

func (r *relay) forward(client net.Conn) {
	defer client.Close()
	server, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: nfsPort})
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // The client reconnects after any error.
	}()
	for buf := make([]byte, 64<<10); err == nil; {
		var n int
		if n, err = server.Read(buf); err == nil {
			r.wait()
			_, err = client.Write(buf[:n])
		}
	}
}

func (r *relay) wait() {
	if p := r.current.Load(); p != nil && (p.begun.Load() || p.condition()) {
		p.begun.Store(true)
		<-p.over
	}
}

// duringPause starts a step, and runs meanwhile while the step waits for the server. The pause begins once the
// condition is true, so a condition on the server's files picks the very call that made the change.
func (p *process) duringPause(step string, condition func() bool, meanwhile func()) {
	p.side.t.Helper()
	held := &pause{condition: condition, over: make(chan struct{})}
	theRelay().current.Store(held)
	defer close(held.over)
	defer theRelay().current.Store(nil)
	p.start(step)
	if !eventually(hangLimit, held.begun.Load) {
		p.side.fail("%s: %s -> no reply was held back", p.name, step)
	}
	meanwhile()
}

func always() bool { return true }
