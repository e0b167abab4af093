package nfs_test

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A fate is what becomes of the reply to a call that the server has run.
type fate int

const (
	delivered fate = iota
	lost           // The connection ends in its place.
	withheld       // The connection goes on without it.
)

// A judge decides the fate of each call but NULL.
type judge func(proc nfs3.Proc, xid uint32) fate

// A dialer starts a server and connects a client to it, with a judge between them.
type dialer func(judge) (*nfs.Client, *server.Server)

// onEveryTransport runs test over RDMA in both modes, and over TCP.
func onEveryTransport(t *testing.T, test func(*testing.T, dialer)) {
	for _, mode := range []reg.Mode{reg.FRMR, reg.Register} {
		t.Run(mode.String(), func(t *testing.T) {
			test(t, func(j judge) (*nfs.Client, *server.Server) { return judgedRDMA(t, mode, j) })
		})
	}
	t.Run("tcp", func(t *testing.T) {
		test(t, func(j judge) (*nfs.Client, *server.Server) { return judgedTCP(t, j) })
	})
}

func judgedRDMA(t *testing.T, mode reg.Mode, decide judge) (*nfs.Client, *server.Server) {
	h := harness.New(t, harness.Config{Options: nfsrdma.Options{MemReg: mode}})
	h.Inject(harness.AtServer("judge", func(x *harness.Exchange) {
		reply := x.Run()
		if reply == nil {
			return
		}
		switch decide(nfs3.Proc(x.Procedure.Number), x.Call.XID) {
		case delivered:
			x.Send(reply)
		case lost:
			x.Disconnect()
		case withheld:
			x.Wait(nil, 0)
		}
	}), harness.Trigger{Times: harness.Always})
	return h.Client(), h.Server
}

func judgedTCP(t *testing.T, decide judge) (*nfs.Client, *server.Server) {
	s, address := serveTCP(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var relays sync.WaitGroup
	relays.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			relays.Go(func() { relayRecords(t, near, address, decide) })
		}
	})
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		relays.Wait()
	})
	return mountTCP(t, listener.Addr().String(), address), s
}

func serveTCP(t *testing.T) (*server.Server, string) {
	s := server.New(server.Config{})
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	address, err := s.ListenTCP("127.0.0.1:0")
	require.NoError(t, err)
	return s, address
}

func mountTCP(t *testing.T, nfsAddress, mountAddress string) *nfs.Client {
	port := func(address string) int { return int(netip.MustParseAddrPort(address).Port()) }
	client, err := nfsrdma.Mount(t.Context(), "127.0.0.1:"+server.Export, nfsrdma.Options{
		Proto: nfsrdma.TCP, Port: port(nfsAddress), MountPort: port(mountAddress), ReservedPort: nfsrdma.ReservedPortNever,
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// relayRecords joins a client's connection to the server until either ends it, or a reply is lost.
func relayRecords(t *testing.T, near net.Conn, address string, decide judge) {
	var calls sync.WaitGroup
	defer calls.Wait()
	defer near.Close()
	far, err := net.Dial("tcp", address)
	if !assert.NoError(t, err) {
		return
	}
	var procs sync.Map // by XID
	calls.Go(func() {
		defer far.Close()
		for call, xid := nextRecord(near); call != nil; call, xid = nextRecord(near) {
			procs.Store(xid, nfs3.Proc(binary.BigEndian.Uint32(call[24:])))
			_, _ = far.Write(call) // A failure ends the loop below.
		}
	})
	for reply, xid := nextRecord(far); reply != nil; reply, xid = nextRecord(far) {
		verdict := delivered
		if proc, _ := procs.Load(xid); proc != nfs3.ProcNull {
			verdict = decide(proc.(nfs3.Proc), xid)
		}
		if verdict == lost {
			return
		}
		if verdict == delivered {
			_, _ = near.Write(reply) // A failure ends the loop above.
		}
	}
}

// nextRecord returns a record of one fragment with its mark, or nil at the end.
func nextRecord(r io.Reader) (record []byte, xid uint32) {
	record = make([]byte, 4)
	if _, err := io.ReadFull(r, record); err != nil {
		return nil, 0
	}
	record = append(record, make([]byte, binary.BigEndian.Uint32(record)&^(1<<31))...)
	if _, err := io.ReadFull(r, record[4:]); err != nil {
		return nil, 0
	}
	return record, binary.BigEndian.Uint32(record[4:])
}

// withholdNth withholds the reply to the nth call of a procedure, and then closes reached.
func withholdNth(n int32, of nfs3.Proc, reached chan<- struct{}) judge {
	var calls atomic.Int32
	return func(proc nfs3.Proc, _ uint32) fate {
		if proc != of || calls.Add(1) != n {
			return delivered
		}
		close(reached)
		return withheld
	}
}
