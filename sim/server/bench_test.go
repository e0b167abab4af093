package server_test

import (
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

const mib = 1 << 20

// repeaters make, for each transport, a function that sends a call again under a new XID and allocates nothing.
var repeaters = map[string]func(t testing.TB, c *rdmaClient, call, data []byte) func(){
	"tcp": func(t testing.TB, rdma *rdmaClient, call, data []byte) func() {
		c := dialTCP(t, rdma.server)
		message := record(withData(call, data))
		c.write(message)
		reply := record(c.next())
		return func() {
			binary.BigEndian.PutUint32(message[4:], binary.BigEndian.Uint32(message[4:])+1)
			_, _ = c.socket.Write(message)
			if _, err := io.ReadFull(c.socket, reply); err != nil {
				t.Fatal(err)
			}
		}
	},
	"memory": func(t testing.TB, c *rdmaClient, call, data []byte) func() {
		h := rpcrdma.Header{Reads: c.source(len(call), data, mib), Writes: []rpcrdma.Chunk{c.sink(make([]byte, mib), mib)}}
		message, err := h.Append(nil)
		require.NoError(t, err)
		message = append(message, call...)
		xid := message[len(message)-len(call):]
		send := []verbs.SendRequest{{Op: verbs.OpSend, Signaled: true, Local: c.register(message, 0).Local()}}
		receive := make([]verbs.ReceiveRequest, 1)
		return func() {
			binary.BigEndian.PutUint32(xid, binary.BigEndian.Uint32(xid)+1)
			if err := c.qp.PostSend(send); err != nil {
				t.Fatal(err)
			}
			receive[0] = c.slot((<-c.received).ID)
			_ = c.qp.PostReceive(receive)
		}
	},
}

func repeater(t testing.TB, transport string, p nfs3.Proc) func() {
	c := dialRDMA(t, rdmaSetup{})
	setup := dialTCP(t, c.server)
	file, data := setup.create(rootOf(c.server), "f"), noise(mib)
	setup.store(file, 0, data, nfs3.FileSync)
	switch p {
	case nfs3.ProcWrite:
		return repeaters[transport](t, c, nfsCall(p, nfs3.WriteArgs{File: file, Count: mib}), data)
	case nfs3.ProcRead:
		return repeaters[transport](t, c, nfsCall(p, nfs3.RangeArgs{File: file, Count: mib}), nil)
	default:
		return repeaters[transport](t, c, nfsCall(p, file), nil)
	}
}

func TestASteadyGetattrAllocatesNothing(t *testing.T) {
	for transport := range repeaters {
		require.Zero(t, testing.AllocsPerRun(500, repeater(t, transport, nfs3.ProcGetattr)), transport)
	}
}

// BenchmarkServer measures the server with the least client that can drive it, one call at a time.
func BenchmarkServer(b *testing.B) {
	for _, transport := range []string{"memory", "tcp"} {
		for _, p := range []nfs3.Proc{nfs3.ProcGetattr, nfs3.ProcRead, nfs3.ProcWrite} {
			b.Run(transport+"/"+p.String(), func(b *testing.B) {
				call := repeater(b, transport, p)
				if b.ReportAllocs(); p != nfs3.ProcGetattr {
					b.SetBytes(mib)
				}
				for b.Loop() {
					call()
				}
			})
		}
	}
}
